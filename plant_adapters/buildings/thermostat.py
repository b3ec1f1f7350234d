"""The linear building model under ordinary PI thermostats."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.setpoints import SETTLE_STEPS
from plant_adapters.buildings.weather import Weather
from plant_adapters.interface import Floats
from plant_adapters.linear.building import Rooms
from plant_adapters.noise import StepDraws
from plant_adapters.units import DAY_S

_FIRST_MONDAY_S = 11_323 * DAY_S  # 1 January 2001
_LONGEST_CYCLE_S = 60.0
_MAX_CYCLES = 2000  # per plant step
_DENSE_ROOMS = 100  # up to here a dense product beats a sparse one
_SIGNS = np.array([[1.0], [-1.0]])  # cooling answers a room that is too warm, heating the reverse


@dataclass(frozen=True, eq=False)
class Loops:
    """Each room's two PI loops, which rest while it lies between their setpoints."""

    cooling_kw: Floats  # (n,) at full demand
    heating_kw: Floats  # (n,)
    band_k: float  # the error that alone gives full demand
    integral_s: float
    deadband_k: float  # an error counts only beyond half of this
    sensor_resolution_k: float  # 0 for an exact sensor


@dataclass(frozen=True, eq=False)
class Schedule:
    """When people are in, and the setpoints then. Time 0 is midnight at the start of a Monday."""

    cooling_c: Floats  # (n,)
    heating_c: Floats  # (n,)
    hours: tuple[float, float]  # from and until; past midnight if the second is the smaller
    days: int  # in a week, from Monday
    setback_k: float  # how far each setpoint moves outwards while the rooms are empty
    people_kw: Floats  # (n,) heat that comes and goes with the people

    def occupied(self, time_s: float) -> bool:
        arrive_h, leave_h = self.hours
        day, since_s = divmod(time_s - 3600 * arrive_h, DAY_S)
        return day % 7 < self.days and since_s < 3600 * ((leave_h - arrive_h) % 24 or 24)

    def setpoints(self, time_s: float) -> tuple[Floats, Floats]:
        setback_k = 0.0 if self.occupied(time_s) else self.setback_k
        return self.cooling_c + setback_k, self.heating_c - setback_k


class Thermostats:
    """A `Building` of rooms, their loops, a schedule and the weather. Effort is demand."""

    effort_units, settle_steps, ended = "percent", SETTLE_STEPS, False

    def __init__(
        self, rooms: Rooms, names: Sequence[str], loops: Loops, schedule: Schedule, weather: Weather
    ) -> None:
        self.names, self.edges, self.dt_s = names, rooms.walls, rooms.dt_s
        self._loops, self._schedule, self._weather = loops, schedule, weather
        self._full_kw = np.stack([loops.cooling_kw, loops.heating_kw])
        self._cycles = _cycles_per_step(rooms, loops)
        self._rooms = replace(rooms, dt_s=rooms.dt_s / self._cycles)
        transition = self._rooms.transition()
        self._transition = transition.toarray() if len(names) <= _DENSE_ROOMS else transition
        self.start(0)

    def start(self, seed: int) -> None:
        """Go to step 0, with each room at a setpoint or between them, and its loops settled."""
        self._noise, self.steps = StepDraws(seed, self._cycles * len(self.names)), 0
        outdoor_c, (cooling_c, heating_c) = self._weather.at(0), self._schedule.setpoints(0)
        self._air_c = np.clip(outdoor_c, heating_c, cooling_c)
        surplus_kw = self._gains_kw(outdoor_c) - self._rooms.conductance() @ self._air_c
        needed = _SIGNS * surplus_kw / np.where(self._full_kw > 0, self._full_kw, np.inf)
        self._integral = np.clip(needed, 0, 1)
        self._show(self._integral)

    def advance(self, cooling_c: Floats, heating_c: Floats) -> None:
        """Run one step on these setpoints (n,), in place of the schedule's."""
        loops, rooms = self._loops, self._rooms
        setpoints = np.array([cooling_c, heating_c])
        rise = rooms.rise_k_per_kw
        midway_c = self._weather.at((self.steps + 0.5) * self.dt_s)
        noise_k = self._noise.at(self.steps).reshape(self._cycles, -1) * self._rooms.noise_k
        drifts_k = rise * self._gains_kw(midway_c) + noise_k
        pull_k = _SIGNS * rise * self._full_kw
        slack_k, total = loops.deadband_k / 2, np.zeros_like(setpoints)
        for drift_k in drifts_k:
            error_k = _SIGNS * (self._sensed_c() - setpoints)
            error = (error_k - error_k.clip(-slack_k, slack_k)) / loops.band_k
            # Holding the integral within full demand keeps it from winding up in saturation.
            self._integral = (self._integral + error * (rooms.dt_s / loops.integral_s)).clip(0, 1)
            demand = (error + self._integral).clip(0, 1)
            pulled_k = pull_k * demand
            self._air_c = self._transition @ self._air_c + drift_k - pulled_k[0] - pulled_k[1]
            total += demand
        self.steps += 1
        self._show(total / self._cycles)

    def save(self) -> dict[str, NDArray[np.generic]]:
        return {
            "steps": np.array(self.steps),
            "air_c": self._air_c.copy(),
            "integral": self._integral.copy(),
            "demand": self._demand.copy(),
        }

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> None:
        self.steps = int(saved["steps"])
        self._air_c = saved["air_c"].astype(np.float64)
        self._integral = saved["integral"].astype(np.float64)
        self._show(saved["demand"].astype(np.float64))

    def close(self) -> None:
        """Nothing is open."""

    def _show(self, demand: Floats) -> None:
        self._demand, time_s, n = demand, self.steps * self.dt_s, len(self.names)
        self.now = Measurements(
            self._sensed_c(),
            np.full(n, float(self._schedule.occupied(time_s))),
            np.full(n, self._weather.at(time_s)),
            100 * (demand * (self._full_kw > 0)).max(axis=0),
            (demand * self._full_kw).sum(axis=0),
            *self._schedule.setpoints(time_s),
            local_time_s=_FIRST_MONDAY_S + time_s,
        )

    def _sensed_c(self) -> Floats:
        step_k = self._loops.sensor_resolution_k
        sensed: Floats = np.rint(self._air_c / step_k) * step_k if step_k else self._air_c
        return sensed

    def _gains_kw(self, outdoor_c: float) -> Floats:
        rooms, schedule = self._rooms, self._schedule
        people_kw = schedule.occupied(self.steps * self.dt_s) * schedule.people_kw
        gains_kw: Floats = outdoor_c / rooms.envelope_k_per_kw + rooms.heat_gain_kw + people_kw
        return gains_kw


def _cycles_per_step(rooms: Rooms, loops: Loops) -> int:
    """Enough cycles of the loops that none overshoots by being sampled."""
    loop_kw_per_k = np.maximum(loops.cooling_kw, loops.heating_kw) / loops.band_k
    stiffness = (loop_kw_per_k + rooms.conductance().diagonal()) / rooms.capacity_kj_per_k
    cycle_s = min(_LONGEST_CYCLE_S, 0.5 / float(stiffness.max()), loops.integral_s / 2)
    if rooms.dt_s > _MAX_CYCLES * cycle_s:
        raise ValueError(
            f"dt_s: the loops of these rooms need a cycle of {cycle_s:.3g} s, and a step may hold "
            f"{_MAX_CYCLES} cycles; shorten the step, or raise capacity_kj_per_k or band_k"
        )
    return math.ceil(rooms.dt_s / cycle_s)
