"""`kind = "thermostat"`: rooms under ordinary thermostats, whose setpoints the agents offset."""

from typing import Annotated

from pydantic import Field

from marl.scenario.fields import AnyCase, Numbers
from marl.scenario.kinds import Context
from marl.scenario.kinds.building import RoomKeys
from marl.scenario.kinds.comfort import Hour
from marl.scenario.kinds.setpoints import Day, SimulatedBuilding, calendar_day, room_temperatures
from marl.scenario.kinds.weather_format import WeatherFormatKeys
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.buildings.setpoints import MIN_GAP_K, Mode
from plant_adapters.buildings.thermostat import Loops, Schedule, Thermostats
from plant_adapters.buildings.weather import Weather, read_weather
from plant_adapters.interface import Floats

_USUAL_GAP_K = 3.0


class Thermostat(RoomKeys, SimulatedBuilding):
    """One agent per thermostat. The zero policy is the building as found."""

    dt_s: float = Field(300.0, gt=0, description="Seconds per step.")
    capacity_kj_per_k: Numbers = Field(1000.0, description="Heat capacity of a room.")
    envelope_k_per_kw: Numbers = Field(10.0, description="Resistance from a room to outdoors.")
    wall_k_per_kw: float = Field(10.0, gt=0, description="Resistance between two rooms.")
    mode: Annotated[Mode, AnyCase] = Field("cooling", description="Which setpoints move.")

    cooling_setpoint_c: Numbers = Field(None, description="While occupied, as found.")
    heating_setpoint_c: Numbers = Field(None, description="While occupied, as found.")
    cooling_kw: Numbers = Field(5.0, description="Cooling at full demand.")
    heating_kw: Numbers = Field(5.0, description="Heating at full demand.")
    band_k: float = Field(2.0, gt=0, description="The error that alone gives full demand.")
    integral_s: float = Field(900.0, gt=0, description="The loops' integral time.")
    deadband_k: float = Field(0.1, ge=0, description="Width of the errors that a loop ignores.")
    sensor_resolution_k: float = Field(0.1, ge=0, description="Readings are multiples of this.")

    occupied_hours: tuple[Hour, Hour] = Field((0.0, 24.0), description="From and until.")
    occupied_days: int = Field(7, ge=1, le=7, description="Days a week, from Monday.")
    setback_k: float = Field(4.0, ge=0, description="How far setpoints part in an empty room.")
    people_kw: Numbers = Field(0.0, description="Further heat gain while occupied.")
    control_unoccupied: bool = Field(False, description="Offset and learn in empty rooms too.")

    weather: str | None = Field(None, description="An EPW or CSV file.")
    weather_format: WeatherFormatKeys | None = Field(
        None, description="A CSV file's columns, units and time zones."
    )
    start: Day | None = Field(None, description='The weather file\'s day to start on, as "07-01".')
    outdoor_c: float | None = Field(None, description="Without a file, the daily mean. Default 30.")
    daily_swing_k: float = Field(0.0, ge=0, description="Without a file, the daily amplitude.")

    def direct(self, context: Context) -> SetpointPlant:
        loops = Loops(
            self._capacity_kw("cooling_kw"),
            self._capacity_kw("heating_kw"),
            self.band_k,
            self.integral_s,
            self.deadband_k,
            self.sensor_resolution_k,
        )
        schedule = Schedule(
            *self._setpoints_c(),
            self.occupied_hours,
            self.occupied_days,
            self.setback_k,
            self.per_zone("people_kw"),
        )
        weather = self._weather(context)
        building = Thermostats(self.rooms(), self.zone_names(), loops, schedule, weather)
        rules = self.rules(self.mode, self.control_unoccupied)
        target_c = room_temperatures("target_c", self.target_c, self.count())
        return SetpointPlant(building, rules, self.priced(context, building.names, target_c))

    def _capacity_kw(self, key: str) -> Floats:
        values = self.per_zone(key)
        if values.min() < 0:
            raise ValueError(f"{key}: cannot be negative")
        return values

    def _given_c(self, key: str) -> Floats | None:
        value = getattr(self, key)
        return None if value is None else room_temperatures(key, value, self.count())

    def _setpoints_c(self) -> tuple[Floats, Floats]:
        """Cooling and heating. One that is not given follows from the other, or from the target."""
        cooling_c, heating_c = map(self._given_c, ("cooling_setpoint_c", "heating_setpoint_c"))
        if cooling_c is None:
            if heating_c is None:
                below_k = {"cooling": _USUAL_GAP_K, "heating": 0.0, "both": 1.0}[self.mode]
                heating_c = self.per_zone("target_c") - below_k
            cooling_c = heating_c + (2.0 if self.mode == "both" else _USUAL_GAP_K)
        elif heating_c is None:
            heating_c = cooling_c - _USUAL_GAP_K
        if (cooling_c - heating_c).min() < MIN_GAP_K - 1e-9:
            raise ValueError(f"heating_setpoint_c: must be at least {MIN_GAP_K} K below cooling")
        return cooling_c, heating_c

    def _weather(self, context: Context) -> Weather:
        if self.weather is None:
            if self.start or self.weather_format:
                raise ValueError(
                    f"{'start' if self.start else 'weather_format'}: needs a weather file"
                )
            mean_c = 30.0 if self.outdoor_c is None else self.outdoor_c
            return Weather.daily(mean_c, self.daily_swing_k)
        if self.outdoor_c is not None or self.daily_swing_k:
            raise ValueError("weather: give either a file, or outdoor_c and daily_swing_k")
        try:
            layout = self.weather_format.format() if self.weather_format else None
            weather = read_weather(context.folder / self.weather, layout)
        except ValueError as error:
            raise ValueError(f"weather: {error}") from error
        if self.start is None:
            return weather
        try:
            return weather.starting(calendar_day(self.start))
        except ValueError as error:
            raise ValueError(f"start: {error}") from error
