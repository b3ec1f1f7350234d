"""A report as tiles, figures and tables, and the page and files that it becomes."""

import csv
import io
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from marl.errors import InputError
from marl.files import write_file
from marl.report.style import as_png, as_svg
from plant_adapters.files.tables import csv_cell

PAGE_FILE = "report.html"
MOST_ROWS = 100  # of a table on the page
_TEMPLATE = Path(__file__).with_name("page.html")
_OWN_FILES = re.compile(rb'<meta name="marl-lqr-files" content="([a-z\d. -]*)">')


class Tile(NamedTuple):
    """One headline figure."""

    label: str
    value: str
    detail: str = ""


class Chart(NamedTuple):
    name: str  # of its files: small letters and hyphens
    figure: Figure
    caption: str


class Grid(NamedTuple):
    """A table. `align` has a letter for each column: left, narrow and left, or right."""

    columns: Sequence[str]
    align: str
    rows: Sequence[Sequence[str]]
    caption: str = ""


class Section(NamedTuple):
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    grids: Sequence[Grid] = ()
    folded: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """One page. It shows itself in a notebook, and `save` writes it with its figures."""

    title: str
    facts: Sequence[str]  # a few words each, under the title
    headline: str
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    tables: Mapping[str, str] = field(default_factory=dict)  # CSV text, by file name

    @property
    def figures(self) -> dict[str, Figure]:
        """The matplotlib figures, by the names of their files."""
        return {chart.name: chart.figure for part in self.sections for chart in part.charts}

    @cached_property
    def html(self) -> str:
        """The page, which holds no script and loads nothing."""
        template = jinja2.Template(
            _TEMPLATE.read_text("utf-8"), autoescape=True, trim_blocks=True, lstrip_blocks=True
        )
        images = {name: b64encode(svg).decode() for name, svg in self._svgs.items()}
        page: str = template.render(
            report=self, images=images, files=self._files(), version=version("marl-lqr")
        )
        return page.encode(errors="replace").decode()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the page, each figure as PNG and SVG, and the tables. Returns the page's path.

        An earlier report in `folder` is replaced. Any other file in the way raises `InputError`.
        """
        out = Path(folder)
        _make_room(out, self._files())
        # The page goes first, since it is the record of which files are the report's.
        write_file(out / PAGE_FILE, self.html)
        for name, figure in self.figures.items():
            write_file(out / f"{name}.svg", self._svgs[name])
            write_file(out / f"{name}.png", as_png(figure))
        for name, text in self.tables.items():
            # Without the byte-order mark, Excel misreads names that are not ASCII.
            write_file(out / name, text.encode("utf-8-sig", "replace"))
        return out / PAGE_FILE

    @cached_property
    def _svgs(self) -> dict[str, bytes]:
        return {name: as_svg(figure) for name, figure in self.figures.items()}

    def _files(self) -> list[str]:
        images = [f"{name}.{kind}" for name in self.figures for kind in ("png", "svg")]
        return [PAGE_FILE, *images, *self.tables]

    def _repr_html_(self) -> str:
        # In a frame, so that its style and the notebook's leave each other alone.
        size = "width: 100%; height: 800px; border: 0"
        return f'<iframe srcdoc="{escape(self.html)}" style="{size}"></iframe>'

    def __repr__(self) -> str:
        return f"{self.title}: {self.headline}"


def csv_text(columns: Mapping[str, Iterable[Any]]) -> str:
    """Columns by their headings. NaN is an empty cell, and no text is a formula."""
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows([csv_cell(x) if x == x else "" for x in row] for row in rows)
    return text.getvalue()


def _make_room(out: Path, files: Sequence[str]) -> None:
    """Make the folder, and remove the files of an earlier report that the new one lacks."""
    page = out / PAGE_FILE
    try:
        out.mkdir(parents=True, exist_ok=True)
        found = _OWN_FILES.search(page.read_bytes()) if page.exists() else None
        earlier = found[1].decode().split() if found else []
        for name in files:
            if name not in earlier and (out / name).exists():
                raise InputError(f"{out / name}: exists, and is no report's; give another --out")
        for name in set(earlier) - set(files):
            if name.endswith((".png", ".svg", ".csv")):
                (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{out}: cannot hold the report: {error.strerror}; give another --out"
        ) from error
