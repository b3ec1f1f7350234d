"""optimal-start on a toy building, whose people, clock, plant and meter the tests decide."""

import numpy as np
import pytest

import marl
from marl.core.team import Team
from marl.learners.optimal_start import OptimalStart
from marl.scenario.kinds.comfort import ObjectiveKeys
from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.buildings.setpoints import SetpointRules

PER_DAY = 48
BANDS = {"comfort_c": [21, 24], "setback_c": [15, 28]}


def office_hours(day, hour):
    return day % 7 < 5 and 8 <= hour < 18


class Toy:
    """Two rooms in winter, at 22 °C as found. They cool by 1 K/h, and warm by `k_per_h`."""

    names, edges, dt_s, settle_steps, ended = ("meter", "far"), [(0, 1)], 1800, 1, False

    def found_c(self, hour):
        return 22.0

    def __init__(self, people=office_hours, k_per_h=(4, 4), electric=0.0, warmest_c=(30, 30)):
        self.people, self.k_per_h, self.electric = people, np.array(k_per_h), electric
        self.warmest_c = np.array(warmest_c)

    def start(self, seed):
        self.steps, self.log = 0, []
        self._show(np.full(2, 22.0), np.zeros(2), False)

    def advance(self, cooling_c, heating_c):
        before, (day, half_hour) = self.now.temperature_c, divmod(self.steps, PER_DAY)
        after = np.clip(heating_c, before - 0.5, before + self.k_per_h / 2).clip(
            None, self.warmest_c
        )
        self.steps += 1
        self._show(after, after - before + 0.5, self.people(day, half_hour / 2))
        self.log.append([heating_c, self.now.occupied * np.maximum(21 - after, 0) / 2])

    def close(self):
        pass

    def _show(self, temperature_c, effort, occupied):
        hour = self.steps % PER_DAY / 2
        kw = 10 + 5 * (13 < hour <= 15) + self.electric * effort.sum()
        rest = [np.full(2, x) for x in (float(occupied), 0.0, 23.0, self.found_c(hour))]
        time_s = 4 * 86_400 + self.steps * self.dt_s
        self.now = Measurements(
            temperature_c, *rest[:2], effort, effort, *rest[2:], time_s, kw, 0.0
        )


def live(toy, days, demand_per_kw=0.0, loss=0.0, enforce_band=False, **keys):
    """Heating setpoints and K·h of cold, each (days, half hours, rooms), and what was learned."""
    rules = SetpointRules("both", 30, min_setpoint_c=0, control_unoccupied=True)
    plant = SetpointPlant(toy, rules, ObjectiveKeys(**BANDS, **keys).comfort_band(toy.names))
    team = Team(plant.zones, np.full(2, 0.5), np.arange(3), np.array([1, 0]), np.full(2, 0.5))
    method = OptimalStart(demand_per_kw=demand_per_kw, enforce_band=enforce_band)
    learner, block = method.learner(team), team.block(0)
    state, readings, chance = learner.init(block), plant.start(0), np.random.default_rng(0)
    inputs, payload = np.zeros((2, 2)), np.zeros((2, learner.width))
    for tick in range(days * PER_DAY):
        learner.act(block, state, tick, readings, inputs)
        learner.emit(block, state, tick, payload)
        readings = plant.step(inputs)
        learner.advance(block, state, tick, readings, payload, chance.random(2) >= loss)
    return *np.array(toy.log).transpose(1, 0, 2).reshape(2, days, PER_DAY, 2), state.zones


def test_it_keeps_the_band_until_it_knows_better_and_is_then_back_in_time():
    setpoints, cold, zones = live(Toy(k_per_h=(4, 1.5)), 28)
    assert setpoints[:6] == pytest.approx(21)
    assert setpoints[7:, 40:] == pytest.approx(15)  # evenings after one week
    assert setpoints[12, 24] == pytest.approx(21) and setpoints[19:21] == pytest.approx(15)
    assert cold.sum() < 0.3
    quick, slow = (setpoints[24, :, room].argmax() / 2 for room in (0, 1))
    assert 5.5 <= quick <= 6.5 and 3 <= slow <= 4.5
    assert zones.recovery_h_per_k[:, 1] == pytest.approx([1 / 4, 1 / 1.5], rel=0.25)


def test_a_zone_that_is_told_its_hours_sets_back_from_the_second_week_and_is_never_late():
    setpoints, cold, _ = live(Toy(), 9, occupied_hours=[8, 18], occupied_days=5)
    assert setpoints[0, 40] == pytest.approx(15) and setpoints[5] == pytest.approx(15)
    assert cold.sum() < 0.3


@pytest.mark.parametrize("holidays", [{1}, {14, 21}])
def test_holidays_leave_nobody_cold_afterwards(holidays):
    toy = Toy(lambda day, hour: office_hours(day, hour) and day not in holidays)
    assert live(toy, 30)[1].sum() < 0.3


