"""One zone's broken meter or sensor teaches no one, and a plant that has changed is believed."""

from contextlib import closing
from pkgutil import resolve_name

import numpy as np
import pytest
from broken_meters import FAULTS, Broken, broken
from method_plants import LEARNERS, tables_for

import marl
from marl import analysis
from marl.core.screen import judge, new_screen
from marl.sim.job import ENGINES
from marl.wiring import build_job, build_plant
from plant_adapters.interface import Readings, ZoneSpec

BEST = 4.46031  # of four-zone


def snapshot_of(job, steps, engine="batch"):
    with closing(resolve_name(ENGINES[engine])(job)) as running:
        running.run_until(steps)
        return running.snapshot()


def doubts(costs, observations=None, inputs=None):
    """Which of one zone's samples the screen withholds."""
    screen, found = new_screen([ZoneSpec.of("a", ["y"], ["u"])], 10), []
    others = (np.zeros(len(costs)) if x is None else x for x in (observations, inputs))
    for cost, y, u in zip(costs, *others, strict=True):
        readings = Readings(np.array([[y]]), np.array([cost]), np.array([[u]]), np.ones(1, bool))
        found.append(judge(screen, readings))
    return np.array(found)


@pytest.mark.parametrize(
    ("fault", "steps", "share"),
    [
        ("meter", range(100), 0.3),
        ("meter", range(600, 900), 0.3),
        ("scaled meter", range(50, 350), 1),
        ("hot sensor", range(300), 0.3),
        ("hot sensor", range(600, 900), 1),
    ],
)
def test_after_a_passing_fault_four_zones_end_near_the_optimum(fault, steps, share):
    for seed in range(3):
        job = build_job(marl.load("four-zone", {"learner.method": "local-q"}), seed)
        end = snapshot_of(broken(job, FAULTS[fault], steps, share), 1500)
        assert analysis.cost(job.plant.model, list(end.gain), list(end.bias)) < 1.05 * BEST
        assert np.flatnonzero(end.implausible).tolist() == [1]


@pytest.mark.parametrize("method", LEARNERS)
def test_what_a_broken_meter_reads_changes_nothing_on_any_engine(method):
    def end(value, engine):
        job = build_job(marl.load(tables_for(method, episode_steps=20)), 7)
        fault = (lambda observation, cost: (observation, value)), range(110, 160), 0.3
        return snapshot_of(broken(job, *fault), 200, engine)

    first, second = end(4e6, "virtual"), end(-9e9, "batch")
    if method == "optimal-start":  # which never reads the cost, so nothing is withheld from it
        np.testing.assert_equal(dict(first.extras), dict(second.extras))
        return
    assert first.implausible[1] == second.implausible[1] > 5
    for name in ("gain", "bias", "cost_sum", "valid_steps"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), 1e-9, 1e-9)


def test_the_zone_is_reported_unless_the_screen_is_off():
    def run(**keys):
        plant = Broken(build_plant(marl.load("four-zone")), FAULTS["meter"], range(50, 150), 0.3)
        options = {"method": "zodpo", "engine": "virtual", "steps": 200, "overrides": keys}
        return marl.run(plant, **options), plant

    result, plant = run()
    assert result.implausible == {"zone-1": plant.faults}
    assert f"zone-1 gave {plant.faults} implausible readings" in result.summary()
    assert result.running_cost < 1000 < run(**{"policy.screen": False})[0].running_cost


def test_noise_of_any_size_is_believed():
    random = np.random.default_rng(0)
    for size in 10.0 ** random.uniform(-9, 9, 60):
        y, u = size * random.normal(size=(2, 150))
        assert not doubts(y**2, y, u).any()


def test_a_drop_to_zero_is_withheld_though_the_room_has_ranged_widely():
    random = np.random.default_rng(0)
    y = 22 + 6 * np.sin(np.arange(600) / 30) + random.normal(0, 0.1, 600)
    dropped = (np.arange(600) > 200) & (random.random(600) < 0.1)
    found = doubts(np.ones(600), np.where(dropped, 0.0, y))
    assert (found == dropped | np.roll(dropped, 1)).all()


def test_slow_signals_are_believed_also_after_a_gap():
    random = np.random.default_rng(1)
    for _ in range(20):
        screen = new_screen([ZoneSpec.of("a", ["y"], ["u"])], 10)
        for step, y in enumerate(random.normal(size=600).cumsum()):
            valid = np.array([not 300 <= step < 400])
            assert not judge(screen, Readings(np.array([[y]]), np.ones(1), np.zeros((1, 1)), valid))


def test_a_lasting_change_is_believed_but_a_stuck_meter_never():
    noise = np.random.default_rng(0).uniform(1, 2, 1000)
    before = np.arange(1000) < 200
    changed = doubts(np.where(before, noise, 1000 * noise))
    assert changed[200:250].all() and not changed[400:].any()
    assert doubts(np.where(before, noise, 1000))[200:].all()


def test_a_jump_that_the_input_explains_is_believed():
    u = np.random.default_rng(0).uniform(1, 2, 300) * np.where(np.arange(300) < 200, 1, 1000)
    assert not doubts(u**2, u, u).any()
