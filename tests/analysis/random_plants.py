"""Plants and dense reference formulas for the tests of the analysis."""

from dataclasses import replace

import control
import numpy as np
from scipy import linalg, sparse

from marl import load
from marl.wiring import build_plant
from plant_adapters.linear.lti import LtiAgent, lti_plant


def built(name, overrides=None):
    return build_plant(load(name, overrides))


def initial_policy(plant):
    return [zone.gain for zone in plant.zones], [zone.bias for zone in plant.zones]


def random_plant(seed, radius=0.8, sees_all=False):
    """Six states, and three agents with unequal matrix gains and costs that overlap."""
    random = np.random.default_rng(seed)

    def weight(size):
        root = random.normal(size=(size, size))
        return root @ root.T + 0.1 * np.eye(size)

    A = random.normal(size=(6, 6))
    agents = [
        LtiAgent(
            list(range(6)) if sees_all else observes,
            controls,
            Q=weight(3),
            R=weight(2),
            cost_states=[2 * a, 2 * a + 1, (2 * a + 2) % 6],
            cost_inputs=[a, a + 1],
        )
        for a, (observes, controls) in enumerate([([1, 0], [2, 0]), ([2], [1]), ([3, 4, 1], [3])])
    ]
    return lti_plant(
        A * radius / max(abs(np.linalg.eigvals(A))),
        random.normal(size=(6, 4)),
        agents,
        noise_cov=weight(6),
        offset=random.normal(size=6),
        target=random.normal(size=6),
    )


def small_policy(plant, seed):
    random = np.random.default_rng(seed)
    gains, biases = initial_policy(plant)
    return (
        [random.normal(0, 0.01, gain.shape) for gain in gains],
        [random.normal(size=bias.shape) for bias in biases],
    )


def weights(model):
    n, m = model.B.shape
    Q, R = np.zeros((n, n)), np.zeros((m, m))
    for zone in model.zones:
        Q[np.ix_(zone.cost_states, zone.cost_states)] += zone.Q
        R[np.ix_(zone.cost_inputs, zone.cost_inputs)] += zone.R
    return Q, R


def closed_loop(model, gains):
    K = np.zeros(model.B.shape[::-1])
    for zone, gain in zip(model.zones, gains, strict=True):
        K[np.ix_(zone.controls, zone.observes)] = gain
    return model.A + model.B @ K, K


def reference_cost(model, gains, biases):
    (F, K), (Q, R), b = closed_loop(model, gains), weights(model), np.zeros(model.B.shape[1])
    for zone, bias in zip(model.zones, biases, strict=True):
        b[zone.controls] = bias
    noise = (model.noise_factor @ model.noise_factor.T).toarray()
    covariance = control.dlyap(F, (noise + noise.T) / 2)
    x = linalg.solve(np.eye(len(F)) - F, model.offset + model.B @ b)
    error, u = x - model.target, K @ x + b
    return error @ Q @ error + u @ R @ u + np.trace((Q + K.T @ R @ K) @ covariance)


def in_units(model, states, inputs, cost):
    """`model` with each state, each input and the cost multiplied by a factor."""
    S = sparse.diags_array(states)
    zones = tuple(
        replace(
            zone,
            Q=cost * zone.Q / np.outer(states[zone.cost_states], states[zone.cost_states]),
            R=cost * zone.R / np.outer(inputs[zone.cost_inputs], inputs[zone.cost_inputs]),
        )
        for zone in model.zones
    )
    return replace(
        model,
        A=S @ model.A @ sparse.diags_array(1 / states),
        B=S @ model.B @ sparse.diags_array(1 / inputs),
        offset=states * model.offset,
        noise_factor=S @ model.noise_factor,
        target=states * model.target,
        zones=zones,
    )
