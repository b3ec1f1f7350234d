"""What the learning benchmarks share: a plant with its optimum, and the curve of one run on it."""

import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from marl import RunError, analysis, load
from marl.sim.batch import BatchEngine
from marl.wiring import build_job, build_plant


@dataclass(frozen=True)
class Case:
    """A scenario of a linear plant, and the best policy for the plant as it ends up."""

    name: str
    tables: dict
    optimum: analysis.Optimum

    @classmethod
    def of(cls, name, source=None, overrides=None):
        scenario = load(source or name, overrides)
        plant = build_plant(scenario)
        optimum = analysis.best_decentralised(plant.model_at(math.inf), plant.zones, 1e-6)
        return cls(name, dict(scenario.tables), optimum)

    @cached_property
    def plant(self):
        return build_plant(load(self.tables))

    @cached_property
    def model(self):
        return self.plant.model_at(math.inf)

    @cached_property
    def initial_cost(self):
        zones = self.plant.zones
        return analysis.cost(self.model, [z.gain for z in zones], [z.bias for z in zones])


@dataclass
class Curve:
    """The policy recommended at each checkpoint of a run, and the cost paid up to there.

    A run that diverged has no entries from there on, and those count as infinitely bad.
    """

    case: Case
    steps: list[int]
    policies: dict = field(default_factory=dict)  # step: (gains, biases)
    paid: dict = field(default_factory=lambda: {0: 0.0})
    _gaps: dict = field(default_factory=dict)

    def gap(self, step):
        """J / J* − 1, exactly. Infinite for an unstable policy."""
        if step in self.policies and step not in self._gaps:
            cost = analysis.cost(self.case.model, *self.policies[step])
            self._gaps[step] = cost / self.case.optimum.cost - 1
        return self._gaps.get(step, math.inf)

    def steps_to(self, gap):
        """The first checkpoint from which the gap stayed under `gap`, or infinity.

        It must stay for four times as long, or to the run's end. A peer that wanders off much
        later could have been stopped, so that is not held against it.
        """
        last_miss = 0
        for first in self.steps:
            if first > last_miss:
                window = (step for step in reversed(self.steps) if first <= step <= 4 * first)
                last_miss = next((step for step in window if self.gap(step) > gap), 0)
                if not last_miss:
                    return first
        return math.inf

    def excess(self, end, start=0):
        """By what share the cost paid between two checkpoints, probes and all, exceeded J*."""
        if end not in self.paid:
            return math.inf
        return (self.paid[end] - self.paid[start]) / (end - start) / self.case.optimum.cost - 1

    def was_unstable(self):
        return any(math.isinf(self.gap(step)) for step in self.steps)


def checkpoints(horizon, *also, ratio=1.1):
    """Steps from 20 to `horizon`, each `ratio` times the last, together with `also`."""
    spaced = np.geomspace(20, horizon, max(2, round(math.log(horizon / 20, ratio))))
    return sorted({*np.rint(spaced).astype(int).tolist(), *also})


def product(case, seed, steps, overrides=None, from_optimum=False):
    """The curve of one of our own methods, run by the batch engine."""
    scenario = load(case.tables, overrides)
    job = build_job(scenario, seed)
    if from_optimum:
        best = zip(job.team.zones, case.optimum.gains, case.optimum.biases, strict=True)
        team = replace(job.team, zones=[replace(z, gain=gain, bias=bias) for z, gain, bias in best])
        job = replace(job, team=team, learner=scenario.settings.learner(team))
    curve = Curve(case, steps)
    with closing((job.engine or BatchEngine)(job)) as engine:
        for step in steps:
            try:
                engine.run_until(step)
            except RunError:
                break
            snapshot = engine.snapshot()
            agents = snapshot.policies(job.team.zones)
            curve.policies[step] = [a.gain for a in agents], [a.bias for a in agents]
            curve.paid[step] = float(snapshot.cost_sum.sum())
    return curve


def quantile(values, share=0.5):
    """Interpolated as usual, and infinite wherever an infinite value has a part in it."""
    values = list(values)
    if math.isinf(np.quantile(values, share, method="higher")):
        return math.inf
    return float(np.quantile(np.minimum(values, 1e300), share))


def percent(share):
    if math.isinf(share):
        return "unstable"
    return f"{share:.2%}" if share < 1 else f"{share:,.0%}" if share < 1e4 else f"{share:.0e}×"


def count(steps, horizon):
    return f"{steps:,.0f}" if math.isfinite(steps) else f"> {horizon:,}"


def workers(processes):
    """A pool of processes, each of which keeps to one core."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
