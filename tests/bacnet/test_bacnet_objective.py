"""A zone under `[objective]`, against an emulated thermostat, and what it tells of itself."""

import math
from datetime import UTC, datetime

import numpy as np
import pytest

import marl
from marl.scenario.kinds.bacnet import Bacnet
from plant_adapters.bacnet.emulation.device import Object
from plant_adapters.buildings.measurements import BandObservation

BANDS = Bacnet.with_defaults({"objective": {"comfort_c": [21, 25], "setback_c": [16, 28]}}, {})
BOTH = ("heating_setpoint", "occupancy")


def in_force(room):
    return room.cooling.present_value, room.heating.present_value


@pytest.mark.parametrize(("points", "empty"), [(("heartbeat",), (28, 16)), ((), (25, 20))])
async def test_only_a_zone_with_a_heartbeat_is_set_back(room, points, empty):
    room.show("unoccupied")
    await room.open(*BOTH, *points, **BANDS)
    assert (await room.step(9, -9)).valid[0] and in_force(room) == pytest.approx(empty)
    await room.step(9, -9)
    assert room.zone.status()[:5] == pytest.approx(("", "", 23, *empty[::-1]))


async def test_someone_who_comes_in_gets_the_band_at_once(room):
    room.show("unoccupied", heating=22)
    await room.open(*BOTH, "heartbeat", **BANDS)
    await room.step(4, -6)
    room.show(heating=22, temperature=17)
    await room.zone.read()
    assert in_force(room) == (24, 22) and room.zone.status().outside_band_k == 4
    await room.step(4, -6)
    assert in_force(room) == pytest.approx((25, 21))


async def test_a_setback_ends_when_the_heartbeat_cannot_be_written(room):
    room.show("unoccupied", heating=22)
    await room.open(*BOTH, "heartbeat", **BANDS)
    await room.step(4, -6)
    heartbeat = room.device.objects.pop("analog-value,3")
    for _ in range(4):
        await room.step(4, -6)
    assert in_force(room) == pytest.approx((25, 21)) and room.zone.status().reason == "fault"
    room.device.objects["analog-value,3"] = heartbeat


async def test_a_room_that_has_no_writes_left_to_warm_it_goes_back_to_its_schedule(room):
    room.show("unoccupied", heating=22)
    await room.open(*BOTH, "heartbeat", **BANDS, max_writes_per_day=4)
    await room.step(0, -6)
    assert in_force(room) == (24, 16)
    await room.step(0, -1)
    assert in_force(room) == (24, 22)


async def test_a_still_reading_is_a_fault_only_where_the_room_should_have_moved(room):
    await room.open(*BOTH, **BANDS, stale_after_s=700)
    assert all([(await room.step(0, 0)).valid[0] for _ in range(5)])
    room.show(cooling=21.5)
    assert not all([(await room.step(0, 0)).valid[0] for _ in range(5)])


async def test_hours_need_the_buildings_time_zone(room):
    keys = {"objective": {"occupied_hours": [8, 18]}}
    with pytest.raises(ValueError, match="timezone: is needed"):
        room.build(**keys)
    assert room.build(**keys, timezone="Asia/Tokyo").setups[0].timezone == "Asia/Tokyo"


async def test_a_device_that_rounds_the_bands_edge_is_written_once(room):
    room.quirk = lambda ref, value, at: room.obey(ref, value and round(value * 2) / 2, at)
    room.show("unoccupied")
    keys = BANDS | {"objective": {"comfort_c": [21, 25], "setback_c": [15.6, 26.9]}}
    await room.open(*BOTH, "heartbeat", **keys)
    for _ in range(5):
        await room.step(2.9, -4.4)
    assert in_force(room) == (27, 15.5)
    assert sum(name != "analog-value,3" for name, *_ in room.written) == 2


@pytest.mark.parametrize(
    ("faults", "keys", "reason"),
    [
        ((), {}, ""),
        (("bad-sensor",), {}, "fault"),
        (("override",), {}, "override"),
        (("override", "bad-sensor"), {}, "fault"),
        (("disabled",), {}, "disabled"),
        (("unoccupied",), {}, "empty"),
        (("unoccupied",), BANDS | {"objective": {"comfort_c": [21, 25]}}, "empty"),
        ((), {"write": False}, "shadow"),
        (("bad-sensor",), {"write": False}, "fault"),
    ],
)
async def test_a_zone_gives_its_reason(room, faults, keys, reason):
    room.show(*faults)
    await room.open(*BOTH, "enable", **keys)
    await room.step()
    assert room.zone.status().reason == reason


@pytest.mark.parametrize(
    ("units", "given", "values", "expected_kw"),
    [
        ("watts", None, [0, 5000, 7000], [5, 7]),
        ("kilowatt-hours", None, [100, 101, 0, 2], [12, math.nan, 24]),
        ("no-units", "kWh", [100, 101], [12]),
        ("kilowatts", None, [0, 4e9], [math.nan]),
    ],
)
async def test_meters_show_power_or_count_energy(room, units, given, values, expected_kw):
    meter = room.device.objects["analog-input,9"] = Object("Meter", units, values[0])
    await room.open(**BANDS, electricity_meter="AI9", electricity_meter_units=given)
    read_kw = []
    for meter.value in values[1:]:
        await room.step(0)
        read_kw.append(room.zone.status().electricity_kw)
    assert read_kw == pytest.approx(expected_kw, nan_ok=True)


async def test_a_missing_meter_is_a_fault_but_control_goes_on(room):
    await room.open(**BANDS, electricity_meter="AI9")
    readings = await room.step(1)
    assert readings.valid[0] and np.isfinite(readings.observation).all()
    assert BandObservation(*readings.observation[0]).electricity_kw < 0
    assert room.zone.status().reason == "fault" and "electricity_meter" in room.zone.status().detail


@pytest.mark.parametrize(("month", "hour"), [(1, 13), (7, 14)])
async def test_the_clock_is_the_buildings_with_its_summer_time(room, month, hour):
    room.now_s = datetime(2030, month, 9, 12, tzinfo=UTC).timestamp()
    readings = await room.open(**BANDS, timezone="Europe/Berlin")
    assert readings.local_time_s[0] % 86_400 == 3600 * hour


def test_empty_rooms_under_the_quadratic_cost_need_a_heartbeat_too():
    zone = {"name": "a", "address": "127.0.0.1:9", "temperature": "AI1", "cooling_setpoint": "AV1"}
    plant = {
        "kind": "bacnet",
        "bind": "127.0.0.1:0",
        "effort_weight": 0,
        "control_unoccupied": True,
    }
    with pytest.raises(marl.InputError, match=r"zone\[0\].heartbeat: is needed"):
        marl.wiring.build_plant(marl.load({"plant": plant, "zone": [zone]}))


def test_bacnet_allows_what_the_simulated_building_does():
    def run(kind):
        rooms = {"kind": kind, "zones": 1, "dt_s": 1800, "outdoor_c": 0, "noise": 5}
        bands = {"comfort_c": [20, 25], "setback_c": [15, 29], "occupied_hours": [8, 18]}
        tables = {"plant": rooms | {"occupied_hours": [8, 18]}, "objective": bands}
        return marl.run(tables, engine="batch", steps=96).bills[0]

    direct = run("thermostat")
    assert direct["effort"] < 0.97 * direct["baseline_effort"]
    assert run("emulated-bacnet") == pytest.approx(direct, rel=0.005, abs=0.01)
