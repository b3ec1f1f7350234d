"""`marl run` on a real plant. A busy machine may skip ticks, and the tests allow for it."""

import json
import threading
from contextlib import closing

import numpy as np
import pytest
from runtime_toys import AVERAGING, House, Room

import marl
from marl import wiring
from marl.core.learner import Method
from marl.errors import InputError, RunError
from marl.runtime.clock import Clock, WallClockDriver
from marl.site.engine import HostEngine
from plant_adapters.interface import PlantError


class Averaging(Method):
    def learner(self, team):
        return AVERAGING


KEYS = {"learner.method": Averaging, "network.shape": "line"}


@pytest.fixture
def engine_for(tmp_path):
    def make(house, **keys):
        scenario = marl.load(house, {**KEYS, "run.steps": 3000, **keys})
        return closing(HostEngine(scenario, wiring.build_job(scenario, 0), tmp_path, resume=False))

    return make


def run_to(engine, done):
    """Take steps one by one until `done(snapshot)`."""
    for steps in range(engine.snapshot().steps + 1, 3000):
        engine.run_until(steps)
        if done(snapshot := engine.snapshot()):
            return snapshot
    pytest.fail("it never happened")


def test_agents_agree_over_a_live_plant(engine_for):
    house = House(3)
    with engine_for(house) as engine:
        snapshot = run_to(engine, lambda s: np.abs(s.bias - 1).max() < 1e-3)
    assert snapshot.cost_sum.tolist() == snapshot.valid_steps.tolist()
    assert house.closed == 1


def test_a_zone_that_never_answers_holds_up_no_other(engine_for):
    house = House(3)
    with engine_for(house) as engine:
        run_to(engine, lambda s: s.valid_steps.min() > 0)
        house.rooms[2].delay_s = 3600
        snapshot = run_to(engine, lambda s: s.valid_steps[0] > s.valid_steps[2] + 10)
    assert snapshot.link_arrivals[0] > snapshot.link_arrivals[2]
    assert house.closed == 1


def test_a_zone_that_is_slow_from_the_start_holds_up_no_other(engine_for):
    house = House(2)
    house.rooms[0].delay_s = 3600
    with engine_for(house) as engine:
        snapshot = run_to(engine, lambda s: s.valid_steps[1] > 3)
    assert house.rooms[0].writes == []
    assert not snapshot.readings.valid[0]


def test_a_zone_with_implausible_readings_is_handed_back_and_named(engine_for):
    house = House(2)
    with engine_for(house) as engine:
        run_to(engine, lambda s: s.valid_steps.min() > 30)
        house.rooms[0].value = 1e6
        snapshot = run_to(engine, lambda s: s.troubles)
        assert snapshot.troubles == [
            "zone-0 has a fault: its readings are far outside their usual range"
        ]
        assert (house.rooms[0].writes[-1], max(filter(None, house.rooms[0].writes))) == (None, 1)
        house.rooms[0].value = 1.0
        run_to(engine, lambda s: house.rooms[0].writes[-1] == 1)


def test_injected_loss_applies(engine_for):
    with engine_for(House(2), **{"faults.loss": 1.0}) as engine:
        assert not run_to(engine, lambda s: s.valid_steps.min() > 3).link_arrivals.any()


def test_stop_does_not_wait_for_a_long_step(engine_for):
    house = House(2, dt_s=3600)
    with engine_for(house) as engine:
        threading.Timer(0.1, engine.stop).start()
        engine.run_until(5)
        assert engine.snapshot().steps == 0
    assert house.closed == 1


def test_a_run_keeps_a_sites_files_and_resumes_and_is_reported_from_them(tmp_path):
    house = House(2, dt_s=0.05)
    first = marl.run(house, overrides=KEYS, steps=10, out=tmp_path)
    assert all(0 < len(room.writes) <= 10 for room in house.rooms)
    status = json.loads((tmp_path / "agent-zone-1" / "status.json").read_text())
    assert status["bias"] == first.agents[1].bias.tolist()
    again = marl.run(house, overrides=KEYS, steps=15, out=tmp_path, resume=True)
    assert (again.steps, house.closed) == (15, 2)
    assert again.counters["updates"] > first.counters["updates"]
    report = marl.make_report(again)
    assert report.facts[0] == "a site of 2 agents on 1 host"
    assert "resumed after" in report.tables["events.csv"]
    marl.run(house, overrides=KEYS, steps=3, out=tmp_path, overwrite=True)
    histories = tmp_path.glob("agent-zone-1/history.jsonl")  # none if a busy machine missed all 3
    assert sum(len(path.read_text().splitlines()) for path in histories) <= 3


def test_an_engine_that_only_simulates_is_refused(tmp_path):
    with pytest.raises(InputError, match="virtual engine only simulates"):
        marl.run(House(2), overrides=KEYS, engine="virtual", out=tmp_path)


def test_a_failing_zone_closes_the_plant(tmp_path):
    house = House(2)
    house.rooms[1].error = PlantError("on fire")
    with pytest.raises(RunError, match="on fire"):
        marl.run(house, overrides=KEYS, steps=10**6, out=tmp_path)
    assert house.closed == 1


def test_bad_settings_found_on_opening_are_bad_input_and_replace_nothing(tmp_path):
    class Misconfigured(House):
        async def open(self, index):
            raise ValueError("bind: the port is taken")

    marl.run(House(2), overrides=KEYS, steps=2, out=tmp_path)
    house, files = Misconfigured(2), sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="port is taken"):
        marl.run(house, overrides=KEYS, out=tmp_path, overwrite=True)
    assert (house.closed, sorted(tmp_path.rglob("*"))) == (1, files)


async def one_step(room, inputs, clock=None, on_jump=None):
    driver = WallClockDriver(room, clock or Clock(0.01, 0.0), on_jump or (lambda seconds: None))
    await driver.look()
    await driver.begin()
    return await driver.step(np.array([inputs]))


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
