"""`marl.sweep`: scenario keys crossed with seeds."""

import hashlib
import io
import itertools
import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import cloudpickle

from marl import wiring
from marl.errors import InputError, RunError
from marl.experiments import folder
from marl.experiments import sweep_result as stored
from marl.experiments.progress import progress_bar
from marl.experiments.runner import DEFAULT_SCENARIO, option_keys
from marl.experiments.sweep_result import Cell, Outcomes, Plan, Sweep
from marl.files import write_file
from marl.scenario import Scenario, Source, load
from marl.scenario.named_files import digest_of, named_files
from marl.sweeps.workers import Task, outcomes
from plant_adapters.interface import LivePlant

MAX_CELLS = 10_000
MAX_RUNS = 100_000


def sweep(
    scenario: "Source | None" = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | Iterable[int] = 10,
    engine: str | None = None,
    method: str | None = None,
    steps: int | None = None,
    graph: Any = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | Callable[[Plan], Path] | None = None,
    overwrite: bool = False,
    metric: str = "cost_after",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Sweep:
    """Run every combination of the values in `vary`, by dotted key, with every seed.

    `seeds` is a count, from 0, or a list. The engine is `batch` unless one is named. Runs go to
    one process per core, to `workers` of them, or to the Dask cluster at `scheduler`. Given `out`,
    the table and a plot of `metric` are saved there, and runs already in it are not done again.
    A run that diverges becomes a row that says so. Ctrl-C returns what is done, with a warning.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers: must be 1 or more, not {workers}")
    keys = {**(overrides or {}), **option_keys(engine, method, steps, None, None, graph)}
    base = load(DEFAULT_SCENARIO if scenario is None else scenario, keys)
    if "engine" not in base.run.model_fields_set:
        base = load(base, {"run.engine": "batch"})
    plan = _plan(base, vary or {}, seeds)
    with ExitStack() as stack:
        found = Sweep(plan, {})
        if out is not None:
            path = out(plan) if callable(out) else Path(out)
            path = stack.enter_context(folder.claimed(path, base.name, reuse=True))
            found = Sweep(plan, _adopt(path, plan, overwrite), path)
        try:
            _fill(found, base, workers, scheduler, progress)
        except KeyboardInterrupt:
            warnings.warn(f"the sweep was interrupted, {found.missing:,} runs short", stacklevel=2)
        finally:
            _save(found, metric)
    return found


def default_folder(plan: Plan) -> Path:
    """A folder under runs/ that this plan alone leads to, so that asking again resumes it."""
    digest = hashlib.sha256(
        plan.model_copy(update={"version": 1}).model_dump_json().encode()
    ).hexdigest()
    return folder.RUNS / f"{plan.scenario}-sweep-{digest[:8]}"


def _plan(base: Scenario, vary: Mapping[str, Iterable[Any]], seeds: int | Iterable[int]) -> Plan:
    """Check every cell as far as can be done without running it."""
    values = {key: _values(key, given) for key, given in vary.items()}
    listed = _values("seeds", range(seeds) if isinstance(seeds, int) else seeds)
    if not all(type(seed) is int and 0 <= seed < 2**63 for seed in listed):
        raise InputError("seeds: must be whole numbers from 0")
    count = math.prod(map(len, values.values()))
    if count > MAX_CELLS or count * len(listed) > MAX_RUNS:
        raise InputError(
            f"{count:,} combinations of {len(listed):,} seeds each are too many: the limits are"
            f" {MAX_CELLS:,} combinations and {MAX_RUNS:,} runs"
        )
    cells = []
    for combination in itertools.product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        scenario = load(base, chosen)
        if scenario.run.seed != base.run.seed:
            raise InputError("run.seed: cannot be varied; give seeds instead")
        if isinstance(wiring.build_job(scenario, listed[0]).plant, LivePlant):
            raise InputError(
                f"{base.source}: a sweep needs a simulated plant, and this one is real"
            )
        cells.append(Cell(values=chosen, digest=_digest(scenario)))
    return Plan(scenario=base.name, cells=cells, seeds=listed)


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
        digest.update(_pickled(scenario.tables))
    return digest.hexdigest()[:24]


def _pickled(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:  # an object's own code may raise anything
        raise InputError(f"the scenario cannot be copied for each run: {error}") from error


def _adopt(out: Path, plan: Plan, overwrite: bool) -> Outcomes:
    """Make `out` the folder of `plan`, and return the runs that it holds already."""
    done: Outcomes = {}
    files = (stored.RUNS_FILE, stored.PLAN_FILE, stored.TABLE_FILE, stored.PLOT_FILE)
    if overwrite:
        for name in files:
            (out / name).unlink(missing_ok=True)
    elif any((out / name).exists() for name in files):
        done = stored.read_sweep(out).outcomes
        digests, seeds = {cell.digest for cell in plan.cells}, set(plan.seeds)
        if not all(digest in digests and seed in seeds for digest, seed in done):
            raise InputError(
                f"{out}: holds runs that are not part of this sweep; replace them with"
                " --overwrite, or give another --out"
            )
    write_file(out / stored.PLAN_FILE, plan.model_dump_json())
    return done


def _fill(
    found: Sweep, base: Scenario, workers: int | None, scheduler: str | None, shown: bool
) -> None:
    """Do the runs that `found` lacks, and record each as it ends."""
    pickled, cells = _pickled(base), {cell.digest: cell for cell in found.plan.cells}
    tasks = [
        Task(pickled, cell.values, digest, seed)
        for digest, cell in cells.items()
        for seed in found.plan.seeds
        if (digest, seed) not in found.outcomes
    ]
    with (
        progress_bar(base.name, shown=shown, unit="run") as progress,
        closing(outcomes(tasks, workers, scheduler)) as ended,
    ):
        for task, outcome in ended:
            if outcome is None:
                raise KeyboardInterrupt
            if found.out is not None:
                _append(found.out, stored.journal_line(task.digest, task.seed, outcome))
            found.outcomes[task.digest, task.seed] = outcome
            progress(len(found.outcomes), len(cells) * len(found.plan.seeds), math.nan)


def _append(out: Path, line: str) -> None:
    try:
        with (out / stored.RUNS_FILE).open("a", encoding="utf-8") as file:
            file.write(line)
    except OSError as error:
        raise RunError(f"{out / stored.RUNS_FILE}: cannot be written: {error.strerror}") from error


def _save(found: Sweep, metric: str) -> None:
    if found.out is None or not found.outcomes:
        return
    from marl.report.sweep_plot import plot_sweep

    write_file(found.out / stored.TABLE_FILE, found.to_csv())
    image = io.BytesIO()
    plot_sweep(found, metric).savefig(image, format="png", dpi=150)
    write_file(found.out / stored.PLOT_FILE, image.getvalue())
