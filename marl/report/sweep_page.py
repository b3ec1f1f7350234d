"""The page of a sweep."""

import math
from collections import Counter

from marl.experiments.sweep_result import TABLE_FILE, Band, Sweep, label
from marl.report.page import MOST_ROWS, Chart, Grid, Report, Section, Tile
from marl.report.style import WIDTH_IN
from marl.report.sweep_plot import plot_sweep
from marl.report.words import counted, named, number, percent

# By column: a title, and what it means.
_METRICS = {
    "cost_after": ("Cost after", "The cost per step at the end of a run."),
    "gap": ("Gap to the optimum", "How far the learned policy's cost is above the optimum."),
    "held_out_saving": ("Saving", "What the frozen policy saves on held-out conditions."),
    "running_cost": ("Cost while learning", "What the plant paid per step, with probing."),
}
_SHARES = ("gap", "held_out_saving")


def sweep_page(sweep: Sweep) -> Report:
    rows, plan = sweep.rows, sweep.plan
    known = [key for key in _METRICS if any(row.get(key) is not None for row in rows)]
    bands = {key: sweep.bands(key) for key in dict.fromkeys(["cost_after", *known])}
    errors = Counter(row.get("error", "") for row in rows if row["status"] == "failed")
    sections = [Section(_METRICS[key][0], charts=[_chart(sweep, key)]) for key in known]
    sections.append(Section("Combinations", grids=[_combinations(sweep, bands)]))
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
    facts = [f"a sweep over {', '.join([*sweep.keys, 'seeds'])}"]
    unfinished = f"{counted(sweep.missing, 'run')} to go. The same marl sweep command does them."
    notes = [unfinished] if sweep.missing else []
    if lost := sum(band.median == math.inf for band in bands["cost_after"]):
        notes.append(f"In {counted(lost, 'combination')}, half of the runs or more failed.")
    tables = {TABLE_FILE: sweep.to_csv()}
    return Report(plan.scenario, facts, _headline(ranked), tiles, sections, notes, tables)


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
    return Chart(key.replace("_", "-"), figure, f"{meaning} Bands lie between the quartiles.")


def _combinations(sweep: Sweep, bands: dict[str, list[Band]]) -> Grid:
    rows = []
    for place, band in enumerate(bands["cost_after"][:MOST_ROWS]):
        values = [named(label(value), 60) for value in band.values.values()]
        figures = [_spread(key, column[place]) for key, column in bands.items()]
        rows.append([*values, f"{band.runs:,}", f"{band.failed:,}", f"{band.worse:,}", *figures])
    columns = [*sweep.keys, "Runs", "Failed", "Worse", *(_METRICS[key][0] for key in bands)]
    caption = "Medians, with quartiles in brackets. A failed run counts as an infinite cost."
    if len(rows) < len(sweep.plan.cells):
        caption += f" These are the first {len(rows)}; {TABLE_FILE} has every run."
    return Grid(columns, "l" * len(sweep.keys) + "r" * (3 + len(bands)), rows, caption)


def _spread(key: str, band: Band) -> str:
    show = percent if key in _SHARES else number
    if math.isnan(band.median):
        return show(band.median)
    return f"{show(band.median)} ({show(band.low)} to {show(band.high)})"
