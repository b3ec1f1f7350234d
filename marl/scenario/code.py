"""A user's own Python, as a scenario names it."""

import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from marl.errors import UntrustedCode
from marl.scenario.named_files import named_files, texts

_CODE_KEYS = ("factory", "costs")  # of a plant, whose texts go to `users_object`
# EnergyPlus runs the Python plugins, and loads the libraries, that a building model names.
_MODEL_CODE = re.compile(rb"(?i)PythonPlugin:Instance|ExternalInterface:Functional")


def code_of(plant: Any, folder: Path) -> Iterator[str]:
    """The references to code among the keys of a plant's kind. None of it is loaded."""
    yield from texts([getattr(plant, key, None) for key in _CODE_KEYS])
    if type(plant).__name__ == "EnergyPlus":
        for name in named_files(dict(plant), folder):
            if _MODEL_CODE.search((folder / name).read_bytes()):
                yield name


def check_allowed(reference: str, allowed: Collection[str] | None) -> None:
    """Raise `UntrustedCode`, unless `allowed` is None or holds `reference`."""
    if allowed is not None and reference not in allowed:
        raise UntrustedCode(f"it names code to run, {reference!r:.200}")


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
