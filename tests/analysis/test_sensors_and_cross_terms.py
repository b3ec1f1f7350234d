"""Sensors, cross terms and agents with no input, against formulas that share no code with ours."""

from types import SimpleNamespace

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize

from marl import analysis
from marl.analysis import problem
from plant_adapters.linear.lti import LtiAgent, lti_plant

seeds = st.integers(0, 10**6)
quick = settings(derandomize=True, max_examples=8, deadline=None)
SHARES = [([0, 1], [0]), ([2], [1]), ([1], [])]  # outputs and inputs; the last agent has no input


def random_case(seed, radius=0.8):
    """Four states, three outputs and two inputs. Every agent's cost has a cross term."""
    random = np.random.default_rng(seed)

    def weight(size):
        root = random.normal(size=(size, size))
        return root @ root.T + 0.1 * np.eye(size)

    A, H, agents = random.normal(size=(4, 4)), np.zeros((6, 6)), []
    for a, (observes, controls) in enumerate(SHARES):
        own, places = weight(3), [a + 1, a, 4 + a % 2]
        H[np.ix_(places, places)] += own
        costs = {"Q": own[:2, :2], "R": own[2:, 2:], "N": own[:2, 2:]}
        agents.append(
            LtiAgent(observes, controls, cost_states=[a + 1, a], cost_inputs=[a % 2], **costs)
        )
    keys = {
        "A": A * radius / max(abs(linalg.eigvals(A))),
        "B": random.normal(size=(4, 2)),
        "C": random.normal(size=(3, 4)),
        "noise_cov": weight(4),
        "sensor_cov": weight(3),
        "offset": random.normal(size=4),
        "target": random.normal(size=4),
    }
    return SimpleNamespace(plant=lti_plant(agents=agents, **keys), H=H, **keys)


def reference_cost(case, parameters):
    """Of the three gains and two biases, by the usual equations of static output feedback."""
    K = linalg.block_diag(parameters[:2], parameters[2])
    loop, through = case.A + case.B @ K @ case.C, K @ case.sensor_cov @ K.T
    if max(abs(linalg.eigvals(loop))) >= 1:
        return 1e12
    covariance = linalg.solve_discrete_lyapunov(loop, case.noise_cov + case.B @ through @ case.B.T)
    x = linalg.solve(np.eye(4) - loop, case.offset + case.B @ parameters[3:])
    mean = np.append(x - case.target, K @ case.C @ x + parameters[3:])
    lift = np.vstack([np.eye(4), K @ case.C])
    moments = lift @ covariance @ lift.T + linalg.block_diag(np.zeros((4, 4)), through)
    return mean @ case.H @ mean + np.trace(case.H @ moments)


def policy(parameters):
    k = list(parameters)
    return [[k[:2]], [k[2:3]], []], [k[3:4], k[4:], []]


def small_parameters(seed):
    return np.random.default_rng(seed).normal(0, [0.01, 0.01, 0.01, 1, 1])


