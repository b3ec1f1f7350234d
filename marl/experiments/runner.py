"""`marl.run`: from a scenario and its options to a result, and the files that go with it."""

import json
import os
import signal
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from marl import wiring
from marl.core.learner import Method
from marl.errors import InputError, RunError
from marl.experiments import folder
from marl.experiments.history import POINTS
from marl.experiments.progress import progress_bar
from marl.experiments.record import RunManifest, read_manifest
from marl.experiments.result import Result
from marl.experiments.scoring import Scorer
from marl.experiments.session import Session
from marl.runtime.interrupts import Interrupts
from marl.scenario import Scenario, Source, load
from marl.sim.job import Engine, Job
from plant_adapters.interface import LivePlant, PlantError

DEFAULT_SCENARIO = "four-zone"


@dataclass(frozen=True)
class Request:
    """A run as it was asked for. See `run`."""

    scenario: "Source | None"
    overrides: Mapping[str, Any]
    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    optimum: bool | None = None
    progress: bool = False
    always_saves: bool = False  # under runs/, if there is no `out`
    points: int = POINTS  # in the history


def run(
    scenario: "Source | None" = None,
    *,
    engine: str | None = None,
    method: str | type[Method] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    loss: float | None = None,
    out: str | os.PathLike[str] | None = None,
    graph: Any = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    optimum: bool | None = None,
    progress: bool = False,
) -> Result:
    """Learn on a built-in scenario, a TOML file, a dict of tables, a `Scenario` or a plant.

    The options are those of `marl run`, with a networkx `graph` for the network and any dotted
    keys as `overrides`. Files are written only given `out`, or for a live plant. Ctrl-C returns
    what was learned so far, with a warning, and so does a run that ends worse than it began.
    Raises `InputError` or `RunError`.
    """
    keys = {**(overrides or {}), **option_keys(engine, method, steps, seed, loss, graph)}
    path = None if out is None else Path(out)
    result, received = perform(Request(scenario, keys, path, resume, overwrite, optimum, progress))
    if received not in (None, signal.SIGINT):
        signal.raise_signal(received)  # the plant is released, and the caller's handler is back
    if received is not None:
        warnings.warn(f"the run was interrupted after {result.steps:,} steps", stacklevel=2)
    if result.status == "worse":
        warnings.warn(result.warnings()[0], stacklevel=2)
    return result


def option_keys(
    engine: Any, method: Any, steps: Any, seed: Any, loss: Any, graph: Any = None
) -> dict[str, Any]:
    """The scenario keys that the options of a run stand for."""
    keys: dict[str, Any] = {"run.engine": engine, "run.steps": steps, "run.seed": seed}
    keys |= {"learner.method": method, "faults.loss": loss, "network.graph": graph}
    keys = {key: value for key, value in keys.items() if value is not None}
    if graph is not None:
        keys |= {f"network.{key}": None for key in ("edges", "shape", "file", "sides", "radius")}
    return keys


def perform(request: Request) -> tuple[Result, int | None]:
    """The result, and the signal that came during the run, if any."""
    if request.resume and request.overwrite:
        raise InputError("--resume and --overwrite exclude each other")
    earlier = None
    if request.resume:
        request, earlier = _resumed(request)
    source = DEFAULT_SCENARIO if request.scenario is None else request.scenario
    scenario = load(source, request.overrides)
    if earlier is not None and scenario.origin == earlier.source:
        scenario = replace(scenario, folder=Path(earlier.folder))
    with ExitStack() as stack:
        out, job = request.out, None
        if out is None and not request.always_saves:
            job = wiring.build_job(scenario, scenario.run.seed)
        if job is None or isinstance(job.plant, LivePlant):
            reuse = request.resume or request.overwrite
            out = stack.enter_context(folder.claimed(out, scenario.name, reuse=reuse))
            job = wiring.build_job(scenario, scenario.run.seed, out)
        manifest = _manifest(scenario, job, request, earlier)
        try:
            return _learn(scenario, job, manifest, replace(request, out=out))
        except PlantError as error:
            raise RunError(f"{scenario.source}: the plant failed: {error}") from error


def _resumed(request: Request) -> tuple[Request, RunManifest]:
    """The request, with what it leaves out taken from the earlier run, and that run's manifest."""
    source = request.scenario
    out = request.out or folder.latest(load(DEFAULT_SCENARIO if source is None else source).name)
    earlier = read_manifest(out)
    if source is None and earlier.source is None:
        raise InputError(f"{out}: its scenario was made in Python, so pass that again to resume")
    overrides = {**earlier.overrides, **request.overrides}
    source = earlier.source if source is None else source
    return replace(request, scenario=source, overrides=overrides, out=out), earlier


def _manifest(
    scenario: Scenario, job: Job, request: Request, earlier: RunManifest | None
) -> RunManifest:
    manifest = RunManifest(
        name=scenario.name,
        source=scenario.origin,
        folder=str(scenario.folder),
        overrides={key: value for key, value in request.overrides.items() if _is_plain(value)},
        scenario=scenario.resolved(),
        agents=[zone.name for zone in job.team.zones],
        dt_s=job.plant.dt_s,
        planned_steps=wiring.run_length(scenario, job),
    )
    if earlier is not None:
        for key, then, now in _differences(earlier.scenario, manifest.scenario):
            if key != "run.steps":
                raise InputError(
                    f"{request.out}: cannot resume, because {key} was {then!s:.60} and is now"
                    f" {now!s:.60}; to go on from its policy, name it as [policy] start"
                )
        manifest.events = earlier.events
    return manifest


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


def _engine(scenario: Scenario, job: Job, request: Request) -> Engine:
    if not isinstance(job.plant, LivePlant):
        return wiring.build_engine(scenario, job)
    from marl.site.engine import HostEngine

    assert request.out
    return HostEngine(scenario, job, request.out, resume=request.resume)


def _learn(
    scenario: Scenario, job: Job, manifest: RunManifest, request: Request
) -> tuple[Result, int | None]:
    out = request.out
    saved = folder.saved_state(out) if out and request.resume else None
    scorer = Scorer(scenario, job, request.optimum)
    with (
        Interrupts(patient=isinstance(job.plant, LivePlant)) as interrupts,
        closing(_engine(scenario, job, request)) as engine,
    ):
        interrupts.on_signal = engine.stop
        session = Session(scorer, engine, manifest, out)
        if saved is not None:
            session.resume(saved)
        with progress_bar(scenario.name, shown=request.progress) as progress:
            session.advance(request.points, interrupts, progress)
        # Before anything that could be slow or fail: releasing a plant, the optimum, evaluation.
        result = session.result()
    try:
        return session.completed(result), interrupts.received
    except KeyboardInterrupt:
        return result, signal.SIGINT
