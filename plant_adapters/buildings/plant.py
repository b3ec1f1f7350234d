"""Any simulated building as a plant, with one agent per zone that offsets its setpoints."""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant_adapters.buildings.measurements import Building
from plant_adapters.buildings.objective import Quadratic
from plant_adapters.buildings.setpoints import SetpointRules
from plant_adapters.interface import Bools, Floats, Readings, Resumable


class SetpointPlant:
    """A `Simulator`. A zone that the rules leave to its thermostat is out of learning, as on site.

    After its last day a building starts over, with one reading that is not valid.
    """

    def __init__(self, building: Building, rules: SetpointRules, objective: Quadratic) -> None:
        self.building, self.rules, self.objective = building, rules, objective
        self.edges, self.dt_s, self.close = building.edges, building.dt_s, building.close
        self.zones = [
            objective.spec(zone, name, rules, building.settle_steps)
            for zone, name in enumerate(building.names)
        ]
        # A building that cannot save its state repeats itself exactly, given the same offsets.
        self._saves = building if isinstance(building, Resumable) else None

    def start(self, seed: int) -> Readings:
        self.building.start(seed)
        self._seed, self._offsets = seed, array("d")
        return self._read(*Readings.blank(self.zones)[1:4])

    def step(self, inputs: Floats) -> Readings:
        building, rules = self.building, self.rules
        if building.ended:
            self.start(self._seed)
            return self.step(inputs)._replace(valid=np.zeros(len(self.zones), np.bool_))
        found, ours = (building.now.cooling_c, building.now.heating_c), self._ours
        offsets = rules.limit(inputs, self._readings.applied, *found)
        offsets[~ours] = 0.0
        building.advance(*rules.setpoints(offsets, *found))
        if not self._saves:
            self._offsets.frombytes(offsets.tobytes())
        return self._read(self.objective.cost(building.now), offsets, ours)

    def meters(self) -> tuple[Floats, Floats]:
        return self.building.now.load_kw, self.objective.discomfort_k(self.building.now)

    def save(self) -> dict[str, NDArray[np.generic]]:
        last = self._readings
        if not self._saves:
            return {"offsets": np.array(self._offsets).reshape(-1, *last.applied.shape)}
        return self._saves.save() | {
            "cost": last.cost,
            "applied": last.applied,
            "valid": last.valid,
        }

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> Readings:
        if self._saves:
            self._saves.restore(saved)
            return self._read(saved["cost"], saved["applied"], saved["valid"])
        for offsets in saved["offsets"]:
            self.step(offsets)
        return self._readings

    def _read(self, cost: Floats, applied: Floats, was_ours: Bools) -> Readings:
        now = self.building.now
        self._ours = self.rules.controls(now)
        self._readings = Readings(self.objective.observe(now), cost, applied, was_ours & self._ours)
        return self._readings
