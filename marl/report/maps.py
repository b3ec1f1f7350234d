"""Figures of the whole team at one time: its links, and a value for each agent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from marl.core.team import padded
from marl.report import style
from marl.report.story import LinkLosses
from marl.report.style import literal, panels
from plant_adapters.interface import Floats

MOST_NAMED = 24  # agents, up to which each has its name beside it
MOST_LINKS = 50_000
_MOST_SHAPES = 300  # beyond which a drawing is smaller as pixels
_MOST_CELLS = 400  # along each side of a picture of tables
_HEALTH = LinearSegmentedColormap.from_list(
    "health", ["#8fd0bd", "#e8c547", style.ORANGE, style.RED, "#4a0d0a"]
).with_extremes(bad=style.PALE)


def network_map(
    places: Floats, names: Sequence[str], links: LinkLosses, zone_cost: Floats | None
) -> Figure:
    """The links by their loss, and beside them the zones by their cost."""
    figure, (axes, *beside) = panels(1 + (zone_cost is not None), 2, _height_in(places, 2))
    pitch = _frame(axes, places, 1 + len(beside))
    worst_last = np.argsort(links.loss)[-MOST_LINKS:]
    ends = places[links.receiver[worst_last]]
    middles = (ends + places[links.sender[worst_last]]) / 2
    lines = LineCollection(
        np.stack([middles, ends], axis=1),  # type: ignore[arg-type]
        array=links.loss[worst_last],
        cmap=_HEALTH,
        norm=PowerNorm(0.5, 0, 1),  # a few per cent matter already
        linewidths=np.clip(pitch / 4, 0.8, 4 if len(ends) <= 4 * min(len(places), 75) else 1.6),
        rasterized=len(ends) > _MOST_SHAPES,
    )
    axes.add_collection(lines, autolim=False)
    if len(places) <= _MOST_SHAPES:
        axes.plot(*places.T, "o", ms=min(pitch / 3, 12), color=style.INK, mew=0)
    _colour_bar(axes, lines, ticks=[0, 0.02, 0.1, 0.3, 0.6, 1], format=PercentFormatter(1, 0))
    axes.set_title("Messages lost")
    _name(axes, places, names)
    if zone_cost is not None:
        if len(ends) <= _MOST_SHAPES:
            beside[0].add_collection(LineCollection(lines.get_segments(), colors="#dde3ea"))
        _colour_zones(beside[0], places, zone_cost, "Cost per step while learning", 2)
        _name(beside[0], places, names)
    return figure


def value_maps(places: Floats, names: Sequence[str], values: Mapping[str, Floats]) -> Figure:
    """A map for each of the (N,) `values`, by its title."""
    columns = 2 if len(values) in (2, 4) else min(len(values), 3)
    figure, grid = panels(len(values), columns, _height_in(places, columns))
    for axes, (title, value) in zip(grid, values.items(), strict=True):
        _colour_zones(axes, places, value, title, columns)
        _name(axes, places, names)
    return figure


def table_map(names: Sequence[str], tables: Sequence[Floats]) -> Figure:
    """Each agent's table as one row of cells."""
    cells = padded([np.atleast_2d(table) for table in tables[:_MOST_CELLS]])
    per_state = cells.shape[-1]
    cells = cells.reshape(len(cells), -1)[:, :_MOST_CELLS]
    figure, (axes,) = panels(1, 1, min(1.4 + 0.2 * len(cells), 4.5))
    image = axes.imshow(cells, cmap="Blues", aspect="auto", interpolation="none")
    starts = np.arange(0, cells.shape[1], per_state)
    if len(starts) <= MOST_NAMED:
        axes.set_xticks(starts + (per_state - 1) / 2, map(str, range(len(starts))))
        axes.vlines(starts[1:] - 0.5, -0.5, len(cells) - 0.5, color="white", lw=4)
    else:
        axes.set_xticks([])
    rows = range(0, len(cells), -(-len(cells) // 18))
    axes.set_yticks(rows, [literal(names[row]) for row in rows])
    axes.set_xlabel("State, with a cell for each action")
    axes.grid(visible=False)
    _colour_bar(axes, image, width=0.012)
    return figure


def _height_in(places: Floats, columns: int) -> float:
    across, down = np.ptp(places, axis=0) + 1
    tallest = 3.2 if len(places) <= 8 else 4.4
    return float(np.clip(0.8 * style.WIDTH_IN / columns * down / across + 0.4, 2.2, tallest))


def _frame(axes: Axes, places: Floats, columns: int) -> float:
    """Fit `axes` to the places, and return about how many points one unit is long."""
    size = np.ptp(places, axis=0)
    least = max(0.5, size.max() * (0.12 if len(places) <= MOST_NAMED else 0.02))
    margin = np.maximum(least, (0.4 * (size.max() + 2 * least) - size) / 2)  # never a mere strip
    (left, bottom), (right, top) = places.min(axis=0) - margin, places.max(axis=0) + margin
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    axes.set_axis_off()
    room_in = np.array([0.8 * style.WIDTH_IN / columns, _height_in(places, columns) - 0.35])
    return float(72 * (room_in / (size + 2 * margin)).min())


def _colour_zones(axes: Axes, places: Floats, values: Floats, title: str, columns: int) -> None:
    pitch = _frame(axes, places, columns)
    colours: dict[str, Any] = {"cmap": "viridis", "zorder": 3}
    (x, y), cells = places.T, np.rint(abs(places)).astype(int)
    if len(places) > _MOST_SHAPES and np.array_equal(cells, abs(places)):  # a lattice
        image = np.full(cells.max(axis=0)[::-1] + 1, np.nan)
        image[cells[:, 1], cells[:, 0]] = values
        extent = (-0.5, image.shape[1] - 0.5, 0.5 - image.shape[0], 0.5)
        drawn: Any = axes.imshow(image, extent=extent, interpolation="none", **colours)
    else:
        size, many = np.clip(0.7 * pitch, 3, 18) ** 2, len(places) > _MOST_SHAPES
        drawn = axes.scatter(x, y, s=size, c=values, lw=0, rasterized=many, **colours)
    _colour_bar(axes, drawn)
    axes.set_title(literal(title, 100 // columns))


def _colour_bar(axes: Axes, drawn: Any, width: float = 0.03, **options: Any) -> None:
    beside = axes.inset_axes((1.02, 0.08, width, 0.84))
    axes.figure.colorbar(drawn, cax=beside, **options).outline.set_visible(False)


def _name(axes: Axes, places: Floats, names: Sequence[str]) -> None:
    if len(names) > MOST_NAMED:
        return
    size, width = (9, 18) if len(names) <= 6 else (7, 12)
    backing = {"color": "white", "alpha": 0.8, "pad": 0.8, "lw": 0}
    beneath: Any = {"xytext": (0, -11), "textcoords": "offset points", "ha": "center", "va": "top"}
    for name, place in zip(names, places, strict=True):
        axes.annotate(literal(name, width), place, size=size, bbox=backing, zorder=4, **beneath)
