"""The parts of the default method, each against an independent way to the same numbers."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal

import marl
from marl.learners.local_models import features
from marl.learners.local_models.costs import Grade, fit_cost
from marl.learners.local_models.doubt import Doubt, doubt_of
from marl.learners.local_models.loop import Loop
from marl.learners.local_models.neighbourhood import nearest
from marl.learners.local_models.regression import select
from marl.runtime.checkpoint import arrays_in
from marl.wiring import build_job

SEEDS = st.integers(0, 2**32 - 1)
quick = settings(max_examples=20, deadline=None, derandomize=True)


@quick
@given(SEEDS, st.integers(1, 39))
def test_features_are_lags_and_averages_however_the_samples_are_split(seed, split):
    values = np.random.default_rng(seed).normal(size=(40, 2))
    early = features.filtered(np.zeros((features.KINDS, 2)), values[:split], 4)
    found = np.concatenate([early, features.filtered(early[-1], values[split:], 4)])
    for lag in range(1 + features.LAGS):
        np.testing.assert_allclose(found[lag:, lag], values[: 40 - lag])
    for k, kept in enumerate(np.exp(-1 / features.time_constants(4))):
        average = signal.lfilter([0, 1 - kept], [1, -kept], values, axis=0)
        np.testing.assert_allclose(found[:, 1 + features.LAGS + k], average, atol=1e-12)


def random_loop(seed, n=5, p=3, m=2):
    random = np.random.default_rng(seed)
    step, roots = random.normal(size=(n, n + m)), random.normal(size=(2, n + m, n + m))
    step *= 0.7 / np.linalg.norm(step, 2)
    noise = linalg.block_diag(np.cov(random.normal(size=(p, 9))), np.zeros((n - p, n - p)))
    doubt = Doubt(np.arange(n + m), *[np.zeros(0)] * 5)
    return Loop(p, step, roots @ roots.transpose(0, 2, 1), noise, doubt), random.normal(
        0, 0.2, (m, p)
    )


def lyapunov_cost(loop, gain):
    n = len(loop.step)
    lift = np.vstack([np.eye(n), np.pad(gain, ((0, 0), (0, n - loop.p)))])
    covariance = linalg.solve_discrete_lyapunov(loop.step @ lift, loop.noise)
    return np.trace(loop.weights[0] @ lift @ covariance @ lift.T)


@quick
@given(SEEDS)
def test_the_cost_of_noise_and_its_slopes_agree_with_scipy(seed):
    loop, gain = random_loop(seed)
    swings, random = loop.swings(gain), np.random.default_rng(seed + 1)
    assert swings.values[0] == pytest.approx(lyapunov_cost(loop, gain), rel=1e-6)

    turn = 1e-6 * random.normal(size=gain.shape)
    change = lyapunov_cost(loop, gain + turn) - lyapunov_cost(loop, gain - turn)
    assert np.vdot(loop.slope(swings), turn) == pytest.approx(change / 2, rel=1e-4)

    error = np.pad(1e-6 * random.normal(size=(loop.p, 7)), ((0, 2), (0, 0)))
    above, below = (lyapunov_cost(replace(loop, step=loop.step + e), gain) for e in (error, -error))
    slopes = loop.sensitivity(swings)[0]
    assert np.vdot(slopes, error[: loop.p]) == pytest.approx((above - below) / 2, rel=1e-4)


@quick
@given(SEEDS, st.floats(0, 0.95))
def test_a_probe_costs_what_it_would_as_one_more_state(seed, memory):
    loop, gain = random_loop(seed)
    swings = loop.swings(gain)
    lift = np.column_stack([swings.lift, np.eye(7)[5]])
    closed = np.vstack([loop.step @ lift, np.eye(6)[5] * memory])
    covariance = linalg.solve_discrete_lyapunov(closed, np.diag(np.eye(6)[5] * (1 - memory**2)))
    price = loop.probe_prices(swings, np.array([0]), np.array([memory]))[0, 0, 0]
    assert price == pytest.approx(np.trace(loop.weights[0] @ lift @ covariance @ lift.T), rel=1e-6)


def test_an_unstable_gain_has_no_cost():
    loop = Loop(1, np.array([[1.0, 1.0]]), np.ones((2, 2, 2)), np.eye(1), None)
    assert loop.swings(np.array([[1e-4]])) is None
    assert loop.swings(np.array([[-1e-4]])) is not None


@quick
@given(SEEDS)
def test_selection_finds_a_sparse_model_and_gives_its_least_squares_fit(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(400, 30)) + random.normal(size=(400, 1))
    true = np.array([random.choice(30, 3, replace=False) for _ in range(2)])
    y = np.column_stack([x[:, row] @ [1.0, -0.7, 0.5] for row in true])
    both = np.corrcoef(np.hstack([x, y + random.normal(0, 0.5, y.shape)]).T)
    found = select(both[:30, :30], both[30:, :30], 400, np.full((2, 30), 25.0), 12)
    for k, row in enumerate(np.sort(true)):
        assert np.flatnonzero(found[k]).tolist() == row.tolist()
        expected = np.linalg.solve(both[np.ix_(row, row)], both[30 + k, row])
        np.testing.assert_allclose(found[k, row], expected)


def test_error_bars_match_repeated_fits_of_rows_whose_noise_goes_together():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3)) + random.normal(size=(200, 1))
    chosen, noise = np.array([[1, 1, 0], [1, 1, 1]], bool), np.array([[1, 0.9], [0.9, 1]])
    slopes, nothing = np.array([[1.0, 2.0, 0.0], [-1.0, -1.5, 0.5]]), np.zeros((2, 3))
    doubt = doubt_of(x.T @ x / 200, nothing, noise / 200, chosen, nothing)
    draws = random.multivariate_normal([0, 0], noise, (200, 4000))
    sums = sum(
        slopes[k, row] @ np.linalg.lstsq(x[:, row], draws[:, :, k])[0]
        for k, row in enumerate(chosen)
    )
    assert doubt.deviation(slopes) == pytest.approx(sums.std(), rel=0.04)


def test_a_term_that_others_mimic_stays_in_doubt_and_one_that_is_ruled_out_does_not():
    gram = np.array([[1, 0.9999, 0], [0.9999, 1, 0], [0, 0, 1]])
    chosen = np.array([[True, False, False]])
    doubt = doubt_of(gram, np.zeros((1, 3)), np.array([[1e-3]]), chosen, np.ones((1, 3)))
    assert doubt.unseen[0, 1] > 0.1 > 1e-4 > doubt.unseen[0, 2]


def cost_fit(values, costs):
    return fit_cost(values, costs, [np.array([0])], np.full(values.shape[1], 6.0), 8, 256)


def fitted(fit, values):
    z = np.column_stack([np.ones(len(values)), values[:, fit.variables] - fit.centre])
    return ((z @ fit.form) * z).sum(1)


@quick
@given(SEEDS, st.sampled_from([0.0, 0.1]))
def test_a_cost_on_measured_variables_is_found_exactly_despite_a_wild_meter(seed, wild):
    random = np.random.default_rng(seed)
    root, target = random.normal(size=(3, 3)) + 2 * np.eye(3), random.normal(20, 1, 3)
    values, others = random.normal(20, 2, (2, 320, 12))

    def true(values):
        return (((values[:, [0, 4, 9]] - target) @ root) ** 2).sum(1)

    fit = cost_fit(values, np.where(random.random(320) < wild, 4e6, true(values)))
    assert fit.grade == Grade.EXACT
    np.testing.assert_allclose(fitted(fit, others), true(others), rtol=1e-5, atol=1e-5)


def test_weather_in_a_cost_is_not_blamed_on_slow_variables():
    random = np.random.default_rng(1)
    drifts = random.normal(size=(1024, 4)).cumsum(0)
    values = np.column_stack([random.normal(size=1024), drifts])
    weather = 3 + 2 * np.sin(np.arange(1024) / 150)
    fit = cost_fit(values, (values[:, 0] - 1) ** 2 + weather + random.normal(0, 0.1, 1024))
    assert fit.variables.tolist() == [0]
    assert fit.centre[0] - fit.form[0, 1] / fit.form[1, 1] == pytest.approx(1, abs=0.02)


def job_on(graph):
    keys = {"plant.grid": [len(graph), 1], "network.graph": graph}
    return build_job(marl.load("grid-1024", keys), seed=0)


@quick
@given(SEEDS, st.integers(5, 40), st.sampled_from([2, 4]))
def test_every_member_is_passed_on_by_a_neighbour_that_is_nearer_to_it(seed, n, degree):
    graph = nx.connected_watts_strogatz_graph(n, degree, 0.3, seed=seed)
    members = nearest(job_on(graph).team, 9)
    for agent, found in enumerate(members):
        assert len(found) <= 9 and found[agent] == 0
        for member, hops in found.items():
            assert not hops or any(members[k].get(member) == hops - 1 for k in graph[agent])


def test_neither_messages_nor_memory_grow_with_the_team():
    def sizes(n):
        job = job_on(nx.cycle_graph(n))
        state = job.learner.init(job.team.block(0, 3))
        return 8 * job.learner.width, sum(array.nbytes for _, array in arrays_in(state, ""))

    assert sizes(4)[0] < 32_000
    (small_message, small), (large_message, large) = sizes(30), sizes(3000)
    assert large_message <= small_message < 32_000
    assert large <= small < 10e6
