"""The building model against its defining equation, and its weather."""

import numpy as np
import pytest

import marl
from marl import analysis
from marl.wiring import build_plant
from plant_adapters.linear.building import grid_walls
from plant_adapters.noise import StepDraws, chunk_steps


def building(policy=None, **keys):
    overrides = {f"plant.{key}": value for key, value in keys.items()}
    return build_plant(marl.load("four-zone-zodpo", overrides | {"policy": policy}))


def observed(plant, steps, seed=0):
    rows = [plant.start(seed).observation]
    rows += [plant.step(np.zeros((4, 1))).observation for _ in range(steps)]
    return np.array(rows)


def test_steps_follow_the_defining_equation():
    capacity, envelope = np.array([200, 300, 400, 500]), np.array([1, 2, 0.5, 4])
    target = np.array([20, 21, 22, 23])
    plant = building(
        capacity_kj_per_k=capacity, envelope_k_per_kw=envelope, target_c=target, wall_k_per_kw=2
    )
    neighbours = [[1, 2], [0, 3], [0, 3], [1, 2]]
    x = plant.start(7).observation[:, 0]
    assert x.tolist() == [30] * 4
    for w, u in zip(
        map(StepDraws(7, 4).at, range(20)),
        np.random.default_rng(0).normal(size=(20, 4)),
        strict=False,
    ):
        readings = plant.step(u[:, None])
        assert readings.cost == pytest.approx((x - target) ** 2 + 0.01 * u**2)
        walls = np.array([sum(x[j] - x[i] for j in neighbours[i]) / 2 for i in range(4)])
        heat = (30 - x) / envelope + walls + u + [1, 2, 3, 4]
        x = x + 60 / capacity * heat + 2.5 * 60**0.5 / capacity * w
        assert readings.observation[:, 0] == pytest.approx(x)


def test_grids_are_numbered_row_major():
    assert grid_walls([2, 3]) == [(0, 1), (0, 3), (1, 2), (1, 4), (2, 5), (3, 4), (4, 5)]
    assert len(grid_walls([5, 2, 2])) == 36
    assert grid_walls([1]) == []


def test_the_longest_step_is_the_edge_of_stability():
    assert abs(np.linalg.eigvals(building(dt_s=79.9).model.A.toarray())).max() < 1
    with pytest.raises(marl.InputError, match=r"plant.dt_s: 80 s is too long.* from 80 s"):
        building(dt_s=80)
    with pytest.raises(marl.InputError, match=r"plant.dt_s: 46 s is too long.* from 44"):
        build_plant(marl.load("grid-1024", {"plant.dt_s": 46}))


def test_inputs_stay_within_their_limits():
    plant = building(low_kw=-2, high_kw=[1, 2, 3, np.inf])
    plant.start(0)
    readings = plant.step(np.array([[-9.0], [9], [0.5], [9]]))
    assert readings.applied[:, 0].tolist() == [-2, 2, 0.5, 9]
    assert readings.cost == pytest.approx(64 + 0.01 * readings.applied[:, 0] ** 2)


def test_measuring_the_outdoors_changes_no_temperature():
    change = [{"step": 5, "outdoor_c": 20}]
    blind = observed(building(change=change), 60)
    seeing = observed(building({"feedforward": "outdoor_c"}, change=change), 60)
    assert seeing[:, 0, 1].tolist() == [30] * 5 + [20] * 56
    assert seeing[:, :, 0] == pytest.approx(blind[:, :, 0])
    assert (blind - observed(building(), 60))[[5, -1], :, 0].mean(1) == pytest.approx([0, -10])


def test_the_daily_swing_is_a_sine_and_the_random_one_has_its_deviation():
    policy = {"feedforward": ["outdoor_c"]}
    daily = observed(building(policy, daily_swing_k=5), 1440)[:, 0, 1]
    assert daily == pytest.approx(30 + 5 * np.sin(np.arange(1441) * 2 * np.pi / 1440), abs=0.1)
    drift = observed(building(policy, random_swing_k=2, random_swing_s=300), 5000)[:, 0, 1]
    assert (drift.mean(), drift.std()) == pytest.approx((30, 2), abs=0.3)
    assert np.corrcoef(drift[5:], drift[:-5])[0, 1] == pytest.approx(np.exp(-1), abs=0.1)


def test_exact_cost_holds_under_a_daily_swing_and_feedforward_lowers_it():
    plant = building({"feedforward": ["outdoor_c"]}, daily_swing_k=5)
    gains, biases = [np.zeros((1, 2))] * 4, [np.zeros(1)] * 4
    plant.start(0)
    paid = np.mean([plant.step(np.zeros((4, 1))).cost.sum() for _ in range(2880)])
    assert paid == pytest.approx(analysis.cost(plant.model, gains, biases), rel=0.01)
    blind = building(daily_swing_k=5)
    best = [analysis.best_decentralised(p.model, p.zones).cost for p in (plant, blind)]
    assert best[0] < 0.5 * best[1]


def test_noise_depends_on_seed_and_step_alone(monkeypatch):
    monkeypatch.setattr("plant_adapters.noise._CHUNK_STEPS", 8)
    whole, plant = observed(building(), 30), building()
    observed(plant, 13)
    other = building()
    other.start(0)
    assert (other.restore(plant.save()).observation == whole[13]).all()
    assert all((other.step(np.zeros((4, 1))).observation == row).all() for row in whole[14:])
    assert len(np.unique(whole[1:])) == 120
    assert not (observed(plant, 30, seed=1)[1:] == whole[1:]).any()


def test_a_chunk_of_noise_is_bounded_in_bytes():
    assert all(8 * width * chunk_steps(width) <= 2**22 for width in (0, 1, 1024, 200_000))


def test_a_reset_returns_to_the_start_with_fresh_noise():
    plant = building()
    plant.reset_every(3)
    rows = observed(plant, 6)
    assert (rows[[3, 6]] == 30).all()
    assert not (rows[1] == rows[4]).any()


@pytest.mark.parametrize("integral", [False, True])
def test_the_meters_split_a_steps_cost_into_power_and_discomfort(integral):
    plant = build_plant(marl.load("four-zone", {"policy.integral": integral, "plant.low_kw": -2}))
    plant.start(0)
    readings = plant.step(np.full((4, 1), -3.0))
    power_kw, discomfort_k = plant.meters()
    assert (power_kw.tolist(), discomfort_k.tolist()) == ([2] * 4, [8] * 4)
    assert readings.cost == pytest.approx(discomfort_k**2 + 0.01 * power_kw**2)
    assert not hasattr(build_plant(marl.load("unstable-chain")), "meters")
