"""Agents that do not communicate. The contract of every learner is tested with the others."""

import numpy as np

import marl
from marl.sim.batch import run_jobs
from marl.wiring import build_job


def end_of(source, method, steps=200, **keys):
    (end,) = run_jobs([build_job(marl.load(source, {"learner.method": method, **keys}), 0)], steps)
    return end


def test_the_network_makes_no_difference():
    usual = end_of("four-zone", "independent")
    other = end_of("four-zone", "independent", **{"network.shape": "star", "faults.loss": 0.9})
    assert usual.bias.all()
    assert np.array_equal(usual.gain, other.gain) and np.array_equal(usual.bias, other.bias)


def test_on_zones_that_do_not_touch_each_learns_as_it_would_alone():
    def tables(decays):
        plant = {"kind": "lti", "A": np.diag(decays), "B": np.eye(len(decays)), "noise_cov": 0.1}
        agents = [{"observes": [i], "controls": [i], "Q": 1, "R": 1} for i in range(len(decays))]
        learner = {"input_scale": 0.3, "settle_steps": 4}
        return {"plant": plant, "agent": agents, "learner": learner, "network": {"shape": "line"}}

    decays = np.array([0.9, 0.5, 0.7])
    to_go = (
        decays**2 + np.sqrt(decays**4 + 4)
    ) / 2  # the scalar Riccati equation, for b = q = r = 1
    end = end_of(tables(decays), "independent", 1_500)
    np.testing.assert_allclose(end.gain.ravel(), -decays * to_go / (1 + to_go), atol=0.1)
