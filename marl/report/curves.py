"""Figures against time: the cost, the plant's signals and the policies."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marl.experiments.history import POINTS
from marl.report import style
from marl.report.story import Story, ratio
from marl.report.style import along_time, literal, panels
from marl.report.words import number, span
from plant_adapters.interface import Floats
from plant_adapters.units import DAY_S

MOST_LINES = len(style.SERIES)  # beyond these, zones merge into a band
_SMOOTHED_POINTS = 15


class Panel(NamedTuple):
    """One signal in z zones at T times."""

    title: str
    values: Floats  # (T, z) NaN where there is none
    target: float | None = None


def learning_curve(story: Story) -> Figure:
    """The cost paid and the policy's own, and beside them its gap to the optimum, if known."""
    history, optimum = story.history, story.costs.get("optimum")
    time, label = along_time(history.steps, story.dt_s)
    exact = history.exact_cost.copy()
    if story.costs.get("cost_basis") == "exact" and np.isnan(exact).all():
        exact[[0, -1]] = story.costs["cost_before"], story.costs["cost_after"]
    # The optimum is that of the plant as it ended up.
    final = history.steps > max(story.changes, default=-1)
    gap = (
        (exact - optimum) / abs(optimum)
        if optimum and story.costs["gap"] is not None
        else exact * np.nan
    )
    has_gap = np.count_nonzero(final & np.isfinite(gap) & (gap > 0)) > 2
    figure, (axes, *beside) = panels(2 if has_gap else 1, 2, 3.7)
    telling = _draw_costs(axes, story, time, exact)
    if optimum is not None:
        ends = [time[final].min(initial=time[-1]), time[-1]]
        axes.plot(ends, [optimum] * 2, "--", color=style.GREEN, label=f"Optimum, {number(optimum)}")
    for k, step in enumerate(story.changes):
        at = np.interp(step, history.steps, time)
        axes.axvline(at, color=style.ORANGE, lw=1, ls=":", label=None if k else "Plant changes")
    style.scale_costs(axes, [telling, exact, [] if optimum is None else [optimum]])
    axes.set(title="Cost per step", xlabel=label)
    figure.legend(loc="outside lower center", ncols=5)
    if has_gap:
        beside[0].plot(time[final], gap[final], color=style.BLUE, lw=2)
        style.log_axis(beside[0], percent=True)
        beside[0].set(title="Gap to the optimum", xlabel=label)
    return figure


def _draw_costs(axes: Axes, story: Story, time: Floats, exact: Floats) -> Floats:
    """Returns the paid costs that should set the scale, which the lows of a noisy curve do not."""
    paid, known = story.history.measured_cost, np.isfinite(exact)
    is_noisy = not known.any() and np.isfinite(paid).sum() > 3 * _SMOOTHED_POINTS
    colour, width = (style.PALE, 1) if is_noisy or known.sum() > 2 else (style.GREY, 1.6)
    axes.plot(time, paid, ".-", color=colour, lw=width, ms=_dots(paid), label="Paid, with probing")
    if known.any():
        line = "-" if known.sum() > 2 else "o"
        axes.plot(time, exact, line, color=style.BLUE, lw=2, label="The policy alone, exactly")
    if is_noisy:
        mean, label = _trailing_mean(story)
        axes.plot(time, mean, color=style.BLUE, lw=2, label=label)
        paid = np.append(mean, np.nanmax(paid))
    if (unstable := np.isinf(exact)).any():
        edge, top = axes.get_xaxis_transform(), np.ones(unstable.sum())
        axes.plot(time[unstable], top, "x", color=style.RED, transform=edge, label="Unstable")
    return paid


def _trailing_mean(story: Story) -> tuple[Floats, str]:
    """Over whole days where the run is long enough, so that the daily cycle drops out."""
    history, window = story.history, max(1, story.steps * _SMOOTHED_POINTS // POINTS)
    day = round(DAY_S / story.dt_s) if story.dt_s else 0
    if 0 < 2 * day <= story.steps:
        window = day * max(1, window // day)
    cost, samples = (
        total - np.interp(history.steps - window, history.steps, total, left=np.nan)
        for total in (history.cost_sum, history.samples)
    )
    return ratio(cost * history.team_size, samples), f"Mean of the last {span(window, story.dt_s)}"


def _dots(values: Floats) -> float:
    """A marker size that shows values between gaps, which no line would."""
    return 3 if len(values) < 4 or np.isnan(values[1:]).any() else 0


def time_panels(
    shown: Sequence[Panel],
    names: Sequence[str],
    steps: Floats,
    dt_s: float | None,
    columns: int,
    *,
    same_scale: Literal["none", "row", "all"] = "none",
) -> Figure:
    """Panels in rows of `columns`, with the zones `names`."""
    height_in = 2.3 if len(shown) > columns else 3.0
    figure, grid = panels(len(shown), columns, height_in, sharey=same_scale)
    time, label = along_time(steps, dt_s)
    for axes, panel in zip(grid, shown, strict=True):
        _draw_zones(axes, time, panel.values)
        if panel.target is not None:
            axes.axhline(panel.target, color=style.INK, lw=1, ls="--")
        axes.set_title(literal(panel.title, 100 // min(columns, len(shown))))
        axes.margins(x=0.01)
    for axes in grid[-columns:]:
        axes.set_xlabel(label)
    if len(names) <= MOST_LINES:
        handles, labels = [*grid[0].lines[: len(names)]], [literal(name) for name in names]
    else:
        handles = [grid[0].lines[0], *grid[0].collections]  # type: ignore[list-item]
        labels = [f"Median of {len(names)} agents", "Their range", "Their middle half"]
    for axes in [a for a, panel in zip(grid, shown, strict=True) if panel.target is not None][:1]:
        handles, labels = [*handles, axes.lines[-1]], [*labels, "Target"]
    across = max(1, 110 // (8 + max(map(len, labels))))
    figure.legend(handles, labels, loc="outside lower center", ncols=across)
    return figure


def _draw_zones(axes: Axes, time: Floats, values: Floats) -> None:
    if values.shape[1] <= MOST_LINES:
        for line in values.T:
            axes.plot(time, line, lw=1.1, marker="." if _dots(line) else "", ms=2)
        return
    ranked = np.sort(values, axis=1)  # NaN goes last
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    places = np.rint(np.outer([0, 0.25, 0.5, 0.75, 1], last)).astype(int)
    least, low, median, high, most = ranked[np.arange(len(time)), places]
    axes.plot(time, median, color=style.BLUE, lw=1.4)
    axes.fill_between(time, least, most, color=style.BLUE, alpha=0.13, lw=0)
    axes.fill_between(time, low, high, color=style.BLUE, alpha=0.3, lw=0)


def paired_bars(pairs: Sequence[tuple[str, float, float]]) -> Figure:
    """Each (title, before, after) on a scale of its own."""
    figure, grid = panels(len(pairs), 4, 1.25)
    for axes, (title, *values) in zip(grid, pairs, strict=True):
        bars = axes.barh(["Before", "After"], values, 0.7, color=[style.PALE, style.BLUE])
        axes.bar_label(bars, [number(value) for value in values], padding=4)
        axes.set(title=title, xticks=[], xlim=(0, 1.7 * max(values) or 1), ylim=(1.6, -0.6))
        axes.grid(visible=False)
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(left=False)
    return figure
