"""A user's own Python, as a scenario names it."""

import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


def importable(reference: str, folder: Path) -> str:
    """A user's "module:name" or "file.py:name", made importable from beside the scenario."""
    module, colon, name = reference.rpartition(":")
    if not colon:
        return reference
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return f"{module}:{name}"


def users_object(key: str, value: Any, folder: Path) -> Any:
    """What a "file.py:name" or "module:name" refers to. Anything but text stands for itself."""
    if not isinstance(value, str):
        return value
    try:
        return resolve_name(importable(value, folder))
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise ValueError(f"{key}: cannot load {value!r}: {error}") from error
