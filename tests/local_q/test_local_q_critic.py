"""The memory and the critic, against sums taken directly and python-control's Lyapunov solver."""

import control
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from marl.learners.local_q.critic import new_critic, refit
from marl.learners.local_q.memory import absorb, new_memory, term
from marl.learners.local_q.prices import episode_clock


def one_memory(p, m, n_signals=0, centred=True, settle_steps=4):
    return new_memory(*(np.array([value]) for value in (p, m, n_signals, centred)), settle_steps)


def fill(memory, y, u, later, costs):
    ones, p = np.ones((len(y), 1)), y.shape[1]
    memory.samples[0] = np.hstack([ones, y, u])
    memory.outcomes[0, :, : 1 + p] = np.hstack([ones, later])
    memory.costs[0] = costs


def products(z):
    return np.array([z[:, i] * z[:, j] for j in range(z.shape[1]) for i in range(j + 1)])


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 3), st.integers(1, 2), st.integers(0, 1000))
def test_carried_sums_equal_those_taken_afresh_in_the_last_frame(p, m, seed):
    random, memory = np.random.default_rng(seed), one_memory(p, m)
    steps, samples, weights = memory.lesson_steps[0], [], []
    scale, mean = 10 ** random.uniform(-3, 3, p), random.normal(0, 30, p)
    for _ in range(4):
        y = scale * (mean + random.normal(size=(steps, p)))
        fill(memory, y, random.normal(size=(steps, m)), y, np.zeros(steps))
        policy = np.hstack([np.zeros((m, 1)), random.normal(0, 0.003, (m, p)) / scale])
        *_, keep = absorb(memory, 0, policy, random.uniform(0.8, 1.2, m), 1.0)
        samples.append(memory.samples[0].copy())
        weights = [*(keep * weight for weight in weights), 1.0]
    framed = np.vstack(samples) @ memory.frame[0].T
    psi, weight = products(framed), np.repeat(weights, steps)
    np.testing.assert_allclose(memory.gram[0], (psi * weight) @ psi.T, rtol=1e-6, atol=1e-6)
    whitened = framed[:, : 1 + p]
    np.testing.assert_allclose(
        (whitened.T * weight) @ whitened / weight.sum(), np.eye(1 + p), atol=1e-7
    )


def test_q_function_of_a_linear_plant_matches_the_lyapunov_equation():
    A, B = np.array([[0.8, 0.3], [-0.2, 0.7]]), np.array([[0.2], [1.0]])
    K, weights = np.array([[0.1, -0.3]]), np.diag([1.0, 0.5, 0.2])
    random, memory = np.random.default_rng(0), one_memory(2, 1, settle_steps=500)
    steps = memory.lesson_steps[0]
    y, u = random.normal(size=(steps, 2)), random.normal(size=(steps, 1))
    z = np.hstack([y, u])
    fill(memory, y, u, z @ np.hstack([A, B]).T, np.einsum("ti,ij,tj->t", z, weights, z))
    critic = new_critic(memory, 500, np.ones(1, bool))
    refit(critic, memory, 0, *absorb(memory, 0, np.hstack([[[0.0]], K]), np.ones(1), 1.0))

    on_policy = np.vstack([np.eye(2), K])
    value = control.dlyap((A + B @ K).T, on_policy.T @ weights @ on_policy)
    expected = weights + np.hstack([A, B]).T @ value @ np.hstack([A, B])
    upper = np.array([[critic.q[0, term(i, j)] * (i <= j) for j in range(4)] for i in range(4)])
    found = memory.frame[0].T @ (upper + upper.T) / 2 @ memory.frame[0]
    np.testing.assert_allclose(found[1:, 1:], expected, atol=1e-3)
    assert critic.trust[0] == 1


def test_a_lasting_cost_that_the_observation_does_not_explain_ends_the_trust():
    random, memory = np.random.default_rng(0), one_memory(1, 1, settle_steps=40)
    steps = memory.lesson_steps[0]
    y, u = random.normal(size=(2, steps, 1))
    weather = 5 * np.sin(np.arange(steps) / 15)
    fill(memory, y, u, u, y[:, 0] ** 2 + (u[:, 0] - 1) ** 2 + weather)
    critic = new_critic(memory, 40, np.ones(1, bool))
    refit(critic, memory, 0, *absorb(memory, 0, np.zeros((1, 2)), np.ones(1), 1.0))
    assert critic.trust[0] < 0.05
    assert abs(critic.q[0, term(1, 1)]) < 0.1


@given(st.integers(1, 10_000), st.integers(0, 10**9))
@settings(derandomize=True)
def test_no_episode_is_passed_over_and_none_is_endless(settle_steps, tick):
    pace = episode_clock(settle_steps, tick + 1) - episode_clock(settle_steps, tick)
    assert 1 / (17 * max(settle_steps, 4)) < pace <= 1
