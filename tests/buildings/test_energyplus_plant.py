"""The real EnergyPlus, on run periods of a few days."""

import json
import os
import signal
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import marl
from marl.wiring import build_held_out, build_plant
from plant_adapters.buildings.energyplus.simulation import Simulation, Wiring
from plant_adapters.buildings.weather import read_weather
from plant_adapters.interface import PlantError

dataset = pytest.importorskip("pyenergyplus.dataset", reason="needs the energyplus extra")

DAY = 144
TWO_DAYS = {
    "plant.period": ["07-09", "07-10"],
    "plant.first_weekday": "monday",
    "policy.feedforward": ["outdoor_c", "occupied"],
}
# One room with no people, on ideal loads, whose thermostat is a template.
SHED = """
Version, 25.2;  Building, Shed;  GlobalGeometryRules, UpperLeftCorner, Counterclockwise, Relative;
Material, Brick, Rough, 0.1, 0.9, 1900, 800;  Construction, Wall, Brick;
Zone, Shed, 0, 0, 0, 0, 1, 1, 3, 48;
Roof, Top, Wall, Shed, , 180, 0, 0, 0, 3, 4, 4;
Floor:Adiabatic, Bottom, Wall, Shed, , 90, 180, 0, 0, 0, 4, 4;
Schedule:File, Cool, , cooling.csv, 1, 0;
HVACTemplate:Thermostat, Stat, , 10, Cool;
HVACTemplate:Zone:IdealLoadsAirSystem, Shed, Stat;
"""


def office(**keys):
    overrides = TWO_DAYS | {f"plant.{key}": value for key, value in keys.items()}
    return closing(build_plant(marl.load("small-office", overrides)))


def hold(plant, offset, steps):
    """Readings stacked over the steps, and the meters likewise."""
    inputs = np.full((len(plant.zones), len(plant.zones[0].inputs)), offset)
    rows = [(*plant.step(inputs), *plant.meters()) for _ in range(steps)]
    names = "observation", "cost", "applied", "valid", "power_kw", "discomfort_k"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.fixture(scope="module")
def monday():
    with office() as plant:
        plant.start(0)
        return plant, hold(plant, 1.0, DAY)


