"""A run as the engines see it, and what they offer in return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from marl.core.learner import Learner
from marl.core.policy import AgentPolicy
from marl.core.team import Team, padded
from marl.core.totals import Totals
from marl.runtime.checkpoint import Arrays
from marl.sim.faults import Faults
from plant_adapters.interface import Floats, Ints, LivePlant, Readings, Simulator, ZoneSpec


@dataclass(frozen=True)
class Job:
    """A plant, team, method and network, with one seed. The engine starts and closes the plant."""

    plant: Simulator | LivePlant
    team: Team
    learner: Learner[Any]
    faults: Faults
    seed: int
    engine: "Callable[[Job], Engine] | None" = None  # a centralised method brings its own

    @property
    def screened_learner(self) -> Learner[Any]:
        """The learner, less its screen on a linear model, whose readings cannot be broken."""
        from plant_adapters.linear.plant import LinearPlant  # SciPy, which a site's agent lacks

        exact = type(self.plant) is LinearPlant
        return replace(self.learner, largest_jump=np.inf) if exact else self.learner


@dataclass(frozen=True)
class Snapshot:
    """A copy of where a run stands. Sums and counts run from step 0."""

    steps: int
    gain: Floats  # (N, m, p) recommended
    bias: Floats  # (N, m)
    readings: Readings  # the latest
    cost_sum: Floats  # (N,) over each zone's valid steps
    valid_steps: Ints  # (N,)
    link_arrivals: Ints  # (E,) messages that came in time
    counters: Mapping[str, Ints]  # (N,) each
    extras: Mapping[str, list[Floats]]  # one array per agent
    implausible: Ints | None = None  # (N,) readings that the screen has withheld
    troubles: Sequence[str] = ()  # lasting faults of a real plant's zones, in words

    @classmethod
    def of(
        cls,
        steps: int,
        learner: Learner[Any],
        states: Sequence[Any],
        readings: Readings,
        totals: Totals,
        link_arrivals: Ints,
        implausible: Ints | None = None,
    ) -> Self:
        """From the state of one block of all agents, or those of a block each."""
        gains, biases = zip(*map(learner.policy, states), strict=True)
        counts = list(map(learner.counters, states))
        agents = [(state, a) for state in states for a in range(len(gains[0]))]
        return cls(
            steps,
            np.vstack(list(padded(gains))),
            np.vstack(list(padded(biases))),
            readings.copy(),
            totals.cost_sum.copy(),
            totals.valid_steps.copy(),
            link_arrivals.copy(),
            {name: np.concatenate([count[name] for count in counts]) for name in counts[0]},
            {name: [np.array(get(*a)) for a in agents] for name, get in learner.extras.items()},
            None if implausible is None else implausible.copy(),
        )

    def policies(self, zones: Sequence[ZoneSpec]) -> list[AgentPolicy]:
        """Each zone's policy, unpadded."""
        return [
            AgentPolicy.of(
                zone, self.gain[a], self.bias[a], {k: x[a] for k, x in self.extras.items()}
            )
            for a, zone in enumerate(zones)
        ]


class Engine(Protocol):
    """Runs a `Job`, which its constructor takes. Calls block, and work inside a running loop."""

    def run_until(self, steps: int) -> None:
        """Go on until `steps` plant steps are done in all, or until `stop`."""

    def stop(self) -> None:
        """Have `run_until` return soon, on a whole step. Safe from a signal handler or a thread."""

    def snapshot(self) -> Snapshot: ...

    def save(self) -> Arrays:
        """All that `restore` needs, on a new engine of this kind, to go on exactly from here.

        The arrays may be the engine's own, and then hold only until its next step.
        """

    def restore(self, saved: Arrays) -> None: ...

    def close(self) -> None: ...


ENGINES = {
    "actors": "marl.sim.actors:ActorsEngine",
    "virtual": "marl.sim.virtual:VirtualEngine",
    "batch": "marl.sim.batch:BatchEngine",
}
