"""The files that a scenario's values name."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def texts(value: Any) -> Iterator[str]:
    """Every text in nested lists and tables."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def named_files(value: Any, folder: Path) -> Iterator[str]:
    """Each file that a text names: itself, as a run's folder, or before a colon."""
    for text in texts(value):
        module = text.rpartition(":")[0]
        for name in (text, f"{text}/result.json", module, f"{module}.py"):
            if os.path.isfile(folder / name):
                yield name


def digest_of(path: Path) -> str | None:
    """The SHA-256 of a file, or None if it is not one that can be read."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        pass
    return None
