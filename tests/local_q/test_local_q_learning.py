"""What local-q promises, on whole runs."""

import control
import numpy as np
import pytest

import marl
from marl import analysis
from plant_adapters.interface import Readings, ZoneSpec


def run(scenario, steps, seed=0, **options):
    return marl.run(scenario, engine="batch", method="local-q", steps=steps, seed=seed, **options)


def median_gap(scenario, steps, **options):
    return np.median([run(scenario, steps, seed, **options).gap for seed in range(5)])


def lti(plant, agents, **learner):
    return {"plant": {"kind": "lti", **plant}, "agent": agents, "learner": learner}


class Room:
    """One room, y' = 0.8 y + effect · u + w, that records what it is given."""

    edges, dt_s = (), None

    def __init__(self, offset=1.0, reversed_from=None, **spec):
        self.zones = [ZoneSpec.of("room", ["y"], ["u"], **spec)]
        self.offset, self.reversed_from = offset, reversed_from

    def start(self, seed):
        self.random, self.y, self.trace = np.random.default_rng(seed), 0.0, []
        return Readings.blank(self.zones)

    def step(self, inputs):
        u, reverse = inputs[0, 0], self.reversed_from and len(self.trace) >= self.reversed_from
        cost = self.y**2 + 0.1 * u**2
        self.trace.append((self.y, u))
        self.y = 0.8 * self.y + (-u if reverse else u) + self.offset + self.random.normal(0, 0.3)
        return Readings(np.array([[self.y]]), np.array([cost]), inputs.copy(), np.array([True]))

    def close(self):
        pass


@pytest.mark.parametrize(
    ("name", "steps"),
    [("four-zone", 900), ("twenty-zone", 1500), ("gusty", 2500), ("unstable-chain", 100_000)],
)
def test_it_comes_within_five_per_cent_on_the_budget(name, steps):
    assert median_gap(name, steps) < 0.05


def test_prices_take_it_past_what_selfish_agents_reach():
    # Agents that minimise only their own costs stop about 30% above the optimum here.
    assert median_gap("twenty-zone-effort", 2250, loss=0.3) < 0.05


def test_it_stays_at_the_optimum_long_after_reaching_it():
    assert run("twenty-zone-effort", 80_000).gap < 0.01


def test_one_agent_finds_the_matrix_gain_of_the_riccati_equation():
    A = np.array([[0.9, 0.3, 0.0], [-0.3, 0.8, 0.1], [0.0, 0.2, 0.7]])
    B = np.array([[0.0, 0.3], [1.0, 0.0], [0.2, 1.0]])
    agent = {"observes": [0, 1, 2], "controls": [0, 1], "Q": 1, "R": 0.5}
    result = run(lti({"A": A, "B": B, "noise_cov": 1}, [agent], settle_steps=8), 30_000)
    best, *_ = control.dlqr(A, B, np.eye(3), 0.5 * np.eye(2))
    np.testing.assert_allclose(result.gains[0], -best, atol=0.08)


def test_units_change_nothing():
    def in_units(kelvin, zero, kw, cost):
        A = np.array([[0.6, 0.2], [0.2, 0.5]])
        plant = {
            "A": A,
            "B": 0.3 * kelvin / kw * np.eye(2),
            "offset": kelvin * np.array([6.0, 9.0]) + (np.eye(2) - A) @ np.full(2, zero),
            "noise_cov": (0.3 * kelvin) ** 2,
            "target": 22 * kelvin + zero,
            "x0": 30 * kelvin + zero,
        }
        weights = {"Q": cost / kelvin**2, "R": 0.05 * cost / kw**2}
        agents = [{"observes": [i], "controls": [i], **weights} for i in range(2)]
        result = run(lti(plant, agents, input_scale=kw), 1500)
        return np.ravel(result.gains) * kelvin / kw, result.cost_after / cost

    for metric, other in zip(in_units(1, 0, 1, 1), in_units(1.8, 32, 1000, 1000), strict=True):
        np.testing.assert_allclose(other, metric, rtol=1e-4)


