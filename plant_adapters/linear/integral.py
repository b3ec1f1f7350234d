"""Integral action for any plant and learner: further observations that sum each targeted error.

    z' = (1 − 1/memory_steps) · z + (y − target)

The leak keeps the plant stable while the gain on z is still zero, and bounds wind-up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from plant_adapters.interface import (
    INTEGRAL,
    Floats,
    Ints,
    LivePlant,
    Metered,
    Readings,
    Reporting,
    Resettable,
    Resumable,
    Simulator,
    Zone,
    ZoneSpec,
)


def targeted_observations(zone: ZoneSpec) -> Ints:
    """The observations whose errors are summed."""
    return np.flatnonzero(np.isfinite(zone.target) & ~zone.exogenous)


def with_integral_observations(zone: ZoneSpec) -> ZoneSpec:
    """`zone` with its integrals after its other observations, and no gain on them yet."""
    names = [zone.observations[k] + INTEGRAL for k in targeted_observations(zone)]
    return replace(
        zone,
        observations=(*zone.observations, *names),
        gain=np.hstack([zone.gain, np.zeros((len(zone.inputs), len(names)))]),
        target=np.append(zone.target, np.zeros(len(names))),
        exogenous=np.append(zone.exogenous, np.zeros(len(names), np.bool_)),
    )


class _Integrals:
    """The sums of some zones, fed with one reading per step."""

    def __init__(self, zones: Sequence[ZoneSpec], memory_steps: int) -> None:
        places = [
            (row, column, len(zone.observations) + k)
            for row, zone in enumerate(zones)
            for k, column in enumerate(targeted_observations(zone))
        ]
        self._rows, self._sources, self._columns = np.array(places, np.int64).reshape(-1, 3).T
        self._target = np.array([zones[row].target[column] for row, column, _ in places])
        self._width = max(
            len(zone.observations) + len(targeted_observations(zone)) for zone in zones
        )
        self._keep = 1 - 1 / memory_steps
        self.shown = np.zeros(len(places))  # in the latest readings
        self.due = np.zeros(len(places))  # in the next

    def extend(self, readings: Readings) -> Readings:
        """`readings` with the sums of the errors before them."""
        raw = readings.observation
        observation = np.zeros((len(raw), self._width))
        observation[:, : raw.shape[1]] = raw
        observation[self._rows, self._columns] = self.shown = self.due
        error = raw[self._rows, self._sources] - self._target
        trusted = readings.valid[self._rows] & np.isfinite(error)
        self.due = self._keep * self.shown + np.where(trusted, error, 0.0)
        return readings._replace(observation=observation)

    def clear(self) -> None:
        self.due = np.zeros_like(self.due)


class IntegralSimulator:
    """A `Simulator` with integrals, which can do whatever else the one inside it can."""

    def __init__(self, inner: Simulator, memory_steps: int) -> None:
        self.zones = [with_integral_observations(zone) for zone in inner.zones]
        self.edges, self.dt_s, self.close = inner.edges, inner.dt_s, inner.close
        self._inner = inner
        self._integrals = _Integrals(inner.zones, memory_steps)
        self._steps = self._reset_steps = 0
        if isinstance(inner, Metered):
            self.meters = inner.meters
        self.record = getattr(inner, "record", None)  # a building's
        if isinstance(inner, Resettable):
            self._reset_inner, self.reset_every = inner.reset_every, self._reset_every
        if isinstance(inner, Resumable):
            self._resumable, self.save, self.restore = inner, self._save, self._restore

    def start(self, seed: int) -> Readings:
        self._steps = 0
        self._integrals.clear()
        return self._integrals.extend(self._inner.start(seed))

    def step(self, inputs: Floats) -> Readings:
        self._steps += 1
        if self._reset_steps and self._steps % self._reset_steps == 0:
            self._integrals.clear()
        return self._integrals.extend(self._inner.step(inputs))

    def _reset_every(self, steps: int) -> None:
        self._reset_steps = steps
        self._reset_inner(steps)

    def _save(self) -> dict[str, NDArray[np.generic]]:
        own = {"integrals": self._integrals.shown, "integral_steps": np.array(self._steps)}
        return self._resumable.save() | own

    def _restore(self, saved: Mapping[str, NDArray[np.generic]]) -> Readings:
        inner = dict(saved)
        self._integrals.due = np.array(inner.pop("integrals"), np.float64)
        self._steps = int(inner.pop("integral_steps").item())
        return self._integrals.extend(self._resumable.restore(inner))


class IntegralZone:
    """A `Zone` with integrals. They start from zero whenever it is opened."""

    def __init__(self, inner: Zone, spec: ZoneSpec, memory_steps: int) -> None:
        self._inner = inner
        self._integrals = _Integrals([spec], memory_steps)
        self.guards_itself = getattr(inner, "guards_itself", False)
        if isinstance(inner, Reporting):
            self.status = inner.status

    async def read(self) -> Readings:
        return self._integrals.extend(await self._inner.read())

    async def write(self, inputs: Floats | None) -> None:
        await self._inner.write(inputs)

    async def close(self) -> None:
        await self._inner.close()


class IntegralLivePlant:
    """A `LivePlant` whose zones have integrals."""

    def __init__(self, inner: LivePlant, memory_steps: int) -> None:
        self.zones = [with_integral_observations(zone) for zone in inner.zones]
        self.edges, self.dt_s = inner.edges, inner.dt_s
        self._inner, self._memory_steps = inner, memory_steps

    async def open(self, index: int) -> Zone:
        zone = await self._inner.open(index)
        return IntegralZone(zone, self._inner.zones[index], self._memory_steps)

    async def aclose(self) -> None:
        await self._inner.aclose()
