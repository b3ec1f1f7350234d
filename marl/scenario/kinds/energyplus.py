"""`kind = "energyplus"`: any EnergyPlus model, with one agent per conditioned zone."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from marl.scenario.fields import AnyCase, Name, Numbers
from marl.scenario.kinds import Context
from marl.scenario.kinds.comfort import Celsius
from marl.scenario.kinds.setpoints import (
    Day,
    SimulatedBuilding,
    calendar_day,
    room_temperatures,
)
from plant_adapters.buildings.energyplus.building import EnergyPlusBuilding, Study
from plant_adapters.buildings.energyplus.idf import WEEKDAYS, Idf, Period, Weekday, installation
from plant_adapters.buildings.energyplus.zones import ConditionedZone, conditioned_zones
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.buildings.setpoints import MIN_GAP_K, Mode

_LEAD_IN_DAYS = 4


class EnergyPlus(SimulatedBuilding):
    """An IDF model under EPW weather. Effort is each zone's sensible load in kW."""

    model: str = Field(description='An IDF or epJSON file, or a model such as "small_office".')
    weather: str = Field(description='An EPW file, or bundled weather such as "usa_il_chicago".')
    period: tuple[Day, Day] = Field(description='First and last day, as ["06-01", "07-31"].')
    evaluation_period: tuple[Day, Day] | None = Field(
        None, description="Days on which the learned policy is then evaluated."
    )
    first_weekday: Annotated[Weekday, AnyCase] = Field("sunday", description="Of the first day.")
    dt_s: Literal[60, 120, 180, 240, 300, 360, 600, 720, 900, 1200, 1800, 3600] = Field(
        600, description="Seconds per step, which becomes the model's zone timestep."
    )
    zones: list[Name] | None = Field(
        None, min_length=1, description="The zones that get an agent. By default, all that can."
    )
    mode: Annotated[Mode, AnyCase] = Field("cooling", description="Which setpoints move.")
    cooling_setpoint_c: Celsius | None = Field(None, description="In place of the schedule.")
    heating_setpoint_c: Celsius | None = Field(None, description="In place of the schedule.")
    target_c: Numbers = Field(22.0, description="Wanted temperature.")
    effort_weight: float = Field(1.0, ge=0, description="Cost of 1 kW², where 1 K² costs 1.")
    effort: Annotated[Literal["mean", "sampled"], AnyCase] = Field(
        "mean", description="The load over a step, or only as the step ends."
    )

    control_unoccupied: bool | None = Field(
        None, description="With the quadratic cost, false leaves empty rooms alone."
    )

    def direct(self, context: Context) -> SetpointPlant:
        return self._plant(context, self._period())

    def default_steps(self) -> int:
        return self._period().days * 86_400 // self.dt_s

    def held_out(self, context: Context) -> tuple[SetpointPlant, int] | None:
        if self.evaluation_period is None:
            return None
        period = self._period().other(*map(calendar_day, self.evaluation_period))
        # As if the building had run on into these days, where the year has room before them.
        lead_in_days = min(_LEAD_IN_DAYS, period.first.timetuple().tm_yday - 1, 365 - period.days)
        return self._plant(context, period, lead_in_days), period.days * 86_400 // self.dt_s

    def _period(self) -> Period:
        first, last = map(calendar_day, self.period)
        return Period(first, last, WEEKDAYS.index(self.first_weekday))

    def _plant(self, context: Context, period: Period, lead_in_days: int = 0) -> SetpointPlant:
        try:
            installation()
        except ValueError as error:
            raise ValueError(f"kind: {error}") from error
        cooling_c, heating_c = self.cooling_setpoint_c, self.heating_setpoint_c
        if cooling_c is not None and heating_c is not None and cooling_c - heating_c < MIN_GAP_K:
            raise ValueError(f"heating_setpoint_c: must be at least {MIN_GAP_K} K below cooling")
        model, weather = self._files(context)
        try:
            idf = Idf(model)
            conditioned = conditioned_zones(idf)
        except ValueError as error:
            raise ValueError(f"model: {error}") from error
        zones = self._chosen(conditioned, model)
        study = Study(
            idf,
            weather,
            period,
            steps_per_hour=3600 // self.dt_s,
            cooling_setpoint_c=cooling_c,
            heating_setpoint_c=heating_c,
            lead_in_days=lead_in_days,
            samples_effort=self.effort == "sampled",
        )
        target_c = room_temperatures("target_c", self.target_c, len(zones))
        building = EnergyPlusBuilding(study, zones, self.mode)
        rules = self.rules(self.mode, self.control_unoccupied is not False and not self.objective)
        return SetpointPlant(building, rules, self.priced(context, building.names, target_c))

    def _files(self, context: Context) -> tuple[Path, Path]:
        from pyenergyplus import dataset

        models = dataset.ref_models | {f"ashrae_{k}": v for k, v in dataset.ashrae_models.items()}
        model = _file("model", self.model, context.folder, models)
        weather = _file("weather", self.weather, context.folder, dataset.weather_files)
        if weather.suffix.lower() != ".epw":
            raise ValueError(f"weather: EnergyPlus needs an EPW file, not {weather}")
        return model, weather

    def _chosen(self, conditioned: list[ConditionedZone], model: Path) -> list[ConditionedZone]:
        if not conditioned:
            raise ValueError(f"model: no zone of {model} has a ZoneControl:Thermostat")
        if self.zones is None:
            return conditioned
        known = {zone.name.upper(): zone for zone in conditioned}
        for place, name in enumerate(self.zones):
            if name.upper() not in known:
                near = get_close_matches(name.upper(), known, n=5, cutoff=0)
                raise ValueError(
                    f"zones[{place}]: {model.name} has no conditioned zone {name!r}; the nearest "
                    f"are {', '.join(known[key].name for key in near)}"
                )
        if len({name.upper() for name in self.zones}) < len(self.zones):
            raise ValueError("zones: a zone is listed twice")
        return [known[name.upper()] for name in self.zones]


def _file(key: str, name: str, folder: Path, bundled: dict[str, str]) -> Path:
    path = folder / name
    if path.is_file():
        return path.resolve()
    if name not in bundled:
        raise ValueError(f"{key}: there is no file {path}; bundled ones are {', '.join(bundled)}")
    return Path(bundled[name])
