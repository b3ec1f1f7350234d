"""What happened in a simulated building: its bills, month by month, and its trend."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.objective import ComfortBand, Objective, Tariff
from plant_adapters.buildings.trend import TrendRow
from plant_adapters.interface import Floats
from plant_adapters.units import DAY_S

MONTH_DAYS = 28  # whole weeks, so that months can be compared
OUTSIDE_K = 0.2  # a room counts as outside its band beyond this, as in ASHRAE 90.1's unmet hours
_HALF_HOUR_S = 1800


class Bill(NamedTuple):
    """One month, or a part of one. What the building has no meter or no price for is NaN."""

    days: float
    bill: float
    electricity_kwh: float
    gas_kwh: float
    demand_kw: float  # the highest half hour
    effort: float  # the mean over zones and steps, in the zones' own units
    hours_outside: float  # occupied hours outside the band, as a mean over zones
    kelvin_hours: float  # likewise, weighted by the distance


class BuildingRecord:
    """Follows a building step by step. Rows of the trend are kept only once `keeps_rows` is set."""

    def __init__(self, names: Sequence[str], dt_s: float, objective: Objective) -> None:
        self.names, self.objective, self.keeps_rows = names, objective, False
        self._dt_s = dt_s
        self._tariff = objective.tariff if isinstance(objective, ComfortBand) else Tariff()
        self.clear()

    def clear(self) -> None:
        self._steps = 0
        self._months: list[Floats] = []  # as `Bill`, but with sums, and no demand charge yet
        self._half_hour = np.zeros(3)  # its number, and its kWh and hours so far
        self._rows: list[tuple[int, Measurements, Floats, Floats, Floats]] = []

    def add(self, now: Measurements, cooling_c: Floats, heating_c: Floats) -> None:
        """Take in the step that has just run on these setpoints."""
        outside_k, step_h = self.objective.outside_band_k(now), self._dt_s / 3600
        if self.keeps_rows:
            self._rows.append((self._steps, now, cooling_c, heating_c, outside_k))
        began_s, self._steps = self._steps * self._dt_s, self._steps + 1
        if math.isnan(now.electricity_kw) and not isinstance(self.objective, ComfortBand):
            return
        if began_s >= len(self._months) * MONTH_DAYS * DAY_S:
            self._months.append(np.zeros(len(Bill._fields)))
        month, zones = self._months[-1], len(outside_k)
        energy = [self._tariff.per_hour(now), now.electricity_kw, now.gas_kw]
        rooms = [now.effort.sum(), np.count_nonzero(outside_k > OUTSIDE_K), outside_k.sum()]
        month += step_h * np.array([1 / 24, *energy, 0.0, *(x / zones for x in rooms)])
        if began_s // _HALF_HOUR_S != self._half_hour[0]:
            self._half_hour[:] = began_s // _HALF_HOUR_S, 0.0, 0.0
        self._half_hour[1:] += step_h * now.electricity_kw, step_h
        if self._steps * self._dt_s // _HALF_HOUR_S > self._half_hour[0]:
            month[4] = np.maximum(month[4], self._half_hour[1] / self._half_hour[2])

    def bills(self) -> list[Bill]:
        """A part of a month pays that part of the demand charge."""
        bills = []
        for sums in (Bill(*month.tolist()) for month in self._months):
            bill = sums.bill + self._tariff.demand_per_kw * sums.demand_kw * sums.days / MONTH_DAYS
            known = bill > 0 and not math.isnan(sums.electricity_kwh)
            effort = sums.effort / (24 * sums.days)
            days = round(sums.days, 6)
            bills.append(sums._replace(days=days, bill=bill if known else math.nan, effort=effort))
        return bills

    def take_rows(self) -> list[TrendRow]:
        """The rows since the last call."""
        kept, self._rows = self._rows, []
        rows = []
        for step, now, cooling_c, heating_c, outside_k in kept:
            zones = now.temperature_c, heating_c, cooling_c, self.objective.occupied(now)
            columns = np.array([*zones, outside_k, now.outdoor_c, now.effort]).T.tolist()
            meters = now.electricity_kw, now.gas_kw
            for name, values in zip(self.names, columns, strict=True):
                rows.append(
                    TrendRow._make([step, name, now.local_time_s, *values, *meters, "", ""])
                )
                meters = math.nan, math.nan
        return rows

    def save(self) -> dict[str, NDArray[np.generic]]:
        months = np.array(self._months).reshape(-1, len(Bill._fields))
        return {"months": months, "half_hour": self._half_hour.copy()}

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """From `save`, with the building's own "steps"."""
        self.clear()
        self._steps = int(saved["steps"])
        self._months = list(np.array(saved.get("months", ())))
        self._half_hour[:] = saved.get("half_hour", 0.0)


def record_of(plant: object) -> BuildingRecord | None:
    record = getattr(plant, "record", None)
    return record if isinstance(record, BuildingRecord) else None
