"""The real EnergyPlus, on run periods of a few days."""

import json
import os
import signal
import subprocess
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import marl
from marl.wiring import build_plant
from plant_adapters.buildings.energyplus import simulation
from plant_adapters.buildings.energyplus.simulation import Simulation, Wiring
from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.trend import read_trend
from plant_adapters.buildings.weather import read_weather
from plant_adapters.interface import PlantError

dataset = pytest.importorskip("pyenergyplus.dataset", reason="needs the energyplus extra")

DAY = 144
# The small office, cooled to a fixed 22 °C, under the quadratic cost.
TWO_DAYS = {
    "objective": None,
    "plant.cooling_setpoint_c": 22,
    "plant.heating_setpoint_c": 18.5,
    "plant.target_c": 22,
    "plant.max_offset_k": 3,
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
    rows = [(*plant.step(inputs)[:4], *plant.meters()) for _ in range(steps)]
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
        plant.building._wiring.after[15] = ("Zone Mean Air Temperature", "CELLAR")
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


def shed(tmp_path, more="", thermostat="", **keys):
    """A plain thermostat, with any further fields and objects."""
    (tmp_path / "shed.idf").write_text(
        SHED[: SHED.index("Schedule:File")]
        + "Schedule:Constant, Dual, , 4;  Schedule:Constant, Low, , 10;"
        + "Schedule:Constant, High, , 25;  ThermostatSetpoint:DualSetpoint, Pair, Low, High;"
        + "ZoneControl:Thermostat, Stat, Shed, Dual, ThermostatSetpoint:DualSetpoint, Pair"
        + f"{thermostat};"
        + "ZoneHVAC:EquipmentConnections, Shed, Kit, In, , Air, Out;"
        + "ZoneHVAC:EquipmentList, Kit, SequentialLoad, ZoneHVAC:IdealLoadsAirSystem, Ideal, 1, 1;"
        + "ZoneHVAC:IdealLoadsAirSystem, Ideal, , In;"
        + more
    )
    keys = {"model": str(tmp_path / "shed.idf"), "weather": "usa_az_phoenix", **keys}
    return office(cooling_setpoint_c=None, heating_setpoint_c=None, **keys)


@pytest.mark.parametrize(
    ("more", "thermostat", "cause"),
    [
        ("", ", , , , , , , 0.5", "cut-out"),
        ("ZoneControl:Thermostat:OperativeTemperature, STAT, Constant, 0.4;", "", "operative"),
        ("ZoneControl:Thermostat:ThermalComfort, Comfort, Shed;", "", "thermal-comfort"),
        ("EnergyManagementSystem:Actuator, Own, Shed, Zone Temperature Control, X;", "", "Own"),
    ],
)
def test_a_zone_that_an_offset_cannot_steer_is_refused_by_name(tmp_path, more, thermostat, cause):
    with pytest.raises(marl.InputError, match=f"plant.model: cannot steer Shed: .*{cause}"):
        shed(tmp_path, more, thermostat)


def test_a_setpoint_that_the_model_overrules_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("plant_adapters.buildings.energyplus.zones._obstacle", lambda *_: None)
    with shed(tmp_path, thermostat=", , , , , , , 0.5") as plant:
        plant.start(0)
        with pytest.raises(PlantError, match=r"zone Shed was given a cooling setpoint of 26\.00"):
            hold(plant, 1.0, DAY)


def test_a_setpoint_that_a_zone_lacks_has_no_offset(tmp_path):
    more = "ThermostatSetpoint:SingleHeating, Only, Low;  Schedule:Constant, One, , 1;"
    more += "ZoneControl:Thermostat, Last, Shed, One, ThermostatSetpoint:SingleHeating, Only;"
    with pytest.raises(marl.InputError, match="no zone of this model has a cooling setpoint"):
        shed(tmp_path, more)
    plant = shed(tmp_path, more, mode="both").thing
    now = Measurements(*np.array([[22, 1, 30, 0, 0, np.inf, 20]]).T)
    assert plant.rules.limit_to(None, -np.ones((1, 2)), np.zeros((1, 2)), now).tolist() == [[0, -1]]


def test_epjson_runs_as_its_idf_does_and_its_errors_are_passed_on(tmp_path):
    with shed(tmp_path, thermostat=", , , , , , , 0.0") as plant:
        plant.start(0)
        expected = hold(plant, 1.0, 80)["cost"]
    convert = [*simulation._WORKER, "--convert-only", "shed.idf"]
    subprocess.run(convert, cwd=tmp_path, check=True, capture_output=True)
    model = tmp_path / "shed.epJSON"
    with shed(tmp_path, model=str(model)) as plant:
        plant.start(0)
        assert hold(plant, 1.0, 80)["cost"] == pytest.approx(expected)
    model.write_text(model.read_text().replace('"zone_name"', '"zone"'))
    with pytest.raises(marl.InputError, match=r"shed\.epJSON: .*zone_name"):
        shed(tmp_path, model=str(model))
    model.write_text('{"Zone": {"Hall, east": {}}}')
    with pytest.raises(marl.InputError, match='"Hall, east" would be cut short'):
        shed(tmp_path, model=str(model))


def test_the_bill_is_that_of_the_trend_replayed_with_energyplus_own_meter_reports(tmp_path):
    keys = {
        "plant.period": ["03-12", "03-16"],
        "plant.first_weekday": "friday",
        "objective.occupied_hours": [8, 17],
        "objective.occupied_days": 5,
    }
    result = marl.run("small-office", engine="batch", overrides=keys, out=tmp_path / "run")
    rows = list(read_trend(tmp_path / "run"))
    assert rows[-1].time - rows[0].time == 5 * 86_400 - 600 + 3600  # summer time has begun
    study = build_plant(marl.load("small-office", keys)).building.study
    zones = [row.zone for row in rows[:5]]
    sides = ("Heating Setpoint", "Cooling Setpoint")
    actuators = [("Zone Temperature Control", side, zone) for zone in zones for side in sides]
    text = study.idf.for_run(study.period, 6)
    text += "Output:Meter, Electricity:Facility, Daily;  Output:Meter, NaturalGas:Facility, Daily;"
    copy = Simulation(study.idf.path, text, study.weather, Wiring([], [], [], actuators))
    for setpoints in np.array([row[4:6] for row in rows]).reshape(-1, 10):
        copy.step(setpoints)
    lines = [line.split(",") for line in copy._output("eplusout.mtr").splitlines()]
    copy.close()
    for meter, key in (("Electricity", "electricity_kwh"), ("NaturalGas", "gas_kwh")):
        code = next(line[0] for line in lines if f"{meter}:Facility" in ",".join(line))
        joules = sum(
            float(line[1]) for line in lines if line[0] == code and "Facility" not in line[2]
        )
        assert result.bills[0][key] == pytest.approx(joules / 3.6e6, rel=1e-4)
    assert result.bills[0]["bill"] < result.bills[0]["baseline_bill"]
    assert result.summary().splitlines()[2].split()[0] == "Bill"


def test_the_meter_and_the_setback_cross_bacnet():
    keys = {"plant.period": ["01-03", "01-03"], "objective.occupied_hours": [8, 18]}
    keys |= {"plant.dt_s": 1800}
    direct, served = (
        marl.run("small-office", engine="batch", overrides=keys | {"plant.kind": kind}).bills[0]
        for kind in ("energyplus", "emulated-energyplus")
    )
    assert served == pytest.approx(direct, rel=1e-3, abs=1e-3)


def test_a_run_ends_with_its_evaluation(tmp_path):
    overrides = TWO_DAYS | {"plant.evaluation_period": ["08-01", "08-01"]}
    marl.run("small-office", engine="virtual", steps=20, overrides=overrides, out=tmp_path / "run")
    evaluation = json.loads((tmp_path / "run" / "result.json").read_text())["evaluation"]
    assert evaluation["steps"] == DAY
    assert evaluation["cost"] > 0 and evaluation["baseline_cost"] > 0
