"""A plant with sensors, a cross term and an agent with no input, from scenario to report."""

import numpy as np
import pytest

import marl
from marl.interop import parallel_env, to_scipy
from marl.site.bundle import Bundle
from marl.site.bundling import write_bundles

TABLES = {
    "plant": {
        "kind": "lti",
        "A": [[0.7, 0.1, 0], [0.1, 0.6, 0.1], [0, 0.1, 0.65]],
        "B": [[1, 0], [0, 0], [0, 1]],
        "C": [[1, 0.2, 0], [0, 1, 0], [0, 0, 2]],
        "noise_cov": 0.1,
        "sensor_cov": 0.02,
        "offset": 0.5,
    },
    "agent": [
        {"observes": [0], "controls": [0], "cost_states": [0], "Q": 1, "R": 0.5, "N": 0.2},
        {"observes": [1], "controls": [], "Q": 2},
        {"observes": [2], "controls": [1], "Q": 0.3, "R": 0.5},
    ],
    "learner": {"input_scale": 0.5, "settle_steps": 4},
}
ZODPO = {"learner.radius": 0.1, "learner.step_size": 1e-5, "learner.episode_steps": 40}


@pytest.mark.parametrize("method", ["local-models", "local-q", "zodpo"])
def test_every_engine_learns_the_same_better_policy(method):
    overrides = {"faults.loss": 0.1} | (ZODPO if method == "zodpo" else {})
    first, *others = (
        marl.run(TABLES, method=method, steps=300, engine=engine, overrides=overrides)
        for engine in ("actors", "virtual", "batch")
    )
    longer = (
        marl.run(TABLES, method=method, steps=40_000, engine="batch", overrides=overrides)
        if method == "zodpo"
        else first
    )
    assert longer.optimum < longer.cost_after < 0.5 * longer.cost_before
    assert [gain.shape for gain in first.gains] == [(1, 1), (0, 1), (1, 1)]
    for other in others:
        for ours, theirs in zip(first.agents, other.agents, strict=True):
            np.testing.assert_allclose(ours.gain, theirs.gain, atol=1e-8)
            np.testing.assert_allclose(ours.bias, theirs.bias, atol=1e-8)


def test_its_result_can_be_evaluated_reported_and_started_from(tmp_path):
    result = marl.run(TABLES, steps=300, engine="virtual", out=tmp_path / "run")
    evaluation = marl.evaluate(result, scenario=TABLES, steps=4000)
    assert evaluation.policy.cost == pytest.approx(result.cost_after, rel=0.1)
    marl.make_report(result, scenario=TABLES).save(tmp_path / "report")
    assert "could not be" not in (tmp_path / "report" / "report.html").read_text("utf-8")
    again = marl.run(TABLES, steps=0, overrides={"policy.start": str(tmp_path / "run")})
    assert again.cost_before == pytest.approx(result.cost_after)
    assert max(abs(np.linalg.eigvals(to_scipy(TABLES, result.gains, result.biases).A))) < 1


def test_it_can_be_bundled_and_played_as_an_environment(tmp_path):
    write_bundles(marl.load(TABLES), None, tmp_path)
    assert Bundle.read(tmp_path / "host-1").team.zones[1].gain.shape == (0, 1)
    env = parallel_env(TABLES)
    env.reset(seed=0)
    _, rewards, *_ = env.step({"agent-0": [1.0], "agent-1": [], "agent-2": [0.0]})
    assert list(rewards.values()) == [-0.5, 0, 0]
