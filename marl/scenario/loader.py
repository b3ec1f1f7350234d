"""From a name, a TOML file or a dict to a `Scenario`."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeAlias

from pydantic import BaseModel

from marl.core.learner import Method
from marl.errors import InputError, UntrustedCode
from marl.files import parse_toml
from marl.learners import DEFAULT_METHOD, METHODS, method_class
from marl.scenario.code import check_allowed, code_of, importable
from marl.scenario.kinds import KINDS, PlantKind
from marl.scenario.tables import Network, Policy, RunSettings
from marl.scenario.validation import KeyProblem, respelled, spelled, suggestion, validated
from marl.sim.faults import Faults
from plant_adapters.interface import LivePlant, Simulator

VERSION = 1
MAX_BYTES = 16 * 2**20
BUILTIN = Path(__file__).parent / "builtin"
# Top-level tables, and lists of them, that belong to the plant.
PLANT_LISTS = ("agent", "zone", "objective")
TABLES: Mapping[str, type[BaseModel]] = {
    "network": Network,
    "faults": Faults,
    "policy": Policy,
    "run": RunSettings,
}
_TOP_KEYS = ("version", "plant", *PLANT_LISTS, "learner", *TABLES)
# These describe the plant, so they may stay in a file whose method has no use for them.
HINTS = ("input_scale", "settle_steps")

Source: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | Scenario | Simulator | LivePlant"
_Finder = Callable[[Any], tuple[str, type[Method]]]  # a method's name and class, as `_method` does


@dataclass(frozen=True, eq=False)
class _Document:
    """A scenario as it was read, before any check."""

    name: str
    source: str  # what messages call it
    origin: str | None  # the built-in name or the file's full path; None if made in Python
    folder: Path  # against which relative paths resolve: the file's, or else the working one
    tables: Mapping[str, Any]  # as given, after overrides


@dataclass(frozen=True, eq=False)
class Scenario(_Document):
    """A scenario whose keys are valid. What needs the plant itself is checked by `marl.wiring`."""

    kind: str
    plant: PlantKind
    network: Network
    faults: Faults
    policy: Policy
    run: RunSettings
    method: str
    settings: Method  # the method with its keys

    def resolved(self) -> dict[str, Any]:
        """Every key, defaults included, as plain data. Python objects become their type's name."""
        plant = {"kind": self.kind, **_plain(self.plant)}
        lists = {key: plant.pop(key) for key in PLANT_LISTS if key in plant}
        learner = {"method": self.method, **_plain(self.settings)}
        others = {key: _plain(getattr(self, key)) for key in TABLES}
        return {"version": VERSION, "plant": plant, **lists, "learner": learner, **others}

    def code(self) -> set[str]:
        """The references to a user's code that running it loads."""
        own_method = [self.method] if self.method not in METHODS else []
        return {*own_method, *code_of(self.plant, self.folder)}

    @contextmanager
    def blaming(self, table: str = "", keys: Collection[str] = ()) -> Iterator[None]:
        """Turn a `ValueError` into an `InputError` that names this file and `table`.

        A message that starts with one of the table's `keys` is taken to be about that key.
        """
        try:
            yield
        except InputError:
            raise
        except ValueError as error:
            first = re.match(r"\w+(?=[:.\[])", str(error))
            about = first[0] if first and first[0] in keys else None
            own = (
                not table or about in PLANT_LISTS or str(error).startswith(("policy.", f"{table}."))
            )
            lead = "" if own else f"{table}." if about else f"{table}: "
            raise InputError(f"{self.source}: {lead}{error}") from error


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.toml"))


