import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_plants import (
    built,
    closed_loop,
    in_units,
    initial_policy,
    random_plant,
    reference_cost,
    small_policy,
)

from marl import analysis
from marl.analysis import large

seeds = st.integers(0, 10**6)
quick = settings(derandomize=True, max_examples=15, deadline=None)


def unequal(side):
    capacity = np.random.default_rng(0).uniform(200, 300, side * side)
    return {"plant.grid": [side, side], "plant.capacity_kj_per_k": capacity.tolist()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("four-zone", 441.605),
        ("twenty-zone", 1620.16),
        ("twenty-zone-effort", 1620.16),
        ("grid-1024", 112904),
        ("gusty", 27.5907),
        ("unstable-chain", 0.551266),
    ],
)
def test_the_benchmark_scenarios_start_at_their_reference_cost(name, expected):
    plant = built(name)
    assert analysis.cost(plant.model, *initial_policy(plant)) == pytest.approx(expected, rel=4e-6)


@quick
@given(seeds)
def test_cost_agrees_with_python_control(seed):
    plant = random_plant(seed)
    policy = small_policy(plant, seed)
    expected = reference_cost(plant.model, *policy)
    assert analysis.cost(plant.model, *policy) == pytest.approx(expected, rel=1e-10)


def test_cost_is_what_the_simulated_plant_pays_in_the_long_run():
    plant = built("gusty")
    readings, paid = plant.start(0), []
    for _ in range(20_000):
        readings = plant.step(40 - 2 * readings.observation)
        paid.append(readings.cost.sum())
    exact = analysis.cost(plant.model, [[[-2]]] * 4, [[40]] * 4)
    assert np.mean(paid[50:]) == pytest.approx(exact, rel=0.02)


@quick
@given(seeds)
def test_the_gradient_matches_finite_differences(seed):
    plant = random_plant(seed)
    policy, direction = small_policy(plant, seed), small_policy(plant, seed + 1)

    def cost_at(t):
        pairs = zip(policy, direction, strict=True)
        moved = [[a + t * d for a, d in zip(*pair, strict=True)] for pair in pairs]
        return reference_cost(plant.model, *moved)

    slopes = analysis.gradient(plant.model, *policy)
    along = np.concatenate([*slopes[0], *slopes[1]], axis=None) @ np.concatenate(
        [*direction[0], *direction[1]], axis=None
    )
    assert along == pytest.approx((cost_at(1e-5) - cost_at(-1e-5)) / 2e-5, rel=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [
        {"plant.grid": [13, 13]},
        unequal(13),
        {**unequal(13), "plant.daily_swing_k": 4, "policy.feedforward": ["outdoor_c"]},
        {"plant.grid": [9, 9], "policy.integral": True},
    ],
)
def test_large_plants_give_what_dense_formulas_do(overrides):
    plant = built("grid-1024", overrides)
    gains, biases = small_policy(plant, 0)
    gains = [-abs(gain) for gain in gains]
    expected = reference_cost(plant.model, gains, biases)
    assert analysis.cost(plant.model, gains, biases) == pytest.approx(expected, rel=1e-8)
    radius = max(abs(np.linalg.eigvals(closed_loop(plant.model, gains)[0])))
    assert analysis.stability_margin(plant.model, gains) == pytest.approx(1 - radius, abs=1e-8)
    assert analysis.cost(plant.model, [gain - 5 for gain in gains], biases) == math.inf


def test_following_each_disturbance_agrees_with_doubling_in_any_units(monkeypatch):
    plant = built("grid-1024", unequal(13) | {"plant.outdoor_c": 22, "plant.heat_gain_kw": 0})
    gains, biases = [np.array([[-0.5]])] * 169, [np.array([11.0])] * 169
    by_doubling = analysis.cost(plant.model, gains, biases)
    monkeypatch.setattr(large, "_DOUBLING_STATES", 0)
    monkeypatch.setattr(large, "MAX_DENSE_STATES", 0)
    monkeypatch.setattr(large, "gramians", None)
    for units in (np.ones(169), 10 ** np.random.default_rng(0).uniform(-4, 4, 169)):
        model = in_units(plant.model, units, units, 1.0)
        by_series = analysis.cost(model, gains, list(11 * units[:, None]))
        assert by_series == pytest.approx(by_doubling, rel=1e-9)
        assert analysis.cost(model, [[[1.5]]] * 169) == math.inf


@pytest.mark.parametrize("grid", [[2, 2], [14, 14], [25, 25]])
@pytest.mark.parametrize("gain", [1.0, 1.5, -12.0, math.nan])
def test_an_unstable_policy_costs_infinity_even_without_noise(grid, gain):
    plant = built("grid-1024", {"plant.grid": grid, "plant.noise": 0})
    gains = [[[gain]]] * len(plant.zones)
    assert analysis.cost(plant.model, gains) == math.inf
    assert analysis.stability_margin(plant.model, gains) < 1e-9


def test_an_unstable_policy_has_no_gradient():
    with pytest.raises(ValueError, match="does not stabilise"):
        analysis.gradient(built("unstable-chain").model, [[[0.0]]] * 3)


def test_a_policy_of_the_wrong_shape_names_its_agent():
    model = built("unstable-chain").model
    with pytest.raises(ValueError, match="each of 3 agents, not 2"):
        analysis.cost(model, [[[0.0]]] * 2)
    with pytest.raises(ValueError, match=r"agent 1's gain should have shape \(1, 1\)"):
        analysis.cost(model, [[[0.0]], [[0.0, 1.0]], [[0.0]]])


def test_past_the_size_limit_only_the_cost_is_offered():
    plant = built("grid-1024", {"plant.grid": [70, 70]})
    assert analysis.cost(plant.model, *initial_policy(plant)) == pytest.approx(4900 * 110.258, 1e-5)
    for task in (analysis.best_decentralised, analysis.centralised_bound):
        with pytest.raises(ValueError, match="limited to 4,200 states"):
            task(plant.model)
