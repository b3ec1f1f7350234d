"""Any simulated building as a plant, with one agent per zone that offsets its setpoints."""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant_adapters.buildings.measurements import Building
from plant_adapters.buildings.objective import Objective
from plant_adapters.buildings.record import BuildingRecord
from plant_adapters.buildings.setpoints import SetpointRules
from plant_adapters.interface import Bools, Floats, Readings, Resumable


class SetpointPlant:
    """A `Simulator`. A zone that the rules leave to its thermostat is out of learning, as on site.

    After its last day a building starts over, with one reading that is not valid.
    """

    def __init__(self, building: Building, rules: SetpointRules, objective: Objective) -> None:
        self.building, self.rules, self.objective = building, rules, objective
        self.edges, self.dt_s, self.close = building.edges, building.dt_s, building.close
        self.zones = [
            objective.spec(zone, name, rules, building.settle_steps)
            for zone, name in enumerate(building.names)
        ]
        self.record = BuildingRecord(building.names, building.dt_s, objective)
        # A building that cannot save its state repeats itself exactly, given the same offsets.
        self._saves = building if isinstance(building, Resumable) else None

    def start(self, seed: int) -> Readings:
        self._seed, self._offsets = seed, array("d")
        self.record.clear()
        return self._begin_period()

    def step(self, inputs: Floats) -> Readings:
        building, rules = self.building, self.rules
        if building.ended:
            self._begin_period()
            return self.step(inputs)._replace(valid=np.zeros(len(self.zones), np.bool_))
        now, ours = building.now, self._ours
        offsets = rules.limit_to(self.objective.allowed(now), inputs, self._readings.applied, now)
        offsets[~ours] = 0.0
        setpoints = rules.setpoints(offsets, now.cooling_c, now.heating_c)
        building.advance(*setpoints)
        self.record.add(building.now, *setpoints)
        if not self._saves:
            self._offsets.frombytes(offsets.tobytes())
        return self._read(self.objective.cost(building.now), offsets, ours)

    def meters(self) -> tuple[Floats, Floats]:
        return self.building.now.load_kw, self.objective.discomfort_k(self.building.now)

    def save(self) -> dict[str, NDArray[np.generic]]:
        last = self._readings
        if not self._saves:
            return {"offsets": np.array(self._offsets).reshape(-1, *last.applied.shape)}
        return (
            self._saves.save()
            | self.record.save()
            | {
                "cost": last.cost,
                "applied": last.applied,
                "valid": last.valid,
            }
        )

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> Readings:
        if self._saves:
            self._saves.restore(saved)
            self.record.restore(saved)
            return self._read(saved["cost"], saved["applied"], saved["valid"])
        for offsets in saved["offsets"]:
            self.step(offsets)
        self.record.take_rows()  # which were written the first time
        return self._readings

    def _begin_period(self) -> Readings:
        self.building.start(self._seed)
        return self._read(*Readings.blank(self.zones)[1:4])

    def _read(self, cost: Floats, applied: Floats, was_ours: Bools) -> Readings:
        now = self.building.now
        self._ours = self.rules.controls(now)
        seen, time_s = self.objective.observe(now), np.array([now.local_time_s])
        self._readings = Readings(seen, cost, applied, was_ours & self._ours, time_s)
        return self._readings
