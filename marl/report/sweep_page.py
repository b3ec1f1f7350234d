"""The page of a sweep."""

import math
from collections import Counter
from itertools import islice

from marl.experiments.notebook import MOST_LINES, MOST_PANELS, learning_bands
from marl.experiments.sweep_result import (
    CURVES_FILE,
    SCENARIO,
    TABLE_FILE,
    Band,
    Sweep,
    described,
    heading,
    label,
)
from marl.report.page import MOST_ROWS, Chart, Grid, Report, Section, Tile
from marl.report.style import WIDTH_IN
from marl.report.sweep_plot import plot_sweep
from marl.report.words import counted, named, number, percent

# By column: a title, and what it means.
_METRICS = {
    "cost_after": ("Cost after", "The cost per step at the end of a run."),
    "gap": ("Gap to the optimum", "How far the learned policy's cost is above the optimum."),
    "steps_to_5_percent": (
        "Steps to 5%",
        "The steps after which the gap stayed within 5%. A triangle on top means never.",
    ),
    "held_out_saving": ("Saving", "What the frozen policy saves on held-out conditions."),
    "running_cost": ("Cost while learning", "What the plant paid per step, with probing."),
    "paid_over_start": (
        "Paid against the start",
        "What the plant paid while learning, with probing, as a share of the first policy's cost.",
    ),
}
_SHARES = ("gap", "held_out_saving", "paid_over_start")
_OWN_UNITS = ("cost_after", "running_cost")  # which differ from one scenario to the next


def sweep_page(sweep: Sweep) -> Report:
    rows, plan = sweep.rows, sweep.plan
    known = [key for key in _METRICS if any(row.get(key) is not None for row in rows)]
    compares = SCENARIO in sweep.keys
    if compares and sweep.usual_metric == "gap":
        known = [key for key in known if key != "running_cost"]
    bands = {key: sweep.bands(key) for key in dict.fromkeys(["cost_after", *known])}
    errors = Counter(row.get("error", "") for row in rows if row["status"] == "failed")
    drawn = [key for key in known if not (compares and key in _OWN_UNITS)] or known
    sections = _learning(sweep)
    sections += [Section(_METRICS[key][0], charts=[_chart(sweep, key)]) for key in drawn]
    listed = {key: bands[key] for key in (drawn if compares and drawn else bands)}
    sections.append(Section("Combinations", grids=[_combinations(sweep, listed)]))
    if harmful := [b for b in bands["cost_after"] if b.failed or b.worse or b.unstable]:
        sections.append(Section("Runs that did harm", grids=[_harm(sweep, harmful)]))
    if errors:
        causes = [[f"{count:,}", error] for error, count in errors.most_common(MOST_ROWS)]
        sections.append(Section("Failures", grids=[Grid(["Runs", "Cause"], "rl", causes)]))
    ranked = sorted(
        (band for band in bands["cost_after"] if math.isfinite(band.median)),
        key=lambda band: band.median,
    )
    tiles = [
        Tile("Runs", f"{len(rows):,}", f"{counted(len(plan.seeds), 'seed')} each"),
        Tile("Combinations", f"{len(plan.cells):,}"),
        Tile("Failed runs", f"{errors.total():,}"),
        Tile(
            "Worse runs", f"{sum(b.worse for b in bands['cost_after']):,}", "ended over 10% worse"
        ),
    ]
    facts = [f"a sweep over {', '.join([*(heading(key).lower() for key in sweep.keys), 'seeds'])}"]
    facts += ["centralised"] * sweep.all_centralised
    unfinished = f"{counted(sweep.missing, 'run')} to go. The same marl sweep command does them."
    notes = [unfinished] if sweep.missing else []
    if lost := sum(band.median == math.inf for band in bands["cost_after"]):
        notes.append(f"In {counted(lost, 'combination')}, half of the runs or more failed.")
    if unstable := sum(band.unstable for band in bands["cost_after"]):
        notes.append(
            f"{counted(unstable, 'run')} that did not fail held an unstable policy on the way."
        )
    tables = {TABLE_FILE: sweep.to_csv(), CURVES_FILE: sweep.curves_csv()}
    headline = _winner(sweep, bands["cost_after"]) if compares else _headline(ranked)
    return Report(plan.scenario, facts, headline, tiles, sections, notes, tables)