@quick
@given(seeds, st.booleans())
def test_the_cost_and_its_gradient_are_those_of_static_output_feedback(seed, as_sparse):
    case, parameters = random_case(seed), small_parameters(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(problem, "SMALL_STATES", 0 if as_sparse else 150)
        cost = analysis.cost(case.plant.model, *policy(parameters))
        gains, biases = analysis.gradient(case.plant.model, *policy(parameters))
    assert cost == pytest.approx(reference_cost(case, parameters), rel=1e-9)
    slopes = [
        (reference_cost(case, parameters + step) - reference_cost(case, parameters - step)) / 2e-6
        for step in 1e-6 * np.eye(5)
    ]
    found = np.concatenate([*gains, *biases], axis=None)
    assert found == pytest.approx(slopes, rel=1e-5, abs=1e-6 * cost)


@quick
@given(seeds, st.sampled_from([0.8, 1.4]), st.booleans())
def test_the_bound_is_the_cost_of_a_kalman_filter_and_lqr_in_closed_loop(seed, radius, as_sparse):
    case = random_case(seed, radius)
    A, B, C, H, W, V = case.A, case.B, case.C, case.H, case.noise_cov, case.sensor_cov
    K = -control.dlqr(A, B, H[:4, :4], H[4:, 4:], H[:4, 4:])[0]
    before = linalg.solve_discrete_are(A.T, C.T, W, V)
    L = before @ C.T @ linalg.inv(C @ before @ C.T + V)
    # From x, its prediction and v to the estimate, and then to the next x and prediction.
    estimate = np.hstack([L @ C, np.eye(4) - L @ C, L])
    step = np.vstack([A @ np.eye(4, 11) + B @ K @ estimate, (A + B @ K) @ estimate])
    noise = linalg.block_diag(W, np.zeros((4, 4))) + step[:, 8:] @ V @ step[:, 8:].T
    covariance = linalg.block_diag(linalg.solve_discrete_lyapunov(step[:, :8], noise), V)
    paid_for = np.vstack([np.eye(4, 11), K @ estimate])
    # The best steady state, from its Lagrangian.
    balance, aim = np.hstack([np.eye(4) - A, -B]), np.append(case.target, np.zeros(2))
    system = np.block([[H, balance.T], [balance, np.zeros((4, 4))]])
    error = linalg.solve(system, np.append(H @ aim, case.offset))[:6] - aim
    expected = np.trace(H @ paid_for @ covariance @ paid_for.T) + error @ H @ error
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(problem, "SMALL_STATES", 0 if as_sparse else 150)
        assert analysis.centralised_bound(case.plant.model) == pytest.approx(expected, rel=1e-7)
    summing = case.plant.with_integrals(20).model
    assert analysis.centralised_bound(summing) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_is_one_that_a_general_minimiser_cannot_better(seed):
    case = random_case(seed)
    best = analysis.best_decentralised(case.plant.model, case.plant.zones)
    parameters = np.concatenate([*best.gains, *best.biases], axis=None)
    assert best.cost == pytest.approx(reference_cost(case, parameters), rel=1e-9)
    for start in (parameters, np.zeros(5)):
        found = optimize.minimize(lambda k: reference_cost(case, k), start, method="Nelder-Mead")
        assert best.cost <= found.fun * (1 + 1e-7)
    assert analysis.centralised_bound(case.plant.model) < best.cost


def test_the_simulator_pays_the_exact_cost():
    case, parameters = random_case(0), small_parameters(0) * [3, 3, 3, 0.1, 0.1]
    gain = np.array([parameters[:2], [parameters[2], 0], [0, 0]])
    bias, readings, paid = np.append(parameters[3:], 0), case.plant.start(1), 0.0
    for _ in range(30_000):
        readings = case.plant.step(((gain * readings.observation).sum(axis=1) + bias)[:, None])
        paid += readings.cost.sum() / 30_000
    assert paid == pytest.approx(reference_cost(case, parameters), rel=0.03)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"C": 1, "noise_cov": 1}, 2 + 5**0.5),  # a perfect sensor: LQR, whose P is this
        ({"sensor_cov": 1}, 3 * (2 + 5**0.5) ** 2 / (3 + 5**0.5)),  # the filter's error is 3/4
    ],
)
def test_the_bound_on_a_scalar_plant_with_one_kind_of_noise(keys, expected):
    model = lti_plant(2, 1, [LtiAgent([0], [0], 1, 1)], **keys).model
    assert analysis.centralised_bound(model) == pytest.approx(expected, rel=1e-9)


def test_there_is_no_bound_if_the_sensors_miss_an_unstable_mode():
    model = lti_plant(np.diag([0.5, 2]), [1, 1], [LtiAgent([0], [0], 1, 1)], C=[1, 0]).model
    with pytest.raises(ValueError, match="its sensors miss an unstable mode"):
        analysis.centralised_bound(model)
