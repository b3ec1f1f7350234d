"""What the default method promises, on whole runs."""

from dataclasses import replace

import control
import networkx as nx
import numpy as np
import pytest
from broken_meters import FAULTS, broken

import marl
from marl import analysis
from marl.learners.local_models import LocalModels
from marl.sim.batch import run_jobs
from marl.wiring import build_job
from plant_adapters.interface import Readings, ZoneSpec


def run(scenario, steps, seed=0, **options):
    return marl.run(scenario, engine="batch", steps=steps, seed=seed, **options)


def dearest(result):
    return result.history.exact_cost.max() / result.cost_before


def lti(plant, agents, **tables):
    return {"plant": {"kind": "lti", **plant}, "agent": agents, **tables}


@pytest.mark.parametrize(
    ("name", "budget"),
    [
        ("four-zone", 60),
        ("twenty-zone-effort", 150),
        ("gusty", 130),
        ("one-knows-comfort", 500),
        ("pays-for-neighbour", 500),
        ("laplacian-near-optimum", 2000),
        ("platoon", 2000),
        ("canal", 2000),
        ("tanks", 10_000),
    ],
)
def test_it_meets_its_budget_and_never_recommends_harm(name, budget):
    result = run(name, budget, seed=1)
    assert result.method == "local-models"
    assert result.gap < 0.05
    assert dearest(result) < 1.25


def test_a_slow_hidden_mass_and_noisy_sensors_do_not_make_it_overshoot():
    result = run("hidden-mass", 1500)
    assert dearest(result) < 1.25
    assert result.cost_after < result.cost_before / 5


@pytest.mark.parametrize("faults", [{"loss": 0.3}, {"delay_steps": 3}])
def test_twice_the_budget_suffices_on_a_bad_network(faults):
    assert run("twenty-zone", 180, overrides={"faults": faults}).gap < 0.05


def test_prices_carry_what_lies_beyond_a_neighbourhood():
    # Heat spreads far and effort is dear: neighbourhoods that ignored the rest would stop short.
    mesh = nx.grid_2d_graph(5, 5)
    A = 0.93 * np.eye(25) - 0.15 * nx.laplacian_matrix(mesh).toarray()
    agents = [{"observes": [i], "controls": [i], "Q": 1, "R": 8} for i in range(25)]
    plant = {"A": A, "B": 0.2 * np.eye(25), "noise_cov": 0.002, "offset": 0.5}
    hints = {"input_scale": 0.5, "settle_steps": 8}
    assert run(lti(plant, agents, learner=hints), 500).gap < 0.02


def test_one_agent_finds_the_matrix_gain_of_the_riccati_equation():
    A = np.array([[0.9, 0.3, 0.0], [-0.3, 0.8, 0.1], [0.0, 0.2, 0.7]])
    B = np.array([[0.0, 0.3], [1.0, 0.0], [0.2, 1.0]])
    agent = {"observes": [0, 1, 2], "controls": [0, 1], "Q": 1, "R": 0.5}
    result = run(lti({"A": A, "B": B, "noise_cov": 1}, [agent]), 3000)
    best, *_ = control.dlqr(A, B, np.eye(3), 0.5 * np.eye(2))
    np.testing.assert_allclose(result.gains[0], -best, atol=0.08)


def two_rooms(kelvin=1.0, zero=0.0, kw=1.0, cost=1.0, noise=0.3, **learner):
    A = np.array([[0.6, 0.2], [0.2, 0.5]])
    plant = {
        "A": A,
        "B": 0.3 * kelvin / kw * np.eye(2),
        "offset": kelvin * np.array([6.0, 9.0]) + (np.eye(2) - A) @ np.full(2, zero),
        "noise_cov": (noise * kelvin) ** 2,
        "target": 22 * kelvin + zero,
        "x0": 30 * kelvin + zero,
    }
    weights = {"Q": cost / kelvin**2, "R": 0.05 * cost / kw**2}
    agents = [{"observes": [i], "controls": [i], **weights} for i in range(2)]
    return lti(plant, agents, learner=learner)


