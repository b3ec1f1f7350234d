"""`marl.sweep`: scenario keys crossed with seeds."""

import hashlib
import io
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from marl.core.learner import Method
from marl.errors import InputError, RunError
from marl.experiments import folder
from marl.experiments import sweep_result as stored
from marl.experiments.progress import progress_bar
from marl.experiments.runner import DEFAULT_SCENARIO, option_keys
from marl.experiments.sweep_result import Outcomes, Plan, Sweep
from marl.files import write_file
from marl.scenario import Source
from marl.sweeps.planning import MAX_RUNS, METHOD, Recipe, plan_of
from marl.sweeps.workers import Task, outcomes

_FIRST_DEFAULT_METHOD = "local-q"


def sweep(
    scenario: "Source | Sequence[Source] | None" = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | Iterable[int] = 10,
    engine: str | None = None,
    method: str | type[Method] | Sequence[str] | None = None,
    steps: int | None = None,
    graph: Any = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | Callable[[Plan], Path] | None = None,
    overwrite: bool = False,
    metric: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Sweep:
    """Run every combination of the values in `vary`, by dotted key, with every seed.

    `seeds` is a count, from 0, or a list. The engine is `batch` unless one is named. Runs go to
    one process per core, to `workers` of them, or to the Dask cluster at `scheduler`. Given `out`,
    the table and a plot of `metric` are saved there, and runs already in it are not done again.
    Several scenarios and methods may be given as lists. A key such as "zodpo.radius" is that
    method's alone. A run that fails becomes a row that says so. Ctrl-C returns what is done, with a
    warning.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers: must be 1 or more, not {workers}")
    vary = {key: _listed(values) for key, values in (vary or {}).items()}
    if isinstance(method, list | tuple):
        if METHOD in vary:
            raise InputError(f"{METHOD}: is varied, so give no other methods")
        vary, method = {METHOD: method, **vary}, None
    keys = {**(overrides or {}), **option_keys(engine, method, steps, None, None, graph)}
    given: Any = scenario if isinstance(scenario, list | tuple) else [scenario]
    sources = [DEFAULT_SCENARIO if source is None else source for source in given]
    plan_with = partial(plan_of, sources, keys, vary, _listed(seeds))
    plan, recipes = plan_with()
    with ExitStack() as stack:
        found = Sweep(plan, {})
        if out is not None:
            path = out(plan) if callable(out) else Path(out)
            path = stack.enter_context(folder.claimed(path, plan.scenario, reuse=True))
            done = _earlier_runs(path, overwrite)
            if not _holds(plan, done):  # a sweep goes on with the method that was then the default
                plan, recipes = plan_with(_FIRST_DEFAULT_METHOD)
            found = _adopt(path, plan, done)
        try:
            _fill(found, recipes, workers, scheduler, progress)
        except KeyboardInterrupt:
            warnings.warn(f"the sweep was interrupted, {found.missing:,} runs short", stacklevel=2)
        finally:
            _save(found, metric)
    return found


def _listed(values: Any) -> Any:
    """An iterator as a list that can be read twice, and is just too long if it has no end."""
    return list(itertools.islice(values, MAX_RUNS + 1)) if isinstance(values, Iterator) else values


def default_folder(plan: Plan) -> Path:
    """A folder under runs/ that this plan alone leads to, so that asking again resumes it."""
    # As in format 1, so that a sweep of that format is found too.
    content = plan.model_copy(update={"version": 1}).model_dump_json(exclude={"code"})
    digest = hashlib.sha256(content.encode()).hexdigest()
    return folder.RUNS / f"{plan.scenario}-sweep-{digest[:8]}"


def _earlier_runs(out: Path, overwrite: bool) -> Outcomes:
    """The runs that `out` holds already, unless they are to be replaced."""
    names = (
        stored.RUNS_FILE,
        stored.PLAN_FILE,
        stored.TABLE_FILE,
        stored.CURVES_FILE,
        stored.PLOT_FILE,
    )
    files = [out / name for name in names]
    if not overwrite:
        return stored.read_sweep(out).outcomes if any(map(Path.exists, files)) else {}
    for path in [*files, *out.glob(f"{stored.POLICIES}/{'[0-9a-f]' * 24}-*.json")]:
        path.unlink(missing_ok=True)
    return {}


def _holds(plan: Plan, done: Outcomes) -> bool:
    digests, seeds = {cell.digest for cell in plan.cells}, set(plan.seeds)
    return all(digest in digests and seed in seeds for digest, seed in done)


def _adopt(out: Path, plan: Plan, done: Outcomes) -> Sweep:
    """Make `out`, with the runs that are `done`, the folder of `plan`."""
    if not _holds(plan, done):
        raise InputError(
            f"{out}: holds runs that are not part of this sweep; replace them with"
            " --overwrite, or give another --out"
        )
    then = stored.read_sweep(out).plan.code if done else {}
    if changed := [name for name, digest in plan.code.items() if then.get(name, digest) != digest]:
        raise InputError(
            f"{out}: the code of {changed[0]} has changed since its runs were done; do them again"
            " with --overwrite, or give another --out"
        )
    write_file(out / stored.PLAN_FILE, plan.model_dump_json())
    return Sweep(plan, done, out)


def _fill(
    found: Sweep,
    recipes: Mapping[str, Recipe],
    workers: int | None,
    scheduler: str | None,
    shown: bool,
) -> None:
    """Do the runs that `found` lacks, and record each as it ends."""
    tasks = [
        Task(*recipe, digest, seed)
        for digest, recipe in recipes.items()
        for seed in found.plan.seeds
        if (digest, seed) not in found.outcomes
    ]
    with (
        progress_bar(found.plan.scenario, shown=shown, unit="run") as progress,
        closing(outcomes(tasks, workers, scheduler)) as ended,
    ):
        for task, outcome in ended:
            if outcome is None:
                raise KeyboardInterrupt
            if found.out is not None:
                _store_policy(found.out, task, outcome)
                _append(found.out, stored.journal_line(task.digest, task.seed, outcome))
            found.outcomes[task.digest, task.seed] = outcome
            progress(len(found.outcomes), len(recipes) * len(found.plan.seeds), math.nan)


def _store_policy(out: Path, task: Task, outcome: dict[str, Any]) -> None:
    """Move the run's result.json from its `outcome` to a file."""
    if stored.RESULT in outcome:
        with suppress(OSError):  # which the write then reports
            (out / stored.POLICIES).mkdir(exist_ok=True)
        write_file(out / stored.policy_file(task.digest, task.seed), outcome.pop(stored.RESULT))


def _append(out: Path, line: str) -> None:
    try:
        with (out / stored.RUNS_FILE).open("a", encoding="utf-8") as file:
            file.write(line)
    except OSError as error:
        raise RunError(f"{out / stored.RUNS_FILE}: cannot be written: {error.strerror}") from error


def _save(found: Sweep, metric: str | None) -> None:
    if found.out is None or not found.outcomes:
        return
    from marl.report.sweep_plot import plot_sweep

    write_file(found.out / stored.TABLE_FILE, found.to_csv())
    write_file(found.out / stored.CURVES_FILE, found.curves_csv())
    image = io.BytesIO()
    plot_sweep(found, metric or found.usual_metric).savefig(image, format="png", dpi=150)
    write_file(found.out / stored.PLOT_FILE, image.getvalue())
