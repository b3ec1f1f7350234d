"""A PettingZoo parallel environment with Box spaces, as a plant."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant_adapters.interface import Floats, Readings, ZoneSpec

_MOST_AGENTS_ALL_LINKED = 16


class EnvironmentPlant:
    """A `Simulator` with one zone per possible agent, whose cost is minus its reward.

    A new episode starts as soon as one ends, so the team learns the best reward per step. Where
    ending early is itself the failure, `termination_cost` charges for it. An agent that is not in
    play is out of learning meanwhile.
    """

    dt_s = None

    def __init__(self, env: Any, termination_cost: float = 0.0) -> None:
        if hasattr(env, "agent_iter"):
            raise ValueError(
                "this environment takes turns (AEC); use its parallel_env, or aec_to_parallel"
            )
        self._env, self._termination_cost = env, termination_cost
        self._agents = list(env.possible_agents)
        self.zones = [_zone(env, agent) for agent in self._agents]
        self._action_spaces = [env.action_space(agent) for agent in self._agents]
        # Nothing tells us who affects whom, so everyone talks to everyone while that is cheap.
        n = len(self._agents)
        ring = [(a, (a + 1) % n) for a in range(n)]
        self.edges = list(combinations(range(n), 2)) if n <= _MOST_AGENTS_ALL_LINKED else ring

    def start(self, seed: int) -> Readings:
        self._episode_seeds = np.random.default_rng(seed)
        readings = Readings.blank(self.zones)
        self._observe(self._reset(), readings)
        return readings

    def step(self, inputs: Floats) -> Readings:
        readings, playing = Readings.blank(self.zones), set(self._env.agents)
        actions = {}
        for a, (agent, space) in enumerate(zip(self._agents, self._action_spaces, strict=True)):
            readings.valid[a] = agent in playing
            if agent in playing:
                actions[agent] = action = _action(space, inputs[a])
                readings.applied[a, : action.size] = action.ravel()
        observations, rewards, terminated, _, _ = self._env.step(actions)
        for a, agent in enumerate(self._agents):
            if agent in playing:
                charge = self._termination_cost if terminated.get(agent) else 0.0
                readings.cost[a] = charge - np.asarray(rewards.get(agent, 0.0)).item()
        self._observe(observations if self._env.agents else self._reset(), readings)
        return readings

    def close(self) -> None:
        self._env.close()

    def _reset(self) -> Mapping[Any, Any]:
        return dict(self._env.reset(seed=int(self._episode_seeds.integers(2**31)))[0])

    def _observe(self, observations: Mapping[Any, Any], readings: Readings) -> None:
        for a, (agent, zone) in enumerate(zip(self._agents, self.zones, strict=True)):
            if agent in observations:
                readings.observation[a, : len(zone.observations)] = np.ravel(observations[agent])


def _zone(env: Any, agent: Any) -> ZoneSpec:
    """An agent that starts in the middle of its range, and tries a tenth of that range."""
    from gymnasium.spaces import Box  # an extra, which whoever has an environment has

    seen, acts = env.observation_space(agent), env.action_space(agent)
    for what, space in (("observation", seen), ("action", acts)):
        if not isinstance(space, Box):
            raise ValueError(f"the {what} space of {agent!r} is {space}, and must be a Box")
    low, high = (np.ravel(limit).astype(float) for limit in (acts.low, acts.high))
    # The largest float32 is a common way of writing "no limit".
    bounded = (low > -1e30) & (high < 1e30)
    bias, ranges = np.clip(0.0, low, high), high[bounded] - low[bounded]
    bias[bounded] = low[bounded] + ranges / 2
    return ZoneSpec.of(
        str(agent),
        [f"y{k}" for k in range(seen.low.size)],
        [f"u{k}" for k in range(low.size)],
        bias=bias,
        low=low,
        high=high,
        input_scale=float(ranges[ranges > 0].min()) / 10 if ranges.any() else 1.0,
    )


def _action(space: Any, inputs: Floats) -> NDArray[np.generic]:
    """A row of padded inputs as a member of `space`."""
    wanted = np.clip(inputs[: space.low.size].reshape(space.shape), space.low, space.high)
    return np.array(wanted if space.dtype.kind == "f" else np.rint(wanted), space.dtype)
