"""Integrals as states of a linear model, and as wrappers, give the same observations."""

import numpy as np
import pytest

import marl
from marl import analysis
from marl.wiring import build_plant
from plant_adapters.interface import LivePlant, Metered, Readings, Resumable, ZoneSpec
from plant_adapters.linear.integral import IntegralLivePlant, IntegralSimulator
from plant_adapters.linear.lti import LtiAgent, lti_plant


def uneven():
    agents = [LtiAgent([0, 1, 2], [0], [1, 0, 1], 1), LtiAgent([1], [1], 1, 1)]
    A = 0.5 * np.eye(3) + 0.1
    return lti_plant(A, np.eye(3, 2), agents, noise_cov=1, target=[1, 2, 3], x0=5)


def test_the_wrapper_and_the_augmented_model_agree_through_resets_and_a_restore():
    wrapped, exact = IntegralSimulator(uneven(), 10), uneven().with_integrals(10)
    assert exact.zones[0].observations == ("x0", "x1", "x2", "x0_integral", "x2_integral")
    assert isinstance(wrapped, Resumable)
    assert not isinstance(wrapped, Metered)
    for plant in (wrapped, exact):
        plant.reset_every(7)
        assert plant.start(1).observation.tolist() == [[5, 5, 5, 0, 0], [5, 0, 0, 0, 0]]
    for step, inputs in enumerate(np.random.default_rng(0).normal(size=(20, 2, 1))):
        if step == 10:
            saved, wrapped = wrapped.save(), IntegralSimulator(uneven(), 10)
            wrapped.reset_every(7)
            wrapped.start(1)
            wrapped.restore(saved)
        ours, theirs = wrapped.step(inputs), exact.step(inputs)
        assert ours.observation == pytest.approx(theirs.observation)
        assert ours.cost == pytest.approx(theirs.cost)


def test_integral_action_lowers_the_best_cost_under_unmeasured_weather():
    def best(integral):
        keys = {"plant.random_swing_k": 4, "policy.integral": integral}
        plant = build_plant(marl.load("four-zone-zodpo", keys))
        return analysis.best_decentralised(plant.model, plant.zones).cost

    assert best(True) < 0.5 * best(False)


class Scripted:
    zones = (ZoneSpec.of("a", ["t"], ["u"], target=20),)
    edges, dt_s = (), 1.0

    def __init__(self):
        self.script = iter([(22, True), (999, False), (np.nan, False), (21, True), (20, True)])

    async def open(self, index):
        return self

    async def read(self):
        value, valid = next(self.script)
        return Readings(np.array([[value]]), np.zeros(1), np.zeros((1, 1)), np.array([valid]))

    async def aclose(self):
        pass


async def test_a_live_zone_leaves_bad_readings_out_of_its_sum():
    plant = IntegralLivePlant(Scripted(), 2)
    assert isinstance(plant, LivePlant)
    zone = await plant.open(0)
    assert [(await zone.read()).observation[0, 1] for _ in range(5)] == [0, 2, 1, 0.5, 1.25]
