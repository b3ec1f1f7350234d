"""How real thermostats behave, and what the adapter does about it."""

import asyncio
import logging
import math

import numpy as np
import pytest
from bacpypes3.basetypes import StatusFlags
from bacpypes3.errors import PropertyError
from bacpypes3.primitivedata import Boolean

from plant_adapters.bacnet.emulation.device import Object

EMPTY = [None] * 16


def slots(**values):
    return [values.get(f"p{priority}") for priority in range(1, 17)]


async def test_an_offset_goes_on_the_baseline_in_our_slot_alone(room):
    first = await room.open()
    assert (first.valid[0], first.cost[0], first.observation[0, 0]) == (True, 0, 23)
    readings = await room.step(0.53)
    assert room.written == [("analog-value,1", "present-value", 24.5, 12)]
    assert readings.valid[0] and readings.applied[0, 0] == 0.5
    assert readings.cost[0] == pytest.approx(1 + 0.001 * 40**2)
    await room.plant.aclose()
    assert room.cooling.slots == EMPTY


async def test_a_zero_policy_is_the_building_as_found(room):
    await room.open()
    assert (await room.step(0.0)).valid[0] and room.written == []
    await room.step(0.5)
    await room.step(0.0)
    assert room.cooling.slots == EMPTY


async def test_shadow_mode_logs_and_writes_nothing(room, caplog):
    caplog.set_level(logging.INFO)
    first = await room.open("heartbeat", write=False)
    readings = await room.step(0.5)
    await room.plant.aclose()
    assert not first.valid[0] and not readings.valid[0] and math.isfinite(readings.cost[0])
    assert room.written == [] and "would write 24.5 to analog-value,1" in caplog.text


async def test_our_own_value_is_never_the_baseline_and_is_written_once(room):
    await room.open()
    for _ in range(5):
        await room.step(1.0)
    assert [value for _, _, value, _ in room.written] == [25.0]


async def test_the_baseline_is_followed_beneath_our_command(room):
    await room.open()
    await room.step(0.5)
    room.show(cooling=22.0)
    await room.step(0.5)
    assert room.cooling.slots == EMPTY  # 24.5 would now be 2.5 K off
    await room.step(0.5)
    assert room.cooling.present_value == 22.5
    room.cooling.slots[15] = 22.3
    await room.step(0.5)
    readings = await room.step(0.5)
    assert room.cooling.slots == slots(p12=pytest.approx(22.8), p16=22.3)
    assert readings.valid[0] and readings.applied[0, 0] == 0.5


async def test_the_schedules_own_move_is_not_reported_as_our_offset(room):
    await room.open()
    room.show(cooling=22.0)
    readings = await room.zone.read()
    assert readings.valid[0] and readings.applied[0, 0] == 0


async def test_a_zone_polls_and_subscribes_to_nothing(room):
    services, answer = [], room.device.answer
    room.device.answer = lambda request: services.append(request.apduService) or answer(request)
    await room.open()
    await room.step(0.5)
    read_multiple, write = 14, 15
    assert services == [
        12,
        read_multiple,
        12,
        write,
        read_multiple,
        read_multiple,
    ]  # 12: who is it?


async def test_offsets_are_bounded_and_rate_limited(room):
    await room.open(max_change_k=0.4)
    assert [(await room.step(50)).applied[0, 0] for _ in range(4)] == [0.4, 0.8, 1.0, 1.0]


async def test_comfort_limits_bound_the_setpoint_and_a_setback_is_left_alone(room):
    await room.open(max_setpoint_c=24.3)
    assert (await room.step(1.0)).applied[0, 0] == 0.3
    room.show(cooling=29.0)
    for _ in range(2):
        assert not (await room.step(-1.0)).valid[0]
        assert room.cooling.slots == EMPTY


async def test_heating_stays_below_cooling_after_every_single_write(room):
    room.show(heating=23.0)
    gaps = []

    def watch(*write):
        room.obey(*write)
        gaps.append(room.cooling.present_value - room.heating.present_value)

    room.quirk = watch
    await room.open("heating_setpoint", max_change_k=2)
    for offsets in [(-1, 1), (1, 1), (-1, -1), (1, 1)]:
        assert (await room.step(*offsets)).valid[0]
    await room.plant.aclose()
    assert len(gaps) >= 8 and min(gaps) == pytest.approx(0.5)


