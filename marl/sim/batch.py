"""The `batch` engine: the whole team as one block, compiled if the learner is made of kernels."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from marl.core.kernel import KERNELS, rows
from marl.core.learner import Learner
from marl.core.screen import Screen, judge, new_screen, withhold
from marl.core.team import Block
from marl.core.totals import Totals, add_step
from marl.errors import InputError, RunError
from marl.runtime.checkpoint import Arrays, arrays_in, fill, nested, section
from marl.sim import linear_step
from marl.sim.job import Engine, Job, Snapshot
from marl.sim.late_mail import LateMail
from marl.sim.linear_step import Linear
from marl.sim.quantiser import quantiser
from marl.sim.schedule import FaultSchedule
from plant_adapters.interface import Bools, Floats, Ints, Readings, Resumable, Simulator
from plant_adapters.linear.plant import LinearPlant

# What one call of the loop does: whole ticks of a linear plant, or the half of a tick on either
# side of another simulator's step.
_WHOLE, _BEFORE_STEP, _AFTER_STEP = range(3)
_LIGHT_METHOD_BYTES = 20_000

_Faults = tuple[Bools, Bools]  # who is down and what arrived: a row per tick, or one for all


class _Work(NamedTuple):
    """All that the loop works on."""

    block: Block
    state: Any
    linear: Linear
    readings: Readings
    screen: Screen
    totals: Totals
    link_arrivals: Ints  # (E,)
    learning: Bools  # (N,) valid, and not down
    inputs: Floats  # (N, m)
    payload: Floats  # (N, width)


def _loop_of(
    learner: Learner[Any], borrow: Callable[..., Any] = lambda value, axes: value, axes: str = "[]"
) -> Callable[..., int]:
    """The loop, which runs as it stands, or compiled with `marl.sim.compiler.borrow`."""
    act, emit, advance, forget = learner.act, learner.emit, learner.advance, learner.forget

    def ticks(
        part: int, first: int, end: int, work: _Work, faults: _Faults, random: np.random.Generator
    ) -> int:
        """Run the ticks from `first`, and return `end`, or the tick whose cost was not finite."""
        parts = borrow(work, axes)
        block, state, linear, plant, screen, totals, arrivals, learning, inputs, mail = parts
        down, arrived = borrow(faults, "[]")
        readings = Readings(plant[0], plant[1], plant[2], learning, plant[4])
        for tick in range(first, end):
            row = min(tick - first, len(down) - 1)
            if row == tick - first:  # a row that stands for all is read once
                for a in rows(learning):
                    learning[a] = plant.valid[a] & ~down[row, a]
                repeats = (part != _BEFORE_STEP) * (end - first if len(arrived) == 1 else 1)
                for e in rows(arrivals):
                    arrivals[e] += repeats * arrived[row, e]
            if part != _AFTER_STEP:
                act(block, state, tick, readings, inputs)
                emit(block, state, tick, mail)
            if part == _BEFORE_STEP:
                break
            if part == _WHOLE:
                linear_step.step(linear, block, tick, random, inputs, plant)
            if judge(screen, plant):
                withhold(screen, plant)
                for a in range(len(learning)):
                    if screen.misled[a]:
                        forget(block, state, a)
            add_step(totals, plant)
            diverged = False
            for a in rows(learning):
                learning[a] = plant.valid[a] & ~down[row, a]
                diverged |= bool(np.any(plant.valid[a] & ~np.isfinite(plant.cost[a])))
            if diverged:
                return tick
            advance(block, state, tick, readings, mail, arrived[row])
        return end

    return ticks


def _is_compiled(learner: Learner[Any]) -> bool:
    """Without numba, kernels run as the plain Python that they are."""
    functions = learner.act, learner.emit, learner.advance, learner.forget
    return all(function in KERNELS for function in functions) and find_spec("numba") is not None


class BatchEngine:
    """Runs a job on a simulator. A `LinearPlant` steps inside the loop, if that is compiled."""

    def __init__(self, job: Job) -> None:
        if not isinstance(job.plant, Simulator):
            raise InputError("the batch engine needs a simulated plant; use --engine actors")
        self._job = job
        self._plant = job.plant
        self._schedule = FaultSchedule(job.faults, job.team, job.seed, job.learner.max_age_ticks)
        lag = self._schedule.longest_lag
        compiles = _is_compiled(job.learner)
        self._quantise = quantiser(job.faults)
        fuses = compiles and not lag and not self._quantise
        # A subclass may step in its own way.
        self._fused = job.plant if fuses and type(job.plant) is LinearPlant else None
        self._work = _new_work(job, self._fused)
        self._late = LateMail.empty(self._work.block, job.learner.width, lag) if lag else None
        self._noise = linear_step.Noise(job.seed, len(self._work.linear.noise))
        self._loop = self._compile() if compiles else _loop_of(job.learner)
        self._steps = 0
        self._stopping = False
        self._work.readings.take(self._plant.start(job.seed))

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
        work, learner = self._work, self._job.learner
        sums = work.totals, work.link_arrivals, work.screen.rejected
        return Snapshot.of(self._steps, learner, [work.state], work.readings, *sums)

    def save(self) -> Arrays:
        saved = self._arrays()
        saved["steps"] = np.array(self._steps)
        if self._fused:
            x = self._work.linear.z[: len(self._fused.model.x0)]
            self._fused.restore({"x": x, "steps": saved["steps"]})
        if isinstance(self._plant, Resumable):
            saved |= nested("plant", self._plant.save())
        return saved

    def restore(self, saved: Arrays) -> None:
        """A plant that is not `Resumable` starts again, under the agents as they were."""
        fill(self._arrays(), saved, "the saved state does not fit this job")
        work, plant = self._work, section("plant", saved)
        if isinstance(self._plant, LinearPlant) and not plant:  # format 1 kept x and u as "z"
            plant = {"x": saved["z"][: len(self._plant.model.x0)], "steps": saved["steps"]}
        if isinstance(self._plant, Resumable):
            work.readings.local_time_s[:] = self._plant.restore(plant).local_time_s
        else:
            work.readings.take(self._plant.start(self._job.seed))
            withhold(work.screen, work.readings)
        if self._fused:
            work.linear.z[: len(plant["x"])] = plant["x"]
        self._steps = int(saved["steps"].item())
        self._noise = linear_step.Noise(self._job.seed, len(self._work.linear.noise))

    def close(self) -> None:
        self._plant.close()

    def _arrays(self) -> Arrays:
        work = self._work
        named = dict([*arrays_in(work.state, "state"), *arrays_in(work.readings, "readings")])
        del named["readings.local_time_s"]  # the plant tells it again
        named |= dict([*arrays_in(work.screen, "screen"), *arrays_in(self._late, "late_mail")])
        return named | work.totals._asdict() | {"link_arrivals": work.link_arrivals}

    def _compile(self) -> Callable[..., int]:
        """A loop that is tuned to array shapes must be compiled anew for each.

        That pays for the commonest zone, with one observation and one input, under a method so
        light that loops are most of its work.
        """
        from marl.sim.compiler import UNTUNED, borrow, code_size, compiled, tuned

        learner, readings, axes = self._job.learner, self._work.readings, UNTUNED
        common = self._fused and readings.observation.shape[1] == readings.applied.shape[1] == 1
        if common and code_size(learner.act, learner.emit, learner.advance) < _LIGHT_METHOD_BYTES:
            self._work, axes = tuned(self._work)
        example = _WHOLE, 0, 0, self._work, self._schedule.between(0, 1), self._noise.generator
        return compiled(_loop_of(learner, borrow, axes), *example, thorough=axes != UNTUNED)

    def _run_fused(self, plant: LinearPlant, end: int) -> None:
        """Run up to `end`, or to where the noise runs out or the plant changes."""
        first = self._steps
        end = min([end, *(step for step in plant.changes if step > first)])
        end = self._noise.reserve(first, end)
        self._work.linear.offset[:] = plant.model_at(first).offset
        self._run(_WHOLE, end, self._work, self._schedule.between(first, end))

    def _run_stepwise(self, end: int) -> None:
        first, work = self._steps, self._work
        down, arrived = self._schedule.between(first, end)
        with np.errstate(all="ignore"):  # a run that diverges is told so, once
            for tick in range(first, end):
                if self._stopping:
                    return
                row = min(tick - first, len(down) - 1)
                faults = down[row:], arrived[row:]
                self._loop(_BEFORE_STEP, tick, tick + 1, work, faults, self._noise.generator)
                if self._quantise:
                    self._quantise(work.payload)
                work.readings.take(self._plant.step(work.inputs))
                if self._late is None:
                    self._run(_AFTER_STEP, tick + 1, work, faults)
                    continue
                lag = self._schedule.at(tick).lag
                mail, came = self._late.exchange(work.block, tick, work.payload, lag)
                heard = down[row : row + 1], came[None]
                self._run(_AFTER_STEP, tick + 1, work._replace(payload=mail), heard)

    def _run(self, part: int, end: int, work: _Work, faults: _Faults) -> None:
        self._steps = self._loop(part, self._steps, end, work, faults, self._noise.generator)
        if self._steps < end:
            readings = self._work.readings
            place = int(np.argmax(readings.valid & ~np.isfinite(readings.cost)))
            zone = self._job.team.zones[place]
            raise RunError(
                f"the run diverged at step {self._steps + 1}: the cost of {zone.name} is not finite"
            )


def _new_work(job: Job, fused: LinearPlant | None) -> _Work:
    block = job.team.block(job.seed)
    block = block._replace(link_row=block.link_row.copy())  # a loop is tuned only to arrays apart
    readings = Readings.blank(job.team.zones)
    return _Work(
        block=block,
        state=job.learner.init(block),
        linear=linear_step.flatten(fused.model, fused.reset_steps)
        if fused
        else linear_step.no_plant(),
        readings=readings,
        screen=new_screen(job.team.zones, job.screened_learner.largest_jump),
        totals=Totals.zeros(len(block.ids)),
        link_arrivals=np.zeros(len(block.link_peer), np.int64),
        learning=readings.valid.copy(),
        inputs=np.zeros_like(readings.applied),
        payload=np.zeros((len(block.ids), job.learner.width)),
    )


def run_jobs(
    jobs: Iterable[Job], steps: int, threads: int | None = None
) -> list[Snapshot | RunError]:
    """Run each job, such as one per seed, for `steps` steps, on all cores unless told otherwise.

    A job that diverges gives its error in the place of its snapshot. Jobs must not share a plant.
    """
    running: set[Engine] = set()

    def run(job: Job) -> Snapshot | RunError:
        engine = (job.engine or BatchEngine)(job)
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