def load(
    source: Source = "four-zone",
    overrides: Mapping[str, Any] | None = None,
    *,
    allowed_code: Collection[str] | None = None,
    default_method: str | None = None,
    folder: Path | None = None,
) -> Scenario:
    """Read and check a built-in name, a TOML file, a dict of tables or a plant, or `InputError`.

    `overrides` sets dotted keys such as "faults.loss" or "agent.0.gain"; None removes one. Setting
    "learner.method" drops the scenario's keys that belong to other methods only.

    Loading a scenario, and building its plant, runs the code that it names. Given `allowed_code`,
    such as (), any other reference raises `UntrustedCode` first. `default_method` serves if the
    scenario names none, and `folder` holds the files that a dict or a built-in names.
    """
    document = _read(source)
    if folder is not None and document.origin in (None, document.name):
        document = replace(document, folder=folder)
    method = partial(_method, folder=document.folder, allowed=allowed_code)
    try:
        tables = respelled(document.tables, _TOP_KEYS, ())
        _check_version(tables.get("version", VERSION))
        if default_method is not None:
            learner = respelled(tables.get("learner", {}), ["method"], ("learner",))
            tables["learner"] = {"method": default_method, **learner}
        for key, value in sorted((overrides or {}).items(), key=lambda o: o[0] != "learner.method"):
            if key == "learner.method":
                tables["learner"] = _switched(tables.get("learner", {}), value, method)
            tables = _overridden(tables, key.split("."), value, ())
        scenario = _scenario(replace(document, tables=tables), method)
        for reference in () if allowed_code is None else code_of(scenario.plant, scenario.folder):
            check_allowed(reference, allowed_code)
        return scenario
    except UntrustedCode as error:
        raise UntrustedCode(f"{document.source}: {error}") from None
    except ValueError as error:
        raise InputError(f"{document.source}: {error}") from error


def _read(source: Source) -> _Document:
    if isinstance(source, Scenario):
        return _Document(source.name, source.source, source.origin, source.folder, source.tables)
    if isinstance(source, Mapping):
        return _Document("scenario", "scenario", None, Path.cwd(), source)
    if not isinstance(source, str | os.PathLike):
        name = type(source).__name__
        return _Document(name, name, None, Path.cwd(), {"plant": source})
    label, path = os.fspath(source), Path(source)
    name = spelled(label, builtin_names())
    if name in builtin_names() and not os.path.isfile(path):
        return _Document(name, name, name, Path.cwd(), _parsed(BUILTIN / f"{name}.toml", name))
    if os.path.exists(path):
        full = path.absolute()
        return _Document(path.stem, label, str(full), full.parent, _parsed(path, label))
    if os.path.isfile(f"{label}.toml"):
        return _read(f"{label}.toml")
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{label}: no such file")
    raise InputError(
        f"{label}: no such file or built-in scenario; {suggestion(label, builtin_names())}"
    )


def _parsed(path: Path, label: str) -> dict[str, Any]:
    return parse_toml(path, label, MAX_BYTES, "; keep large matrices in .npz files")


def _check_version(version: Any) -> None:
    if type(version) is not int or version < 1:
        raise KeyProblem(("version",), f"must be a whole number, such as {VERSION}")
    if version > VERSION:
        raise KeyProblem(
            ("version",), f"format {version} is newer than this marl-lqr reads ({VERSION}); upgrade"
        )


def _overridden(node: Any, parts: list[str], value: Any, place: tuple[str, ...]) -> Any:
    """A copy of `node` with `value` at the end of `parts`."""
    if not parts:
        return value
    part, here = parts[0], (*place, parts[0])
    if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
        index = int(part)
        return [*node[:index], _overridden(node[index], parts[1:], value, here), *node[index + 1 :]]
    if not isinstance(node, Mapping | BaseModel):
        raise KeyProblem(here, f"cannot be set, because {'.'.join(place)} has no such part")
    table = dict(node)
    child = table.pop(spelled(part, table), {})
    if value is not None or parts[1:]:
        table[part] = _overridden(child, parts[1:], value, here)
    return table


def _method(given: Any, folder: Path, allowed: Collection[str] | None) -> tuple[str, type[Method]]:
    """A method's name and class, from its name, a reference to a user's class, or that class."""
    place = ("learner", "method")
    if isinstance(given, type) and issubclass(given, Method):
        return f"{given.__module__}:{given.__qualname__}", given
    if not isinstance(given, str):
        raise KeyProblem(place, "must be a name in quotes")
    name: str = spelled(given, METHODS)
    if name not in METHODS and ":" not in name:
        raise KeyProblem(place, f"unknown method {name!r}; {suggestion(name, METHODS)}")
    if name not in METHODS:
        check_allowed(name, allowed)
    try:
        return name, method_class(importable(name, folder))
    except (ValueError, SyntaxError) as error:
        raise KeyProblem(place, str(error)) from error