def test_after_a_long_vacation_only_the_first_morning_is_cold():
    toy = Toy(lambda day, hour: office_hours(day, hour) and not 14 <= day < 49)
    cold = live(toy, 60)[1].sum(axis=(1, 2))
    assert np.flatnonzero(cold > 0.2).tolist() == [49]


def test_people_who_start_coming_two_hours_sooner_are_cold_once():
    toy = Toy(lambda day, hour: office_hours(day, hour + 2 * (day >= 21)))
    cold = live(toy, 42)[1].sum(axis=(1, 2))
    assert np.flatnonzero(cold > 0.2).tolist() == [21]


@pytest.mark.parametrize(
    ("electric", "demand_per_kw", "loss", "ramp_h"),
    [(10, 15, 0, 6), (10, 15, 0.7, 6), (0, 15, 0, 0), (0, 15, 0.7, 0), (10, 0, 0, 0)],
)
def test_recovery_is_spread_only_where_it_sets_a_peak_that_is_charged(
    electric, demand_per_kw, loss, ramp_h
):
    _, cold, zones = live(Toy(electric=electric), 24, demand_per_kw, loss)
    assert zones.ramp_h[:, 1].tolist() == [ramp_h] * 2
    assert cold.sum() < 0.3


def test_beside_a_room_that_cannot_hold_the_band_the_schedule_stays():
    setpoints, _, _ = live(Toy(warmest_c=(30, 19)), 16)
    assert setpoints[1:] == pytest.approx(22)


ROOMS = {
    "plant": {"kind": "thermostat", "grid": [1, 3], "dt_s": 1800, "outdoor_c": 0, "setback_k": 0}
    | {"heating_setpoint_c": 22, "cooling_setpoint_c": 23, "occupied_hours": [8, 18]},
    "objective": BANDS | {"demand_per_kw": 15},
}


@pytest.mark.parametrize(("enforce_band", "expected_c"), [(False, 19), (True, 21)])
def test_a_room_that_is_scheduled_below_the_band_is_not_heated_further(enforce_band, expected_c):
    toy = Toy()
    toy.found_c = lambda hour: np.array([22.0, 19.0])
    setpoints, _, _ = live(toy, 21, enforce_band=enforce_band)
    assert setpoints[14:19, 18:36, 1] == pytest.approx(expected_c)
    assert setpoints[..., 1].max() == pytest.approx(expected_c)
    # A room outside the band may live on its neighbour's heat, so that is not set back either.
    assert setpoints[14:19, 44, 0] == pytest.approx(15 if enforce_band else 22)


def test_a_schedule_that_starts_too_late_is_made_up_for():
    toy = Toy()
    toy.found_c = lambda hour: 22.0 if 10 <= hour < 18 else 15.0
    _, cold, _ = live(toy, 21)
    assert cold[0].sum() > 1
    assert cold[14:].sum() == 0


def test_the_objective_tells_the_method_to_enforce_the_band():
    def month(enforce_band):
        objective = {"comfort_c": [22, 24], "enforce_band": enforce_band}
        tables = {"plant": {"kind": "thermostat", "grid": [1, 1]}, "objective": objective}
        tables["plant"] |= {"outdoor_c": 0, "heating_setpoint_c": 20, "occupied_hours": [0, 24]}
        return marl.run(tables, steps=300).bills[0]

    kept, enforced = month(False), month(True)
    assert kept["kelvin_hours"] == pytest.approx(kept["baseline_kelvin_hours"])
    assert enforced["kelvin_hours"] < kept["kelvin_hours"] / 2


def test_the_engines_agree_under_faults_and_the_policy_can_be_frozen():
    faults = {"faults.loss": 0.3, "faults.downtime": 0.01}
    runs = [marl.run(ROOMS, engine=e, steps=480, overrides=faults) for e in ("batch", "virtual")]
    assert runs[0].bills == runs[1].bills
    assert [a.plain() for a in runs[0].agents] == [a.plain() for a in runs[1].agents]
    frozen = marl.evaluate(runs[0], ROOMS, steps=96).plain()
    assert frozen["effort"] < 0.9 * frozen["baseline_effort"] and frozen["kelvin_hours"] < 0.5


def test_without_a_meter_nothing_is_called_energy_or_money(tmp_path):
    keys = {"objective.electricity_per_kwh": 0.1}
    result = marl.run(ROOMS, engine="batch", steps=96, overrides=keys, out=tmp_path)
    text = f"{result.summary()} {result.bills} {marl.evaluate(result, ROOMS, steps=9)}".lower()
    assert "effort" in text and not any(word in text for word in ("energy", "kw", "bill", "cost"))


def test_it_refuses_a_plant_without_a_band():
    with pytest.raises(marl.InputError, match=r"needs a building's comfort band"):
        marl.run("four-thermostats", method="optimal-start")
