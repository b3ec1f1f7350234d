"""Both methods for static objectives, on problems whose answers are known."""

import json

import numpy as np
import pytest
from networked_rig import Rig

import marl
from marl.errors import InputError, RunError
from marl.scenario import load
from marl.wiring import build_job

WANTED = np.array([1.0, -2.0, 0.5, 3.0])
RING = np.eye(4) - np.roll(np.eye(4), 1, axis=0)
BEST = np.linalg.solve(np.eye(4) + RING.T @ RING, WANTED)
LEARNERS = {"slope-tracking": {}, "zfo": {"method": "zfo", "step_size": 0.02, "radius": 0.1}}


def springs(x):
    return (x - WANTED) ** 2 + (RING @ x) ** 2


def problem(method="slope-tracking", **keys):
    plant = {"kind": "objective", "costs": springs, "start": [0] * 4, "low": -5, "high": 5}
    return {"plant": plant | keys, "learner": LEARNERS[method]}


def test_the_published_step_pairs_each_quotient_with_the_probe_of_its_own_time():
    rig = Rig(problem("zfo") | {"network": {"edges": [[0, 1], [1, 2], [2, 3]]}}).run(12)
    before = rig.x.copy()
    plus, minus = np.array(rig.run(2).inputs).reshape(-1, 2, 4).transpose(1, 0, 2)
    z = (plus - minus) / 0.2
    quotients = np.array([springs(p) - springs(m) for p, m in zip(plus, minus, strict=True)]) / 0.2
    for i in range(4):
        # A quotient crosses two links during each later pair.
        times = [6 - (abs(i - j) + 1) // 2 for j in range(4)]
        gradient = np.mean([quotients[t, j] * z[t, i] for j, t in enumerate(times)])
        assert rig.x[i] == pytest.approx(before[i] - 0.02 * gradient)


@pytest.mark.parametrize("loss", [0, 0.3])
def test_the_default_finds_the_team_optimum(loss):
    assert Rig(problem()).run(700, loss).x == pytest.approx(BEST, abs=5e-3)


@pytest.mark.parametrize("method", LEARNERS)
def test_probes_stay_feasible_when_the_optimum_is_on_a_limit(method):
    tables = problem(method, costs=lambda x: (x - WANTED) ** 2, low=-1, high=2)
    rig = Rig(tables).run(1200)
    assert np.min(rig.inputs) >= -1 and np.max(rig.inputs) <= 2
    assert rig.x == pytest.approx([1, -1, 0.5, 2], abs=0.25 if method == "zfo" else 0.01)


@pytest.mark.parametrize("method", LEARNERS)
def test_agents_that_hear_nobody_stay_put(method):
    rig = Rig(problem(method)).run(100, loss=1.0)
    assert not rig.x.any()
    assert (rig.state.skipped == 50).all()


@pytest.mark.parametrize("method", LEARNERS)
def test_an_agent_with_invalid_readings_neither_probes_nor_learns(method):
    rig = Rig(problem(method), first_tick=10**9 + 1).run(41).run(2, away=[2])
    held, updates = rig.x.copy(), rig.state.updates[2]
    rig.run(100, away=[2])
    assert np.ptp(np.array(rig.inputs)[-100:, 2]) == 0
    assert rig.x[2] == held[2] and rig.state.updates[2] == updates
    assert (rig.x != held).sum() == 3
    assert rig.run(800).x == pytest.approx(BEST, abs=0.4 if method == "zfo" else 0.01)


def test_the_default_takes_the_same_path_in_any_units():
    scale, shift = np.array([1e-6, 1.0, 300.0, 1e5]), np.array([0, 273.0, -5.0, 0])
    tables = problem(
        costs=lambda x: 1e9 * (springs((x - shift) / scale) + 7),
        start=shift,
        low=shift - 5 * scale,
        high=shift + 5 * scale,
    )
    assert (Rig(tables).run(150).x - shift) / scale == pytest.approx(Rig(problem()).run(150).x)


def test_the_default_averages_noise_away():
    assert Rig(problem(noise=0.5)).run(1500).x == pytest.approx(BEST, abs=0.15)


def test_the_default_travels_far_without_limits():
    goal = np.array([400.0, -3.0])
    rig = Rig(problem(costs=lambda x: (x[::-1] - goal) ** 2, start=[0, 0], low=None, high=None))
    assert rig.run(2000).x[::-1] == pytest.approx(goal, rel=0.01)


def test_the_default_follows_a_change_long_after_it_has_settled():
    shift = np.zeros(4)
    rig = Rig(problem(costs=lambda x: springs(x - shift), start=[0] * 4)).run(1200)
    shift[:] = 1.0, -1.0, 0.0, 2.0
    assert rig.run(1200).x == pytest.approx(BEST + shift, abs=0.05)


def test_the_default_passes_99_percent_on_the_built_in_farm_within_200_steps():
    rig = Rig("wind-farm").run(200)
    assert rig.job.plant.power_mw(rig.x).sum() > 0.99 * rig.job.plant.best_power_mw


def test_a_run_writes_an_empty_gain_and_the_induction_factor(tmp_path):
    tables = {"plant": {"kind": "wind-farm", "rows": 1, "turbines_per_row": 2}}
    result = marl.run(tables, steps=200, out=tmp_path)
    first, last = json.loads((tmp_path / "result.json").read_text())["agents"]
    assert first["gain"] == []
    assert first["bias"][0] < 0.28 and last["bias"] == pytest.approx([1 / 3], abs=0.02)
    assert result.figures["share_of_best_power"] > 0.999


def test_agents_may_have_their_own_functions_and_unequal_sizes():
    costs = [lambda x: ((x[0] - x[1]) ** 2).sum(), lambda x: (x[1] - 2) ** 2 + (x[0][0] - 2) ** 2]
    result = marl.run(problem(costs=costs, start=[[0, 1], 0]), engine="virtual", steps=700)
    assert np.concatenate(result.biases) == pytest.approx([2, 2, 2], abs=0.05)


def test_a_scenario_file_names_a_function_beside_it(tmp_path):
    (tmp_path / "bowl_costs.py").write_text("def costs(x):\n    return (x - 3) ** 2\n")
    (tmp_path / "bowl.toml").write_text(
        '[plant]\nkind = "objective"\ncosts = "bowl_costs.py:costs"\nstart = [1]\n'
    )
    assert Rig(tmp_path / "bowl.toml").run(600).x == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"costs": 3}, "plant.costs: must be a function"),
        ({"costs": [springs]}, "plant.costs: lists 1 functions"),
        ({"costs": lambda x: x.sum()}, "plant.costs: .*one cost each"),
        ({"costs": lambda x: x[9]}, "plant.costs: .*IndexError"),
        ({"costs": lambda x: x + np.nan}, "plant.costs: .*is nan"),
        ({"start": 0}, "plant.start: must list"),
        ({"start": [9] * 4}, "plant.start: is outside"),
        ({"low": [0, 0]}, "plant.low: lists 2 agents"),
        ({"low": 5}, "plant.low: must be below"),
    ],
)
def test_bad_objectives_are_refused_by_key(keys, message):
    with pytest.raises(InputError, match=message):
        build_job(load(problem(**keys)), 0)


@pytest.mark.parametrize(
    ("costs", "message"),
    [(lambda x: x, "diverged"), (lambda x: np.where(x < -3, np.inf, x), "'agent-0' is inf")],
)
def test_an_objective_that_goes_wrong_fails_the_run(costs, message):
    with pytest.raises(RunError, match=message):
        marl.run(problem(costs=costs, start=[0], low=None, high=None), engine="virtual")


@pytest.mark.parametrize("method", LEARNERS)
def test_a_plant_with_feedback_is_refused(method):
    with pytest.raises(InputError, match="constant inputs"):
        build_job(load("four-zone", overrides={"learner.method": method}), 0)