async def test_a_setpoint_that_is_only_read_still_bounds_the_other(room):
    room.show(heating=23.2)
    await room.open("heating_setpoint", mode="cooling")
    assert (await room.step(-1.0)).applied.tolist() == [[-0.3]]
    assert {name for name, *_ in room.written} == {"analog-value,1"}
    room.heating.slots[7] = 21.0
    assert not (await room.step(-1.0)).valid[0] and room.cooling.slots == EMPTY


async def test_a_device_that_pushes_the_other_setpoint_is_undone_and_not_provoked_again(make_room):
    room = make_room(commandable=False)
    room.show(heating=22.0)

    def keep_a_deadband(*write):
        room.obey(*write)
        room.heating.value = min(room.heating.value, room.cooling.value - 1.5)

    room.quirk = keep_a_deadband
    await room.open("heating_setpoint", mode="cooling", command="overwrite", resume_after_s=600)
    assert not (await room.step(-1.0)).valid[0]
    assert (room.cooling.value, room.heating.value) == (24, 22)
    for _ in range(4):
        readings = await room.step(-1.0)
    assert readings.valid[0] and (room.cooling.value, room.heating.value) == (23.5, 22)


@pytest.mark.parametrize("fault", ["override", "bad-sensor", "unoccupied", "disabled"])
async def test_people_and_faults_take_the_zone_and_learning_resumes_by_itself(room, fault):
    await room.open("occupancy", "enable")
    await room.step(0.5)
    room.show(fault)
    for _ in range(3):
        assert not (await room.step(0.5)).valid[0]
        assert room.cooling.slots == slots(p8=26.0 if fault == "override" else None)
    room.show()
    assert not (await room.step(0.5)).valid[0]  # this step still ran without us
    assert (await room.step(0.5)).valid[0] and room.cooling.slots == slots(p12=24.5)


@pytest.mark.parametrize("inputs", [(), (math.nan,), (math.inf,)])
async def test_no_input_hands_control_back(room, inputs):
    await room.open()
    await room.step(0.5)
    assert not (await room.step(*inputs)).valid[0] and room.cooling.slots == EMPTY


async def test_a_silent_device_is_out_and_then_back(room):
    await room.open(timeout_s=0.02)
    room.device.loss = 1.0
    readings = await room.step(0.5)
    assert not readings.valid[0] and math.isnan(readings.observation[0, 0])
    room.device.loss = 0.0
    while not (await room.step(0.5)).valid[0]:
        assert room.now_s < 1e9 + 86400
    assert room.cooling.present_value == 24.5


async def test_a_write_that_loses_to_a_higher_priority_is_seen_at_once(room):
    def operator_gets_there_first(*write):
        room.cooling.slots[7] = 21.0
        room.obey(*write)

    room.quirk = operator_gets_there_first
    await room.open()
    await room.zone.write(np.array([0.5]))
    assert room.cooling.slots == slots(p8=21.0)
    assert not (await room.zone.read()).valid[0]


@pytest.mark.parametrize("refuses", [False, True])
async def test_a_write_that_is_ignored_or_refused_spoils_the_step_and_is_not_hammered(
    room, refuses
):
    def stubborn(ref, value, priority):
        if refuses and value is not None:
            raise PropertyError("write-access-denied")

    room.quirk = stubborn
    await room.open()
    assert not any([(await room.step(0.8)).valid[0] for _ in range(10)])
    assert [value for _, _, value, _ in room.written] == [pytest.approx(24.8), None]


async def test_applied_is_what_a_rounding_device_really_holds(room):
    room.quirk = lambda ref, value, priority: room.obey(
        ref, value and round(2 * value) / 2, priority
    )
    await room.open()
    for _ in range(3):
        readings = await room.step(0.7)
    assert readings.valid[0] and readings.applied[0, 0] == 0.5 and len(room.written) == 1
    await room.plant.aclose()
    assert room.cooling.slots == EMPTY


async def test_another_program_in_our_slot_is_left_alone(room):
    await room.open()
    await room.step(0.5)
    room.cooling.slots[11] = 21.0
    await room.zone.read()
    assert not any([(await room.step(0.0)).valid[0] for _ in range(20)])
    await room.plant.aclose()
    assert room.cooling.slots == slots(p12=21.0)


async def test_a_lost_runs_offset_in_our_slot_is_no_baseline(room):
    room.cooling.slots[11] = 25.0
    await room.open()
    await room.step(0.5)
    assert room.cooling.present_value == 24.5


