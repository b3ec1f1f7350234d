"""A building's meters, which show a power or count energy, as kW over a step. No I/O."""

import math
from collections.abc import Mapping

from plant_adapters.bacnet.names import Point

METER_KEYS = ("electricity_meter", "gas_meter")  # in the site file
_BTU_KWH = 1 / 3412.14
_GAS_KWH_PER_M3 = 10.5  # natural gas is within a few per cent of this
_GAS_KWH_PER_FT3 = _GAS_KWH_PER_M3 * 0.0283168
KW_PER_UNIT = {
    "watts": 1e-3,
    "kilowatts": 1.0,
    "megawatts": 1e3,
    "btus-per-hour": _BTU_KWH,
    "kilo-btus-per-hour": 1e3 * _BTU_KWH,
    "cubic-meters-per-hour": _GAS_KWH_PER_M3,
    "cubic-feet-per-hour": _GAS_KWH_PER_FT3,
}
KWH_PER_UNIT = {
    "watt-hours": 1e-3,
    "kilowatt-hours": 1.0,
    "megawatt-hours": 1e3,
    "megajoules": 1 / 3.6,
    "btus": _BTU_KWH,
    "kilo-btus": 1e3 * _BTU_KWH,
    "therms": 1e5 * _BTU_KWH,
    "cubic-meters": _GAS_KWH_PER_M3,
    "cubic-feet": _GAS_KWH_PER_FT3,
}
_MOST_KW = 1e6  # ten times the largest campus: a failed meter reads 2³² or the like
_LONGEST_GAP_S = 3600.0  # over which a count is still spread


def unfit_units(key: str, units: str | None) -> str | None:
    if units in KW_PER_UNIT or units in KWH_PER_UNIT:
        return None
    return f'has no units of power or energy; set {key}_units, as "kW"'


class MeterReader:
    """The sum of some points. It is NaN while any of them cannot be believed."""

    def __init__(self, points: tuple[Point, ...]) -> None:
        self.points = points
        self._counts: dict[Point, tuple[float, float]] = {}  # the latest kWh, and when

    def kilowatts(self, values: Mapping[Point, tuple[float, str | None]], now_s: float) -> float:
        """From each point's value, NaN if in doubt, and its units."""
        total = sum(self._one(point, *values[point], now_s) for point in self.points)
        # A site that sends power out buys none.
        return max(total, 0.0) if self.points and abs(total) < _MOST_KW else math.nan

    def _one(self, point: Point, value: float, units: str | None, now_s: float) -> float:
        if units not in KWH_PER_UNIT or math.isnan(value):
            return value * KW_PER_UNIT.get(units or "", math.nan)
        kwh = value * KWH_PER_UNIT[units]
        before_kwh, then_s = self._counts.get(point, (math.nan, now_s))
        self._counts[point] = kwh, now_s
        # A count that falls has been reset or has rolled over.
        counted = 0 < now_s - then_s <= _LONGEST_GAP_S and kwh >= before_kwh
        return (kwh - before_kwh) * 3600 / (now_s - then_s) if counted else math.nan
