"""An EnergyPlus model as a `Building`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plant_adapters.buildings.energyplus.idf import Idf, Period
from plant_adapters.buildings.energyplus.simulation import Simulation, Wiring
from plant_adapters.buildings.energyplus.zones import ConditionedZone, neighbours
from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.setpoints import MIN_GAP_K, Mode
from plant_adapters.interface import Floats, PlantError

_SETTLE_HOURS = 4  # the air follows a setpoint at once, but walls and floors take hours
_OCCUPIED_SHARE = 0.25  # of the zone's peak number of people
_TEMPERATURE = "Zone Mean Air Temperature"
_SUMMER_TIME = "Site Daylight Saving Time Status", "Environment"
_IN_FORCE = tuple(f"Zone Thermostat {side} Setpoint Temperature" for side in ("Cooling", "Heating"))
_PEOPLE = "Zone People Occupant Count"
_COOLING, _HEATING = (f"Zone Air System Sensible {side} Rate" for side in ("Cooling", "Heating"))
_RATES = {"cooling": (_COOLING,), "heating": (_HEATING,), "both": (_COOLING, _HEATING)}
_CONTROL_TYPES, _SHARED_SETPOINT = 5, 3  # 0 is no control, and 3 one setpoint for both sides
_LEAVE_OUT = "to leave a zone to the model, list the others under zones"
_NO_SETPOINTS = np.array([np.inf, -np.inf])


@dataclass(frozen=True)
class Study:
    """A model, its weather, and the days to run."""

    idf: Idf
    weather: Path
    period: Period
    steps_per_hour: int
    # Fixed baselines. None follows the model's own schedules.
    cooling_setpoint_c: float | None = None
    heating_setpoint_c: float | None = None
    # Days on the baselines before the period. EnergyPlus warms up on the model's own schedules,
    # and the walls and floors take a while to forget them.
    lead_in_days: int = 0
    # Whether effort is the load as a step ends, and not its mean. The HVAC system takes shorter
    # steps, so a policy that flips its setpoint at every step hides much of its load from a sample.
    samples_effort: bool = False


class EnergyPlusBuilding:
    """Effort is the zone's sensible load in kW, on the sides whose setpoints the agents move.

    A zone counts as occupied above a quarter of its peak number of people, and always if the model
    gives it none. There is no noise, so the seed changes nothing.
    """

    effort_units = "kilowatts"

    def __init__(self, study: Study, zones: Sequence[ConditionedZone], mode: Mode) -> None:
        _check_steerable(zones, mode)
        self.study, self.settle_steps = study, _SETTLE_HOURS * study.steps_per_hour
        self.names: Sequence[str] = [zone.name for zone in zones]
        self.edges: Sequence[tuple[int, int]] = neighbours(study.idf, zones)
        self.dt_s = 3600 / study.steps_per_hour
        self._first_s = study.period.first_midnight_s()
        self._keys = [zone.key for zone in zones]
        self._schedules = _Schedules(zones, shared_is_heating=mode == "heating")
        rates = [(rate, key) for rate in _RATES[mode] for key in self._keys]
        self._wiring = Wiring(
            before=[*(("Schedule Value", name) for name in self._schedules.names), _SUMMER_TIME],
            after=[
                *((name, key) for name in _IN_FORCE for key in self._keys),
                *((name, key) for name in (_PEOPLE, _TEMPERATURE) for key in self._keys),
                *(rates if study.samples_effort else ()),
                ("Site Outdoor Air Drybulb Temperature", "Environment"),
            ],
            averaged=rates,
            actuators=[
                ("Zone Temperature Control", f"{side} Setpoint", key)
                for side in ("Cooling", "Heating")
                for key in self._keys
            ],
            meters=["ElectricityPurchased:Facility", "NaturalGas:Facility"],
        )
        self._simulation: Simulation | None = None

    def start(self, seed: int) -> None:
        self.close()
        study = self.study
        text = study.idf.for_run(study.period.extended(study.lead_in_days), study.steps_per_hour)
        self._simulation = simulation = Simulation(
            study.idf.path, text, study.weather, self._wiring
        )
        peaks = simulation.peak_people()
        self._check_reported(simulation, peaks)
        self._few_people = np.array([_OCCUPIED_SHARE * peaks.get(k, np.nan) for k in self._keys])
        self.steps = -study.lead_in_days * 24 * study.steps_per_hour
        self._measure(simulation)
        while self.steps < 0:
            self.advance(self.now.cooling_c, self.now.heating_c)

    def advance(self, cooling_c: Floats, heating_c: Floats) -> None:
        if self._simulation is None:
            raise PlantError("EnergyPlus is not running")
        setpoints = np.array([cooling_c, heating_c])
        # A setpoint that we leave as scheduled stays with the model and its own programs.
        setpoints[setpoints == self._scheduled] = np.nan
        self._simulation.step(setpoints)
        self._check_obeyed(setpoints, self._simulation.after[: setpoints.size].reshape(2, -1))
        self.steps += 1
        self._measure(self._simulation)

    def close(self) -> None:
        if self._simulation is not None:
            self._simulation.close()
            self._simulation = None

    def _check_reported(self, simulation: Simulation, peaks: Mapping[str, float]) -> None:
        variables = (*self._wiring.before, *self._wiring.after)
        values = (*simulation.before, *simulation.after)
        for (name, key), value in zip(variables, values, strict=True):
            if np.isnan(value) != (name == _PEOPLE and key not in peaks):
                self.close()
                raise PlantError(f"{self.study.idf.path}: EnergyPlus reports no {name} for {key}")

    def _check_obeyed(self, sent_c: Floats, in_force_c: Floats) -> None:
        """Whatever else in a model may set a setpoint, no result rests on one that was ignored."""
        for side, zone in np.argwhere(np.isfinite(sent_c) & (abs(sent_c - in_force_c) > 0.01)):
            self.close()
            raise PlantError(
                f"{self.study.idf.path}: zone {self.names[zone]} was given a "
                f"{('cooling', 'heating')[side]} setpoint of {sent_c[side, zone]:.2f} °C, but "
                f"something in the model made it {in_force_c[side, zone]:.2f} °C; {_LEAVE_OUT}"
            )

    def _baselines(self, scheduled: Floats) -> tuple[Floats, Floats]:
        """Cooling and heating (n,). A schedule gives way to a fixed setpoint on the other side."""
        cooling_c, heating_c = scheduled
        if (fixed_cooling_c := self.study.cooling_setpoint_c) is not None:
            cooling_c = np.where(np.isfinite(cooling_c), fixed_cooling_c, cooling_c)
            heating_c = np.minimum(heating_c, fixed_cooling_c - MIN_GAP_K)
        if (fixed_heating_c := self.study.heating_setpoint_c) is not None:
            heating_c = np.where(np.isfinite(heating_c), fixed_heating_c, heating_c)
            cooling_c = np.maximum(cooling_c, fixed_heating_c + MIN_GAP_K)
        return cooling_c, heating_c

    def _measure(self, simulation: Simulation) -> None:
        n = len(self.names)
        values = simulation.after[2 * n :]
        self._scheduled = self._schedules.setpoints(simulation.before)
        occupied = np.where(values[:n] <= self._few_people, 0.0, 1.0)  # NaN if it has no people
        load_kw = self._kilowatts(simulation.averaged)
        effort = self._kilowatts(values[2 * n : -1]) if self.study.samples_effort else load_kw
        weather, found = np.full(n, values[-1]), self._baselines(self._scheduled)
        time_s = self._first_s + self.steps * self.dt_s + 3600 * float(simulation.before[-1])
        electricity_kw, gas_kw = (simulation.joules / self.dt_s / 1000).tolist()
        self.now = Measurements(
            values[n : 2 * n],
            occupied,
            weather,
            effort,
            load_kw,
            *found,
            time_s,
            electricity_kw,
            gas_kw,
            np.isfinite(self._few_people),
        )
        self.ended = not simulation.more

    def _kilowatts(self, rates_w: Floats) -> Floats:
        total: Floats = rates_w.reshape(-1, len(self.names)).sum(axis=0) / 1000
        return total


def _check_steerable(zones: Sequence[ConditionedZone], mode: Mode) -> None:
    refused = defaultdict(list)
    for zone in zones:
        if zone.obstacle:
            refused[zone.obstacle].append(zone.name)
        elif mode == "both" and _SHARED_SETPOINT in zone.setpoint_schedules:
            refused["one setpoint for heating and cooling, where two are to move"].append(zone.name)
    causes = [f"{', '.join(names[:10])}: {cause}" for cause, names in refused.items()]
    if causes:
        raise ValueError(f"model: cannot steer {'; '.join(causes)}; {_LEAVE_OUT}")
    pairs = [pair for zone in zones for pair in zone.setpoint_schedules.values()]
    if mode != "both" and not any(pair[mode == "heating"] for pair in pairs):
        raise ValueError(f"mode: no zone of this model has a {mode} setpoint")


class _Schedules:
    """Finds each zone's scheduled setpoints among the values of the schedules in `names`.

    Schedules never show our overrides, as the zone's reported setpoint would.
    """

    def __init__(self, zones: Sequence[ConditionedZone], shared_is_heating: bool) -> None:
        used = {
            name for zone in zones for pair in zone.setpoint_schedules.values() for name in pair
        }
        self.names = sorted((used | {zone.control_schedule for zone in zones}) - {""})
        places = {name: place for place, name in enumerate(self.names)}
        self._control = np.array([places[zone.control_schedule] for zone in zones])
        self._zones = np.arange(len(zones))
        # (side, zone, control type). Places −2 and −1 are those of `_NO_SETPOINTS`.
        self._places = np.empty((2, len(zones), _CONTROL_TYPES), np.int64)
        self._places[0], self._places[1] = -2, -1
        for index, zone in enumerate(zones):
            for control_type, pair in zone.setpoint_schedules.items():
                for side, name in enumerate(pair):
                    if name and (control_type != _SHARED_SETPOINT or side == shared_is_heating):
                        self._places[side, index, control_type] = places[name]

    def setpoints(self, values: Floats) -> Floats:
        """Cooling and heating (2, n), infinite where the thermostat has none at present."""
        control_types = values[self._control].astype(np.int64)
        return np.concatenate([values, _NO_SETPOINTS])[self._places[:, self._zones, control_types]]
