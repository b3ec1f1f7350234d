"""A stored run is data: its scenario as it was then, with no code run unasked."""

import json
import math
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl import analysis, wiring
from marl.errors import InputError, UntrustedCode
from marl.experiments.record import RECORD_FILE, RunManifest, read_manifest
from marl.learners import METHODS
from marl.scenario import Scenario, Source, builtin_names, load
from marl.scenario.named_files import digest_of, named_files, texts
from marl.scenario.start import read_result, with_policy
from marl.sim.job import Job
from plant_adapters.linear.plant import LinearPlant

_LEARNING = ("learner", "network", "faults")  # the tables that an affine policy's cost ignores
_SAME_COPY_S = 2.0  # by which the files of one copied folder may differ in age


def new_manifest(scenario: Scenario, job: Job, overrides: Mapping[str, Any]) -> RunManifest:
    resolved = scenario.resolved()
    names = [
        *_data_files(resolved, scenario.folder),
        *[scenario.origin] * _is_file(scenario.origin),
    ]
    return RunManifest(
        name=scenario.name,
        source=scenario.origin,
        folder=str(scenario.folder),
        overrides={key: value for key, value in overrides.items() if _is_plain(value)},
        scenario=resolved,
        agents=[zone.name for zone in job.team.zones],
        dt_s=job.plant.dt_s,
        planned_steps=wiring.run_length(scenario, job),
        files={str(name): digest_of(scenario.folder / str(name)) for name in names},
    )


class StoredRun:
    """The run in `folder`. With `trust`, the code that its record names may run."""

    def __init__(self, folder: Path, *, trust: bool = False) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        self._allowed: Collection[str] | None = None if trust else ()

    def for_evaluating(self, *, learner: bool) -> Scenario:
        """The recorded scenario, without its start, and without how it learned unless `learner`."""
        unused = ("policy.start", *(() if learner else _LEARNING))
        tables = {name: keys for name, keys in self.manifest.scenario.items() if name not in unused}
        tables["policy"] = {**tables.get("policy", {}), "start": None}
        self.check_files(tables)
        return self._load(tables, {"policy.start": None})

    def for_resuming(self, source: "Source | None", overrides: Mapping[str, Any]) -> Scenario:
        """`source`, or else the recorded one, which may differ from the record only in its steps.

        Where its file is unchanged and only our defaults are not, the record takes its place.
        """
        manifest = self.manifest
        if source is None and manifest.source is None:
            raise InputError(f"{self.folder}: its scenario was made in Python, so pass that again")
        if source is not None and self._allowed is not None:
            self._allowed = set(texts(dict(overrides)))
            with suppress(InputError):
                self._allowed |= load(source).code()
        self.check_files(manifest.scenario, code=source is None)
        try:
            recorded: Scenario | None = self._load(manifest.scenario, {})
        except InputError as error:
            if source is None and isinstance(error, UntrustedCode):
                raise
            recorded = None  # such as one that held Python objects
        then = recorded.resolved() if recorded else manifest.scenario
        # The record does not tell which keys a link's own faults left to the network's.
        can_stand_in = recorded and not recorded.faults.link and self._is_unedited(source)
        try:
            keys = {**manifest.overrides, **overrides}
            scenario = self._load(manifest.source if source is None else source, keys)
            self._check_same(then, scenario)
        except InputError:
            if not can_stand_in:
                raise
            scenario = self._load(manifest.scenario, overrides)
            self._check_same(then, scenario)
        return scenario

    def check_files(self, tables: Mapping[str, Any], *, code: bool = True) -> None:
        """Raise `InputError` if a file that these recorded `tables` name is not as it was."""
        home = Path(self.manifest.folder)
        names = [name for name in _data_files(tables, home) if code or not name.endswith(".py")]
        changed = [str(home / name) for name in names if self._has_changed(name)]
        if names and self.manifest.files is None:
            fits = self._gives_recorded_cost()
            changed = changed if fits is None else [] if fits else [str(home / n) for n in names]
        if changed:
            raise InputError(
                f"{self.folder}: {' or '.join(changed)} has changed since this run. Put it back, or"
                " name a scenario to evaluate on, or name the run as [policy] start of a new one"
            )

    def _load(self, source: Any, keys: Mapping[str, Any]) -> Scenario:
        """A scenario that names no method had the one on record, whatever the default is now."""
        manifest = self.manifest
        method = manifest.scenario.get("learner", {}).get("method")
        is_record = isinstance(source, dict) and source.get("plant") is manifest.scenario["plant"]
        try:
            scenario = load(
                source,
                keys,
                allowed_code=self._allowed,
                default_method=method if method in METHODS else None,
                folder=Path(manifest.folder) if is_record or source == manifest.source else None,
            )
        except UntrustedCode as error:
            cause = str(error).rpartition(": it ")[2]
            raise UntrustedCode(
                f"{self.folder}: its record {cause}. If you trust whoever made this run, add"
                " --trust (trust=True in Python), or name the scenario yourself"
            ) from None
        if not is_record:
            return scenario
        label = manifest.source or manifest.name
        return replace(scenario, name=manifest.name, source=label, origin=manifest.source)

    def _check_same(self, then: Mapping[str, Any], scenario: Scenario) -> None:
        for key, old, new in _differences(then, scenario.resolved()):
            if key != "run.steps":
                raise InputError(
                    f"{self.folder}: cannot resume {scenario.source}, because {key} was {old!s:.60}"
                    f" and is now {new!s:.60}; to go on from its policy, name it as [policy] start"
                )

    def _is_unedited(self, source: "Source | None") -> bool:
        """Whether `source` is the recorded one, and its file is gone or as it was."""
        origin = self.manifest.source
        if source is not None:
            is_named = isinstance(source, str | os.PathLike)
            if not (is_named and origin in (source, os.path.abspath(str(source)))):
                return False
        if not _is_file(origin):
            return True
        return not self._has_changed(str(origin)) if os.path.exists(str(origin)) else source is None

    def _has_changed(self, name: str) -> bool:
        path, files = Path(self.manifest.folder) / name, self.manifest.files
        if files is not None:
            return name in files and files[name] != digest_of(path)
        return path.stat().st_mtime > (self.folder / RECORD_FILE).stat().st_mtime + _SAME_COPY_S

    def _gives_recorded_cost(self) -> bool | None:
        """Format 1 has no digests, but an exact cost vouches for the matrices. None if unknown."""
        with suppress(ValueError, KeyError):
            result = read_result(self.folder)
            if result["cost_basis"] == "exact" and self.manifest.scenario["plant"]["kind"] == "lti":
                unused = dict.fromkeys(("policy.start", *_LEARNING))
                plant = wiring.build_plant(self._load(self.manifest.scenario, unused))
                assert isinstance(plant, LinearPlant)
                zones = with_policy(plant.zones, result["agents"])
                cost = analysis.cost(plant.model, [z.gain for z in zones], [z.bias for z in zones])
                return math.isclose(cost, result["cost_after"], rel_tol=1e-6)
        return None


def _is_file(origin: str | None) -> bool:
    return origin is not None and origin not in builtin_names()


def _data_files(tables: Mapping[str, Any], folder: Path) -> list[str]:
    """A bare word, such as a zone's name, is no file even if one is called so."""
    start = tables.get("policy", {}).get("start")
    likely = [text for text in texts(tables) if "." in text or ":" in text or text == start]
    return list(dict.fromkeys(named_files(likely, folder)))


def _is_plain(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _differences(then: Any, now: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(then, dict) and isinstance(now, dict):
        for name in then | now:
            yield from _differences(then.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif then != now:
        yield key, then, now
