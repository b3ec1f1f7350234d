"""A run that does harm, or fails, says so and leaves a way back."""

import os

import numpy as np
import pytest
from commands import run_marl

import marl
from marl import analysis
from marl.learners.zodpo import Zodpo
from marl.wiring import build_plant

# x' = 0.5 x + u + w, whose cost without control is 1 / (1 − 0.25).
ONE_STATE = {
    "plant": {"kind": "lti", "A": [[0.5]], "B": [[1]], "noise_cov": 1},
    "agent": [{"observes": [0], "controls": [0], "Q": 1, "R": 1}],
}


class Scripted(Zodpo):
    """Recommends and applies each of `gains` for 50 steps."""

    gains: list[float]
    exits_with_seed: int | None = None

    def learner(self, team):
        def act(block, state, tick, readings, inputs):
            if block.seed == self.exits_with_seed:
                os._exit(1)
            state.policy[:, :, 0] = self.gains[tick // 50]
            inputs[:] = state.policy[:, :, 0] * readings.observation

        base = vars(super().learner(team))
        return marl.core.learner.Learner(**base | {"act": act, "advance": lambda *_: None})


def run(gains, tables=ONE_STATE, **options):
    options = {"steps": 50 * len(gains), "engine": "batch"} | options
    return marl.run(tables, method=Scripted, overrides={"learner.gains": gains}, **options)


def limited(limit):
    return ONE_STATE | {"agent": [ONE_STATE["agent"][0] | {"low": -limit, "high": limit}]}


def test_a_run_that_ends_worse_says_so_and_keeps_its_last_good_policy(tmp_path):
    assert run([0, 0.05]).status == "finished"  # 7.8% worse
    with pytest.warns(UserWarning, match="WORSE"):
        result = run([-0.2, 0.1], out=tmp_path)  # 18% worse
    assert result.status == "worse" and "last-good.json" in result.summary()
    assert "worse" in marl.make_report(tmp_path).facts
    start = {"policy.start": str(tmp_path / "last-good.json")}
    assert marl.run(ONE_STATE, method="zodpo", steps=0, overrides=start).gains[0] == -0.2


def test_the_command_exits_with_3_after_a_run_that_ends_worse(tmp_path):
    keys = "--set learner.step_size=1e-4 --set learner.episode_steps=20 --steps 40 --seed 0"
    done = run_marl("run", "four-zone-zodpo", *keys.split(), "--out", tmp_path)
    assert done.returncode == 3 and "WORSE" in done.stdout


@pytest.mark.parametrize("tables", [ONE_STATE, limited(100)], ids=["exact", "limited"])
def test_a_policy_that_was_unstable_on_the_way_is_reported(tables):
    result = run([0, 0.51, -0.2], tables)
    assert (result.status, result.first_unstable_step) == ("finished", 51)
    assert "unstable, at step 51" in result.summary()
    assert run([0, -0.2], tables).first_unstable_step is None


@pytest.mark.parametrize("tables", [ONE_STATE, limited(100)], ids=["exact", "limited"])
def test_a_failed_run_names_its_last_good_policy(tables, tmp_path):
    with pytest.raises(marl.RunError, match=r"diverged.*last good policy.*last-good.json") as found:
        run([0, -0.2, -0.2, 0.9], tables, out=tmp_path)
    assert found.value.last_good.gains[0] == -0.2
    assert not (tmp_path / "result.json").exists()


def test_under_limits_the_costs_are_those_of_the_policies_and_not_of_their_probes():
    model = build_plant(marl.load(ONE_STATE)).model
    result = marl.run(limited(30), method="local-q", engine="virtual", steps=100)
    assert result.cost_basis == "simulated" and result.running_cost > 1.2 * result.cost_before
    assert result.cost_before == pytest.approx(4 / 3)
    assert result.cost_after == pytest.approx(
        analysis.cost(model, result.gains, result.biases), 0.03
    )


def test_a_sweep_counts_worse_runs_and_outlives_any_failure():
    vary = {"learner.gains": [[0, -0.2], [0, 0.1], [0, 0.9], [0]]}  # the last is too short
    keys = {"learner.gains": [], "learner.exits_with_seed": 1}
    found = marl.sweep(
        ONE_STATE, vary, method=Scripted, overrides=keys, steps=100, seeds=2, workers=2
    )
    statuses = np.reshape([row["status"] for row in found.rows], (4, 2))
    assert statuses[:, 0].tolist() == ["finished", "worse", "failed", "failed"]
    assert found.rows[6]["error"].startswith("IndexError")
    assert all("died" in row["error"] for row in found.rows[1::2])
    assert [band.worse for band in found.bands()] == [0, 1, 0, 0]