async def test_a_point_without_a_priority_array_needs_an_opt_in(make_room, caplog):
    room = make_room(commandable=False)
    assert not (await room.open()).valid[0]
    await room.step(0.5)
    assert room.written == [] and 'command = "overwrite"' in caplog.text


async def test_an_overwritten_point_is_restored(make_room):
    room = make_room(commandable=False)
    await room.open(command="overwrite")
    for offset in (0.5, 1.0, 1.0):
        assert (await room.step(offset)).valid[0] and room.cooling.value == 24 + offset
    await room.plant.aclose()
    assert room.written[-1] == ("analog-value,1", "present-value", 24.0, None)


async def test_overwrite_still_uses_our_slot_where_there_is_an_array(room):
    await room.open(command="overwrite")
    await room.step(0.5)
    assert room.cooling.slots == slots(p12=24.5)


async def test_a_persons_change_to_an_overwritten_point_becomes_the_baseline(make_room):
    room = make_room(commandable=False)
    await room.open(command="overwrite")
    await room.step(0.5)
    room.cooling.value = 24.0  # they undo our offset
    assert not any([(await room.step(0.5)).valid[0] for _ in range(12)])
    room.cooling.value = 23.0
    assert not any([(await room.step(0.5)).valid[0] for _ in range(13)])
    assert len(room.written) == 1
    assert (await room.step(0.5)).valid[0] and room.cooling.value == 23.5
    await room.plant.aclose()
    assert room.cooling.value == 23.0


async def test_a_device_that_honours_only_its_relinquish_default(room):
    await room.open(command="relinquish-default")
    assert (await room.step(-0.5)).valid[0]
    assert (room.cooling.value, room.cooling.slots) == (23.5, EMPTY)
    await room.plant.aclose()
    assert room.cooling.value == 24


async def test_fahrenheit_converts_temperatures_and_differences_apart(make_room):
    room = make_room(units="degrees-fahrenheit")
    await room.open("outdoor", feedforward=("outdoor_c",))
    readings = await room.step(1.0)
    assert room.cooling.present_value == pytest.approx(75.2 + 1.8)
    assert readings.applied[0, 0] == pytest.approx(1)
    assert readings.observation[0] == pytest.approx([23, 30])
    await room.step(0.32)
    assert room.cooling.present_value == pytest.approx(75.2 + 0.6)  # in steps of 0.2 °F


async def test_a_thermostat_switched_to_fahrenheit_is_still_released(room):
    await room.open()
    await room.step(0.5)
    for point in (room.points["temperature"], room.cooling):
        point.units, point.value = "degrees-fahrenheit", point.value * 1.8 + 32
    room.cooling.slots[11] = 76.1
    await room.zone.read()
    await room.plant.aclose()
    assert room.cooling.slots == EMPTY


async def test_missing_units_are_asked_for_and_never_guessed(make_room, caplog):
    room = make_room(units="degrees-fahrenheit")
    room.cooling.units = "no-units"
    assert (await room.open()).valid[0]  # the room sensor beside it has them
    await room.plant.aclose()
    room.cooling.units = "percent"
    assert not (await room.open()).valid[0]  # more likely the wrong point
    await room.plant.aclose()
    room.cooling.units = room.points["temperature"].units = None
    assert not (await room.open()).valid[0] and 'set units = "F"' in caplog.text
    await room.plant.aclose()
    assert (await room.open(units="°F")).observation[0, 0] == pytest.approx(23)


@pytest.mark.parametrize("units", ["degrees-celsius", "degrees-fahrenheit"])
@pytest.mark.parametrize("key", ["temperature", "outdoor", "effort"])
async def test_failed_sensors_are_not_believed(make_room, units, key):
    room = make_room(units=units)
    await room.open("outdoor", feedforward=("outdoor_c",))
    good = room.points[key].value
    for value in (999, -40, math.nan):
        room.points[key].value = good
        await room.step(0.5)
        assert (await room.step(0.5)).valid[0]
        room.points[key].value = value
        assert not (await room.step(0.5)).valid[0] and room.cooling.slots == EMPTY