def test_it_does_little_harm_at_the_optimum_and_its_probes_fade(tmp_path):
    run("four-zone", 9000, out=tmp_path / "first")
    result = run("four-zone", 9000, seed=1, overrides={"policy.start": str(tmp_path / "first")})
    assert result.running_cost < 1.15 * result.optimum
    excess = result.history.measured_cost / result.optimum - 1
    assert np.mean(excess[-20:]) < min(0.03, np.mean(excess[20:40]) / 2)


def test_it_learns_again_when_the_weather_turns():
    change = {"plant.change": [{"step": 3000, "outdoor_c": 20}]}
    assert median_gap("four-zone", 7000, overrides=change) < 0.05


@pytest.mark.parametrize("policy", [{"feedforward": ["outdoor_c"]}, {"integral": True}])
def test_a_richer_policy_beats_the_best_static_one(policy):
    swing = {"plant.random_swing_k": 4.0, "plant.random_swing_s": 3600.0}
    static = marl.wiring.build_plant(marl.load("four-zone", swing))
    richer = run("four-zone", 40_000, overrides={**swing, "policy": policy})
    assert richer.cost_after < analysis.best_decentralised(static.model, static.zones).cost


def test_weather_that_is_not_fed_forward_does_not_drive_the_feedback_unstable():
    result = run("four-zone", 30_000, overrides={"plant.daily_swing_k": 4.0})
    assert np.isfinite(result.history.exact_cost).all()
    assert result.running_cost < result.cost_before / 10


def test_inputs_keep_to_their_limits_and_the_policy_does_not_wind_up():
    room = Room(low=-0.5, high=0.5)  # the offset asks for −1
    result = run(room, 2000)
    y, u = np.transpose(room.trace)
    assert np.abs(u).max() == 0.5
    assert result.gains[0][0, 0] * y[-500:].mean() + result.biases[0][0] == pytest.approx(
        -0.5, abs=0.1
    )


def test_a_policy_that_runs_away_is_taken_back():
    room = Room(offset=0.0, reversed_from=1500, input_scale=0.3)  # as if a valve were rewired
    result = run(room, 6000)
    y = np.transpose(room.trace)[0]
    assert result.counters["retreats"] > 0
    assert np.abs(y).max() < 1000
    assert abs(0.8 - result.gains[0][0, 0]) < 0.5
    assert y[-1000:].std() < 0.5


def test_an_agent_that_hears_nobody_keeps_its_last_good_policy():
    cut = {"faults.partition": [{"start": 600, "groups": [[0], [1, 2, 3]]}]}
    early, late = (run("four-zone", steps, overrides=cut) for steps in (700, 1400))
    assert late.biases[0] == early.biases[0]
    assert late.biases[3] != early.biases[3]
    assert late.counters["skipped"] > early.counters["skipped"]


def test_an_agent_with_too_many_signals_is_refused():
    agent = {"observes": list(range(40)), "controls": [0], "Q": 1, "R": 1}
    with pytest.raises(marl.InputError, match="more than 40 observations and inputs"):
        run(lti({"A": 0.5 * np.eye(40), "B": np.ones((40, 1))}, [agent]), 10)


def test_a_team_that_would_not_fit_in_memory_is_refused():
    huge = {"plant.grid": [150, 150], "learner.settle_steps": 10_000}
    with pytest.raises(marl.InputError, match=r"settle_steps.* need 39 GB"):
        run("grid-1024", 10, overrides=huge)


@pytest.mark.parametrize("effort", [0.01, 0])
def test_an_agent_may_pay_nothing_for_what_it_observes(effort):
    plant = {"A": [[0.6, 0.2], [0.2, 0.6]], "B": 0.2 * np.eye(2), "noise_cov": 0.01, "offset": 2}
    knows = {"observes": [0], "controls": [0], "cost_states": [0, 1], "Q": 1, "R": 0.01}
    result = run(lti(plant, [knows, {"observes": [1], "controls": [1], "Q": 0, "R": effort}]), 1000)
    assert result.cost_after < result.cost_before / 2
