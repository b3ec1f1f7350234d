from dataclasses import replace

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_plants import built, in_units, initial_policy, random_plant, reference_cost, weights
from scipy import linalg

from marl import analysis
from plant_adapters.linear.lti import LtiAgent, lti_plant

seeds = st.integers(0, 10**6)
quick = settings(derandomize=True, max_examples=8, deadline=None)


def assert_no_nearby_policy_is_better(model, best, moves_bias=lambda agent: True):
    random = np.random.default_rng(0)
    for _ in range(10):
        gains = [gain + random.normal(0, 1e-3, gain.shape) for gain in best.gains]
        biases = [
            bias + moves_bias(a) * random.normal(0, 1e-3, bias.shape)
            for a, bias in enumerate(best.biases)
        ]
        assert reference_cost(model, gains, biases) > best.cost * (1 - 1e-8)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("four-zone", 4.46031),
        ("twenty-zone", 16.1953),
        ("twenty-zone-effort", 810.161),
        ("gusty", 1.54279),
        ("unstable-chain", 0.146049),
    ],
)
def test_the_benchmark_scenarios_have_their_reference_optimum(name, expected):
    plant = built(name)
    best = analysis.best_decentralised(plant.model, plant.zones)
    assert best.cost == pytest.approx(expected, rel=4e-6)


def test_the_unstable_chain_has_its_reference_gains_even_from_an_unstable_start():
    model = built("unstable-chain").model
    gains = np.ravel(analysis.best_decentralised(model).gains)
    np.testing.assert_allclose(gains, [-0.0487, -0.0550, -0.0487], atol=6e-5)
    assert analysis.centralised_bound(model) == pytest.approx(0.137287, rel=4e-6)


@quick
@given(seeds, st.sampled_from([0.8, 1.5]))
def test_the_centralised_bound_agrees_with_python_control(seed, radius):
    model = random_plant(seed, radius, sees_all=True).model
    A, B, (Q, R) = model.A.toarray(), model.B.toarray(), weights(model)
    _, P, _ = control.dlqr(A, B, Q, R)
    # The best steady state, from its Lagrangian.
    balance, H = np.hstack([np.eye(6) - A, -B]), linalg.block_diag(Q, R)
    aim = np.append(model.target, np.zeros(4))
    system = np.block([[H, balance.T], [balance, np.zeros((6, 6))]])
    error = linalg.solve(system, np.append(H @ aim, model.offset))[:10] - aim
    expected = np.trace(model.noise_factor.T @ P @ model.noise_factor) + error @ H @ error
    assert analysis.centralised_bound(model) == pytest.approx(expected, rel=1e-8)
    assert analysis.best_decentralised(model).cost == pytest.approx(expected, rel=1e-7)


@quick
@given(seeds)
def test_the_optimum_is_a_minimum_between_the_bound_and_the_start(seed):
    plant = random_plant(seed)
    best = analysis.best_decentralised(plant.model, plant.zones)
    assert analysis.centralised_bound(plant.model) < best.cost
    assert best.cost < analysis.cost(plant.model, *initial_policy(plant))
    assert_no_nearby_policy_is_better(plant.model, best)


@quick
@given(seeds, st.sampled_from([0.8, 1.1]))
def test_the_optimum_is_the_same_in_any_units(seed, radius):
    model, random = random_plant(seed, radius).model, np.random.default_rng(seed)
    scaled = in_units(model, 10 ** random.uniform(-4, 4, 6), 10 ** random.uniform(-4, 4, 4), 1e3)
    expected = 1e3 * analysis.best_decentralised(model).cost
    assert analysis.best_decentralised(scaled).cost == pytest.approx(expected, rel=1e-6)
    expected = 1e3 * analysis.centralised_bound(model)
    assert analysis.centralised_bound(scaled) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("held", [{0}, {0, 1, 2}])
def test_a_bias_that_is_not_learned_stays_as_given(held):
    plant = random_plant(3)
    zones = [
        replace(zone, bias=zone.bias + 0.7, learns_bias=a not in held)
        for a, zone in enumerate(plant.zones)
    ]
    best = analysis.best_decentralised(plant.model, zones)
    assert all((best.biases[a] == 0.7).all() for a in held)
    assert best.cost > analysis.best_decentralised(plant.model).cost
    assert_no_nearby_policy_is_better(plant.model, best, lambda agent: agent not in held)


@pytest.mark.parametrize(
    "overrides",
    [
        {"plant.noise": 0},
        {"plant.effort_weight": 0},
        {"policy.integral": True},
        {"policy.feedforward": ["outdoor_c"]},
        {"policy.feedforward": ["outdoor_c"], "plant.daily_swing_k": 5, "plant.random_swing_k": 1},
        {"plant.daily_swing_k": 5},
    ],
)
def test_degenerate_plants_have_an_optimum_too(overrides):
    plant = built("four-zone", overrides)
    best = analysis.best_decentralised(plant.model, plant.zones)
    assert analysis.centralised_bound(plant.model) <= best.cost * (1 + 1e-7)
    assert abs(np.concatenate(best.gains)).max() < 100
    assert_no_nearby_policy_is_better(plant.model, best)


def test_a_large_plant_ends_where_the_gradient_vanishes():
    plant = built("grid-1024", {"plant.grid": [13, 12]})
    best = analysis.best_decentralised(plant.model, plant.zones)
    for slopes in analysis.gradient(plant.model, best.gains, best.biases):
        assert abs(np.concatenate(slopes)).max() < 1e-5
    assert 0.99 * best.cost < analysis.centralised_bound(plant.model) < best.cost


def test_a_plant_that_cannot_be_stabilised_says_so():
    blind = lti_plant(np.diag([0.5, 1.2]), [[1.0], [1.0]], [LtiAgent([0], [0], 1.0, 1.0)])
    with pytest.raises(ValueError, match="no policy of this structure"):
        analysis.best_decentralised(blind.model)
    weak = lti_plant(np.diag([0.5, 1.2]), [[1.0], [0.0]], [LtiAgent([0, 1], [0], 1.0, 1.0)])
    with pytest.raises(ValueError, match="miss an unstable mode"):
        analysis.centralised_bound(weak.model)
