"""A simulated plant as a PettingZoo parallel environment."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from plant_adapters.interface import Floats, Readings, Simulator

Infos = dict[str, dict[str, Any]]


class PlantEnv(ParallelEnv):  # type: ignore[misc]
    """One agent per zone, whose action is its input and whose reward is minus its cost.

    An episode is truncated after `max_cycles` steps, and terminates only if the plant diverges.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "marl_plant_v0", "render_modes": []}
    render_mode = None

    def __init__(self, plant: Simulator, max_cycles: int) -> None:
        if max_cycles < 1:
            raise ValueError(f"max_cycles: must be at least 1, not {max_cycles}")
        self.plant, self.max_cycles = plant, max_cycles
        self.possible_agents = [zone.name for zone in plant.zones]
        self.agents: list[str] = []
        self.observation_spaces = {
            z.name: Box(-np.inf, np.inf, (len(z.observations),), np.float64) for z in plant.zones
        }
        self.action_spaces = {z.name: Box(z.low, z.high, dtype=np.float64) for z in plant.zones}
        self._input_shape = Readings.blank(plant.zones).applied.shape
        self._episode_seeds = np.random.default_rng()
        self._steps = 0

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Floats], Infos]:
        """With a seed, the noise is that of a run with the same seed."""
        if seed is None:
            seed = int(self._episode_seeds.integers(2**63))
        else:
            self._episode_seeds = np.random.default_rng(seed)
        self.agents, self._steps = list(self.possible_agents), 0
        return self._seen(self.plant.start(seed))

    def step(
        self, actions: Mapping[str, ArrayLike]
    ) -> tuple[dict[str, Floats], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        if not self.agents:
            raise RuntimeError("no episode is under way; call reset first")
        readings = self.plant.step(self._inputs(actions))
        self._steps += 1
        has_cost = np.isfinite(readings.cost)
        diverged, timed_out = not has_cost[readings.valid].all(), self._steps >= self.max_cycles
        rewards = np.where(has_cost, -readings.cost, np.where(readings.valid, -np.inf, 0.0))
        agents, self.agents = self.agents, [] if diverged or timed_out else self.agents
        observations, infos = self._seen(readings)
        return (
            observations,
            dict(zip(agents, rewards.tolist(), strict=True)),
            dict.fromkeys(agents, diverged),
            dict.fromkeys(agents, timed_out),
            infos,
        )

    def close(self) -> None:
        self.plant.close()

    def _inputs(self, actions: Mapping[str, ArrayLike]) -> Floats:
        inputs = np.zeros(self._input_shape)
        for row, zone in zip(inputs, self.plant.zones, strict=True):
            action = np.asarray(actions.get(zone.name, ()), float).ravel()
            if len(action) != len(zone.inputs) or not np.isfinite(action).all():
                raise ValueError(
                    f"{zone.name} needs an action of {len(zone.inputs)} finite numbers,"
                    f" not {actions.get(zone.name)!r}"
                )
            row[: len(action)] = np.clip(action, zone.low, zone.high)
        return inputs

    def _seen(self, readings: Readings) -> tuple[dict[str, Floats], Infos]:
        observation, applied = np.nan_to_num(readings.observation), readings.applied.copy()
        observations, infos = {}, {}
        for a, (zone, valid) in enumerate(zip(self.plant.zones, readings.valid, strict=True)):
            observations[zone.name] = observation[a, : len(zone.observations)]
            infos[zone.name] = {"valid": bool(valid), "applied": applied[a, : len(zone.inputs)]}
        return observations, infos