def test_units_change_nothing():
    metric = run(two_rooms(input_scale=1), 400)
    other = run(two_rooms(1.8, 32, 1000, 1000, input_scale=1000), 400)
    np.testing.assert_allclose(np.ravel(other.gains) * 1.8 / 1000, np.ravel(metric.gains), 1e-3)
    assert other.cost_after == pytest.approx(1000 * metric.cost_after, rel=1e-5)


@pytest.mark.parametrize("odd", [{"kw": 1e-4}, {"kw": 1e4}, {"noise": 0.0}])
def test_it_finds_a_probe_size_with_no_hint(odd):
    result = run(two_rooms(**odd), 1200)
    assert result.gap < 0.01
    assert result.running_cost < result.cost_before


def test_a_fixed_bias_keeps_its_value_and_the_gain_makes_up_for_it():
    result = run("four-zone", 400, overrides={"policy.learn_bias": False})
    assert not np.any(result.biases)
    assert result.gap < 0.01


def test_it_starts_afresh_when_the_plant_changes():
    result = run("four-zone", 900, overrides={"plant.change": [{"step": 600, "outdoor_c": 20}]})
    assert result.counters["restarts"] >= 4
    assert result.gap < 0.02


def test_measured_weather_is_fed_forward():
    keys = {"plant.random_swing_k": 3, "policy.feedforward": ["outdoor_c"]}
    assert run("four-zone", 1000, overrides=keys).gap < 0.02


@pytest.mark.parametrize(
    "faults",
    [
        {"crash": [{"agent": 2, "start": 30, "end": 400}]},
        {"partition": [{"groups": [[0, 1]], "end": 400}]},
    ],
)
def test_members_that_were_away_are_taken_in_again(faults):
    assert run("four-zone", 800, overrides={"faults": faults}).gap < 0.005


def test_an_agent_that_hears_nobody_keeps_its_policy():
    cut = {"faults.partition": [{"start": 200, "groups": [[0]]}]}
    early, late = (run("four-zone", steps, overrides=cut) for steps in (260, 700))
    assert late.biases[0] == early.biases[0]
    assert late.biases[3] != early.biases[3]
    assert late.counters["skipped"] > early.counters["skipped"]


@pytest.mark.parametrize("fault", ["meter", "hot sensor", "cold sensor", "zeroed sensor"])
@pytest.mark.parametrize("steps", [range(100), range(200, 500)])
def test_after_a_passing_fault_four_zones_end_near_the_optimum(fault, steps):
    job = broken(build_job(marl.load("four-zone"), 0), FAULTS[fault], steps, 0.3)
    (end,) = run_jobs([job], 700)
    assert analysis.cost(job.plant.plant.model, list(end.gain), list(end.bias)) < 1.05 * 4.46031


@pytest.mark.parametrize("fault", ["meter", "zeroed sensor"])
def test_a_zone_that_is_stuck_from_the_start_is_left_alone_and_the_others_learn(fault):
    job = broken(build_job(marl.load("four-zone"), 0), FAULTS[fault], range(300), 1)
    (end,) = run_jobs([job], 300)
    assert not end.gain[1].any() and not end.bias[1].any()
    assert analysis.cost(job.plant.plant.model, list(end.gain), list(end.bias)) < 20  # from 442


class Room:
    """y' = 0.8 y + effect · u + offset + w, where the effect or the target may change."""

    edges, dt_s = (), None

    def __init__(self, offset=0.0, effect=lambda t: 1, target=lambda t: 0, **spec):
        self.zones = [ZoneSpec.of("room", ["y"], ["u"], input_scale=0.3, settle_steps=5, **spec)]
        self.offset, self.effect, self.target = offset, effect, target

    def start(self, seed):
        self.random, self.y, self.trace = np.random.default_rng(seed), 0.0, []
        return Readings.blank(self.zones)

    def step(self, inputs):
        u, t = inputs[0, 0], len(self.trace)
        cost = (self.y - self.target(t)) ** 2 + 0.1 * u**2
        self.trace.append((self.y, u))
        self.y = 0.8 * self.y + self.effect(t) * u + self.offset + self.random.normal(0, 0.3)
        return Readings(np.array([[self.y]]), np.array([cost]), inputs.copy(), np.array([True]))

    def close(self):
        pass

    def learn(self, steps):
        (end,) = run_jobs([build_job(marl.load(self), 0)], steps)
        return end, *np.transpose(self.trace)