def test_one_agent_per_conditioned_zone_with_the_core_touching_all(monday):
    plant, _ = monday
    assert [zone.name for zone in plant.zones] == ["Core_ZN"] + [
        f"Perimeter_ZN_{i}" for i in "1234"
    ]
    assert plant.edges == [(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (1, 4), (2, 3), (3, 4)]


def test_the_steps_are_those_of_the_run_period_and_not_of_sizing_or_warm_up(monday):
    weather = read_weather(monday[0].building.study.weather).starting(date(2001, 7, 9))
    expected = [weather.at(600 * step) for step in range(1, DAY + 1)]
    # EnergyPlus makes up the first hour, for which it has read no day before.
    assert monday[1]["observation"][6:, 0, 1] == pytest.approx(expected[6:])


def test_offsets_move_the_rooms_and_the_cost_is_comfort_plus_squared_load(monday):
    day = monday[1]
    afternoon = slice(14 * 6, 15 * 6)
    assert day["observation"][afternoon, :, 0] == pytest.approx(23, abs=0.02)
    assert day["power_kw"][afternoon].min() > 0.5
    assert day["cost"][afternoon] == pytest.approx(1 + day["power_kw"][afternoon] ** 2, rel=0.02)
    assert day["valid"].all()


def test_occupied_is_above_a_quarter_of_the_peak(monday):
    # The schedule is above a quarter from 08:00 to 18:00, which summer time moves an hour sooner.
    hours = np.flatnonzero(monday[1]["observation"][:, 0, 2]) / 6
    assert (hours[0], len(hours)) == (7, 60)
    assert not monday[1]["discomfort_k"][: 7 * 6].any()


def test_a_restored_run_goes_on_exactly_and_each_start_is_afresh(monday):
    with office() as plant:
        plant.start(0)
        hold(plant, 1.0, 80)
        saved = plant.save()
        plant.start(5)
        assert (plant.restore(saved).observation == monday[1]["observation"][79]).all()
        assert (hold(plant, 1.0, DAY - 80)["cost"] == monday[1]["cost"][80:]).all()


def test_flipping_the_setpoint_hides_load_from_a_sample_but_not_from_the_default_cost():
    def effort(**keys):
        with office(**keys) as plant:
            plant.start(0)
            hold(plant, 0.0, 12 * 6)
            steps = [hold(plant, 2.0 * (step % 2), 1) for step in range(12)]
        charged = sum((s["cost"] - s["discomfort_k"] ** 2).sum() for s in steps)
        return charged / sum((s["power_kw"] ** 2).sum() for s in steps)

    assert effort() == pytest.approx(1)
    assert effort(effort="sampled") < 0.8


def test_offsets_follow_the_schedule_and_never_build_on_themselves():
    with office(cooling_setpoint_c=None, heating_setpoint_c=None) as plant:
        plant.start(0)
        assert hold(plant, -1.0, 15 * 6)["observation"][-1, :, 0] == pytest.approx(23, abs=0.02)


def test_nan_and_cooling_below_heating_never_reach_energyplus():
    with office(heating_setpoint_c=None) as plant:
        plant.start(0)
        assert not hold(plant, np.nan, 60)["applied"].any()
        assert (hold(plant, -3.0, 12)["applied"] == -0.5).all()  # the model heats to 21 °C


def test_heating_and_a_period_over_new_year_that_then_starts_over():
    keys = {"mode": "heating", "cooling_setpoint_c": None, "heating_setpoint_c": 21}
    with office(**keys, period=["12-31", "01-01"], zones=["perimeter_zn_3"]) as plant:
        plant.start(0)
        run = hold(plant, -1.0, 2 * DAY + 2)
    assert run["observation"][10 * 6, 0, 0] == pytest.approx(20, abs=0.02)
    assert run["power_kw"].max() > 1
    assert np.flatnonzero(~run["valid"]).tolist() == [2 * DAY]
    assert (run["cost"][-2:] == run["cost"][:2]).all()


def test_a_model_of_ones_own_with_templates_a_schedule_file_and_no_people(tmp_path):
    (tmp_path / "shed.idf").write_text(SHED)
    (tmp_path / "cooling.csv").write_text("25\n" * 8760)
    keys = {"model": str(tmp_path / "shed.idf"), "weather": "usa_az_phoenix", "dt_s": 900}
    with office(**keys, cooling_setpoint_c=None) as plant:
        plant.start(0)
        temperature_c, _, occupied = hold(plant, 2.0, 60)["observation"][-1, 0]
    assert (temperature_c, occupied) == pytest.approx((27, 1))
    assert sorted(os.listdir(tmp_path)) == ["cooling.csv", "shed.idf"]


def test_an_error_in_the_model_is_passed_on(tmp_path):
    text = Path(dataset.ref_models["small_office"]).read_text("cp1252")
    (tmp_path / "typo.idf").write_text(text.replace(",25.2;", ",9.4;") + "Materal, Brick;")
    with office(model=str(tmp_path / "typo.idf")) as plant, pytest.raises(PlantError) as failure:
        plant.start(0)
    assert "typo.idf" in str(failure.value) and "Materal" in str(failure.value)
    assert "the model is for version 9.4" in str(failure.value)


def test_a_template_that_cannot_be_expanded_is_refused(tmp_path):
    (tmp_path / "shed.idf").write_text(SHED + "HVACTemplate:Zone:VAV, Shed, Nothing, Stat;")
    with pytest.raises(marl.InputError, match=r"plant\.model: .*shed\.idf: .*HVACTemplate"):
        office(model=str(tmp_path / "shed.idf"))


def test_a_crash_is_an_error_and_leaves_no_files():
    with office() as plant:
        plant.start(0)
        simulation = plant.building._simulation
        os.kill(simulation._process.pid, signal.SIGKILL)
        with pytest.raises(PlantError, match="ended with status -9"):
            hold(plant, 0.0, 2)
    assert not simulation._folder.exists()


def test_energyplus_ends_and_clears_up_when_its_parent_has_gone():
    with office() as plant:
        plant.start(0)
        simulation = plant.building._simulation
        simulation._process.stdin.close()
        assert simulation._process.wait(60) == 0
        assert not simulation._folder.exists()


def test_a_variable_that_the_model_lacks_is_an_error_and_not_zero():
    with office() as plant:
        plant.building._wiring.after[5] = ("Zone Mean Air Temperature", "CELLAR")
        with pytest.raises(PlantError, match="reports no Zone Mean Air Temperature for CELLAR"):
            plant.start(0)


def test_an_exception_in_a_callback_fails_the_run(monday):
    study = monday[0].building.study
    wiring = Wiring([], [], [], [("Zone Temperature Control", "Cooling Setpoint", "CELLAR")])
    with pytest.raises(PlantError, match=r"no actuator .*CELLAR"):
        Simulation(study.idf.path, study.idf.for_run(study.period, 6), study.weather, wiring)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"zones": ["Core"]}, r"plant.zones\[0\]: .* no conditioned zone 'Core'.* Core_ZN"),
        ({"zones": ["Attic"]}, "no conditioned zone 'Attic'"),
        ({"model": "office.idf"}, "plant.model: there is no file .* small_office"),
        ({"weather": __file__}, "plant.weather: EnergyPlus needs an EPW file"),
        ({"heating_setpoint_c": 22}, "plant.heating_setpoint_c"),
        ({"period": ["06-01", "06-31"]}, "plant.period"),
        ({"dt_s": 700}, "plant.dt_s"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(marl.InputError, match=message):
        office(**keys)


@pytest.mark.parametrize("name", ["small-office", "small-office-miami", "medium-office"])
def test_built_in_scenarios_learn_in_june_and_july_and_hold_out_august(name):
    scenario = marl.load(name)
    plant, steps = build_held_out(scenario)
    assert (scenario.plant.default_steps(), steps) == (61 * DAY, 31 * DAY)
    assert plant.building.study.period.first.month == 8
    assert plant.zones[0].settle_steps == 24


def test_a_run_ends_with_its_evaluation(tmp_path):
    overrides = TWO_DAYS | {"plant.evaluation_period": ["08-01", "08-01"]}
    marl.run("small-office", engine="virtual", steps=20, overrides=overrides, out=tmp_path / "run")
    evaluation = json.loads((tmp_path / "run" / "result.json").read_text())["evaluation"]
    assert evaluation["steps"] == DAY
    assert evaluation["cost"] > 0 and evaluation["baseline_cost"] > 0
