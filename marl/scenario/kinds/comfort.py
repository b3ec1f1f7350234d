"""`[objective]`: a building's comfort bands, its hours and its prices."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from marl.scenario.fields import Name
from marl.scenario.kinds import Table
from marl.scenario.validation import spelled, suggestion, validated
from plant_adapters.buildings.objective import HALF_HOURS, ComfortBand, Tariff
from plant_adapters.buildings.setpoints import MIN_GAP_K

HOTTEST_C = 45  # which also catches a figure in °F
_NOT_GIVEN = (np.nan, np.nan)

Celsius = Annotated[float, Field(ge=0, le=HOTTEST_C)]
Hour = Annotated[float, Field(ge=0, le=24)]
Price = Annotated[float, Field(ge=0, le=1e9)]


def _wide_enough(band: tuple[float, float]) -> tuple[float, float]:
    if band[1] - band[0] < MIN_GAP_K:
        raise ValueError(
            f"give the lower temperature first, at least {MIN_GAP_K} K below the other"
        )
    return band


def _from_midnight(price: Any) -> Any:
    return price if isinstance(price, list | tuple) else [(0, price)]


def _in_order(prices: list[tuple[float, float]]) -> list[tuple[float, float]]:
    hours = [hour for hour, _ in prices]
    if hours != sorted(set(hours)) or any(hour % 0.5 or hour == 24 for hour in hours):
        raise ValueError("its hours must rise, be whole or half hours, and stay below 24")
    return prices


BandKey = Annotated[tuple[Celsius, Celsius], AfterValidator(_wide_enough)]
PricesByHour = Annotated[
    list[tuple[Hour, Price]],
    Field(min_length=1),
    BeforeValidator(_from_midnight),
    AfterValidator(_in_order),
    WithJsonSchema({"type": ["number", "array"]}),
]


class ZoneComfort(Table):
    """The bands and hours of every zone, or of one."""

    comfort_c: BandKey | None = Field(
        None, description="Rooms stay within this while occupied. By default, as found."
    )
    setback_c: BandKey | None = Field(
        None, description="How far an empty room may drift. By default, it is left alone."
    )
    occupied_hours: tuple[Hour, Hour] | None = Field(
        None, description="From and until. By default, they are learned."
    )
    occupied_days: int | None = Field(None, ge=1, le=7, description="From Monday. By default, 7.")


class ObjectiveKeys(ZoneComfort):
    """The lowest bill, with rooms inside a comfort band while people are in."""

    electricity_per_kwh: PricesByHour | None = Field(
        None, description="One price, or by time of day as [[from_hour, price], ...]."
    )
    gas_per_kwh: Price = 0.0
    demand_per_kw: Price = Field(0.0, description="On the month's highest half hour.")
    enforce_band: bool = Field(
        False, description="Bring in zones whose schedule never reaches comfort_c, at a cost."
    )
    zones: dict[Name, ZoneComfort] = Field({}, description="By name, where a zone differs.")

    def gives_bands(self) -> bool:
        return any(keys.comfort_c or keys.setback_c for keys in (self, *self.zones.values()))

    def needs_clock(self) -> bool:
        told = any(keys.occupied_hours for keys in (self, *self.zones.values()))
        return told or len(self.electricity_per_kwh or ()) > 1

    def tariff(self) -> Tariff:
        hours, prices = np.array(self.electricity_per_kwh or [(0.0, 0.0)]).T
        # Before the first hour that is listed, the evening's price still holds.
        places = np.searchsorted(hours, np.arange(HALF_HOURS) / 2, side="right") - 1
        return Tariff(tuple(prices[places].tolist()), self.gas_per_kwh, self.demand_per_kw)

    def comfort_band(self, names: Sequence[str]) -> ComfortBand:
        """The objective of these zones, which must include all that `zones` names."""
        own = {}
        for given, keys in self.zones.items():
            if (name := spelled(given, names)) not in names:
                raise ValueError(
                    f"objective.zones: there is no zone {given!r}; {suggestion(given, names)}"
                )
            own[name] = _row(f"objective.zones.{given}", self, keys)
        usual = _row("objective", self, self)
        rows = np.array([own.get(name, usual) for name in names], np.float64)
        return ComfortBand(
            rows[:, :2], rows[:, 2:4], rows[:, 4:], self.tariff(), self.gives_bands()
        )


def tariff_in(tables: Mapping[str, Any]) -> Tariff:
    """The prices in a recorded scenario. One that has none, or is damaged, gives no bill."""
    try:
        return validated(ObjectiveKeys, tables.get("objective", {}), ()).tariff()
    except ValueError:
        return Tariff()


def _row(place: str, shared: ZoneComfort, own: ZoneComfort) -> list[float]:
    """A zone's comfort band, setback, hours and days."""
    comfort = own.comfort_c or shared.comfort_c or _NOT_GIVEN
    setback = own.setback_c or shared.setback_c or _NOT_GIVEN
    hours = own.occupied_hours or shared.occupied_hours
    days = own.occupied_days or shared.occupied_days
    if setback[0] > comfort[0] or setback[1] < comfort[1]:
        raise ValueError(f"{place}.setback_c: must reach at least as far as comfort_c, both ways")
    if days and not hours:
        raise ValueError(f"{place}.occupied_days: needs occupied_hours")
    return [*comfort, *setback, *(hours or _NOT_GIVEN), (days or 7) if hours else np.nan]
