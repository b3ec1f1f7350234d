"""Atomic, versioned, checksummed checkpoints, each with the one before it kept as a fallback.

A file is the magic bytes, the format version, a SHA-256 of version and body, and a msgpack body.
"""

import hashlib
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from io import BufferedReader
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from marl.errors import InputError, RunError
from marl.files import check_version, write_atomic

VERSION = 2
# The parts of arrays' dotted names that format 1 spelled otherwise.
_RENAMED = {
    "memory.same": "memory.gram",
    "memory.onward": "memory.cross",
    "memory.paid": "memory.cost_moment",
    "engine.books.": "engine.",
}
_MAGIC = b"marl-lqr checkpoint\n"
_HEADER = struct.Struct(f">{len(_MAGIC)}sH32s")
_BIN_32 = struct.Struct(">BI")  # msgpack's head of a string of bytes

Arrays = dict[str, NDArray[np.generic]]


class _Damaged(Exception):
    """The file is not what was written."""


@dataclass(frozen=True)
class Checkpoint:
    """What `write` was given."""

    arrays: Arrays
    meta: dict[str, Any]
    warning: str | None = None  # for the user, if the newest file was damaged and this is older


def write(path: Path, arrays: Mapping[str, NDArray[np.generic]], meta: Mapping[str, Any]) -> None:
    """Save numeric arrays and JSON-like `meta`, or raise `RunError` with earlier states intact."""
    packer = msgpack.Packer()
    body: list[bytes | memoryview] = [packer.pack_map_header(2)]
    body += map(packer.pack, ("meta", dict(meta), "arrays"))
    body.append(packer.pack_map_header(len(arrays)))
    for name, array in arrays.items():  # in pieces, since a large team's state must not be copied
        described = packer.pack(array.dtype.str) + packer.pack(array.shape)
        head = packer.pack(name) + packer.pack_array_header(3) + described
        body += head + _BIN_32.pack(0xC6, array.nbytes), array.ravel().view(np.uint8).data
    digest = _hasher(VERSION)
    for piece in body:
        digest.update(piece)
    try:
        _keep_as_previous(path)
        write_atomic(path, [_HEADER.pack(_MAGIC, VERSION, digest.digest()), *body])
    except OSError as error:
        raise RunError(
            f"{path}: cannot save the checkpoint: {error.strerror}; earlier ones are intact"
        ) from error


def read(path: Path) -> Checkpoint | None:
    """The newest good checkpoint, or None if none was ever saved.

    Raises `InputError` if every copy is damaged, or a later version of the format wrote it.
    """
    faults: list[str] = []
    for copy in (path, _previous(path)):
        try:
            found = _parse(copy)
        except FileNotFoundError:
            continue
        except (_Damaged, OSError) as error:
            faults.append(f"{copy}: damaged checkpoint ({error})")
            continue
        return replace(found, warning=f"{faults[0]}; using {copy.name}") if faults else found
    if faults:
        raise InputError(f"{'; '.join(faults)}; restore a backup, or move it away to start afresh")
    return None


def arrays_in(value: object, name: str) -> Iterator[tuple[str, NDArray[np.generic]]]:
    """The arrays within nested tuples, themselves and not copies, each with a dotted name."""
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, tuple):
        for field, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from arrays_in(item, f"{name}.{field}")


def fill(own: Arrays, saved: Arrays, misfit: str) -> None:
    """Copy `saved` into the arrays of `own`, or raise `ValueError(misfit)` and change none.

    Format 1 had no screen, so that is left as it is where `saved` lacks it.
    """
    own = {name: a for name, a in own.items() if name in saved or not name.startswith("screen.")}
    if any(name not in saved or saved[name].shape != a.shape for name, a in own.items()):
        raise ValueError(misfit)
    for name, array in own.items():
        array[...] = saved[name]


def nested(prefix: str, arrays: Mapping[str, NDArray[np.generic]]) -> Arrays:
    """`arrays` under names that start with `prefix`, to share a checkpoint with others."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def section(prefix: str, arrays: Mapping[str, NDArray[np.generic]]) -> Arrays:
    """The inverse of `nested`."""
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}


def _previous(path: Path) -> Path:
    return path.with_name(f"{path.name}.previous")


def _keep_as_previous(path: Path) -> None:
    """Make the current file the fallback, unless a damaged one would push out a good one."""
    try:
        with path.open("rb") as file:
            _verified(file, path)
    except (FileNotFoundError, _Damaged):
        return
    path.replace(_previous(path))


def _verified(file: BufferedReader, path: Path) -> int:
    """The format of an open file, which is left at the start of its body."""
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise _Damaged("its header is missing")
    _, version, digest = _HEADER.unpack(header)
    if hashlib.file_digest(file, lambda: _hasher(version)).digest() != digest:
        raise _Damaged("its checksum does not match")
    check_version(path, version, VERSION)
    file.seek(_HEADER.size)
    return int(version)


def _hasher(version: int) -> "hashlib._Hash":
    return hashlib.sha256(version.to_bytes(2))


def _parse(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        version = _verified(file, path)
        content = msgpack.unpackb(file.read(), strict_map_key=False)
    arrays = {
        name: np.frombuffer(data, dtype).reshape(shape).copy()
        for name, (dtype, shape, data) in content["arrays"].items()
    }
    for old, new in _RENAMED.items() if version == 1 else ():
        arrays = {name.replace(old, new): array for name, array in arrays.items()}
    return Checkpoint(arrays, content["meta"])
