"""Matrices in files: NumPy's .npz and .npy, MATLAB's .mat, and tables of numbers such as .csv."""

import math
import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from plant_adapters.files.tables import Row, is_comment, is_total, read_rows
from plant_adapters.interface import Floats

MAX_BYTES = 2**30  # of one file's arrays, once unpacked

# A header that promises a vast array gives a MemoryError.
_DAMAGE = (ValueError, TypeError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)
_NUMERIC = re.compile(r"[-+−]?([.,]?\d[-+\d.,eE\s'’]*|nan|inf)$", re.IGNORECASE)


def read_matrix(folder: Path, reference: str, default_name: str) -> Any:
    """The array that "FILE" or "FILE:NAME" stands for, or `ValueError`.

    Without a name, that is the file's only array, or else the one called `default_name`.
    """
    file, name = split_reference(reference)
    found = read_arrays(folder / file)
    if len(found) == 1 and not name:
        return next(iter(found.values()))
    match = find_name(name or default_name, found)
    if match is None:
        raise ValueError(
            f"{file} holds no {name or default_name!r}, only {', '.join(found) or 'nothing'};"
            f' name one as "{file}:NAME"'
        )
    return found[match]


def split_reference(reference: str) -> tuple[str, str]:
    """The file in "FILE" or "FILE:NAME", and the name or else ""."""
    file, colon, name = reference.rpartition(":")
    return (file, name) if colon and name.isidentifier() else (reference, "")


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """`wanted` among `names`, in another letter case if need be."""
    if wanted in names:
        return wanted
    matches = [name for name in names if name.lower() == wanted.lower()]
    return matches[0] if len(matches) == 1 else None


def read_arrays(path: Path) -> dict[str, Any]:
    """Every array in a file by name, dense or sparse as it was saved. Nothing is unpickled."""
    reader = {".npz": _read_npz, ".npy": _read_npy, ".mat": _read_mat}.get(path.suffix.lower())
    if reader is None:
        return {path.stem: _read_table(path)}
    try:
        _refuse_beyond_limit(path.stat().st_size)
        return reader(path)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _refuse_beyond_limit(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise ValueError(f"it holds over {MAX_BYTES // 2**20:,} MB; save large matrices as sparse")


def _read_npz(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        _refuse_beyond_limit(sum(member.file_size for member in archive.infolist()))
    with np.load(path) as saved:
        if {"format", "shape", "data"} <= set(saved):
            return {path.stem: sparse.load_npz(path)}
        try:
            return dict(saved)
        except ValueError as error:
            raise ValueError(
                f"{error}; save each sparse matrix in its own file, with scipy.sparse.save_npz"
            ) from error


def _read_npy(path: Path) -> dict[str, Any]:
    return {path.stem: np.lib.format.open_memmap(path, "r")}


def _read_mat(path: Path) -> dict[str, Any]:
    from scipy.io import matlab

    try:
        listed = matlab.whosmat(str(path))
        _refuse_beyond_limit(sum(8 * math.prod(s) for _, s, kind in listed if kind != "sparse"))
        saved = matlab.loadmat(str(path), spmatrix=False)
    except NotImplementedError as error:
        raise ValueError("it is in MATLAB's version 7.3; save it with the option -v7") from error
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError("it is not a MATLAB file; save it with the option -v7") from error
    found = {name: saved[name] for name, _, _ in listed if name in saved}
    # MATLAB has no plain numbers, only 1×1 matrices.
    return {name: a[0, 0] if a.shape == (1, 1) else a for name, a in found.items()}


def _read_table(path: Path) -> Floats:
    """A block of numbers, below any titles and headers, and right of any row labels."""
    table = read_rows(path)
    rows = [row for row in table.rows if not is_comment(row)]
    start = next((place for place, row in enumerate(rows) if _is_data(row)), len(rows))
    above = [row.cells for row in rows[:start]]
    rows = [row for row in rows[start:] if row.cells not in above]
    if rows and is_total(rows[-1]):
        rows.pop()
    if not rows:
        raise ValueError(f"{path}: found no numbers")
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            raise table.error(row, f"has {len(row.cells)} cells, and the first row {width}")
    # Under an empty corner stand labels, even if they are numbers.
    cornered = bool(above) and not above[-1][0]
    first = int(cornered or not any(_NUMERIC.match(row.cells[0]) for row in rows))
    labels = [row.cells[0] for row in rows] if first else []
    for header in above[-1:]:
        _check_order(path, header[-(width - first) :], labels)
    return np.array([[table.number(row, k) for k in range(first, width)] for row in rows])


def _check_order(path: Path, columns: list[str], rows: list[str]) -> None:
    """Refuse labels that contradict the order in which the numbers are read."""
    for labels in (columns, rows):
        numbered = [m for label in labels if (m := re.fullmatch(r"(\D*)(\d{1,9})", label))]
        alike = len(numbered) == len(labels) and len({match[1] for match in numbered}) == 1
        numbers = [int(match[2]) for match in numbered if alike]
        if numbers != sorted(numbers):
            raise ValueError(f"{path}: is read by position, but has {_listed(labels)} out of order")
    if columns != rows and sorted(columns) == sorted(rows):
        raise ValueError(
            f"{path}: its columns run {_listed(columns)}, and its rows {_listed(rows)}"
        )


def _listed(labels: list[str]) -> str:
    return ", ".join(repr(label[:20]) for label in labels[:6]) + ", …" * (len(labels) > 6)


def _is_data(row: Row) -> bool:
    counted = row.cells[1:] in ([str(k + one) for k in range(len(row.cells) - 1)] for one in (0, 1))
    return any(map(_NUMERIC.match, row.cells)) and bool(row.cells[0] or not counted)
