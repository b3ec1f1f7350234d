"""What a building's agents are after: from its measurements to their observations and costs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plant_adapters.buildings.measurements import ABSENT, BandObservation, Measurements
from plant_adapters.buildings.setpoints import INPUTS, Band, SetpointRules
from plant_adapters.interface import Bools, Floats, ZoneSpec
from plant_adapters.units import DAY_S

OUTDOOR, OCCUPIED = SIGNALS = ("outdoor_c", "occupied")  # fields of `Measurements`
HALF_HOURS = 48
_FIRST_MONDAY_S = 4 * DAY_S  # of 1970
_MOVED_BY_INPUTS = ("temperature_c", "effort", "electricity_kw")


@dataclass(frozen=True)
class Quadratic:
    """A step costs occupied · (T − target)² + effort_weight · effort²."""

    target_c: float | Floats  # or (n,)
    effort_weight: float = 0.001  # per squared unit of effort
    feedforward: tuple[str, ...] = ()  # the `SIGNALS` that are observed after the temperature

    def spec(self, zone: int, name: str, rules: SetpointRules, settle_steps: int) -> ZoneSpec:
        """A zone as its agent sees it. The zero policy is the building as found."""
        signals = len(self.feedforward)
        return ZoneSpec.of(
            name,
            ("temperature_c", *self.feedforward),
            INPUTS[rules.mode],
            target=np.append(self.of_zone(zone).target_c, [np.nan] * signals),
            exogenous=[False] + [True] * signals,
            low=-rules.max_offset_k,
            high=rules.max_offset_k,
            input_scale=min(1.0, rules.max_offset_k / 2),
            settle_steps=settle_steps,
        )

    def observe(self, now: Measurements) -> Floats:
        """The observations (n, p)."""
        return np.array([now.temperature_c, *(getattr(now, s) for s in self.feedforward)]).T.copy()

    def of_zone(self, zone: int) -> "Quadratic":
        return replace(self, target_c=float(np.take(self.target_c, zone, mode="clip")))

    def allowed(self, now: Measurements) -> None:
        """It has no band, so only the rules' own limits hold."""

    def occupied(self, now: Measurements) -> Floats:
        return now.occupied

    def discomfort_k(self, now: Measurements) -> Floats:
        return now.occupied * np.abs(now.temperature_c - self.target_c)

    def outside_band_k(self, now: Measurements) -> Floats:
        """With no band of its own, a room should lie between its setpoints as found."""
        return _beyond_k(now, Band(now.heating_c, now.cooling_c), now.occupied)

    def cost(self, now: Measurements) -> Floats:
        """Each zone's cost (n,) for the step just ended."""
        return self.discomfort_k(now) ** 2 + self.effort_weight * now.effort**2


def _beyond_k(now: Measurements, band: Band, occupied: Floats) -> Floats:
    beyond_k = np.maximum(band.low_c - now.temperature_c, now.temperature_c - band.high_c)
    return occupied * np.maximum(beyond_k, 0.0)


