"""What networked MDPs share: each agent has a few states and a few actions.

An agent observes its state as a row of zeros with one 1, its input is its action's number, and its
cost is minus its reward. A policy is one table (states, actions) of probabilities per agent.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from plant_adapters.interface import Floats, Ints, Readings, ZoneSpec
from plant_adapters.noise import StepDraws

_SAMPLED_AGENTS = 1_000  # over all the copies that `sampled_reward` runs side by side


def finite_zone(name: str, states: int, actions: int) -> ZoneSpec:
    observations = [f"state={s}" for s in range(states)]
    return ZoneSpec.of(name, observations, ["action"], low=0, high=actions - 1, learns_bias=False)


def cumulative(tables: Sequence[Floats]) -> Floats:
    """The rows of all `tables` of probabilities, one under another, in the form for `outcomes`."""
    sums = np.full((sum(map(len, tables)), max(table.shape[1] for table in tables)), np.inf)
    first = 0
    for table in tables:
        sums[first : first + len(table), : table.shape[1] - 1] = table.cumsum(axis=1)[:, :-1]
        first += len(table)
    return sums


def outcomes(sums: Floats, draws: Floats) -> Ints:
    """The outcome that each uniform draw picks from its row of `sums`."""
    picked: Ints = (sums <= draws[..., None]).sum(axis=-1)
    return picked


class FinitePlant:
    """A networked MDP that begins in the states `initial` (N,). A subclass supplies `move`."""

    dt_s = None

    def __init__(
        self, zones: Sequence[ZoneSpec], edges: Sequence[tuple[int, int]], initial: Ints
    ) -> None:
        self.zones, self.edges, self.initial = zones, edges, initial
        self.n_states = np.array([len(zone.observations) for zone in zones])
        self.n_actions = np.array([int(zone.high[0]) + 1 for zone in zones])
        self._states, self._steps = initial, 0
        self._one_hot = np.eye(self.n_states.max())

    def move(self, states: Ints, actions: Ints, draws: Floats) -> tuple[Ints, Floats]:
        """Next states and rewards (R, N) of R copies of the plant, by uniform `draws` (2, R, N)."""
        raise NotImplementedError

    def uniform_policy(self) -> list[Floats]:
        """Every action equally likely, which is where the actor-critic starts."""
        shapes = zip(self.n_states, self.n_actions, strict=True)
        return [np.full(shape, 1 / shape[1]) for shape in shapes]

    def sampled_reward(self, policy: Sequence[Floats], steps: int) -> float:
        """The mean reward per agent and step, over the last four fifths of some runs of `steps`."""
        generator = np.random.default_rng(0)
        sums, first_rows = cumulative(policy), np.cumsum(self.n_states) - self.n_states
        states = np.tile(self.initial, (max(1, _SAMPLED_AGENTS // len(self.zones)), 1))
        means = np.zeros(steps)
        for step in range(steps):
            draws = generator.random((3, *states.shape))
            actions = outcomes(sums[first_rows + states], draws[2])
            states, rewards = self.move(states, actions, draws[:2])
            means[step] = rewards.mean()
        return float(means[steps // 5 :].mean())

    def start(self, seed: int) -> Readings:
        self._states, self._steps = self.initial, 0
        self._draws = StepDraws(seed, 2 * len(self.zones), uniform=True)
        return self._unstepped()

    def step(self, inputs: Floats) -> Readings:
        actions = np.minimum(np.fmax(np.rint(inputs.T), 0), self.n_actions - 1)
        draws = self._draws.at(self._steps).reshape(2, 1, -1)
        states, rewards = self.move(self._states[None], actions.astype(np.int64), draws)
        self._states, self._steps = states[0], self._steps + 1
        observed = self._one_hot[self._states]
        return Readings(observed, -rewards[0], actions.T, np.ones(len(inputs), np.bool_))

    def close(self) -> None:
        """There is nothing to release."""

    def save(self) -> dict[str, NDArray[np.generic]]:
        return {"states": self._states.copy(), "steps": np.array(self._steps)}

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> Readings:
        self._states, self._steps = np.array(saved["states"], np.int64), int(saved["steps"].item())
        return self._unstepped()

    def _unstepped(self) -> Readings:
        return Readings.blank(self.zones)._replace(observation=self._one_hot[self._states])