@pytest.mark.parametrize(
    ("shown", "valid"),
    [
        ({"status-flags": (StatusFlags, (1, 0, 0, 0))}, True),  # an alarm is no fault
        ({"status-flags": (StatusFlags, (0, 1, 0, 0))}, False),
        ({"status-flags": (StatusFlags, (0, 0, 1, 0))}, False),
        ({"status-flags": (StatusFlags, (0, 0, 0, 1))}, False),
        ({"out-of-service": (Boolean, True)}, False),
    ],
)
async def test_status_flags_and_out_of_service(room, shown, valid):
    plain = room.device.properties
    room.device.properties = lambda name: plain(name) | (shown if name == "analog-input,1" else {})
    assert (await room.open()).valid[0] == valid


async def test_a_temperature_that_stands_still_has_failed(room):
    await room.open(stale_after_s=1000)
    assert [(await room.step(0.5)).valid[0] for _ in range(4)] == [True, True, True, False]
    room.show(temperature=23.1)
    assert [(await room.step(0.5)).valid[0] for _ in range(2)] == [False, True]


async def test_nothing_is_written_on_an_old_reading(room):
    await room.open()
    room.now_s += 3600
    await room.step(0.5)
    assert room.written == []


async def test_the_daily_cap_holds_is_spread_over_the_day_and_is_reported(room):
    await room.open(max_writes_per_day=24, max_change_k=2)
    counts = []
    for step in range(288):
        readings = await room.step((-0.8, 0.8)[step % 2])
        assert readings.valid[0]
        assert readings.applied[0, 0] == pytest.approx(room.cooling.present_value - 24, abs=1e-5)
        counts.append(len(room.written))
    await room.plant.aclose()
    assert 20 <= len(room.written) <= 24 and counts[-1] - counts[143] >= 8


async def test_restarts_do_not_reset_the_daily_cap(room):
    for _ in range(10):
        await room.open(max_writes_per_day=24)
        await room.step(0.8)
        await room.plant.aclose()
    assert len(room.written) == 4


async def test_the_heartbeat_flips_while_the_enable_point_is_off_and_is_released(room):
    room.show("disabled")
    await room.open("heartbeat", "enable")
    for _ in range(3):
        await room.step(0.5)
    await room.plant.aclose()
    assert room.written == [("analog-value,3", "present-value", v, 12) for v in (1, 0, 1, None)]


async def test_a_binary_heartbeat_without_an_array(room):
    room.device.objects["binary-value,9"] = Object("Alive")
    await room.open(zone={"heartbeat": "BV9"})
    for _ in range(2):
        await room.step(0.0)
    await room.plant.aclose()
    assert room.written == [("binary-value,9", "present-value", v, None) for v in (1, 0)]


async def test_an_output_is_commanded_within_its_range_and_comfort(room):
    valve = room.device.objects["analog-value,9"] = Object("Valve", "percent", 30.0, list(EMPTY))
    zone = {"cooling_setpoint": None, "effort": [], "output": "AV9", "output_range": (10, 90)}
    await room.open(zone=zone)
    applied = [(await room.step(500)).applied[0, 0] for _ in range(4)]
    assert applied == pytest.approx([50, 70, 90, 90])
    assert (await room.step(90)).cost[0] == pytest.approx(1 + 0.001 * 90**2)
    room.show(temperature=17.0)
    assert not (await room.step(90)).valid[0] and valve.slots == EMPTY


async def test_a_point_may_be_in_another_device(room, make_room):
    roof = make_room()
    roof.show(outdoor=12.5)
    keys = {"outdoor": f"AI3 @ {roof.device.address}", "feedforward": ("outdoor_c",)}
    assert (await room.open(**keys)).observation.tolist() == [[23, 12.5]]


async def test_a_cancelled_write_cannot_undo_the_release(room):
    await room.open(timeout_s=0.1)
    room.device.loss = 1.0
    writing = asyncio.create_task(room.zone.write(np.array([0.5])))
    await asyncio.sleep(0.02)
    writing.cancel()
    room.device.loss = 0.0
    await room.plant.aclose()
    await asyncio.sleep(0.35)
    assert room.written[-1][2] is None and room.cooling.slots == EMPTY


async def test_a_small_change_that_was_lost_is_sent_again(room):
    await room.open(timeout_s=0.2, retries=4)
    await room.step(0.5)
    room.device.loss = 1.0
    await room.zone.write(np.array([0.7]))
    room.device.loss = 0.0
    assert (await room.zone.read()).applied[0, 0] == 0.5
    assert (await room.step(0.7)).applied[0, 0] == 0.7
