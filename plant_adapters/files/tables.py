"""CSV-like files as people save them, and cells that stay text in a spreadsheet.

Every error is a `ValueError` that names the file, and the line where there is one.
"""

import csv
import io
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

MAX_BYTES = 64 * 2**20
MAX_ROWS = 1_000_000
MAX_CELLS = 10_000_000

# Earlier ones win a tie: a file with semicolons often has decimal commas too.
_SEPARATORS = "\t;|,"
_HEAD_ROWS, _HEAD_CHARACTERS = 200, 2**20  # within which the separator and header must show
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_FRACTION = re.compile(r"[-+]?[\d.,]*([.,])\d+([eE][-+]?\d+)?")
_SHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
_SPACED_GROUP = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")

T = TypeVar("T")

# Without a handler, the decoder's own complaint about a binary file is printed above ours.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


class Row(NamedTuple):
    """A row that is not empty: its cells stripped, and the empty ones at its end dropped."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """The rows of a file and, if it was read by its header, where each column stands."""

    path: Path
    rows: list[Row]
    columns: Mapping[str, int]
    header: Sequence[str] = ()
    above: Sequence[Row] = ()  # the titles and notes above the header

    def error(self, row: Row, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {row.line}: {cause}")

    def text(self, row: Row, column: str | int) -> str:
        """A cell by its column's key or place, or "" if the file or the row lacks it."""
        place = column if isinstance(column, int) else self.columns.get(column)
        return row.cells[place] if place is not None and place < len(row.cells) else ""

    def number(self, row: Row, column: str | int) -> float:
        """A finite number, with a decimal point or comma, and perhaps grouped in thousands."""
        cell = self.text(row, column)
        label = f"column {column + 1}" if isinstance(column, int) else column
        if 0 < len(self.header) < len(row.cells) and row.cells[len(self.header)].isdecimal():
            raise self.error(
                row,
                f"has {len(row.cells)} cells, and the header {len(self.header)};"
                " put quotes around numbers that hold a comma",
            )
        text = _SPACED_GROUP.sub("", cell.replace("−", "-"))
        mark = self._decimal_mark(text)
        if mark is None:
            fix = "write it with a decimal point and no thousands separator"
            raise self.error(row, f"{label} {cell!r} is ambiguous; {fix}")
        whole, _, fraction = text.partition(mark)
        group = "," if mark == "." else "."
        if _GROUPED[group].fullmatch(whole):
            whole = whole.replace(group, "")
        try:
            value = float(f"{whole}.{fraction}" if mark in text else whole)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            raise self.error(row, f"{label} should be a number, not {cell[:40]!r}")
        return value

    def _decimal_mark(self, text: str) -> str | None:
        """The mark that `text` shows or, for the likes of 1,234, that the rest of the file does."""
        if not any(pattern.fullmatch(text) for pattern in _GROUPED.values()):
            return "," if text.rfind(",") > text.rfind(".") else "."
        if text.count(",") > 1 or text.count(".") > 1:
            return "." if "," in text else ","
        if len(self._marks_in_use) == 1:
            return next(iter(self._marks_in_use))
        return "." if "." in text and not self._marks_in_use else None

    @cached_property
    def _marks_in_use(self) -> set[str]:
        return {
            match[1]
            for row in self.rows
            for cell in row.cells
            if (match := _FRACTION.fullmatch(cell)) and not _GROUPED[match[1]].fullmatch(cell)
        }


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, in UTF-16 with its byte-order mark, or in Windows-1252."""
    from bs4.dammit import UnicodeDammit  # slow to import, and most processes read no table

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{path}: cannot be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MB")
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ValueError(f"{path}: not a text file; save it as CSV")
    return text


def read_rows(path: Path, separator: str | None = None) -> Table:
    """Every row that is not empty, titles and comments included.

    Unless given, the separator is a tab, semicolon, bar or comma, or failing those, spaces.
    """
    return split_rows(path, read_text(path), separator)


def split_rows(path: Path, text: str, separator: str | None = None) -> Table:
    """`read_rows` for text that has been read from `path` already."""
    return Table(path, list(_rows(path, text, separator or _likeliest_separator(path, text))), {})


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Collection[str] | None = None
) -> Table:
    """The rows below the first header that has the `required` columns (by default, all).

    `columns` gives each key's other spellings, which match as `plain` has them, with or without a
    unit in brackets. Rows above the header, repeats of it, comments and a closing total are
    left out.
    """
    needed = set(columns if required is None else required)
    keys = {plain(name): key for key, names in columns.items() for name in (key, *names)}
    nearest: set[str] = set()

    def find_columns(cells: list[str]) -> dict[str, int]:
        nonlocal nearest
        places = _places(cells, keys)
        nearest = max(nearest, needed & places.keys(), key=len)
        return places if needed <= places.keys() else {}

    if (table := read_below_header(path, find_columns)) is not None:
        return table
    missing = "; ".join(
        " or ".join(dict.fromkeys(map(repr, (key, *columns[key]))))
        for key in columns
        if key in needed - nearest
    )
    raise ValueError(f"{path}: found no header row with the columns: {missing}")


def read_below_header(
    path: Path, find_columns: Callable[[list[str]], dict[str, int]]
) -> Table | None:
    """The rows below the first one among whose cells `find_columns` finds any, if there is one."""
    text = read_text(path)
    for separator in _SEPARATORS + " ":
        above: list[Row] = []
        for row in _head(path, text, separator):
            if places := find_columns(row.cells):
                rows = islice(_rows(path, text, separator), len(above) + 1, None)
                return Table(path, _body(row, rows), places, row.cells, above)
            above.append(row)
    return None


def plain(name: str) -> str:
    """`name` in lower case, with only its letters and digits: "# Object-Name" is "objectname"."""
    return "".join(filter(str.isalnum, name.casefold()))


def is_comment(row: Row) -> bool:
    """Whether a row starts with #, but not with a spreadsheet's error or a name such as "#12"."""
    first = row.cells[0]
    is_data = _SHEET_ERROR.fullmatch(first) or (
        len(row.cells) > 1 and re.fullmatch(r"#\d.*|#{3,}", first)
    )
    return first.startswith("#") and not is_data


