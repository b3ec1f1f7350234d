"""A learner in plain NumPy, whose policy has a memory and reads the clock."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import marl
from marl.core.learner import Learner, Method
from marl.core.policy import loaded
from marl.core.random import normals, purpose, stream
from plant_adapters.interface import Readings, ZoneSpec

PROBE = purpose("test probe")
FAULTS = {"faults.loss": 0.2, "faults.downtime": 0.05, "faults.downtime_steps": 3}


class Rooms:
    """Three rooms whose cost is least when the input is the hour of the day."""

    edges, dt_s = ((0, 1), (1, 2)), 3600
    zones = tuple(ZoneSpec.of(name, ["y"], ["u"]) for name in "abc")

    def start(self, seed):
        self.hours = 0
        return Readings.blank(self.zones)._replace(local_time_s=np.zeros(1))

    def step(self, inputs):
        cost = (inputs[:, 0] - self.hours % 24) ** 2
        self.hours += 1
        return Readings(inputs, cost, inputs, np.ones(3, bool), np.array([3600.0 * self.hours]))

    def close(self):
        pass


class State(NamedTuple):
    by_hour: np.ndarray  # (n, 24)
    probe: np.ndarray  # (n,)
    updates: np.ndarray


def hour_of(readings):
    return int(readings.local_time_s[0] // 3600) % 24


def apply(block, state, tick, readings, inputs):
    inputs[:, 0] = state.by_hour[:, hour_of(readings)]


def act(block, state, tick, readings, inputs):
    state.probe[:] = 0.1 * readings.valid * normals(stream(block.seed, PROBE, block.ids, tick), 0)
    apply(block, state, tick, readings, inputs)
    inputs[:, 0] -= abs(state.probe)


def emit(block, state, tick, payload):
    payload[:] = state.by_hour


def advance(block, state, tick, readings, mail, arrived):
    """The best input is never below ours, so the cost tells it, and so may a neighbour."""
    best = readings.applied[:, 0] + np.linalg.norm(np.sqrt(readings.cost)[:, None], axis=1)
    hour = (hour_of(readings) - 1) % 24
    state.by_hour[:, hour] += readings.valid * 0.5 * (best - state.by_hour[:, hour])
    receiver = np.repeat(np.arange(len(best)), np.diff(block.link_start))
    np.maximum.at(state.by_hour, receiver[arrived], mail[block.link_row[arrived]] - 0.5)
    state.updates[:] += readings.valid


class ByHour(Method):
    def learner(self, team):
        def init(block):
            zones, n = [team.zones[i] for i in block.ids], len(block.ids)
            by_hour = np.array(loaded(zones, "by_hour", [np.zeros(24)] * n))
            return State(by_hour, np.zeros(n), np.zeros(n, np.int64))

        return Learner(
            width=24,
            init=init,
            act=act,
            emit=emit,
            advance=advance,
            policy=lambda s: (np.zeros((len(s.probe), 1, 1)), np.zeros((len(s.probe), 1))),
            counters=lambda state: {"updates": state.updates, "skipped": 0 * state.updates},
            default_steps=240,
            extras={"by_hour": lambda state, a: state.by_hour[a]},
            apply=apply,
        )


def tables(result):
    return np.array([agent.extras["by_hour"] for agent in result.agents])


def test_three_engines_agree():
    actors, virtual, batch = (
        tables(marl.run(Rooms(), method=ByHour, engine=engine, overrides=FAULTS))
        for engine in ("actors", "virtual", "batch")
    )
    np.testing.assert_allclose(actors, np.tile(np.arange(24), (3, 1)), atol=0.6)
    np.testing.assert_allclose(virtual, actors, rtol=1e-12)
    np.testing.assert_allclose(batch, actors, rtol=1e-12)


def test_its_policy_is_evaluated_frozen_and_serves_as_a_start(tmp_path):
    result = marl.run(Rooms(), method=ByHour, engine="batch", out=tmp_path)
    found = marl.evaluate(result, Rooms(), steps=48)
    assert found.policy.cost == pytest.approx(((tables(result) - np.arange(24)) ** 2).sum() / 24)
    assert found.baseline.cost == pytest.approx(3 * (np.arange(24) ** 2).mean())
    start = {"policy.start": str(tmp_path)}
    again = marl.run(Rooms(), method=ByHour, steps=0, overrides=start)
    np.testing.assert_array_equal(tables(again), tables(result))
    with pytest.raises(marl.InputError, match="zodpo cannot load this policy's 'by_hour'"):
        marl.run(Rooms(), method="zodpo", overrides=start)


def test_a_table_of_chances_is_evaluated_and_serves_as_a_start(tmp_path):
    result = marl.run("infection-line", engine="virtual", steps=400, out=tmp_path)
    assert marl.evaluate(tmp_path, steps=3000).policy.cost == pytest.approx(result.cost_after, 0.1)
    again = marl.run("infection-line", steps=0, overrides={"policy.start": str(tmp_path)})
    assert again.cost_before == pytest.approx(result.cost_after)


def test_the_batch_engine_needs_no_numba():
    script = """
import sys, marl, test_plain_learners as own
marl.run(own.Rooms(), method=own.ByHour, engine="batch")
assert "numba" not in sys.modules
sys.modules["numba"] = None
runs = [marl.run(method="zodpo", engine=e, steps=700, optimum=False) for e in ("batch", "virtual")]
assert abs(runs[0].cost_after / runs[1].cost_after - 1) < 1e-9 and runs[0].counters["updates"]
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)
