"""`[objective]`: its keys, the rule that keeps setpoints in its bands, and the bill."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marl
from marl.cli.bacnet import check
from marl.experiments.bills import bill_lines, is_worse
from marl.scenario.kinds.comfort import ObjectiveKeys
from marl.wiring import build_plant
from plant_adapters.buildings.measurements import BandObservation, Measurements
from plant_adapters.buildings.record import BuildingRecord
from plant_adapters.buildings.setpoints import SetpointRules

BANDS = {"comfort_c": [21, 24], "setback_c": [15.6, 26.7]}
ROOMS = {"kind": "thermostat", "zones": 2, "names": ["east", "west"], "walls": [[0, 1]]}
MONDAY_S = 4 * 86_400


def objective(watched=True, **keys):
    band = ObjectiveKeys(**keys).comfort_band(["room"])
    return type(band)(**vars(band) | {"watched": watched})


def room(occupied=1, cooling=23.0, heating=22.0, temperature=22.5, hour=12.0, **more):
    arrays = np.array([[temperature, occupied, 5, 1, 1, cooling, heating]], float).T
    return Measurements(*arrays, MONDAY_S + 3600 * hour, **more)


def written(band, now, wanted_c, **limits):
    """The cooling and heating setpoints that result from asking for these."""
    rules = SetpointRules(
        "both", 30, resolution_k=0.1, min_setpoint_c=0, max_setpoint_c=45, **limits
    )
    found = np.array([now.cooling_c, now.heating_c]).T
    offsets = rules.limit_to(band.allowed(now), wanted_c - found, np.zeros((1, 2)), now)
    return (found + offsets)[0].tolist()


@pytest.mark.parametrize(
    ("band", "now", "wanted", "expected"),
    [
        (objective(**BANDS), room(), [30, 10], [24, 21]),
        (objective(**BANDS), room(0), [30, 10], [26.7, 15.6]),
        (objective(comfort_c=[21, 24]), room(0), [30, 10], [23, 22]),
        (objective(setback_c=[16, 27]), room(), [30, 10], [23, 22]),
        (objective(setback_c=[16, 27]), room(0), [30, 10], [27, 16]),
        (objective(False, **BANDS), room(0), [30, 10], [24, 21]),
        (objective(False, setback_c=[16, 27]), room(0), [30, 10], [23, 22]),
        (objective(False, **BANDS), room(0, 28, 15), [26, 18], [28, 15]),
        (objective(False, **BANDS), room(0, 28, 15), [24, 21], [24, 21]),
        (objective(**BANDS), room(0, 30, 12), [35, 5], [30, 12]),
        (objective(**BANDS), room(1, 26, 18), [24, 21], [24, 21]),
        (objective(**BANDS), room(1, math.inf), [math.inf, 10], [math.inf, 21]),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value encountered in subtract")
def test_what_may_be_written(band, now, wanted, expected):
    assert written(band, now, np.array(wanted, float)) == pytest.approx(expected)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    watched=st.booleans(),
    occupied=st.booleans(),
    heating=st.floats(10, 25),
    gap=st.floats(0.5, 12),
    wanted=st.tuples(*[st.floats(0, 45) | st.just(math.nan)] * 2),
    pace=st.sampled_from([0.5, math.inf]),
)
def test_a_setpoint_is_as_found_or_in_its_band(watched, occupied, heating, gap, wanted, pace):
    now, found = room(occupied, heating + gap, heating), (heating + gap, heating)
    got = written(objective(watched, **BANDS), now, np.array(wanted), max_change_k=pace)
    low, high = BANDS["setback_c" if watched and not occupied else "comfort_c"]
    for setpoint, baseline in zip(got, found, strict=True):
        assert setpoint == baseline or low - 0.002 <= setpoint <= high + 0.002
    assert got[0] - got[1] >= 0.5 - 1e-6


def test_a_zone_that_cannot_tell_when_it_is_used_keeps_its_setback():
    night = room(1, 27, 16, temperature=17, senses_occupancy=False)
    seen = BandObservation(*objective(**BANDS).observe(night)[0])
    assert (seen.comfort_low_c, seen.comfort_high_c) == (16, 27)
    assert objective(**BANDS).outside_band_k(night) == 0


@pytest.mark.parametrize(
    ("hours", "hour", "expected"),
    [([8, 18], 6.5, 1.5), ([8, 18], 8, 0), ([8, 18], 18, 14), ([8, 18], 114, 62), ([22, 6], 26, 0)],
)
def test_hours_that_a_zone_is_told(hours, hour, expected):
    band = objective(occupied_hours=hours, occupied_days=5)
    seen = BandObservation(*band.observe(room(hour=hour, senses_occupancy=False))[0])
    assert seen.hours_to_use == pytest.approx(expected) and seen.occupied == (expected == 0)


def test_a_months_bill_by_hand():
    prices = {
        "electricity_per_kwh": [[8, 0.2], [20, 0.1]],
        "gas_per_kwh": 0.05,
        "demand_per_kw": 10,
    }
    record = BuildingRecord(["room"], 600, objective(**BANDS, **prices))
    for step in range(35 * 144):
        kw, temperature = (70, 20.5) if step == 60 else (10, 22)  # on the first day, at 10:00
        now = room(temperature=temperature, hour=(step + 1) / 6, electricity_kw=kw, gas_kw=4)
        record.add(now, now.cooling_c, now.heating_c)
    first, part = record.bills()
    day = 120 * 0.2 + 120 * 0.1 + 96 * 0.05
    assert first == pytest.approx(
        (28, 28 * day + 10 * 0.2 + 300, 6730, 2688, 30, 1, 1 / 6, 0.5 / 6)
    )
    assert (part.days, part.bill) == pytest.approx((7, 7 * day + 100 / 4))


@pytest.mark.parametrize(
    ("bill", "kelvin_hours", "worse"),
    [(105, 51, False), (80, 60, True), (115, 50, True), (115, 5, False)],
)
def test_what_counts_as_worse_than_found(bill, kelvin_hours, worse):
    found = {"baseline_bill": 100, "baseline_kelvin_hours": 50}
    assert is_worse([{"bill": bill, "kelvin_hours": kelvin_hours, **found}]) == worse


@pytest.mark.parametrize(
    ("tables", "has_band"),
    [
        ({}, True),
        ({"policy": {"feedforward": ["outdoor_c"]}}, True),
        ({"plant": ROOMS | {"target_c": 22}}, False),
        ({"plant": ROOMS | {"Effort-Weight": 0.1}}, False),
        ({"learner": {"method": "local-q"}}, False),
        ({"plant": ROOMS | {"target_c": 22}, "objective": BANDS}, True),
    ],
)
def test_which_objective_a_scenario_has_and_that_its_record_keeps_it(tables, has_band):
    scenario = marl.load({"plant": ROOMS} | tables)
    for loaded in (scenario, marl.load(scenario.resolved())):
        assert (loaded.method == "optimal-start") == has_band
        assert (build_plant(loaded).zones[0].observations == BandObservation._fields) == has_band
    assert marl.load(scenario.resolved()).resolved() == scenario.resolved()


def test_a_summary_says_when_the_bill_rose():
    month = {"days": 28, "bill": 100.5, "kelvin_hours": 0}
    month |= {"baseline_days": 28, "baseline_bill": 100, "baseline_kelvin_hours": 9}
    (said,) = (line for line in bill_lines([month, month]) if "HIGHER" in line)
    assert "by 0.5%" in said and "brought into the band" in said


def test_a_zone_has_its_own_band():
    keys = BANDS | {"zones": {"West": {"comfort_c": [19, 26]}}}
    plant = build_plant(marl.load({"plant": ROOMS, "objective": keys}))
    assert plant.objective.comfort_c.tolist() == [[21, 24], [19, 26]]
    assert plant.objective.setback_c.tolist() == [[15.6, 26.7]] * 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"comfort_c": [24, 21]}, "objective.comfort_c: give the lower"),
        ({"comfort_c": [70, 75]}, r"objective.comfort_c\[0\]"),
        ({"comfort_c": [21, 24], "setback_c": [22, 28]}, "objective.setback_c: must reach"),
        ({"zones": {"wset": {}}}, "objective.zones: .*did you mean 'west'"),
        ({"electricity_per_kwh": [[20, 1], [8, 2]]}, "objective.electricity_per_kwh: its hours"),
        ({"electricity_per_kwh": -1}, "objective.electricity_per_kwh"),
        ({"occupied_days": 5}, "objective.occupied_days: needs"),
        ({"comfort": [21, 24]}, "did you mean 'comfort_c'"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(marl.InputError, match=f"^scenario: (?!plant).*{message}"):
        build_plant(marl.load({"plant": ROOMS, "objective": keys}))


def test_a_plant_that_is_no_building_takes_no_objective():
    with pytest.raises(marl.InputError, match=r"takes no \[objective\]"):
        marl.load("four-zone", {"objective.comfort_c": [21, 24]})


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("", "nothing to gain"),
        ("comfort_c = [21, 24]\nsetback_c = [17, 28]", "nothing to gain"),
        ("comfort_c = [20, 25]", "room to save in 1 of 1"),
        ("setback_c = [15, 30]", "room to save in 1 of 1"),
        ("comfort_c = [22, 24]", "outside comfort_c while occupied"),
    ],
)
def test_check_says_what_there_is_to_gain(tmp_path, capsys, table, words):
    (tmp_path / "room.toml").write_text(
        '[plant]\nkind = "thermostat"\nzones = 1\ndt_s = 3600\nheating_setpoint_c = 21\n'
        f"cooling_setpoint_c = 24\noccupied_hours = [8, 18]\n[objective]\n{table}\n"
    )
    check(str(tmp_path / "room.toml"))
    assert words in capsys.readouterr().out