def is_total(row: Row) -> bool:
    """Whether a row is a spreadsheet's sum: such a word, and then only numbers."""
    word, *rest = [text for text in map(plain, row.cells) if text] or [""]
    return word in ("total", "totals", "grandtotal", "sum") and all(map(str.isdecimal, rest))


def csv_cell(value: T) -> T | str:
    """`value` for a CSV writer. Text that a spreadsheet would run as a formula gets a leading '."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    text = text.replace("\t", " ") if separator == " " else text
    if max(map(text.count, "\r\n")) > MAX_ROWS or text.count(separator) > MAX_CELLS:
        raise ValueError(
            f"{path}: larger than the limit of {MAX_ROWS:,} lines and {MAX_CELLS:,} cells"
        )
    lines = io.StringIO(text, newline=None)
    # No text holds a NUL, so one marks the end, and turns up in a cell if a quote is left open.
    reader = csv.reader(chain(lines, "\0"), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for found in reader:
            if found == ["\0"] and reader.line_num == line:
                return
            if found and found[-1].endswith("\0"):
                raise csv.Error("a quote opens and is never closed")
            cells = [cell.strip() for cell in found]
            while cells and not cells[-1]:
                cells.pop()
            # A first line such as "sep=;" is a note to Excel.
            if cells and not (line == 1 and re.fullmatch("sep=.?", cells[0])):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}") from error


def _head(path: Path, text: str, separator: str) -> Iterator[Row]:
    """The first rows, as far as they can be read with what may be the wrong separator."""
    with suppress(ValueError):
        yield from islice(_rows(path, text[:_HEAD_CHARACTERS], separator), _HEAD_ROWS)


def _likeliest_separator(path: Path, text: str) -> str:
    """The separator that cuts the most rows into the same number of cells."""

    def share(separator: str) -> float:
        widths = [len(row.cells) for row in _head(path, text, separator) if not is_comment(row)]
        counts = Counter(width for width in widths if width > 1)
        return max(counts.values()) / len(widths) if counts else 0.0

    best = max(_SEPARATORS, key=share)
    return " " if share(" ") > 2 * share(best) else best


def _places(cells: Sequence[str], keys: Mapping[str, str]) -> dict[str, int]:
    """The place of each key among a header's cells. A key's earlier spellings win."""
    names = [(plain(cell), plain(re.split(r"[(\[{]", cell)[0])) for cell in cells]
    places: dict[str, int] = {}
    for spelling, key in keys.items():
        for place, forms in enumerate(names):
            if spelling in forms:
                places.setdefault(key, place)
    return places


def _body(header: Row, rows: Iterator[Row]) -> list[Row]:
    def is_repeat(row: Row) -> bool:
        return all(plain(a) == plain(b) for a, b in zip(row.cells, header.cells, strict=False))

    body = [row for row in rows if not is_comment(row) and not is_repeat(row)]
    if body and is_total(body[-1]):
        body.pop()
    return body
