"""The costs of a run's first and last policy, where no formula gives them."""

import copy
from dataclasses import replace

import numpy as np

from marl import wiring
from marl.core.policy import Controller, affine, frozen
from marl.core.team import padded
from marl.errors import RunError
from marl.experiments.rollout import rollout
from marl.scenario import Scenario
from marl.sim.job import Job, Snapshot
from plant_adapters.interface import Floats, Readings, Simulator
from plant_adapters.linear.plant import LinearPlant

_FEWEST_STEPS = 200
_MOST_STEPS = 2_016  # a week, at five minutes a step
_LINEAR_STEPS = 5_000  # which take a quarter of a second
_ZONE_STEPS = 3_000_000  # which take about as long


class Simulation:
    """Runs frozen policies on new copies of a job's plant, all on the same new noise."""

    def __init__(self, scenario: Scenario, job: Job, steps_done: int) -> None:
        self._scenario, self._job, self._steps_done = scenario, job, steps_done
        wanted = _LINEAR_STEPS if type(job.plant) is LinearPlant else min(steps_done, _MOST_STEPS)
        steps = max(_FEWEST_STEPS, min(wanted, _ZONE_STEPS // len(job.team.zones)))
        self._steps = min(steps, scenario.plant.default_steps() or steps)
        self.met_limits = False  # whether an input has been at its limit

    def cost(self, snapshot: Snapshot) -> float:
        """The policy's mean cost per step, or infinity if the plant diverges under it.

        The first fifth is left out on a linear plant, as from its exact long-run cost.
        """
        plant, control = self._plant(), self._controller(snapshot)
        low, high = (padded([getattr(z, end) for z in plant.zones]) for end in ("low", "high"))

        def watched(tick: int, readings: Readings) -> Floats:
            inputs = control(tick, readings)
            self.met_limits = self.met_limits or bool(np.any((inputs == low) ^ (inputs == high)))
            return inputs

        try:
            outcome = rollout(plant, watched, self._steps, self._job.seed + 1, self._steps)
        except RunError:
            return np.inf
        settled = self._steps // 5 if isinstance(plant, LinearPlant) else 0
        return float(outcome.trace.cost[settled:].mean())

    def _plant(self) -> Simulator:
        """A user's own plant object is copied, so that it stays as the run left it."""
        plant = self._job.plant
        if type(plant) is LinearPlant:
            return LinearPlant(plant.model_at(self._steps_done - 1), plant.zones, plant.edges)
        kind = copy.deepcopy(self._scenario.plant)
        fresh = wiring.build_plant(replace(self._scenario, plant=kind))
        assert isinstance(fresh, Simulator)
        return fresh

    def _controller(self, snapshot: Snapshot) -> Controller:
        team = self._job.team
        zones = [
            replace(zone, gain=policy.gain, bias=policy.bias, extras=policy.extras)
            for zone, policy in zip(team.zones, snapshot.policies(team.zones), strict=True)
        ]
        if self._job.learner.apply is None:
            return affine(zones)
        learner = self._scenario.settings.learner(team := replace(team, zones=zones))
        block = team.block(self._job.seed + 1)
        return frozen(learner, block, learner.init(block))
