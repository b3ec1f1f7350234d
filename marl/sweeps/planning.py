"""From scenarios, methods and varied keys to the cells of a sweep, each checked before any runs."""

import hashlib
import itertools
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from marl import wiring
from marl.errors import InputError
from marl.experiments.sweep_result import SCENARIO, Cell, Plan
from marl.learners import METHODS, method_class
from marl.scenario import Scenario, Source, load
from marl.scenario.code import importable
from marl.scenario.loader import HINTS
from marl.scenario.named_files import digest_of, named_files
from marl.scenario.validation import spelled
from plant_adapters.interface import LivePlant

MAX_CELLS = 10_000
MAX_RUNS = 100_000
METHOD = "learner.method"
_RUN_CODE = ("marl/analysis", "marl/core", "marl/learners", "marl/sim", "plant_adapters")


class Recipe(NamedTuple):
    """How to make one cell's scenario."""

    base: bytes  # a pickled `Scenario`. Each run has its own, so none shares a user's plant object.
    keys: dict[str, Any]


def plan_of(
    sources: Sequence[Source],
    keys: Mapping[str, Any],
    vary: Mapping[str, Iterable[Any]],
    seeds: int | Iterable[int],
    default_method: str | None = None,
) -> tuple[Plan, dict[str, Recipe]]:
    """The plan, and each cell's recipe by its digest. `default_method` replaces the usual one."""
    values = {key: _values(key, given) for key, given in vary.items()}
    listed = _values("seeds", range(seeds) if isinstance(seeds, int) else seeds)
    if not all(type(seed) is int and 0 <= seed < 2**63 for seed in listed):
        raise InputError("seeds: must be whole numbers from 0")
    count = len(sources) * math.prod(map(len, values.values()))
    if not sources:
        raise InputError("scenario: give one or more")
    if count > MAX_CELLS or count * len(listed) > MAX_RUNS:
        raise InputError(
            f"{count:,} combinations of {len(listed):,} seeds each are too many: the limits are"
            f" {MAX_CELLS:,} combinations and {MAX_RUNS:,} runs"
        )
    learning = {key: value for key, value in keys.items() if _is_a_methods(key)}
    common = {key: value for key, value in keys.items() if key not in learning}
    bases = [_base(source, common, default_method) for source in sources]
    cells, recipes, code = {}, {}, {"marl-lqr": _own_code()}
    for label, base in zip(_labels(bases), bases, strict=True):
        copy, methods = pickled(base), values.get(METHOD, [keys.get(METHOD, base.method)])
        for combination in itertools.product(*values.values()):
            chosen = dict(zip(values, combination, strict=True))
            own, unused = _for_method(learning | chosen, methods, base)
            shown: dict[str, Any] = {SCENARIO: label} if len(bases) > 1 else {}
            shown |= {key: None if key in unused else value for key, value in chosen.items()}
            if json.dumps(shown) not in cells:
                scenario = _checked(base, own, listed[0])
                digest, code = _digest(scenario), code | _users_code(scenario)
                cells[json.dumps(shown)] = Cell(values=shown, digest=digest)
                recipes[digest] = Recipe(copy, own)
    name = bases[0].name if len(bases) == 1 else f"{len(bases)}-scenarios"
    return Plan(scenario=name, cells=list(cells.values()), seeds=listed, code=code), recipes


def _base(source: Source, keys: Mapping[str, Any], default_method: str | None) -> Scenario:
    base = load(source, keys)
    if default_method and not base.plant.method():
        base = load(base, default_method=default_method)
    return base if "engine" in base.run.model_fields_set else load(base, {"run.engine": "batch"})


def _labels(bases: Sequence[Scenario]) -> list[str]:
    """The scenarios' names, or else their paths, or else names with numbers."""
    for labels in ([base.name for base in bases], [base.source for base in bases]):
        if len(set(labels)) == len(labels):
            return labels
    return [f"{base.name}-{number}" for number, base in enumerate(bases, start=1)]