def test_inputs_keep_to_their_limits_and_the_policy_does_not_wind_up():
    end, y, u = Room(offset=1.0, low=-0.5, high=0.5).learn(1500)  # the offset asks for −1
    assert np.abs(u).max() == 0.5
    assert end.gain[0, 0, 0] * y[-300:].mean() + end.bias[0, 0] == pytest.approx(-0.5, abs=0.05)


def test_feedback_is_not_learned_where_a_limit_would_cut_it_off():
    plant = {"A": [[0.8]], "B": [[0.5]], "noise_cov": 0.01, "offset": 0.1}
    agent = {"observes": [0], "controls": [0], "Q": 1, "R": 0.1, "low": 0}
    result = run(lti(plant, [agent], learner={"input_scale": 0.3, "settle_steps": 4}), 400)
    assert result.cost_after < 1.02 * result.cost_before


class Stuck(Room):
    """A room with no hints, whose valve stays where it is, and whose meter too."""

    def __init__(self):
        super().__init__()
        self.zones, self.asked = [ZoneSpec.of("room", ["y"], ["u"])], []

    def step(self, inputs):
        self.asked.append(inputs[0, 0])
        return super().step(np.ones((1, 1)))._replace(cost=np.array([5.0]))


def test_a_stuck_valve_is_not_probed_ever_harder():
    end, *_ = (room := Stuck()).learn(600)
    assert np.abs(room.asked).max() < 3
    assert not end.bias.any() and not end.gain.any()


def test_a_zone_that_is_off_most_of_each_day_does_not_keep_the_others_from_learning():
    nights = {"crash": [{"agent": 3, "start": 120, "end": 288, "every": 288}]}
    keys = {"faults": nights, "learner.settle_steps": None}
    week, fortnight = (run("four-zone", 288 * days, overrides=keys) for days in (4, 8))
    assert fortnight.counters["restarts"] == week.counters["restarts"]
    assert fortnight.gap < 0.01


def test_learning_is_as_quick_after_a_long_pause():
    paused = {"faults.crash": [{"agent": a, "start": 10, "end": 2400} for a in range(4)]}
    assert run("four-zone", 2640, overrides=paused).gap < 0.05


def test_a_team_that_observes_nothing_is_refused():
    with pytest.raises(marl.InputError, match="nothing to model"):
        run("wind-farm", 10, method="local-models")


def test_a_policy_that_runs_away_is_taken_back_and_a_new_one_learned():
    end, y, _ = Room(effect=lambda t: 1 if t < 600 else -1).learn(2000)  # a valve is rewired
    assert end.counters["retreats"][0] > 0
    assert np.abs(y).max() < 1e4
    assert abs(0.8 - end.gain[0, 0, 0]) < 0.3


def test_a_new_target_is_noticed_in_the_cost():
    _, y, _ = Room(target=lambda t: 0 if t < 500 else 2).learn(1500)
    assert y[-300:].mean() == pytest.approx(2, abs=0.1)


def test_thermostats_do_as_well_as_under_local_q():
    result = run("four-thermostats", 1000)
    assert result.cost_after < 0.6 * result.cost_before  # local-q leaves 0.55 after 2,000 steps


def test_a_team_that_is_too_wide_or_too_large_is_refused():
    agent = {"observes": list(range(40)), "controls": [0], "Q": 1, "R": 1}
    with pytest.raises(marl.InputError, match="more than 40 observations and inputs"):
        run(lti({"A": 0.5 * np.eye(40), "B": np.ones((40, 1))}, [agent]), 10)
    team = build_job(marl.load("four-zone"), 0).team
    with pytest.raises(ValueError, match="up to 80,000 agents"):
        LocalModels().learner(replace(team, zones=list(team.zones) * 20_001))
