import json

import numpy as np
import pytest
from commands import run_marl

import marl
from marl import analysis
from marl.core.policy import affine
from marl.experiments.evaluation import evaluate
from marl.experiments.rollout import rollout
from marl.wiring import build_plant

ROOM = {
    "kind": "thermostat",
    "zones": 1,
    "target_c": 22,
    "heat_gain_kw": 1.2,
    "cooling_setpoint_c": 21,
}


def policy_file(tmp_path, names, gain, bias, file="result.json"):
    agents = [{"name": name, "gain": gain, "bias": bias} for name in names]
    (tmp_path / file).write_text(json.dumps({"agents": agents}))
    return tmp_path / file


@pytest.fixture
def four(tmp_path):
    return policy_file(tmp_path, [f"zone-{i}" for i in range(4)], [[-0.5]], [1.0])


def test_the_figures_of_a_steady_room_are_its_heat_balance(tmp_path):
    found = evaluate(policy_file(tmp_path, ["zone-0"], [[0]], [0]), {"plant": ROOM}, steps=288)
    assert found.baseline.energy_kwh == pytest.approx(2.1 * 24)
    assert found.baseline.peak_kw == pytest.approx(2.1)
    assert found.baseline.discomfort_kh == pytest.approx(24)
    assert found.baseline.comfort_cost == pytest.approx(1)
    assert found.baseline.effort_cost == pytest.approx(0.001 * 42**2)


def test_the_cost_of_a_linear_plant_is_the_exact_one(four):
    found = evaluate(four, "gusty", steps=8000)
    model = build_plant(marl.load("gusty")).model
    exact = analysis.cost(model, [np.array([[-0.5]])] * 4, [np.array([1.0])] * 4)
    assert found.policy.cost == pytest.approx(exact, rel=0.03)


def test_the_linear_building_is_metered_by_its_inputs(four):
    outcome = evaluate(four, "four-zone", steps=60, traced_steps=60).policy
    power_kw = np.abs(outcome.trace.inputs).sum(axis=(1, 2))
    assert outcome.energy_kwh == pytest.approx(power_kw.mean())
    assert outcome.peak_kw == power_kw.max()
    assert outcome.effort_cost == pytest.approx(0.01 * (outcome.trace.inputs**2).sum() / 60)


def test_both_sides_meet_the_same_noise(four):
    same = evaluate(four, "gusty", baseline=four, steps=50)
    assert same.saving == 0
    assert evaluate(four, "gusty", steps=50, seed=7).policy.cost != same.policy.cost


def test_a_plant_that_is_no_building_has_only_a_cost(tmp_path):
    names = [zone.name for zone in build_plant(marl.load("unstable-chain")).zones]
    found = evaluate(policy_file(tmp_path, names, [[-0.05]], [0]), "unstable-chain")
    assert set(found.plain()) == {"cost", "baseline_cost", "saving", "steps", "seed"}
    assert found.saving > 0.5


def test_inputs_are_limited_and_traces_are_bounded(tmp_path):
    path = policy_file(tmp_path, [f"zone-{i}" for i in range(100)], [[0.0]], [9.0])
    scenario = {"plant": {"kind": "thermostat", "grid": [10, 10]}}
    trace = evaluate(path, scenario, steps=30, traced_steps=10).policy.trace
    assert trace.observation.shape == trace.inputs.shape == (10, 16, 1)
    assert (trace.zones[0], trace.zones[-1]) == (0, 99)
    assert (trace.inputs == 1).all()


def test_hours_out_of_learning_are_still_paid_for():
    plant = build_plant(marl.load({"plant": ROOM | {"occupied_hours": [23, 24]}}))
    outcome = rollout(plant, affine(plant.zones), 100, seed=0)
    assert outcome.cost > 0 and outcome.discomfort_kh == 0


def test_a_diverging_policy_is_a_failure_and_not_a_figure(tmp_path):
    path = policy_file(tmp_path, [f"zone-{i}" for i in range(4)], [[9.0]], [0.0])
    with pytest.raises(marl.RunError, match="evaluating the policy: the plant diverged"):
        evaluate(path, "four-zone")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "its scenario is not on record"),
        ({"scenario": "four-thermostats"}, "has no agent 'north'"),
        ({"scenario": "four-zone", "steps": 0}, "steps: must be"),
        ({"scenario": "four-zone", "baseline": "nowhere"}, "cannot read nowhere"),
    ],
)
def test_bad_input_is_named(four, options, message):
    with pytest.raises(marl.InputError, match=message):
        evaluate(four, **options)


def test_the_command_takes_the_scenario_and_its_changes_from_the_run(tmp_path):
    changes = {"plant.outdoor_c": 20, "plant.heat_gain_kw": 0, "plant.noise": 0}
    options = {"engine": "virtual", "steps": 5, "overrides": changes, "out": tmp_path / "run"}
    result = marl.run("four-zone-zodpo", **options)
    done = run_marl("evaluate", tmp_path / "run", "--steps", 20, "--json")
    assert json.loads(done.stdout) == evaluate(result, steps=20).plain()
    assert json.loads(done.stdout)["baseline_cost"] == pytest.approx(4 * 2**2)
    assert "Discomfort, K·h" in evaluate(result, steps=20).summary()
    refused = run_marl("evaluate", tmp_path / "absent")
    assert refused.returncode == 2 and "Traceback" not in refused.stderr
