"""The actors engine on a real plant. A busy machine may skip ticks, and the tests allow for it."""

import threading
from contextlib import closing

import numpy as np
import pytest
from runtime_toys import House, Room, toy_job

from marl.errors import InputError
from marl.runtime.clock import Clock, LiveSeat
from marl.sim.actors import ActorsEngine
from plant_adapters.interface import PlantError


def run_to(engine, done):
    """Take steps one by one until `done(snapshot)`."""
    for steps in range(engine.snapshot().steps + 1, 3000):
        engine.run_until(steps)
        if done(snapshot := engine.snapshot()):
            return snapshot
    pytest.fail("it never happened")


def test_agents_agree_over_a_live_plant_and_keep_to_the_step_limit():
    house = House(3)
    with closing(ActorsEngine(toy_job(house))) as engine:
        snapshot = run_to(engine, lambda s: np.abs(s.bias - 1).max() < 1e-3)
    assert all(0 < len(room.writes) <= snapshot.steps for room in house.rooms)
    assert snapshot.cost_sum.tolist() == snapshot.valid_steps.tolist()
    assert house.closed == 1


def test_a_zone_that_never_answers_holds_up_no_other():
    house = House(3)
    with closing(ActorsEngine(toy_job(house))) as engine:
        run_to(engine, lambda s: s.valid_steps.min() > 0)
        house.rooms[2].delay_s = 3600
        snapshot = run_to(engine, lambda s: s.valid_steps[0] > s.valid_steps[2] + 10)
    assert snapshot.link_arrivals[0] > snapshot.link_arrivals[2]
    assert house.closed == 1


def test_a_zone_that_is_slow_from_the_start_holds_up_no_other():
    house = House(2)
    house.rooms[0].delay_s = 3600
    with closing(ActorsEngine(toy_job(house))) as engine:
        snapshot = run_to(engine, lambda s: s.valid_steps[1] > 3)
    assert house.rooms[0].writes == []
    assert not snapshot.readings.valid[0]


def test_injected_loss_applies():
    with closing(ActorsEngine(toy_job(House(2), loss=1.0))) as engine:
        assert not run_to(engine, lambda s: s.valid_steps.min() > 3).link_arrivals.any()


def test_stop_does_not_wait_for_a_long_step():
    house = House(2, dt_s=3600)
    with closing(ActorsEngine(toy_job(house))) as engine:
        threading.Timer(0.1, engine.stop).start()
        engine.run_until(5)
        assert engine.snapshot().steps == 0
    assert house.closed == 1


def test_a_failing_zone_closes_the_plant():
    house = House(2)
    house.rooms[1].error = PlantError("on fire")
    engine = ActorsEngine(toy_job(house))
    with pytest.raises(PlantError, match="on fire"):
        engine.run_until(10**6)
    engine.close()
    assert house.closed == 1


def test_bad_settings_found_on_opening_are_bad_input():
    class Misconfigured(House):
        async def open(self, index):
            raise ValueError("bind: the port is taken")

    house = Misconfigured(2)
    with pytest.raises(InputError, match="port is taken"):
        ActorsEngine(toy_job(house)).run_until(1)
    assert house.closed == 1


async def one_step(room, inputs, clock=None, on_jump=None):
    seat = LiveSeat(room, clock or Clock(0.01, 0.0), on_jump or (lambda seconds: None))
    await seat.look()
    await seat.begin()
    return await seat.step(np.array([inputs]))


@pytest.mark.parametrize(
    ("value", "valid", "inputs", "written"),
    [
        (20.0, True, 0.5, 0.5),
        (999.0, False, 0.5, None),
        (np.nan, True, 0.5, None),
        (20.0, True, np.nan, None),
        (20.0, True, np.inf, None),
    ],
)
async def test_control_goes_back_on_a_bad_reading_or_input(value, valid, inputs, written):
    room = Room()
    room.value, room.valid = value, valid
    await one_step(room, inputs)
    assert room.writes == [written]


async def test_a_zone_that_guards_itself_keeps_getting_inputs():
    room = Room()
    room.valid, room.guards_itself = False, True
    await one_step(room, 0.5)
    await one_step(room, np.nan)
    assert room.writes == [0.5, None]


async def test_a_late_reading_teaches_nothing():
    room = Room()
    room.delay_s = 0.03
    assert not (await one_step(room, 0.5)).valid[0]


@pytest.mark.parametrize("jump_s", [3600.0, -3600.0])
async def test_a_clock_jump_is_told_and_neither_teaches_nor_prolongs_the_step(jump_s):
    clock, jumps = Clock(0.01, 0.0), []
    steady = clock.now_s

    class Jumping(Room):
        async def write(self, inputs):
            clock.now_s = lambda: steady() + jump_s

    assert not (await one_step(Jumping(), 0.5, clock, jumps.append)).valid[0]
    assert jumps == [pytest.approx(jump_s, abs=10)]
