import numpy as np
import pytest

import marl
from marl.wiring import build_plant
from plant_adapters.interface import Metered, Resumable, Simulator

ROOM = {"kind": "thermostat", "zones": 1, "target_c": 22, "sensor_resolution_k": 0, "deadband_k": 0}


def room(feedforward=(), **keys):
    return build_plant(marl.load({"plant": ROOM | keys, "policy": {"feedforward": feedforward}}))


def hold(plant, offsets, steps):
    for _ in range(steps):
        readings = plant.step(np.full((len(plant.zones), len(plant.zones[0].inputs)), offsets))
    return readings


def settled(plant, offsets, steps=200):
    plant.start(0)
    return hold(plant, offsets, steps)


def test_cooling_settles_on_the_heat_balance():
    plant = room(outdoor_c=32.5, envelope_k_per_kw=10, heat_gain_kw=1, cooling_kw=4)
    readings = settled(plant, 0.5)
    assert isinstance(plant, Simulator) and isinstance(plant, Metered)
    assert readings.observation[0] == pytest.approx([22.5])
    assert np.ravel(plant.meters()) == pytest.approx([2.0, 0.5])
    assert readings.cost[0] == pytest.approx(0.5**2 + 0.001 * 50**2)


def test_heating_settles_on_the_heat_balance():
    plant = room(mode="heating", outdoor_c=1, heating_setpoint_c=22)
    assert settled(plant, -1.0).observation[0] == pytest.approx([21])
    assert plant.building.now.effort == pytest.approx([40])


@pytest.mark.parametrize(("outdoor_c", "expected_c"), [(0, 20.5), (22.3, 22.3), (35, 23.8)])
def test_both_setpoints_move_and_the_room_floats_between_them(outdoor_c, expected_c):
    plant = room(mode="both", outdoor_c=outdoor_c)
    assert settled(plant, [0.8, -0.5]).observation[0] == pytest.approx([expected_c])
    assert (plant.building.now.effort[0] == 0) == (outdoor_c == expected_c)


def test_a_saturated_loop_does_not_wind_up():
    keys = {"heat_gain_kw": 0, "people_kw": 1, "cooling_kw": 1.5, "capacity_kj_per_k": 200}
    plant = room(**keys, occupied_hours=[0, 20], setback_k=0)
    assert settled(plant, 0.0, 240).observation[0] == pytest.approx([25], abs=0.01)
    assert plant.building.now.effort[0] == 100
    after = [hold(plant, 0.0, 1).observation[0, 0] for _ in range(47)]
    assert min(after) > 21.2
    assert after[-1] == pytest.approx(22, abs=0.01)


def test_errors_within_the_deadband_move_nothing():
    assert settled(room(deadband_k=1), 0.4).observation[0] == pytest.approx([22])


def test_the_sensor_is_quantised():
    plant = room(sensor_resolution_k=0.5, noise=20)
    plant.start(0)
    seen = {hold(plant, 0.0, 1).observation[0, 0] for _ in range(100)}
    assert len(seen) > 1 and all(value % 0.5 == 0 for value in seen)


def test_an_empty_room_is_set_back_and_out_of_learning():
    plant = room(["occupied"], occupied_hours=[8, 18], occupied_days=5, dt_s=3600)
    plant.start(0)
    week = [hold(plant, 1.0, 1) for _ in range(7 * 24)]
    assert sum(r.observation[0, 1] for r in week) == 50
    assert sum(r.applied[0, 0] for r in week) == 50
    assert [hour for hour, r in enumerate(week[:24], 1) if r.valid[0]] == list(range(9, 18))
    assert week[-1].observation[0, 0] == pytest.approx(26)
    assert week[-1].cost[0] == pytest.approx(0.001 * 8**2)


def test_empty_rooms_can_be_controlled_too():
    plant = room(occupied_hours=[22, 6], control_unoccupied=True)
    readings = settled(plant, 1.0, 144)
    assert not plant.building.now.occupied[0]
    assert readings.valid[0] and readings.applied[0, 0] == 1


def test_the_loops_stay_calm_in_a_light_room_with_strong_cooling():
    plant = room(capacity_kj_per_k=20, cooling_kw=30, dt_s=900)
    assert settled(plant, 1.0, 60).observation[0] == pytest.approx([23], abs=1e-3)


def test_weather_comes_from_a_file_beside_the_scenario(tmp_path):
    (tmp_path / "log.csv").write_text("time,temp\n2025-07-01,20\n2025-07-02,26\n2025-07-03,38\n")
    (tmp_path / "site.toml").write_text(
        '[plant]\nkind = "thermostat"\nzones = 1\nweather = "log.csv"\nstart = "7-2"\n'
        "target_c = 22\n"
        '[policy]\nfeedforward = ["outdoor_c"]\n'
    )
    plant = build_plant(marl.load(tmp_path / "site.toml"))
    assert plant.start(0).observation[0, 1] == 26
    assert hold(plant, 0.0, 144).observation[0, 1] == 32


def test_a_restored_plant_goes_on_exactly():
    first, second = (build_plant(marl.load("four-thermostats")) for _ in range(2))
    assert isinstance(first, Resumable)
    first.start(3)
    stopped = hold(first, 0.3, 40)
    second.start(3)
    np.testing.assert_equal(tuple(second.restore(first.save())), tuple(stopped))
    np.testing.assert_equal(tuple(hold(second, -0.2, 40)), tuple(hold(first, -0.2, 40)))


def test_a_large_building_behaves_like_its_single_room():
    many = build_plant(marl.load({"plant": {**ROOM, "zones": 144, "grid": [12, 12]}}))
    assert settled(many, 0.5, 5).cost == pytest.approx(np.full(144, settled(room(), 0.5, 5).cost))


def test_offsets_within_one_kelvin_clearly_help_the_built_in_building():
    plant = build_plant(marl.load("four-thermostats"))

    def daily_cost(offsets):
        plant.start(0)
        return sum(hold(plant, np.c_[offsets], 1).cost.sum() for _ in range(288))

    assert daily_cost([0.9, -0.9, 0.6, 0.8]) < 0.6 * daily_cost([0.0] * 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cooling_setpoint_c": 72}, "plant.cooling_setpoint_c: must lie between"),
        ({"cooling_setpoint_c": 22, "heating_setpoint_c": 21.8}, "plant.heating_setpoint_c"),
        ({"cooling_kw": -1}, "plant.cooling_kw"),
        ({"weather": "none.epw"}, "plant.weather: .*none.epw: cannot be read"),
        ({"weather": "a.epw", "outdoor_c": 3}, "plant.weather: give either"),
        ({"start": "07-01"}, "plant.start: needs a weather file"),
        ({"start": "31-07"}, "plant.start: .*not a month and day"),
        ({"capacity_kj_per_k": 0.01}, "plant.dt_s"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(marl.InputError, match=message):
        room(**keys)
