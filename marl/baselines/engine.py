"""Runs a planner's trials on a linear plant, with the batch engine's step and the same noise."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from marl.baselines.briefing import TeamPolicy
from marl.baselines.planner import Outcome, Planner, Trial
from marl.core.policy import apply_policy
from marl.core.random import normal, purpose, stream
from marl.core.team import Block, padded
from marl.core.totals import Totals, add_step
from marl.errors import RunError
from marl.runtime.checkpoint import Arrays, arrays_in, fill
from marl.sim import linear_step
from marl.sim.job import Job, Snapshot
from plant_adapters.interface import Floats, Ints, Readings

_DITHER = purpose("centralised dither")
_RUNAWAY = (
    30  # times the initial policy's cost, which noise alone reaches once in ten million steps
)
_RECOVERED = 0.1  # of the cost that counts as a runaway
_LONGEST_RECOVERY = 100  # settling times, since input limits may keep the cost above that for good


class _Work(NamedTuple):
    """All that the compiled loop works on, for N agents on a plant with n states."""

    block: Block
    linear: linear_step.Linear
    readings: Readings
    totals: Totals
    inputs: Floats  # (N, m)
    gain: Floats  # (N, m, p) of the trial under way
    bias: Floats  # (N, m)
    dither: Floats  # (N, m)
    costs: Floats  # one for each step of the trial
    log: Floats  # (watched steps + 1, n + all inputs) the state before each step, and its input


def _loop_of(borrow: Callable[..., Any] = lambda value, axes: value) -> Callable[..., int]:
    """The loop, which runs as it stands, or compiled with `marl.sim.compiler.borrow`."""

    def steps(
        began: int, first: int, end: int, ceiling: float, work: _Work, random: np.random.Generator
    ) -> int:
        """Go on with the trial from `first`. Returns `end`, or less after a cost over `ceiling`."""
        block, linear, readings, totals, inputs, gain, bias, dither, costs, log = borrow(work, "[]")
        n = len(linear.x0)
        for tick in range(first, end):
            row = tick - began
            apply_policy(block, gain, bias, readings.observation, inputs)
            for a in range(len(inputs)):
                for i in range(block.n_inputs[a]):
                    if dither[a, i]:
                        inputs[a, i] += dither[a, i] * normal(
                            stream(block.seed, _DITHER, a, tick), i
                        )
            linear_step.step(linear, block, tick, random, inputs, readings)
            add_step(totals, readings)
            if row + 1 < len(log):
                for k in range(len(linear.z)):
                    log[row + (k < n), k] = linear.z[k]
            costs[row] = readings.cost.sum()
            if not costs[row] <= ceiling:
                return tick + 1
        return end

    return steps


class CentralEngine:
    """An `Engine` with one decision maker and no messages.

    A trial that runs away is cut short, and the initial policy brings the plant back. Those steps
    and their cost count like any others.
    """

    def __init__(self, job: Job, planner: Planner) -> None:
        self._planner, self._briefing, self._seed = planner, planner.briefing, job.seed
        self._plant, zones = planner.briefing.plant, job.team.zones
        self._work = _new_work(job, planner)
        self._real_gains = padded([np.ones_like(zone.gain) for zone in zones]) > 0
        self._real_inputs = padded([np.ones_like(zone.bias) for zone in zones]) > 0
        self._ceiling = _RUNAWAY * self._briefing.initial_cost or math.inf
        self._noise = linear_step.Noise(job.seed, len(self._work.linear.noise))
        # Steps done, the trial's first step, settling times of recovery so far, and runaways.
        self._steps = self._began = self._recovery = self._runaways = 0
        self._stopping = False
        self._loop = _loop_of()
        if find_spec("numba") is not None:
            from marl.sim.compiler import borrow, compiled

            example = 0, 0, 0, 0.0, self._work, self._noise.generator
            self._loop = compiled(_loop_of(borrow), *example)
        self._work.readings.take(self._plant.start(job.seed))
        self._begin_trial()

    def run_until(self, steps: int) -> None:
        try:
            with np.errstate(all="ignore"):  # a run that diverges is told so, once
                while self._steps < steps and not self._stopping:
                    self._go_on(steps)
        finally:
            self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def snapshot(self) -> Snapshot:
        work, planner = self._work, self._planner
        gain, bias = np.zeros_like(work.gain), np.zeros_like(work.bias)
        self._spread(planner.recommended, gain, bias)
        counts = {
            "updates": planner.updates,
            "skipped": planner.skipped,
            "retreats": self._runaways,
        }
        return Snapshot(
            self._steps,
            gain,
            bias,
            work.readings.copy(),
            work.totals.cost_sum.copy(),
            work.totals.valid_steps.copy(),
            link_arrivals=np.zeros(0, np.int64),
            counters={name: np.full(len(gain), count) for name, count in counts.items()},
            extras={},
        )

    def save(self) -> Arrays:
        saved = {name: array.copy() for name, array in self._arrays().items()}
        return saved | {
            "place": np.array([self._steps, self._began, self._recovery, self._runaways])
        }

    def restore(self, saved: Arrays) -> None:
        place: Ints = np.zeros(4, np.int64)
        fill(self._arrays() | {"place": place}, saved, "the saved state does not fit this job")
        self._steps, self._began, self._recovery, self._runaways = place.tolist()
        self._noise = linear_step.Noise(self._seed, len(self._work.linear.noise))
        self._begin_trial()

    def close(self) -> None:
        self._plant.close()

    def _arrays(self) -> Arrays:
        work = self._work
        parts = {f"planner.{name}": value for name, value in vars(self._planner).items()}
        parts |= {"z": work.linear.z, "costs": work.costs, "log": work.log}
        parts |= {"readings": work.readings, "totals": work.totals}
        return dict(named for name, part in parts.items() for named in arrays_in(part, name))

    def _spread(self, policy: TeamPolicy, gain: Floats, bias: Floats) -> None:
        """Fill `gain` (N, m, p) and `bias` (N, m)."""
        gain[self._real_gains] = policy.entries
        bias[self._real_inputs] = policy.bias[self._briefing.problem.controls]

    def _begin_trial(self) -> None:
        work, briefing = self._work, self._briefing
        if self._recovery:
            trial = Trial(briefing.initial, briefing.settle_steps)
        else:
            trial = self._planner.trial(self._began)
        self._trial_end = self._began + trial.steps
        self._spread(trial.policy, work.gain, work.bias)
        work.dither[self._real_inputs] = (
            trial.dither * briefing.input_scale[briefing.problem.controls]
        )
        if self._steps == self._began:
            work.log[0] = work.linear.z

    def _go_on(self, steps: int) -> None:
        """Run up to `steps`, or to where the trial or the noise runs out or the plant changes."""
        work, first = self._work, self._steps
        end = min([steps, self._trial_end, *(step for step in self._plant.changes if step > first)])
        end = self._noise.reserve(first, end)
        work.linear.offset[:] = self._plant.model_at(first).offset
        ceiling = math.inf if self._recovery else self._ceiling
        self._steps = self._loop(self._began, first, end, ceiling, work, self._noise.generator)
        self._noise.release(self._steps)
        cost = work.costs[self._steps - self._began - 1]
        if not math.isfinite(cost):
            raise RunError(f"the run diverged at step {self._steps}: its cost is not finite")
        if cost > ceiling or self._steps == self._trial_end:
            self._end_trial(cost)

    def _end_trial(self, last_cost: float) -> None:
        work, taken, n = self._work, self._steps - self._began, len(self._work.linear.x0)
        if self._recovery:
            is_over = last_cost <= _RECOVERED * self._ceiling or self._recovery == _LONGEST_RECOVERY
            self._recovery = 0 if is_over else self._recovery + 1
        else:
            log, ran_away = work.log[: taken + 1], bool(last_cost > self._ceiling)
            self._planner.learn(
                Outcome(self._steps, work.costs[:taken], log[:, :n], log[:-1, n:], ran_away)
            )
            self._recovery = int(ran_away)
            self._runaways += ran_away
        self._began = self._steps
        self._begin_trial()


def _new_work(job: Job, planner: Planner) -> _Work:
    zones, linear = job.team.zones, linear_step.flatten(planner.briefing.plant.model, 0)
    readings = Readings.blank(zones)
    return _Work(
        block=job.team.block(job.seed),
        linear=linear,
        readings=readings,
        totals=Totals.zeros(len(zones)),
        inputs=np.zeros_like(readings.applied),
        gain=padded([zone.gain for zone in zones]),
        bias=np.zeros_like(readings.applied),
        dither=np.zeros_like(readings.applied),
        costs=np.zeros(max(planner.longest_trial, planner.briefing.settle_steps)),
        log=np.zeros((planner.watched_steps + 1, len(linear.z))),
    )
