"""A sweep's medians, with bands between the quartiles."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from marl.experiments.sweep_result import SCENARIO, Band, Sweep, heading, label

_MOST_IN_LEGEND = 12
_LOG_RATIO = 20  # of the largest to the smallest value, from which an axis is logarithmic
_MARKERS = "osDpP"  # triangles and crosses have meanings of their own


def plot_sweep(sweep: Sweep, metric: str = "cost_after") -> Figure:
    """`metric` against the first varied key, with a line for each combination of the others.

    A cross on the top edge marks a cell in which runs failed, and a triangle an infinite median.
    """
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.add_subplot()
    along, *others = sweep.keys or [""]
    bands = sweep.bands(metric)
    places = _lay_out(axes, [band.values.get(along, "all runs") for band in bands])
    series: dict[str, list[tuple[float, Band]]] = defaultdict(list)
    for place, band in zip(places, bands, strict=True):
        given = (band.values[key] for key in others)
        series[", ".join(label(x) for x in given if x is not None)].append((place, band))
    # Names have no order, so their points stand side by side and are not joined.
    named = not all(_is_number(band.values.get(along)) for band in bands)
    shifts = np.linspace(-0.3, 0.3, len(series) + 2)[1:-1] * named
    lines = [
        _draw(axes, number, [(x + shifts[number], band) for x, band in points], joined=not named)
        for number, points in enumerate(series.values())
    ]

    shown = [x for band in bands for x in (band.low, band.high) if np.isfinite(x)]
    if _spans_decades(shown):
        axes.set_yscale("log")
    axes.set_xlabel(heading(along), parse_math=False)
    axes.set_ylabel(metric, parse_math=False)
    title = f"Median and quartiles of {len(sweep.plan.seeds):,} seeds"
    title += "" if SCENARIO in sweep.keys else f" on {sweep.plan.scenario}"
    failures = "; × marks failed runs" * any(band.failed for band in bands)
    axes.set_title(title + failures, loc="left", fontsize="medium", parse_math=False, pad=10)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if others and len(lines) <= _MOST_IN_LEGEND:
        varied = ", ".join(map(heading, others))
        legend = axes.legend(lines, list(series), title=varied, frameon=False)
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)
    return figure


def _lay_out(axes: Axes, values: list[Any]) -> list[float]:
    """Where each value stands on the horizontal axis: at its number, or else in turn."""
    numbers = [x for x in values if _is_number(x)]
    if len(numbers) == len(values):
        if _spans_decades(numbers):
            axes.set_xscale("log")
        return numbers
    names = {name: place for place, name in enumerate(dict.fromkeys(map(label, values)))}
    axes.set_xticks(list(names.values()), [f"{name:.30}" for name in names], parse_math=False)
    axes.set_xlim(-0.5, len(names) - 0.5)
    return [names[label(value)] for value in values]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _spans_decades(numbers: list[float]) -> bool:
    return bool(numbers) and min(numbers) > 0 and max(numbers) >= _LOG_RATIO * min(numbers)


def _draw(axes: Axes, number: int, points: list[tuple[float, Band]], *, joined: bool) -> Line2D:
    points = sorted(points, key=lambda point: point[0])
    x = np.array([place for place, _ in points])
    low, median, high = np.ma.masked_invalid([(b.low, b.median, b.high) for _, b in points]).T
    (line,) = axes.plot(x, median, marker=_MARKERS[number % len(_MARKERS)], markersize=4)
    colour = line.get_color()
    if joined:
        axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    else:
        line.set(linestyle="", markersize=6)
    axes.vlines(x, low, high, color=colour, alpha=0.5, linewidth=1)
    failed = x[[band.failed > 0 for _, band in points]]
    endless = x[[band.median == np.inf and not band.failed for _, band in points]]
    for places, mark in ((failed, "x"), (endless, "^")):
        if len(places):
            top, edge = np.ones(len(places)), axes.get_xaxis_transform()
            axes.plot(places, top, mark, color=colour, transform=edge, clip_on=False)
    return line
