"""Every method gives the same numbers as actors, on the virtual network and compiled."""

import functools
from contextlib import closing
from pkgutil import resolve_name

import numpy as np
import pytest
from method_plants import LEARNERS, tables_for

from marl.scenario import load
from marl.sim.actors import ActorsEngine
from marl.sim.job import ENGINES
from marl.wiring import build_job

STEPS = 240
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


def job(method, faults):
    tables = tables_for(method, episode_steps=20) | {"faults": FAULTS[faults]}
    return build_job(load(tables), seed=7)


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


@pytest.mark.parametrize("method", LEARNERS)
def test_three_engines_agree(method):
    for faults in FAULTS:
        actors = run("actors", job(method, faults), stops=(1, 50, 51, STEPS))
        assert actors.counters["updates"].sum() > 0, "a run that learns nothing proves nothing"
        assert_same(actors, run("virtual", job(method, faults)))
        assert_same(actors, run("batch", job(method, faults)))


@pytest.mark.parametrize("method", LEARNERS)
def test_a_restored_engine_goes_on_exactly(method):
    make = functools.partial(job, method, "everything")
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
    with closing(ActorsEngine(job("zodpo", "loss"), encrypted=True)) as engine:
        engine.run_until(STEPS)
        assert_same(engine.snapshot(), run("virtual", job("zodpo", "loss")))
