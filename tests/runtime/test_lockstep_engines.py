"""The actors and virtual engines on simulated plants."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runtime_toys import AVERAGING, Idle, toy_job

from marl.errors import InputError
from marl.sim.actors import MAX_AGENTS, ActorsEngine
from marl.sim.virtual import VirtualEngine
from plant_adapters.interface import PlantError

both = pytest.mark.parametrize("engine", [ActorsEngine, VirtualEngine])


def finish(engine, job, steps):
    with closing(engine(job)) as running:
        running.run_until(steps)
        return running.snapshot()


@st.composite
def connected_graphs(draw):
    n = draw(st.integers(2, 6))
    tree = {(draw(st.integers(0, i - 1)), i) for i in range(1, n)}
    pairs = [(a, b) for b in range(n) for a in range(b)]
    return n, sorted(tree | draw(st.sets(st.sampled_from(pairs), max_size=3)))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(connected_graphs(), st.floats(0, 0.4), st.floats(0, 0.5), st.integers(0, 99))
def test_consensus_is_exact_through_the_real_inboxes(graph, loss, jitter, seed):
    n, edges = graph
    faults = {"loss": loss, "jitter_steps": jitter, "duplicate": 0.3, "reorder": 0.1}
    faults["crash"] = [{"agent": 0, "start": 5, "end": 30}]
    snapshot = finish(VirtualEngine, toy_job(Idle(n), edges, seed=seed, **faults), 700)
    np.testing.assert_allclose(snapshot.bias, (n - 1) / 2, atol=1e-6)


@both
@pytest.mark.parametrize("faults", [{"loss": 1.0}, {"delay_steps": 5.0}, {"downtime": 1.0}])
def test_nothing_hangs_when_nothing_arrives(engine, faults):
    snapshot = finish(engine, toy_job(Idle(3), **faults), 200)
    assert snapshot.steps == 200
    assert not snapshot.link_arrivals.any()


@both
def test_one_agent_alone(engine):
    assert finish(engine, toy_job(Idle(1)), 5).counters["updates"].tolist() == [5]


@both
def test_a_down_agent_gets_no_valid_readings(engine):
    job = toy_job(Idle(3), crash=[{"agent": 2, "start": 3, "end": 7}])
    snapshot = finish(engine, job, 10)
    assert snapshot.counters["updates"].tolist() == [10, 10, 6]
    assert snapshot.link_arrivals.tolist() == [10, 10, 6, 6]


def test_the_virtual_network_really_delivers_late_and_twice():
    with closing(VirtualEngine(toy_job(Idle(2), duplicate=1.0))) as engine:
        engine.run_until(50)
        assert engine.dropped() == {"repeated": 100}
    with closing(VirtualEngine(toy_job(Idle(2), reorder=1.0))) as engine:
        engine.run_until(50)
        assert engine.dropped() == {"stale": 96}


def test_virtual_time_is_as_exact_after_a_thousand_years():
    start = 1000 * 365 * 288
    with closing(VirtualEngine(toy_job(Idle(2), delay_steps=1 - 1e-12))) as engine:
        engine.restore(engine.save() | {"steps": np.array(start)})
        engine.run_until(start + 20)
        assert engine.snapshot().link_arrivals.tolist() == [20, 20]


@both
async def test_it_runs_inside_a_running_loop(engine):
    assert finish(engine, toy_job(Idle(2)), 3).steps == 3


@both
def test_stop_ends_on_a_whole_step_and_the_run_can_go_on(engine):
    plant = Idle(3, lambda step: running.stop() if step == 7 else None)
    with closing(engine(toy_job(plant))) as running:
        running.run_until(10**9)
        assert running.snapshot().counters["updates"].tolist() == [7, 7, 7]
        running.run_until(9)
        assert running.snapshot().steps == plant.steps == 9
    assert plant.closed


def test_ctrl_c_leaves_a_whole_step():
    plant = Idle(3, lambda step: os.kill(os.getpid(), signal.SIGINT) if step == 200 else None)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with closing(ActorsEngine(toy_job(plant))) as engine:
            with pytest.raises(KeyboardInterrupt):
                engine.run_until(10**9)
            assert engine.snapshot().counters["updates"].tolist() == [plant.steps] * 3
    finally:
        signal.signal(signal.SIGINT, before)


def fail(*arguments):
    raise PlantError("broken")


@both
@pytest.mark.parametrize("part", ["plant", "act", "advance"])
def test_a_failure_is_raised_and_closes_the_plant(engine, part):
    plant = Idle(3, fail) if part == "plant" else Idle(3)
    learner = AVERAGING if part == "plant" else replace(AVERAGING, **{part: fail})
    with pytest.raises(PlantError, match="broken"):
        engine(toy_job(plant, learner=learner)).run_until(5)
    assert plant.closed


def test_a_hub_with_hundreds_of_spokes_hears_them_all():
    job = toy_job(Idle(300), [(0, i) for i in range(1, 300)])
    assert (finish(ActorsEngine, job, 3).link_arrivals == 3).all()


@pytest.mark.parametrize(("hard", "said"), [(4096, "ran 2"), (256, "ulimit -n")])
def test_a_low_limit_on_open_files_is_raised_or_explained(hard, said):
    code = f"""
import resource
from runtime_toys import *
from marl.errors import RunError
from marl.sim.actors import ActorsEngine
resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard}))
try:
    engine = ActorsEngine(toy_job(Idle(600)))
    engine.run_until(2)
    print("ran", engine.snapshot().link_arrivals.min())
except RunError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        timeout=120,
    )
    assert said in done.stdout.decode(), done.stderr


def test_jobs_that_an_engine_cannot_run_are_refused():
    with pytest.raises(InputError, match="batch engine"):
        ActorsEngine(toy_job(Idle(MAX_AGENTS + 1)))
