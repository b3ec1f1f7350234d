import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from marl import RunError, load
from marl.sim.batch import BatchEngine, run_jobs
from marl.wiring import build_job
from plant_adapters.linear.plant import LinearPlant
from plant_adapters.noise import chunk_steps

LEARNER = {"method": "zodpo", "episode_steps": 25, "radius": 0.05, "step_size": 1e-8}
ROOMS = load("four-zone").tables["plant"]
GRID = load("grid-1024").tables["plant"] | {"grid": [6, 7]}
FAULTS = {"loss": 0.1, "burst_loss": 0.1, "jitter_steps": 0.3, "downtime": 0.02}
COUPLED = {
    "plant": {
        "kind": "lti",
        "A": 0.5 * np.eye(3) + 0.2 * np.eye(3, k=1),
        "B": np.eye(3) + 0.1,
        "noise_cov": 0.02 * np.eye(3) + 0.01,
        "offset": [0.5, 0.2, -0.3],
        "target": [1, 0, -1],
        "x0": [3, 2, 1],
    },
    "agent": [
        {"observes": [1, 0], "controls": [2, 0], "Q": [[2, 1], [1, 3]], "R": [[1, 0.5], [0.5, 1]]},
        {"observes": [2], "controls": [1], "cost_states": [0, 2], "Q": np.ones((2, 2)), "R": [[1]]},
    ],
    "network": {"edges": [[0, 1]]},
}


class Stepwise(LinearPlant):
    """The same plant, which the engine must now step from Python."""


def job_of(tables=None, seed=0, **learner):
    tables = {"plant": ROOMS, "faults": FAULTS, **(tables or {}), "learner": LEARNER | learner}
    return build_job(load(tables), seed)


def stepwise(job):
    job.plant.__class__ = Stepwise
    return job


def run(job, *stops):
    with closing(BatchEngine(job)) as engine:
        for steps in stops:
            engine.run_until(steps)
        return engine.snapshot()


def assert_same(found, expected, rtol=0):
    for name in ("steps", "gain", "bias", "cost_sum", "valid_steps", "link_arrivals"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=rtol)
    for ours, theirs in zip(found.readings, expected.readings, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=rtol)
    assert (found.counters["skipped"] == expected.counters["skipped"]).all()


@pytest.mark.parametrize(
    ("tables", "learner"),
    [
        ({"plant": GRID}, {"reset_each_episode": True}),
        ({"plant": GRID, "faults": {}}, {"consensus": "plain"}),
        ({"plant": ROOMS | {"noise": 0}}, {}),
        ({"policy": {"integral": True, "screen": False}}, {"radius": 1e-4}),
        (COUPLED, {}),
    ],
    ids=["bands", "perfect", "noiseless", "integral", "coupled"],
)
def test_the_fused_loop_steps_as_the_plant_does(tables, learner):
    fused = run(job_of(tables, **learner), 300)
    assert_same(fused, run(stepwise(job_of(tables, **learner)), 300), rtol=1e-9)
    assert fused.counters["updates"].any()


def test_the_fused_loop_honours_limits_changes_and_the_end_of_a_chunk_of_noise():
    def changing():
        job = job_of()
        plant = job.plant
        plant.changes = {77: plant.model.offset + 1}
        plant.zones = [replace(z, low=z.bias - 0.1, high=z.bias + 0.2) for z in plant.zones]
        return replace(job, team=replace(job.team, zones=plant.zones))

    steps = chunk_steps(4) + 10
    assert_same(run(changing(), steps), run(stepwise(changing()), steps), rtol=1e-9)


def test_how_a_run_is_cut_up_changes_nothing():
    assert_same(run(job_of(), 0, 1, 2, 26, 4095, 4097, 9000), run(job_of(), 9000))


@pytest.mark.parametrize("path", [lambda job: job, stepwise], ids=["fused", "stepwise"])
def test_a_restored_run_goes_on_exactly(path):
    first, second = BatchEngine(path(job_of())), BatchEngine(path(job_of()))
    first.run_until(137)
    second.restore(first.save())
    assert_same(second.snapshot(), first.snapshot())
    second.run_until(400)
    assert_same(second.snapshot(), run(path(job_of()), 400))


def test_the_state_of_another_job_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        BatchEngine(job_of()).restore(BatchEngine(job_of({"plant": GRID})).save())


@pytest.mark.parametrize("path", [lambda job: job, stepwise], ids=["fused", "stepwise"])
def test_divergence_ends_the_run_at_once(path):
    engine = BatchEngine(path(job_of(step_size=1.0)))
    with pytest.raises(RunError, match=r"diverged at step \d+: the cost of zone-\d"):
        engine.run_until(10**12)
    assert engine.snapshot().steps < 1000


def test_stop_from_another_thread_ends_only_the_call_under_way():
    engine = BatchEngine(job_of(step_size=0))
    threading.Timer(0.05, engine.stop).start()
    engine.run_until(10**12)
    steps = engine.snapshot().steps + 5
    engine.run_until(steps)
    assert engine.snapshot().steps == steps


def test_many_jobs_give_what_each_gives_alone_and_one_that_diverges_spoils_no_other():
    *found, diverged = run_jobs([*(job_of(seed=s) for s in range(3)), job_of(step_size=1.0)], 5000)
    for seed, snapshot in enumerate(found):
        assert_same(snapshot, run(job_of(seed=seed), 5000))
    assert isinstance(diverged, RunError) and (found[0].gain != found[1].gain).all()
