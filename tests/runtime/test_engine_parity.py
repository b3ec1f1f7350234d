"""Every method gives the same numbers as actors, on the virtual network and compiled."""

import functools
from contextlib import closing
from pkgutil import resolve_name

import numpy as np
import pytest

from marl.errors import InputError
from marl.job import ENGINES
from marl.learners import METHODS, method_class
from marl.scenario import load
from marl.sim.actors import ActorsEngine
from marl.wiring import build_job

STEPS = 240

# Agents of unequal sizes, so that a block of one and a padded block of all differ in shape.
UNEQUAL = {
    "plant": {
        "kind": "lti",
        "A": [[0.6, 0.1, 0, 0], [0.1, 0.5, 0.1, 0], [0, 0.1, 0.7, 0.1], [0, 0, 0.1, 0.4]],
        "B": np.eye(4).tolist(),
        "noise_cov": (0.01 * np.eye(4)).tolist(),
        "offset": [0.5, 0.2, -0.3, 0.1],
    },
    "agent": [
        {"observes": [0, 1], "controls": [0, 1], "Q": np.eye(2), "R": 0.1 * np.eye(2)},
        {"observes": [2], "controls": [2], "Q": [[1.0]], "R": [[0.1]]},
        {"observes": [2, 3], "controls": [3], "Q": np.eye(2), "R": [[0.1]]},
    ],
    "network": {"edges": [[0, 1], [1, 2]]},
}
PLANTS = {
    "unequal": UNEQUAL,
    "wind-farm": {"plant": {"kind": "wind-farm", "rows": 2, "turbines_per_row": 2, "noise": 0.01}},
    "wireless": {"plant": {"kind": "wireless", "rows": 2, "columns": 2}},
}
QUICK = {"episode_steps": 20, "step_size": 1e-4}  # for the methods with long episodes
FAULTS = {
    "perfect": {},
    "loss": {"loss": 0.3},
    "everything": {
        "loss": 0.05,
        "burst_loss": 0.05,
        "burst_steps": 3,
        "delay_steps": 0.2,
        "jitter_steps": 0.3,
        "reorder": 0.05,
        "duplicate": 0.3,
        "link": [{"sender": 0, "receiver": 1, "loss": 0.4}],
        "partition": [{"groups": [[0]], "start": 60, "end": 75}],
        "crash": [{"agent": 1, "start": 100, "end": 125}],
    },
}


def job(plant, method, faults):
    quick = QUICK if QUICK.keys() <= method_class(method).model_fields.keys() else {}
    tables = PLANTS[plant] | {"learner": {"method": method, **quick}, "faults": FAULTS[faults]}
    return build_job(load(tables), seed=7)


@functools.cache
def plant_for(method):
    """The first plant that the method accepts."""
    refusals = []
    for plant in PLANTS:
        try:
            job(plant, method, "perfect")
        except InputError as refusal:
            refusals.append(str(refusal))
        else:
            return plant
    pytest.fail(f"add a plant that suits {method}: {refusals}")


def run(engine, job, stops=(STEPS,)):
    with closing(resolve_name(ENGINES[engine])(job)) as running:
        for steps in stops:
            running.run_until(steps)
        return running.snapshot()


def assert_same(ours, theirs):
    assert ours.steps == theirs.steps
    for name in ("gain", "bias", "cost_sum", "valid_steps", "link_arrivals"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), 1e-9, 1e-9, True, name
        )
    np.testing.assert_equal(dict(ours.counters), dict(theirs.counters))
    assert ours.extras.keys() == theirs.extras.keys()
    for name, tables in ours.extras.items():
        for table, other in zip(tables, theirs.extras[name], strict=True):
            np.testing.assert_allclose(table, other, 1e-9, 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_three_engines_agree(method):
    plant = plant_for(method)
    for faults in FAULTS:
        actors = run("actors", job(plant, method, faults), stops=(1, 50, 51, STEPS))
        assert actors.counters["updates"].sum() > 0, "a run that learns nothing proves nothing"
        assert_same(actors, run("virtual", job(plant, method, faults)))
        assert_same(actors, run("batch", job(plant, method, faults)))


@pytest.mark.parametrize("method", METHODS)
def test_a_restored_engine_goes_on_exactly(method):
    make = functools.partial(job, plant_for(method), method, "everything")
    with closing(ActorsEngine(make())) as first:
        first.run_until(110)
        saved = first.save()
        first.run_until(STEPS)
        whole = first.snapshot()
    with closing(ActorsEngine(make())) as second:
        second.restore(saved)
        second.run_until(STEPS)
        assert_same(whole, second.snapshot())


def test_encrypted_tcp_changes_nothing():
    with closing(ActorsEngine(job("unequal", "zodpo", "loss"), encrypted=True)) as engine:
        engine.run_until(STEPS)
        assert_same(engine.snapshot(), run("virtual", job("unequal", "zodpo", "loss")))
