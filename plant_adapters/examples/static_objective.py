"""A static objective as a plant: one step evaluates every agent's cost at the inputs given."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from plant_adapters.interface import Floats, PlantError, Readings, ZoneSpec
from plant_adapters.noise import noise_generator

_RUNAWAY_SCALES = 1e15  # input scales from zero, beyond which an input has run away


class ObjectivePlant:
    """Agents that observe nothing, choose inputs within limits, and each see their own cost.

    `costs` takes all D inputs, agent after agent, and returns the N costs. `noise` is the deviation
    of the error with which each cost is measured.
    """

    dt_s = None

    def __init__(
        self,
        costs: Callable[[Floats], Floats],
        zones: Sequence[ZoneSpec],
        edges: Sequence[tuple[int, int]],
        noise: float | Floats = 0.0,
    ) -> None:
        self.zones, self.edges = zones, edges
        self._costs, self._noise = costs, noise
        widths = np.array([len(zone.inputs) for zone in zones])
        self._filled = np.arange(widths.max()) < widths[:, None]
        self._low = np.concatenate([zone.low for zone in zones])
        self._high = np.concatenate([zone.high for zone in zones])
        self._runaway = np.repeat([_RUNAWAY_SCALES * zone.input_scale for zone in zones], widths)
        self._runaway[np.isfinite(self._high - self._low)] = np.inf
        self._seed = self._steps = 0

    def costs(self, x: Floats) -> Floats:
        """Every agent's cost (N,) at `x` (D,) held within the limits, without measurement noise."""
        x = np.minimum(np.maximum(x, self._low), self._high)
        costs = self._costs(x)
        if not np.isfinite(costs).all():
            i = int(np.argmin(np.isfinite(costs)))
            raise PlantError(
                f"the cost of {self.zones[i].name!r} is {costs[i]} at x = "
                f"{np.array2string(x, threshold=12)}; set limits within which it is finite"
            )
        return costs

    def start(self, seed: int) -> Readings:
        self._seed, self._steps = seed, 0
        return Readings.blank(self.zones)

    def step(self, inputs: Floats) -> Readings:
        x = np.minimum(np.maximum(inputs[self._filled], self._low), self._high)
        if not (np.abs(x) <= self._runaway).all():
            raise PlantError("the inputs diverged: the objective may have no minimum; set limits")
        applied = np.zeros(self._filled.shape)
        applied[self._filled] = x
        cost, n = self.costs(x), len(applied)
        if np.any(self._noise):
            draws = noise_generator(self._seed, self._steps).standard_normal(n)
            cost = cost + self._noise * draws
        self._steps += 1
        return Readings(np.zeros((n, 0)), cost, applied, np.ones(n, np.bool_))

    def close(self) -> None:
        """There is nothing to release."""

    def save(self) -> dict[str, NDArray[np.generic]]:
        return {"steps": np.array(self._steps)}

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> Readings:
        self._steps = int(saved["steps"].item())
        return Readings.blank(self.zones)