def _learning(sweep: Sweep) -> list[Section]:
    bands = sweep.curve_bands()
    if not bands:
        return []
    caption = (
        "Medians, with bands between the quartiles. The gap is that of the policy recommended at"
        " each step, and the dotted line marks 5%. A cross marks where half of the runs were first"
        " unstable or had failed. Where the optimum is not known, the cost paid is shown."
    )
    panels, lines = ({getattr(band, part) for band in bands} for part in ("panel", "line"))
    if len(panels) > MOST_PANELS or len(lines) > MOST_LINES:
        caption += f" These are the first few; {CURVES_FILE} has them all."
    figure = learning_bands(bands)
    if len(panels) == 1:
        figure.set_size_inches(WIDTH_IN, 4.2)
    return [Section("Learning", charts=[Chart("learning", figure, caption)])]


def _winner(sweep: Sweep, bands: list[Band]) -> str:
    """Which combination ends lowest on the most scenarios."""
    best: dict[str, tuple[float, str]] = {}
    for cell, band in zip(sweep.plan.cells, bands, strict=True):
        if math.isfinite(band.median):
            entry, scenario = (band.median, described(cell)), cell.values[SCENARIO]
            best[scenario] = min(entry, best.get(scenario, entry))
    scenarios = counted(len({cell.values[SCENARIO] for cell in sweep.plan.cells}), "scenario")
    if len(sweep.keys) == 1 or not best:
        return f"Of {scenarios}, {len(best):,} ended with a finite median cost."
    ((name, wins),) = Counter(name for _, name in best.values()).most_common(1)
    return f"{named(name, 80)} ends with the lowest median cost on {wins:,} of {scenarios}."


def _headline(ranked: list[Band]) -> str:
    if not ranked:
        return "No combination has a median cost: too few of its runs have finished."
    best, worst = ranked[0], ranked[-1]
    if len(ranked) == 1:
        return f"The median cost after learning is {number(best.median)}{_at(best)}."
    return (
        f"The median cost after learning runs from {number(best.median)}{_at(best)}"
        f" to {number(worst.median)}{_at(worst)}."
    )


def _at(band: Band) -> str:
    values = ", ".join(f"{key} = {named(label(x), 40)}" for key, x in band.values.items())
    return f" ({values})" if values else ""


def _chart(sweep: Sweep, key: str) -> Chart:
    title, meaning = _METRICS[key]
    figure = plot_sweep(sweep, key)
    figure.set_size_inches(WIDTH_IN, 3.8)
    axes = figure.axes[0]
    axes.set_ylabel(title)
    if legend := axes.get_legend():
        legend.set(loc="upper left", bbox_to_anchor=(1, 1))
    for line in axes.lines:
        line.set_in_layout(False)  # an empty one would claim room down to the corner
    if key in _SHARES:
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:,.6g}%")
    elif key == "steps_to_5_percent" and axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter("{x:,.0f}")
    return Chart(key.replace("_", "-"), figure, f"{meaning} Bands lie between the quartiles.")


def _combinations(sweep: Sweep, bands: dict[str, list[Band]]) -> Grid:
    rows = [
        [*_values(cell[0]), *map(_spread, bands, cell)]
        for cell in islice(zip(*bands.values(), strict=True), MOST_ROWS)
    ]
    caption = "Medians, with quartiles in brackets. A failed run counts as an infinite cost."
    if len(rows) < len(sweep.plan.cells):
        caption += f" These are the first {len(rows)}; {TABLE_FILE} has every run."
    return _grid(sweep, [_METRICS[key][0] for key in bands], rows, caption)


def _harm(sweep: Sweep, bands: list[Band]) -> Grid:
    rows = [
        [*_values(band), *(f"{n:,}" for n in (band.runs, band.failed, band.worse, band.unstable))]
        for band in bands[:MOST_ROWS]
    ]
    titles = ["Runs", "Failed", "Ended over 10% worse", "Unstable on the way"]
    rest = "Other combinations did none." if len(bands) <= MOST_ROWS else f"See {TABLE_FILE}."
    return _grid(sweep, titles, rows, rest)


def _values(band: Band) -> list[str]:
    return [named(label(value), 60) for value in band.values.values()]


def _grid(sweep: Sweep, titles: list[str], rows: list[list[str]], caption: str) -> Grid:
    align = "n" * len(sweep.keys) + "r" * len(titles)
    return Grid([*map(heading, sweep.keys), *titles], align, rows, caption)


def _spread(key: str, band: Band) -> str:
    show = percent if key in _SHARES else number
    endless = "never" if key == "steps_to_5_percent" else "∞"
    low, median, high = (
        endless if x == math.inf else show(x) for x in (band.low, band.median, band.high)
    )
    return median if low == high else f"{median} ({low} to {high})"