def _is_a_methods(key: str) -> bool:
    table, dot, _ = key.partition(".")
    return bool(dot) and spelled(table, [*METHODS, "learner"]) in (*METHODS, "learner")


def _for_method(
    keys: Mapping[str, Any], methods: Sequence[Any], base: Scenario
) -> tuple[dict[str, Any], set[str]]:
    """The `keys` of one cell, and those among them that are other methods' only.

    "zodpo.radius" is zodpo's alone. "learner.radius" is for each of `methods` that has such a key.
    """
    method = keys.get(METHOD, base.method)
    own, specific, unused = {}, {}, set()
    for key, value in keys.items():
        table, _, field = key.partition(".")
        owner = spelled(table, METHODS)
        if owner in METHODS:
            if owner not in [spelled(other, METHODS) for other in methods]:
                raise InputError(f"{key}: {owner} is not among the methods of {base.source}")
            if owner == spelled(method, METHODS):
                specific[f"learner.{field}"] = value
            else:
                unused.add(key)
        elif table == "learner" and len(methods) > 1 and _is_anothers(field, method, methods, base):
            unused.add(key)
        else:
            own[key] = value
    return own | specific, unused


def _is_anothers(field: str, method: Any, methods: Sequence[Any], base: Scenario) -> bool:
    def takes(name: Any) -> bool:
        try:
            known = method_class(importable(spelled(str(name), METHODS), base.folder)).model_fields
        except ValueError as error:
            raise InputError(f"{METHOD}: {error}") from error
        return spelled(field, known) in known

    return field not in ("method", *HINTS) and not takes(method) and any(map(takes, methods))


def _checked(base: Scenario, keys: Mapping[str, Any], seed: int) -> Scenario:
    scenario = load(base, keys)
    if scenario.run.seed != base.run.seed:
        raise InputError("run.seed: cannot be varied; give seeds instead")
    if isinstance(wiring.build_job(scenario, seed).plant, LivePlant):
        raise InputError(f"{base.source}: a sweep needs a simulated plant, and this one is real")
    return scenario


def _own_code() -> str:
    """Changes with the source of all that a run's numbers come from."""
    root, digest = Path(wiring.__file__).parent.parent, hashlib.sha256()
    for part in _RUN_CODE:
        for path in sorted((root / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _users_code(scenario: Scenario) -> dict[str, str]:
    """The digest of each module that the scenario names, all of which are loaded by now."""
    modules = {importable(name, scenario.folder).partition(":")[0] for name in scenario.code()}
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in modules}
    # A script holds the sweep's own settings too, which change whenever the sweep is widened.
    files.pop("__main__", None)
    return {name: digest_of(Path(file)) or "" for name, file in files.items() if file}


def _values(key: str, given: Iterable[Any]) -> list[Any]:
    """`given` as a list of distinct plain values. NumPy's become Python's."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{key}: give a list of values")
    values = list(itertools.islice(given, MAX_RUNS + 1))
    try:
        texts = [
            json.dumps(value, allow_nan=False, default=lambda x: x.tolist()) for value in values
        ]
    except (AttributeError, ValueError) as error:
        raise InputError(f"{key}: values must be finite numbers, text, lists or tables") from error
    if not 1 <= len(values) <= MAX_RUNS:
        raise InputError(f"{key}: give from 1 to {MAX_RUNS:,} values")
    return list(map(json.loads, dict.fromkeys(texts)))


def _digest(scenario: Scenario) -> str:
    """Changes with whatever could change a run: a key, a file that one names, a Python object."""
    resolved = scenario.resolved()
    digest = hashlib.sha256(json.dumps(resolved, sort_keys=True).encode())
    for name in named_files(resolved, scenario.folder):
        digest.update(bytes.fromhex(digest_of(scenario.folder / name) or ""))
    try:
        json.dumps(scenario.tables)
    except TypeError:
        digest.update(pickled(scenario.tables))
    return digest.hexdigest()[:24]


def pickled(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:  # an object's own code may raise anything
        raise InputError(f"the scenario cannot be copied for each run: {error}") from error
