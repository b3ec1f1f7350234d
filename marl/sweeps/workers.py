"""Where a sweep's runs take place: here, in local processes, or on a Dask cluster."""

import math
import pickle
import signal
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, as_completed
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marl.errors import InputError, RunError
from marl.experiments.history import History
from marl.experiments.result import Result
from marl.experiments.runner import Request, perform
from marl.experiments.sweep_result import CURVE, RESULT

_CONNECT_S = 10
_IDLE_S = 10  # after which a worker leaves, so that none outlives a killed sweep for long
_NEAR = 0.05  # the gap to the optimum that counts as having got there
# Runs fill the cores already, and threads inside each would only compete.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Task(NamedTuple):
    """One run of a `Recipe`."""

    scenario: bytes
    values: dict[str, Any]
    digest: str
    seed: int


_Ended = Generator[tuple[Task, dict[str, Any] | None], None, None]

# By digest, for the cell that this process ran last: its seeds all have the same one.
_optimum: dict[str, float | None] = {}


def run_task(task: Task) -> dict[str, Any] | None:
    """The run's columns, or None if a signal cut it short."""
    known = _optimum.copy()
    keys, optimum = {**task.values, "run.seed": task.seed}, False if task.digest in known else None
    request = Request(pickle.loads(task.scenario), keys, optimum=optimum, points=None)
    try:
        result, received = perform(request)
    except Exception as error:  # a user's learner or plant may raise anything
        own = isinstance(error, RunError | InputError)
        failed = _failed(f"{type(error).__name__}: " * (not own) + str(error))
        last_good = getattr(error, "last_good", None)
        return failed | ({CURVE: _curve(last_good.history)} if last_good else {})
    if received:
        return None
    if task.digest in known:
        return _columns(replace(result, optimum=known[task.digest]))
    _optimum.clear()
    _optimum[task.digest] = result.optimum
    return _columns(result)


def _failed(cause: str) -> dict[str, Any]:
    return {"status": "failed", "error": cause}


def _columns(result: Result) -> dict[str, Any]:
    names = ("status", "steps", "cost_basis", "cost_before", "cost_after", "optimum", "gap")
    columns = {name: getattr(result, name) for name in (*names, "running_cost", "messages_lost")}
    columns["first_unstable_step"] = result.first_unstable_step
    columns["centralised"] = result.centralised
    held_out = {
        f"held_out_{name}": value
        for name, value in (result.evaluation or {}).items()
        if isinstance(value, float)
    }
    kept = {CURVE: _curve(result.history), RESULT: result.to_json()}
    return {
        **columns,
        **_on_the_way(result),
        **result.counters,
        **result.figures,
        **held_out,
        **kept,
    }


def _on_the_way(result: Result) -> dict[str, Any]:
    """What was paid while learning against the first policy, and when the gap closed for good."""
    before, paid, history = result.cost_before, result.running_cost, result.history
    ratio = paid / before if paid is not None and before is not None and before > 0 else None
    steps = None
    if result.gap is not None and result.optimum and np.isfinite(history.exact_cost[-1]):
        far = ~(history.exact_cost - result.optimum <= _NEAR * abs(result.optimum))
        steps = math.inf if far[-1] else int(history.steps[np.flatnonzero(far).max(initial=-1) + 1])
    return {"paid_over_start": ratio, "steps_to_5_percent": steps}


def _curve(history: History) -> list[list[float | None]]:
    """Steps, the policy's cost and the cost paid. Six digits keep the journal small."""
    points = zip(history.steps.tolist(), history.exact_cost, history.measured_cost, strict=True)
    return [
        [steps, *(None if math.isnan(cost) else float(f"{cost:.6g}") for cost in costs)]
        for steps, *costs in points
    ]


def outcomes(tasks: Sequence[Task], workers: int | None, scheduler: str | None) -> _Ended:
    """Each task with what `run_task` gave, as they end. Closing this stops the rest."""
    import loky

    workers = min(workers or loky.cpu_count(), len(tasks))
    if not tasks or (scheduler is None and workers == 1):
        yield from zip(tasks, map(run_task, tasks), strict=True)
        return
    yield from _locally(tasks, workers) if scheduler is None else _on_cluster(tasks, scheduler)


def _locally(tasks: Sequence[Task], workers: int) -> _Ended:
    """A worker that dies breaks its pool. The runs that were under way are then tried one by one.

    Unlike the standard pool, loky's works from a notebook or a script with no main guard.
    """
    import loky

    left, suspects = list(tasks), 0
    while left:
        batch = left[:1] if suspects else left
        executor = loky.ProcessPoolExecutor(
            min(workers, len(batch)),
            timeout=_IDLE_S,
            env=_ONE_THREAD,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),  # Ctrl-C is for the sweep to handle
        )
        done: set[int] = set()
        try:
            futures = {executor.submit(run_task, task): k for k, task in enumerate(batch)}
            for future in as_completed(futures):
                yield batch[futures[future]], future.result()
                done.add(futures[future])
            suspects = max(suspects - 1, 0)
        except loky.BrokenProcessPool:
            if len(batch) == 1:
                done.add(0)
                yield batch[0], _failed("its process died, perhaps out of memory")
            suspects = 0 if len(batch) == 1 else workers
        finally:
            executor.shutdown(kill_workers=True)
        left = [task for k, task in enumerate(left) if k not in done]


def _on_cluster(tasks: Sequence[Task], address: str) -> _Ended:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError(
            '--scheduler needs Dask: install marl-lqr with the extra "dask"'
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: cannot connect: {error}") from error
    with client:
        if not client.nthreads():
            print(f"{address}: waiting for a worker to join", file=sys.stderr)
        executor = client.get_executor(pure=False)
        futures = {executor.submit(run_task, task): task for task in tasks}
        for future in as_completed(futures):
            try:
                yield futures[future], future.result()
            except KilledWorker:
                yield futures[future], _failed("it killed its workers, perhaps out of memory")
            except CancelledError as error:
                raise RunError(f"{address}: the cluster lost a run: {error}") from error
