"""The `weather_format` table, for the kinds of plant that read a table of weather."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field

from marl.scenario.fields import AnyCase, Name
from marl.scenario.kinds import Table
from marl.scenario.validation import spelled, suggestion
from plant_adapters.buildings.weather_format import WeatherFormat


def _known_zone(given: str) -> str:
    zones = sorted(available_timezones())
    name: str = spelled(given, zones)
    if name not in zones:
        raise ValueError(f"there is no time zone {given!r}; {suggestion(given, zones)}")
    return name


TimeZone = Annotated[Name, AfterValidator(_known_zone)]


class WeatherFormatKeys(Table):
    """The columns, units and time zones of a weather table, where its header leaves doubt."""

    temperature: Name | None = Field(None, description="The column of outdoor temperatures.")
    unit: Annotated[Literal["c", "f", "k"], AnyCase] | None = Field(None, description="Its unit.")
    time: Name | None = Field(None, description="The column of timestamps, or of times of day.")
    date: Name | None = Field(None, description="The column of dates.")
    year: Name | None = Field(None, description="The column of years.")
    month: Name | None = Field(None, description="The column of months, from 1.")
    day: Name | None = Field(None, description="The column of days of the month.")
    hour: Name | None = Field(None, description="The column of hours. Alone, of hours elapsed.")
    minute: Name | None = Field(None, description="The column of minutes.")
    day_first: bool | None = Field(None, description="Whether 01/02/2025 is 1 February.")
    time_zone: TimeZone | None = Field(None, description='Of times that state none, as "UTC".')
    local_time_zone: TimeZone | None = Field(None, description="The building's, if it differs.")

    def format(self) -> WeatherFormat:
        keys = self.model_dump(exclude_none=True)
        for key in keys.keys() & {"time_zone", "local_time_zone"}:
            keys[key] = ZoneInfo(keys[key])
        return WeatherFormat(**keys)