def _switched(learner: Any, method: Any, find: _Finder) -> dict[str, Any]:
    """`learner` without the keys that other methods take and `method` does not."""
    table = respelled(learner, ["method"], ("learner",))
    former = table.pop("method", DEFAULT_METHOD)
    wanted = {*find(method or DEFAULT_METHOD)[1].model_fields, *HINTS}
    for other in (former, *METHODS):
        if table.keys() <= wanted:
            break
        foreign = find(other)[1].model_fields.keys() - wanted
        table = {key: value for key, value in table.items() if spelled(key, foreign) not in foreign}
    return table


def _scenario(document: _Document, find: _Finder) -> Scenario:
    tables, read = document.tables, vars(document)
    for key in tables:
        if key not in _TOP_KEYS:
            raise KeyProblem((key,), f"unknown table or key; {_meant(key, tables)}")
    kind, plant = _plant(tables)
    learner = respelled(tables.get("learner", {}), ["method"], ("learner",))
    given = learner.get("method", plant.method() or DEFAULT_METHOD)
    method, model = find(given)
    settings = _settings(model, learner, plant.learner_defaults(method))
    others: dict[str, Any] = {
        key: validated(model, tables.get(key, {}), (key,)) for key, model in TABLES.items()
    }
    if settings.centralised:  # it has no agents to run as actors
        others["run"] = others["run"].model_copy(update={"engine": "batch"})
    return Scenario(**read, kind=kind, plant=plant, method=method, settings=settings, **others)


def _meant(key: str, tables: Mapping[str, Any]) -> str:
    """The end of a message about a top-level `key`, which may have been given without its table."""
    known: dict[str, Collection[str]] = {name: model.model_fields for name, model in TABLES.items()}
    known["learner"] = ("method", *HINTS)
    with suppress(KeyProblem):
        known["plant"] = type(_plant(tables)[1]).model_fields
    homes = [f"'{table}.{key}'" for table, keys in known.items() if key in keys]
    return f"did you mean {' or '.join(homes)}?" if homes else suggestion(key, _TOP_KEYS)


def _settings(
    model: type[Method], learner: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Method:
    given = respelled(learner, [*HINTS, *model.model_fields], ("learner",))
    unused = {"method", *HINTS} - model.model_fields.keys()
    keys = {key: value for key, value in given.items() if key not in unused}
    return validated(model, {**defaults, **keys}, ("learner",))


def _plant(tables: Mapping[str, Any]) -> tuple[str, PlantKind]:
    if "plant" not in tables:
        raise KeyProblem(("plant",), "is missing; `marl init` writes a scenario to start from")
    given = tables["plant"]
    if not isinstance(given, Mapping | list | str | int | float):
        given = {"kind": "python", "factory": given}
    keys = respelled(given, ["kind"], ("plant",))
    if "kind" not in keys:
        raise KeyProblem(("plant", "kind"), f"is missing; choose from {', '.join(KINDS)}")
    kind = spelled(str(keys.pop("kind")), KINDS)
    if kind not in KINDS:
        raise KeyProblem(("plant", "kind"), f"unknown kind {kind!r}; {suggestion(kind, KINDS)}")
    model: type[PlantKind] = resolve_name(KINDS[kind])
    for key in PLANT_LISTS:
        if key in tables and key not in model.model_fields:
            shown = "[objective] table" if key == "objective" else f"[[{key}]] tables"
            raise KeyProblem((key,), f"a plant of kind {kind!r} takes no {shown}")
        if key in tables:
            keys[key] = tables[key]
    keys = model.with_defaults(respelled(keys, model.model_fields, ("plant",)), tables)
    return kind, validated(model, keys, ("plant",))


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True, exclude_none=True)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist") and value.size <= 10_000:
        return _plain(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and abs(value) == float("inf"):
        return str(value)
    return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"
