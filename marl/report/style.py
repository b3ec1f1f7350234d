"""How every figure looks, and how it becomes PNG and SVG."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from marl.experiments.wording import time_unit
from marl.report.words import named
from plant_adapters.interface import Floats

INK, GREY, PALE = "#1d2733", "#667282", "#aab4c0"
BLUE, ORANGE, GREEN, RED = "#1f66b3", "#e07b1a", "#16876a", "#b3261e"
SERIES = (BLUE, ORANGE, GREEN, "#b8478f", "#56b4e9", "#8c6d31", "#6a51a3", GREY)
WIDTH_IN = 10.0

_LOG_RATIO = 12  # of the largest to the smallest value, from which an axis is logarithmic
_PATH_EXCESS = re.compile(rb"(\.\d\d)\d+| \n")  # digits past the second, and line breaks
_STYLE: Any = {
    "axes.edgecolor": PALE,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": GREY,
    "axes.prop_cycle": f"cycler(color={list(SERIES)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "figure.constrained_layout.hspace": 0.07,
    "figure.constrained_layout.wspace": 0.04,
    "font.size": 9.5,
    "grid.color": "#e9edf1",
    "legend.frameon": False,
    "svg.fonttype": "none",  # small, searchable, and in any script that the browser has
    "svg.hashsalt": "marl-lqr",
    "text.color": INK,
    "xtick.color": PALE,
    "xtick.labelcolor": GREY,
    "ytick.color": PALE,
    "ytick.labelcolor": GREY,
}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved inside this, so that no user's settings change them."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing|Matplotlib currently does not")
        yield


def panels(
    count: int, columns: int, row_height_in: float, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with `count` axes in rows of up to `columns`."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(WIDTH_IN, rows * row_height_in), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def literal(text: str, width: int = 28) -> str:
    """A user's text for a figure, where a pair of dollar signs would otherwise start a formula."""
    return named(text, width).replace("$", r"\$")


def along_time(steps: ArrayLike, dt_s: float | None) -> tuple[Floats, str]:
    """`steps` in a unit of building time that suits the last of them, and that axis's label."""
    counted = np.asarray(steps, np.float64)
    if dt_s is None:
        return counted, "Plant steps"
    unit, size_s = time_unit(float(counted.max(initial=0)) * dt_s)
    return counted * dt_s / size_s, f"Building time, {unit}"


def scale_costs(axes: Axes, costs: Sequence[ArrayLike]) -> None:
    """A logarithmic vertical axis, where `costs` are positive and far apart."""
    values = np.concatenate([np.ravel(part) for part in costs])
    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and values.max() / _LOG_RATIO > values.min():
        log_axis(axes, percent=False)


def log_axis(axes: Axes, *, percent: bool) -> None:
    """Ticks in plain numbers, and not in powers of ten."""
    axes.set_yscale("log", nonpositive="mask")
    low, high = np.log10(axes.get_ylim())
    steps = (1,) if high - low > 3 else (1, 3) if high - low > 1 else (1, 2, 3, 5, 7)
    is_narrow = high - low < 0.6
    locator = ticker.MaxNLocator(6) if is_narrow else ticker.LogLocator(subs=steps, numticks=9)
    axes.yaxis.set_major_locator(locator)
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter(lambda y, _: f"{100 * y:,.6g}%" if percent else f"{y:,.6g}")


def draw_quartiles(axes: Axes, time: Floats, runs: ArrayLike, label: str, **line: Any) -> None:
    """The median of (seeds, T) `runs`, in a band between the quartiles."""
    low, median, high = np.quantile(np.asarray(runs), [0.25, 0.5, 0.75], axis=0, method="nearest")
    (drawn,) = axes.plot(time, median, lw=2, label=label, **line)
    axes.fill_between(time, low, high, color=drawn.get_color(), alpha=0.18, lw=0)


def as_png(figure: Figure, dpi: int = 150) -> bytes:
    image = io.BytesIO()
    with styled():
        figure.savefig(image, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return image.getvalue()


def as_svg(figure: Figure) -> bytes:
    """It also fixes the layout, which takes half the time of each further drawing."""
    image = io.BytesIO()
    with styled():
        figure.savefig(image, format="svg", dpi=110, metadata={"Date": None, "Creator": None})
    figure.set_layout_engine("none")
    # XML allows no control characters, and a thousandth of a point is not worth its bytes.
    text = re.sub(rb"[\x00-\x08\x0b-\x1f]", b"", image.getvalue())
    return re.sub(rb' d="[ML\d\s.z-]*"', lambda path: _PATH_EXCESS.sub(rb"\1", path[0]), text)
