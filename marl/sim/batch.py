"""The `batch` engine: the learner's own kernels, compiled, on the whole team as one block."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from marl.core.learner import Learner
from marl.core.team import Block
from marl.errors import InputError, RunError
from marl.runtime.checkpoint import Arrays, arrays_in, nested, section
from marl.sim import linear_step
from marl.sim.compiler import UNTUNED, borrow, code_size, compiled, tuned
from marl.sim.job import Job, Snapshot
from marl.sim.linear_step import Linear
from marl.sim.schedule import Schedule
from plant_adapters.interface import Bools, Floats, Ints, Readings, Resumable, Simulator
from plant_adapters.linear.plant import LinearPlant

# What one call of the compiled loop does: whole ticks of a linear plant, or the half of a tick on
# either side of another simulator's step.
_WHOLE, _BEFORE_STEP, _AFTER_STEP = range(3)
_LIGHT_METHOD_BYTES = 20_000


_Fates = tuple[Bools, Bools]  # who is down and what arrived: a row per tick, or one for all


class _Books(NamedTuple):
    """What the engine keeps between ticks, besides the learner's state and the plant's."""

    readings: Readings
    cost_sum: Floats  # (N,)
    valid_steps: Ints  # (N,)
    link_arrivals: Ints  # (E,)


class _Work(NamedTuple):
    """All that the compiled loop works on."""

    block: Block
    state: Any
    linear: Linear
    books: _Books
    learning: Bools  # (N,) valid, and not down
    inputs: Floats  # (N, m)
    payload: Floats  # (N, width)


def _loop_of(learner: Learner[Any], axes: str) -> Callable[..., int]:
    act, emit, advance = learner.act, learner.emit, learner.advance

    def ticks(
        part: int, first: int, end: int, work: _Work, fates: _Fates, random: np.random.Generator
    ) -> int:
        """Run the ticks from `first`, and return `end`, or the tick whose cost was not finite."""
        block, state, linear, books, learning, inputs, payload = borrow(work, axes)
        down, arrived = borrow(fates, UNTUNED)
        plant = books.readings
        readings = Readings(plant.observation, plant.cost, plant.applied, learning)
        for tick in range(first, end):
            row = min(tick - first, len(down) - 1)
            if row == tick - first:  # a row that stands for all is read once
                for a in range(len(learning)):
                    learning[a] = plant.valid[a] & (not down[row, a])
                repeats = (part != _BEFORE_STEP) * (end - first if len(arrived) == 1 else 1)
                for e in range(len(books.link_arrivals)):
                    books.link_arrivals[e] += repeats * arrived[row, e]
            if part != _AFTER_STEP:
                act(block, state, tick, readings, inputs)
                emit(block, state, tick, payload)
            if part == _BEFORE_STEP:
                break
            if part == _WHOLE:
                linear_step.step(linear, block, tick, random, inputs, plant)
            diverged = False
            for a in range(len(learning)):
                diverged |= plant.valid[a] & (not math.isfinite(plant.cost[a]))
                books.cost_sum[a] += plant.cost[a] if plant.valid[a] else 0.0
                books.valid_steps[a] += plant.valid[a]
            if diverged:
                return tick
            advance(block, state, tick, readings, payload, arrived[row])
        return end

    return ticks


class BatchEngine:
    """Runs a job on a simulator. A `LinearPlant` steps inside the compiled loop."""

    def __init__(self, job: Job) -> None:
        if not isinstance(job.plant, Simulator):
            raise InputError("the batch engine needs a simulated plant; use --engine actors")
        self._job = job
        self._plant = job.plant
        self._schedule = Schedule(job.faults, job.team, job.seed)
        # A subclass may step in its own way.
        self._fused = job.plant if type(job.plant) is LinearPlant else None
        self._work = _new_work(job, self._fused)
        self._noise = linear_step.Noise(job.seed, len(self._work.linear.noise))
        axes = UNTUNED
        if self._fused and _is_worth_tuning(job.learner, self._work.books.readings):
            self._work, axes = tuned(self._work)
        self._loop = self._compile(axes)
        self._steps = 0
        self._stopping = False
        self._read(self._plant.start(job.seed))

    def run_until(self, steps: int) -> None:
        try:
            while self._steps < steps and not self._stopping:
                end = min(steps, self._steps + self._schedule.window_ticks)
                if self._fused:
                    self._run_fused(self._fused, end)
                else:
                    self._run_stepwise(end)
        finally:
            self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def snapshot(self) -> Snapshot:
        learner, state, books = self._job.learner, self._work.state, self._work.books
        gain, bias = learner.policy(state)
        agents = range(len(self._job.team.zones))
        return Snapshot(
            steps=self._steps,
            gain=gain.copy(),
            bias=bias.copy(),
            readings=Readings._make(array.copy() for array in books.readings),
            cost_sum=books.cost_sum.copy(),
            valid_steps=books.valid_steps.copy(),
            link_arrivals=books.link_arrivals.copy(),
            counters={name: count.copy() for name, count in learner.counters(state).items()},
            extras={
                name: [np.array(extra(state, a)) for a in agents]
                for name, extra in learner.extras.items()
            },
        )

    def save(self) -> Arrays:
        saved = {name: array.copy() for name, array in self._arrays().items()}
        saved["steps"] = np.array(self._steps)
        if isinstance(self._plant, Resumable) and not self._fused:
            saved |= nested("plant", self._plant.save())
        return saved

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> None:
        """A plant that is not `Resumable` starts again, under the agents as they were."""
        arrays = self._arrays()
        if any(name not in saved or saved[name].shape != a.shape for name, a in arrays.items()):
            raise ValueError("the saved state does not fit this job")
        for name, array in arrays.items():
            array[...] = saved[name]
        self._steps = int(saved["steps"].item())
        self._noise = linear_step.Noise(self._job.seed, len(self._work.linear.noise))
        if not isinstance(self._plant, Resumable):
            self._read(self._plant.start(self._job.seed))
        elif not self._fused:
            self._plant.restore(section("plant", saved))

    def close(self) -> None:
        self._plant.close()

    def _arrays(self) -> Arrays:
        work = self._work
        named = [*arrays_in(work.state, "state"), *arrays_in(work.books, "books")]
        return dict(named, z=work.linear.z)

    def _compile(self, axes: str) -> Callable[..., int]:
        loop = _loop_of(self._job.learner, axes)
        example = _WHOLE, 0, 0, self._work, self._schedule.between(0, 1), self._noise.generator
        try:
            return compiled(loop, *example, thorough=axes != UNTUNED)
        except NumbaError as error:
            raise RunError(
                f"numba cannot compile this method; mark its functions with @kernel, or use"
                f" --engine virtual. {error}"
            ) from error

    def _run_fused(self, plant: LinearPlant, end: int) -> None:
        """Run up to `end`, or to where the noise runs out or the plant changes."""
        first = self._steps
        end = min([end, *(step for step in plant.changes if step > first)])
        end = self._noise.reserve(first, end)
        self._work.linear.offset[:] = plant.model_at(first).offset
        self._run(_WHOLE, end, self._schedule.between(first, end))

    def _run_stepwise(self, end: int) -> None:
        first = self._steps
        down, arrived = self._schedule.between(first, end)
        with np.errstate(all="ignore"):  # a run that diverges is told so, once
            for tick in range(first, end):
                if self._stopping:
                    return
                row = min(tick - first, len(down) - 1)
                fates = down[row:], arrived[row:]
                self._loop(_BEFORE_STEP, tick, tick + 1, self._work, fates, self._noise.generator)
                self._read(self._plant.step(self._work.inputs))
                self._run(_AFTER_STEP, tick + 1, fates)

    def _run(self, part: int, end: int, fates: _Fates) -> None:
        self._steps = self._loop(part, self._steps, end, self._work, fates, self._noise.generator)
        if self._steps < end:
            readings = self._work.books.readings
            place = int(np.argmax(readings.valid & ~np.isfinite(readings.cost)))
            zone = self._job.team.zones[place]
            raise RunError(
                f"the run diverged at step {self._steps + 1}: the cost of {zone.name} is not finite"
            )

    def _read(self, readings: Readings) -> None:
        for own, array in zip(self._work.books.readings, readings, strict=True):
            own[...] = array


def _is_worth_tuning(learner: Learner[Any], readings: Readings) -> bool:
    """A loop tuned to array shapes must be compiled anew for each.

    That pays for the commonest zone, with one observation and one input, under a method so light
    that loops are most of its work.
    """
    common = readings.observation.shape[1] == readings.applied.shape[1] == 1
    return common and code_size(learner.act, learner.emit, learner.advance) < _LIGHT_METHOD_BYTES


def _new_work(job: Job, fused: LinearPlant | None) -> _Work:
    block = job.team.block(job.seed)
    block = block._replace(link_row=block.link_row.copy())  # a loop is tuned only to arrays apart
    readings = Readings.blank(job.team.zones)
    n, links = len(block.ids), len(block.link_peer)
    return _Work(
        block=block,
        state=job.learner.init(block),
        linear=linear_step.flatten(fused.model, fused.reset_steps)
        if fused
        else linear_step.no_plant(),
        books=_Books(readings, np.zeros(n), np.zeros(n, np.int64), np.zeros(links, np.int64)),
        learning=readings.valid.copy(),
        inputs=np.zeros_like(readings.applied),
        payload=np.zeros((n, job.learner.width)),
    )


def run_jobs(
    jobs: Iterable[Job], steps: int, threads: int | None = None
) -> list[Snapshot | RunError]:
    """Run each job, such as one per seed, for `steps` steps, on all cores unless told otherwise.

    A job that diverges gives its error in the place of its snapshot. Jobs must not share a plant.
    """
    running: set[BatchEngine] = set()

    def run(job: Job) -> Snapshot | RunError:
        engine = BatchEngine(job)
        running.add(engine)
        try:
            engine.run_until(steps)
            return engine.snapshot()
        except RunError as error:
            return error
        finally:
            running.remove(engine)
            engine.close()

    pool = ThreadPoolExecutor(threads or os.cpu_count())
    try:
        return list(pool.map(run, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for engine in running.copy():  # after Ctrl-C
            engine.stop()
