"""How results and sweeps show and plot themselves. matplotlib and pandas load only on use."""

import io
import re
from collections.abc import Mapping, Sequence
from html import escape
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from marl.errors import InputError
from marl.experiments.history import History
from plant_adapters.files.text import printable
from plant_adapters.interface import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS, MOST_LINES = 12, 16
_GAP_FLOOR = 1e-4  # where a gap of zero is drawn
_HIGHEST_GAP = 100  # times the first, past which a run has blown up and its size says nothing
_STYLES = ("-", "--", "-.", ":")  # so that lines differ in print too
_TITLES = {"gap": "Gap to the optimum", "paid": "Cost paid per step"}


class CurveBand(NamedTuple):
    """One line of a figure of learning curves, at T points."""

    panel: str
    line: str
    quantity: str  # "gap" or "paid"
    steps: Sequence[int]
    quartiles: Floats  # (T, 3) over the seeds


def frame(rows: Sequence[Mapping[str, Any]] | Mapping[str, Any]) -> Any:
    """A pandas DataFrame of rows, or of columns by name."""
    try:
        pandas = import_module("pandas")
    except ImportError as error:
        raise InputError('a DataFrame needs pandas: install the extra "pandas"') from error
    return pandas.DataFrame(rows)


def html(
    title: str, rows: Sequence[Sequence[str]], notes: str = "", heading: Sequence[str] = ()
) -> str:
    """A table under a title. Every text is escaped."""

    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = line(heading, "th") * bool(heading) + "".join(line(row, "td") for row in rows)
    rest = f"<pre>{escape(notes)}</pre>" * bool(notes)
    return f"<p><b>{escape(title)}</b></p><table>{body}</table>{rest}"


def summary_html(summary: str) -> str:
    """A run's summary: its title, its indented rows as a table, and the rest as it stands."""
    title, *lines = summary.splitlines()
    rows = [re.split(r"\s{2,}", line.strip()) for line in takewhile(lambda x: x[:1] == " ", lines)]
    return html(title, rows, "\n".join(lines[len(rows) :]))


def learning_curve(title: str, history: History, optimum: float | None) -> "Figure":
    """One run's costs against steps."""
    figure = _figure((7, 4.2))
    axes = figure.add_subplot(xlabel="Plant steps", ylabel="Cost per step")
    axes.set_title(printable(title), loc="left", parse_math=False)
    axes.plot(history.steps, history.measured_cost, color="darkgrey", label="Paid, with probing")
    if np.isfinite(history.exact_cost).any():
        axes.plot(history.steps, history.exact_cost, label="The policy alone, exactly")
    if optimum is not None:
        axes.axhline(optimum, color="grey", ls=":", label="Optimum")
    _scale(axes, np.concatenate([history.measured_cost, history.exact_cost]))
    axes.legend(frameon=False)
    return figure


def learning_bands(bands: Sequence[CurveBand]) -> "Figure":
    """The first panels and lines of `bands`, against steps on a logarithmic axis."""
    panels = list(dict.fromkeys(band.panel for band in bands))[:MOST_PANELS] or [""]
    lines = list(dict.fromkeys(band.line for band in bands))[:MOST_LINES]
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = _figure((7, 4.2) if len(panels) == 1 else (10, 0.5 + 2.9 * rows))
    handles = {}
    for place, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, place)
        own = [band for band in bands if band.panel == panel and band.line in lines]
        for band in own:
            handles[band.line] = _draw(axes, band, lines.index(band.line))
        _finish(axes, panel, own)
    if any(lines):
        names = [printable(f"{name:.60}") for name in handles]
        legend = figure.legend(
            handles.values(), names, loc="outside lower center", ncols=4, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _figure(size_in: tuple[float, float]) -> "Figure":
    """A figure that a notebook shows even if pyplot has never been imported."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size_in, layout="constrained")

    def png() -> bytes:
        figure.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()

    figure._repr_png_ = png  # type: ignore[attr-defined]
    return figure


def _draw(axes: "Axes", band: CurveBand, number: int) -> Any:
    steps = np.array(band.steps)
    values = np.maximum(band.quartiles, _GAP_FLOOR if band.quantity == "gap" else -np.inf)
    low, median, high = np.ma.masked_invalid(values[steps > 0]).T
    style = _STYLES[(number + number // 8) % len(_STYLES)]
    (line,) = axes.plot(steps[steps > 0], median, style, color=f"C{number % 8}", lw=1.8)
    axes.fill_between(steps[steps > 0], low, high, color=line.get_color(), alpha=0.18, lw=0)
    if len(lost := steps[values[:, 1] == np.inf]):
        edge = axes.get_xaxis_transform()
        axes.plot(lost[0], 1, "x", color=line.get_color(), transform=edge, clip_on=False)
    return line


def _finish(axes: "Axes", title: str, bands: Sequence[CurveBand]) -> None:
    axes.set_title(printable(f"{title:.40}"), loc="left", fontsize="medium", parse_math=False)
    axes.set_xlabel("Plant steps")
    axes.grid(alpha=0.4)
    axes.spines[["top", "right"]].set_visible(False)
    values = np.concatenate([[], *(band.quartiles.ravel() for band in bands)])
    values = values[np.isfinite(values)]
    if not len(values) or max(max(band.steps) for band in bands) == 0:
        return
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_ylabel(_TITLES[bands[0].quantity])
    if bands[0].quantity == "gap":
        axes.set_yscale("log")
        axes.axhline(0.05, color="grey", lw=0.8, ls=":")
        first = max(1.0, *(band.quartiles[0, 1] for band in bands))
        axes.set_ylim(top=min(axes.get_ylim()[1], _HIGHEST_GAP * first))
        axes.yaxis.set_major_formatter(lambda gap, _: f"{100 * gap:,.6g}%")
        axes.yaxis.set_minor_formatter("")
    else:
        _scale(axes, values)


def _scale(axes: "Axes", costs: Floats) -> None:
    """Logarithmic, if the costs are positive and over a decade apart."""
    known = costs[np.isfinite(costs)]
    if len(known) and 0 < 10 * known.min() < known.max():
        axes.set_yscale("log")
