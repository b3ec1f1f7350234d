"""What a run can say about a policy, without keeping its user waiting unasked."""

import numpy as np

from marl import analysis
from marl.analysis.stability import closed_loop, instability, radius_bound
from marl.experiments.simulated_costs import Simulation
from marl.scenario import Scenario
from marl.scenario.kinds import PlantKind
from marl.sim.job import Job, Snapshot
from plant_adapters.interface import Floats, Simulator
from plant_adapters.linear.plant import LinearPlant

# The most states at which each of these takes about a second at worst.
_STATES_FOR_CURVE_AND_OPTIMUM = 64
_STATES_FOR_ANY_LOOP = 500
_STATES_FOR_DAMPED_LOOP = 1_200
_POINTS_PER_LOOK = 20  # at the stability of a large plant
_DAMPED_RADIUS = 0.95  # below this, a disturbance fades before it spreads far


class Scorer:
    """Exact costs for one job: from a linear plant's model, or else from the plant's kind.

    `asked` is True to wait for what is slow, False to leave the optimum out, and None to do
    whatever is quick. Every figure is None where it is not known, and `notes` says why.
    """

    def __init__(self, scenario: Scenario, job: Job, asked: bool | None) -> None:
        self.notes: list[str] = []
        self.scenario, self.job, self._kind, self._asked = scenario, job, scenario.plant, asked
        self._linear = job.plant if isinstance(job.plant, LinearPlant) else None
        limits = (limit for zone in job.team.zones for limit in (zone.low, zone.high))
        self._limited = bool(self._linear and np.isfinite(np.concatenate(list(limits))).any())
        self._looks = 0
        self._baseline: tuple[Simulation, float, float] | None = None

    def hurry(self) -> None:
        """Wait for nothing slow from now on, even if that was asked for."""
        self._asked = None if self._asked else self._asked

    def on_the_way(self, snapshot: Snapshot) -> float | None:
        """The policy's cost if that is quick enough for each point of a curve, or else infinity if
        it is seen to be unstable.
        """
        large = self._linear and len(self._linear.model.x0) > _STATES_FOR_CURVE_AND_OPTIMUM
        if not (large or self._limited):
            return self._exact(snapshot, snapshot.steps)
        self._looks += 1
        if large and self._looks % _POINTS_PER_LOOK:
            return None
        return None if instability(self.job.plant, self._policy(snapshot)[0]) is None else np.inf

    def cost(self, snapshot: Snapshot, steps: int) -> float | None:
        """The cost of the snapshot's policy, on the plant as it stands after `steps` steps."""
        if self._limited:
            self._note("Exact costs do not hold under input limits.")
            return None
        return self._exact(snapshot, steps)

    def simulated(self, first: Snapshot, last: Snapshot) -> tuple[float, float] | None:
        """The costs of two policies, frozen, on the same noise."""
        if not isinstance(self.job.plant, Simulator):
            return None
        try:
            if self._baseline is None:
                simulation = Simulation(self.scenario, self.job, last.steps)
                before = simulation.cost(first)
                # Where that cost is known, it tells how kind the noise is to every policy.
                is_linear = self._limited and not simulation.met_limits
                exact = self._exact(first, last.steps) if is_linear else None
                luck = before / exact if exact and 0.5 < before / exact < 2 else 1.0
                self._baseline = simulation, before / luck, luck
            simulation, before, luck = self._baseline
            after = simulation.cost(last) / luck if last.steps else before
        except Exception as error:  # a user's plant that cannot be copied, or started twice
            self._note(f"The policies could not be compared: {error}")
            return None
        return (before, after) if np.isfinite(before) else None

    def _exact(self, snapshot: Snapshot, steps: int) -> float | None:
        if self._linear is None:
            if type(self._kind).exact_cost is PlantKind.exact_cost:
                return None  # without unpacking thousands of policies
            return self._kind.exact_cost(self.job.plant, *self._policy(snapshot), snapshot.extras)
        if not (self._asked or self._is_quick(self._linear, snapshot)):
            self._note("Exact costs take a while at this size: ask for them with --optimum.")
            return None
        try:
            return analysis.cost(self._linear.model_at(steps - 1), *self._policy(snapshot))
        except ValueError as error:
            self._note(f"No exact cost: {error}.")
            return None

    def optimum(self, steps: int) -> float | None:
        """The cost of the best policy of the team's structure."""
        if self._asked is False or self._limited:
            return None
        if self._linear is None:
            return self._kind.best_cost(self.job.plant, bool(self._asked))
        if not self._asked and len(self._linear.model.x0) > _STATES_FOR_CURVE_AND_OPTIMUM:
            self._note("The optimum takes a while at this size: ask for it with --optimum.")
            return None
        try:
            model = self._linear.model_at(steps - 1)
            return analysis.best_decentralised(model, self.job.team.zones).cost
        except ValueError as error:
            self._note(f"No optimum: {error}.")
            return None

    def _is_quick(self, plant: LinearPlant, snapshot: Snapshot) -> bool:
        states = len(plant.model.x0)
        if not _STATES_FOR_ANY_LOOP < states <= _STATES_FOR_DAMPED_LOOP:
            return states <= _STATES_FOR_ANY_LOOP
        return radius_bound(closed_loop(plant, self._policy(snapshot)[0])) <= _DAMPED_RADIUS

    def _policy(self, snapshot: Snapshot) -> tuple[list[Floats], list[Floats]]:
        agents = snapshot.policies(self.job.team.zones)
        return [agent.gain for agent in agents], [agent.bias for agent in agents]

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
