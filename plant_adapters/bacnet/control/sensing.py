"""What a zone's sensors say, and whether to believe them. No I/O."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from plant_adapters.bacnet.control.meters import METER_KEYS, MeterReader, unfit_units
from plant_adapters.bacnet.control.site import Safety, ZoneSetup
from plant_adapters.bacnet.names import Point
from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.objective import Quadratic
from plant_adapters.units import DAY_S

# Failed sensors read 999 or −40, in either scale.
ROOM_RANGE_C = (1.0, 50.0)
OUTDOOR_RANGE_C = (-39.5, 60.0)
_EMULATED_ERA_S = (
    5200 * 7 * DAY_S
)  # a century of whole weeks, which keeps a fast clock's dates real
_HELD_K = 1.0  # how far from its setpoint a thermostat may hold a room
_PERCENT_RANGE = (-5.0, 110.0)  # a feedback signal strays a little past its ends


class Sample(NamedTuple):
    """One point, as a poll found it."""

    value: float = math.nan
    error: str | None = None  # why it could not be read; the rest then means nothing
    flag: str | None = None  # the device's own doubt: in fault, overridden or out of service
    units: str | None = None
    slots: tuple[float | None, ...] | None = None  # the priority array, if it has one
    default: float | None = None  # the relinquish default
    silent: bool = False  # the error is that its device does not answer


Samples = Mapping[Point, Sample]


class Scale(NamedTuple):
    """A temperature scale. A difference converts by `per_k` alone."""

    per_k: float
    at_zero_c: float

    def to_c(self, value: float) -> float:
        return (value - self.at_zero_c) / self.per_k


SCALES = {
    "degrees-celsius": Scale(1.0, 0.0),
    "degrees-fahrenheit": Scale(1.8, 32.0),
    "degrees-kelvin": Scale(1.0, 273.15),
}


def scale_of(setup: ZoneSetup, point: Point, samples: Samples) -> Scale | None:
    """The site file's scale, else the point's own, else that of the room sensor beside it."""
    beside = setup.temperature if point.address == setup.temperature.address else point
    return SCALES.get(setup.units or samples[point].units or samples[beside].units or "")


def doubt(role: str, point: Point, sample: Sample) -> str | None:
    """Why a point's value cannot be used, if it cannot."""
    cause = sample.error or sample.flag
    if not cause and not math.isfinite(sample.value):
        cause = f"reads {sample.value}"
    return cause and (cause if sample.silent else f"{role} ({point.object}): {cause}")


def lacks_units(role: str, point: Point) -> str:
    return f'{role} ({point.object}): has no temperature units; set units = "F" or "C"'


class Sensors:
    """Turns samples into `Measurements`, and notices a temperature that has stopped moving."""

    def __init__(self, setup: ZoneSetup, safety: Safety) -> None:
        self._setup, self._stale_after_s, self._speedup = (
            setup,
            safety.stale_after_s,
            safety.speedup,
        )
        self._meters = MeterReader(setup.electricity), MeterReader(setup.gas)
        self._last_c, self._moved_s = math.nan, 0.0
        self._problems: list[str] = []
        self.warnings: list[str] = []  # about points without which control goes on

    def see(self, samples: Samples, now_s: float) -> tuple[Measurements, list[str]]:
        """All but the setpoints, and why the zone is not ours to control."""
        setup, self._problems = self._setup, []
        temperature_c = self._celsius("temperature", setup.temperature, samples, ROOM_RANGE_C)
        if math.isfinite(temperature_c) and temperature_c != self._last_c:
            self._last_c, self._moved_s = temperature_c, now_s
        elif math.isfinite(temperature_c) and now_s - self._moved_s > self._stale_after_s:
            self._problems.append(f"temperature ({setup.temperature.object}): no longer changes")
        # Under a comfort band, effort and weather are only recorded, so control goes on without.
        needed = len(self._problems)
        effort = sum(self._effort(point, samples) for point in setup.effort)
        outdoor_c, occupied = math.nan, 1.0
        if setup.outdoor and setup.outdoor in setup.sensors:
            outdoor_c = self._celsius("outdoor", setup.outdoor, samples, OUTDOOR_RANGE_C)
        self.warnings = []
        if not isinstance(setup.objective, Quadratic):
            self._problems, self.warnings = self._problems[:needed], self._problems[needed:]
            effort = effort if setup.effort else math.nan
        if setup.occupancy:
            occupied = self._is_on("occupancy", setup.occupancy, samples, setup.occupied_values)
        if setup.rules.leaves_empty(occupied):
            self._problems.append("unoccupied")
        if setup.enable and self._is_on("enable", setup.enable, samples, ()) == 0:
            self._problems.append(f"enable ({setup.enable.object}): is off")
        values = [temperature_c, occupied, outdoor_c, effort, math.nan, math.inf, -math.inf]
        now = Measurements._make(
            [
                *np.array(values)[:, None],
                self._local_time_s(now_s),
                *(self._kilowatts(k, samples, now_s) for k in range(2)),
                setup.occupancy is not None,
            ]
        )
        return now, self._problems

    def excuse_stillness(self, heating_c: float, cooling_c: float, now_s: float) -> None:
        """A room between its setpoints has no cause to move, so its sensor need not."""
        if not (self._last_c < heating_c - _HELD_K or self._last_c > cooling_c + _HELD_K):
            self._moved_s = now_s

    def _local_time_s(self, now_s: float) -> float:
        if self._speedup > 1:
            return now_s * self._speedup % _EMULATED_ERA_S
        zone = ZoneInfo(self._setup.timezone) if self._setup.timezone else None
        local = datetime.fromtimestamp(now_s, UTC).astimezone(zone)
        return local.replace(tzinfo=UTC).timestamp()

    def _kilowatts(self, fuel: int, samples: Samples, now_s: float) -> float:
        meter, role, values = self._meters[fuel], METER_KEYS[fuel], {}
        for point in meter.points:
            units = self._setup.meter_units[fuel] or samples[point].units
            unfit = unfit_units(role, units)
            cause = doubt(role, point, samples[point]._replace(flag=samples[point].flag or unfit))
            self.warnings += [cause] if cause else []
            values[point] = math.nan if cause else samples[point].value, units
        return meter.kilowatts(values, now_s * self._speedup)

    def _value(self, role: str, point: Point, samples: Samples) -> float:
        if cause := doubt(role, point, samples[point]):
            return self._fail(cause)
        return samples[point].value

    def _celsius(
        self, role: str, point: Point, samples: Samples, plausible_c: tuple[float, float]
    ) -> float:
        value, scale = self._value(role, point, samples), scale_of(self._setup, point, samples)
        if math.isnan(value):
            return value
        if scale is None:
            return self._fail(lacks_units(role, point))
        if not plausible_c[0] <= scale.to_c(value) <= plausible_c[1]:
            return self._fail(f"{role} ({point.object}): {value:g} is not a plausible reading")
        return scale.to_c(value)

    def _effort(self, point: Point, samples: Samples) -> float:
        value = self._value("effort", point, samples)
        low, high = _PERCENT_RANGE if samples[point].units == "percent" else (-1e9, 1e9)
        if value < low or value > high:
            return self._fail(f"effort ({point.object}): {value:g} is not a plausible reading")
        return value

    def _is_on(self, role: str, point: Point, samples: Samples, on: tuple[float, ...]) -> float:
        value = self._value(role, point, samples)
        if not on and point.object.startswith("multi-state"):
            on = (1.0,)
        return value if math.isnan(value) else float(value in on if on else value > 0)

    def _fail(self, problem: str) -> float:
        self._problems.append(problem)
        return math.nan
