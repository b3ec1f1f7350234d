"""Files as the product stores them: written all or nothing, and read with one clear error."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from marl.errors import InputError, RunError

# A key of more than 64 parts. tomllib takes time and memory in the square of their number.
_DEEP_KEY = re.compile(rb"\.(?:[^.,=#\n]++\.){63}")


def write_atomic(
    path: Path, content: bytes | str | list[bytes | memoryview], *, private: bool = False
) -> None:
    """Replace `path` so that a crash or a full disk leaves the old content or the new.

    Text goes out as UTF-8, and a list piece by piece. A `private` file is its owner's alone.
    """
    # One name per target, so that killed writers leave at most one stray file behind.
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    mode = 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            content = content.encode() if isinstance(content, str) else content
            file.writelines(content if isinstance(content, list) else [content])
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # the new name is durable only once its folder is
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_file(path: Path, content: bytes | str) -> None:
    """Replace a file of results, or raise `RunError` and leave it as it was."""
    try:
        write_atomic(path, content)
    except OSError as error:
        raise RunError(f"{path}: cannot be written: {error.strerror}") from error


def parse_toml(path: Path, label: str, max_bytes: int, advice: str = "") -> dict[str, Any]:
    """A TOML file's tables, or `InputError` under `label`. `advice` is for a file too large."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {error.strerror}") from error
    if len(content) > max_bytes:
        raise InputError(f"{label}: larger than the limit of {max_bytes // 2**20} MB{advice}")
    too_deep = f"{label}: its lists or tables are nested too deeply"
    if _DEEP_KEY.search(content):
        raise InputError(too_deep)
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label}: line {line} is not UTF-8; save the file as UTF-8") from error
    except RecursionError as error:
        raise InputError(too_deep) from error
    except ValueError as error:
        raise InputError(f"{label}: not valid TOML: {error}") from error


def check_version(path: Path, found: int, newest: int) -> None:
    """Raise `InputError` if the version `found` in a file is that of a later release."""
    if found > newest:
        raise InputError(f"{path}: format {found} is newer than this marl-lqr reads ({newest})")
