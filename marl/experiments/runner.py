"""`marl.run`: from a scenario and its options to a result, and the files that go with it."""

import os
import signal
import warnings
from collections.abc import Mapping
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
from marl.experiments.record import RunManifest
from marl.experiments.result import Result
from marl.experiments.scoring import Scorer
from marl.experiments.session import Session
from marl.experiments.stored_run import StoredRun, new_manifest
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
    trust: bool = False
    always_saves: bool = False  # under runs/, if there is no `out`
    points: int | None = POINTS  # in the history; None spaces them by ratio, for a learning curve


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
    trust: bool = False,
) -> Result:
    """Learn on a built-in scenario, a TOML file, a dict of tables, a `Scenario` or a plant.

    The options are those of `marl run`, with a networkx `graph` for the network and any dotted
    keys as `overrides`. Files are written only given `out`, or for a live plant. Ctrl-C returns
    what was learned so far, with a warning, and so does a run that ends worse than it began.
    With `trust`, resuming runs the code that the record names. Raises `InputError` or `RunError`.
    """
    keys = {**(overrides or {}), **option_keys(engine, method, steps, seed, loss, graph)}
    path = None if out is None else Path(out)
    request = Request(scenario, keys, path, resume, overwrite, optimum, progress, trust)
    result, received = perform(request)
    if received not in (None, signal.SIGINT):
        signal.raise_signal(received)  # the plant is released, and the caller's handler is back
    if received is not None:
        warnings.warn(f"the run was interrupted after {result.steps:,} steps", stacklevel=2)
    if result.status in ("worse", "faulty"):
        warnings.warn(" ".join(result.warnings() or result.notes), stacklevel=2)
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
    source = DEFAULT_SCENARIO if request.scenario is None else request.scenario
    overrides, events = request.overrides, []
    if request.resume:
        stored = StoredRun(request.out or folder.latest(load(source).name), trust=request.trust)
        scenario = stored.for_resuming(request.scenario, overrides)
        overrides, events = {**stored.manifest.overrides, **overrides}, stored.manifest.events
        request = replace(request, out=stored.folder)
    else:
        scenario = load(source, overrides)
    with ExitStack() as stack:
        out, job = request.out, None
        if out is None and not request.always_saves:
            job = wiring.build_job(scenario, scenario.run.seed)
        if job is None or isinstance(job.plant, LivePlant):
            reuse = request.resume or request.overwrite
            out = stack.enter_context(folder.claimed(out, scenario.name, reuse=reuse))
            job = wiring.build_job(scenario, scenario.run.seed, out)
        manifest = replace(new_manifest(scenario, job, overrides), events=events)
        try:
            return _learn(scenario, job, manifest, replace(request, out=out))
        except PlantError as error:
            raise RunError(f"{scenario.source}: the plant failed: {error}") from error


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