class Tariff(NamedTuple):
    """Prices, in any one currency. Those that are not given are 0."""

    electricity_per_kwh: tuple[float, ...] = (0.0,) * HALF_HOURS  # in each half hour of the day
    gas_per_kwh: float = 0.0
    demand_per_kw: float = 0.0  # on a month's highest half hour

    def per_hour(self, now: Measurements) -> float:
        """What the energy of the step just ended cost in an hour. A missing meter adds nothing."""
        half_hour = int((now.local_time_s - 1) % DAY_S * HALF_HOURS // DAY_S)
        electricity = now.electricity_kw * self.electricity_per_kwh[half_hour]
        return sum(x for x in (electricity, now.gas_kw * self.gas_per_kwh) if x == x)


@dataclass(frozen=True, eq=False)
class ComfortBand:
    """The lowest bill, with rooms inside a band while occupied. Arrays have a row for each zone."""

    comfort_c: Floats  # (n, 2); NaN for the setpoints as found
    setback_c: Floats  # (n, 2); NaN to leave an empty room alone
    hours: Floats  # (n, 3) from, until and days a week, as a zone is told them; else NaN
    tariff: Tariff
    gives_bands: bool = True  # if the scenario gives none at all, only the rules' own limits hold
    # False where a dead host would leave its setpoints in force. They then stay within comfort.
    watched: bool = True

    def spec(self, zone: int, name: str, rules: SetpointRules, settle_steps: int) -> ZoneSpec:
        """A zone as its agent sees it. The zero policy is the building as found."""
        return ZoneSpec.of(
            name,
            BandObservation._fields,
            INPUTS[rules.mode],
            exogenous=[field not in _MOVED_BY_INPUTS for field in BandObservation._fields],
            low=-rules.max_offset_k,
            high=rules.max_offset_k,
            settle_steps=settle_steps,
        )

    def observe(self, now: Measurements) -> Floats:
        """The rows (n, p) of `BandObservation`. The first zone is the one that reads the meter."""
        comfort, occupied = self._comfort(now), self.occupied(now)
        empty = self._empty(comfort)
        found = Band(now.heating_c, now.cooling_c)
        empty = Band(*np.where(np.isnan(empty), found, empty))
        bands = np.clip([now.cooling_c, now.heating_c, *comfort, *empty], -ABSENT, ABSENT)
        meter_kw = np.full(len(occupied), np.nan)
        meter_kw[0] = now.electricity_kw
        rest = np.array([self._hours_to_use(now.local_time_s), now.outdoor_c, now.effort, meter_kw])
        columns = [now.temperature_c, occupied, *bands, *np.where(np.isnan(rest), -ABSENT, rest)]
        return np.array(columns).T.copy()

    def of_zone(self, zone: int) -> "ComfortBand":
        row = slice(zone, zone + 1)
        return ComfortBand(
            self.comfort_c[row], self.setback_c[row], self.hours[row], self.tariff, self.gives_bands
        )

    def allowed(self, now: Measurements) -> Band | None:
        """Where a setpoint of ours must lie during the step to come. NaN allows none."""
        if not self.gives_bands:
            return None
        comfort = self._comfort(now)
        fixed = np.isnan(self.comfort_c[:, 0])
        occupied = np.where(fixed, np.nan, self.comfort_c.T)
        empty = np.where(fixed & (not self.watched), np.nan, self._empty(comfort))
        return Band(*np.where(self.occupied(now) == 0, empty, occupied))

    def occupied(self, now: Measurements) -> Floats:
        """1 or 0 (n,): within the hours that a zone was told, or while it senses people."""
        told = ~np.isnan(self.hours[:, 0])
        if not told.any():
            return now.occupied
        sensed = np.where(now.senses_occupancy | ~told, now.occupied, 0.0)
        return np.where(self._hours_to_use(now.local_time_s) == 0, 1.0, sensed)

    def discomfort_k(self, now: Measurements) -> Floats:
        return self.outside_band_k(now)

    def outside_band_k(self, now: Measurements) -> Floats:
        return _beyond_k(now, self._comfort(now), self.occupied(now))

    def cost(self, now: Measurements) -> Floats:
        """Energy's price per hour, or its kW, for the zone with the meter. Failing one, effort."""
        if np.isnan(now.electricity_kw):
            return np.where(np.isnan(now.effort), 0.0, now.effort)
        cost = np.zeros(len(now.effort))
        cost[0] = self.tariff.per_hour(now) or np.nansum([now.electricity_kw, now.gas_kw])
        return cost

    def _comfort(self, now: Measurements) -> Band:
        """A zone that cannot tell when it is used also takes its schedule's word for it."""
        low_c, high_c = self.comfort_c.T
        loose: Bools = np.isnan(low_c) | (
            np.isnan(self.hours[:, 0]) & ~np.asarray(now.senses_occupancy)
        )
        return Band(
            np.where(loose, np.fmin(low_c, now.heating_c), low_c),
            np.where(loose, np.fmax(high_c, now.cooling_c), high_c),
        )

    def _empty(self, comfort: Band) -> Band:
        low_c, high_c = self.setback_c.T
        if self.watched:
            return Band(low_c, high_c)
        return Band(np.maximum(low_c, comfort.low_c), np.minimum(high_c, comfort.high_c))

    def _hours_to_use(self, time_s: float) -> Floats:
        """(n,) 0 within the hours that a zone was told, and NaN if it was told none."""
        arrive_h, leave_h, days = self.hours.T
        if np.isnan(days).all():
            return np.full(len(days), np.nan)
        day, since_h = np.divmod((time_s - _FIRST_MONDAY_S) / 3600 - arrive_h + 1e-9, 24)
        weekday, length_h = day % 7, 24 - (arrive_h - leave_h) % 24
        days_ahead = np.where(weekday + 1 < days, 1, 7 - weekday)
        return np.where((weekday < days) & (since_h < length_h), 0.0, 24 * days_ahead - since_h)


Objective = Quadratic | ComfortBand
