"""The general linear plant, against plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal, sparse

from plant_adapters.linear.discretise import factored
from plant_adapters.linear.lti import LtiAgent, lti_plant

A = np.array([[0.9, 0.1, 0.0], [0.0, 0.8, 0.1], [0.0, 0.0, 0.5]])
B = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.5], [0.0, 0.0, 0.0]])


def scalar_agents(n):
    return [LtiAgent([i], [i], 1, 1) for i in range(n)]


def test_agents_of_unequal_sizes_see_set_and_pay_for_their_own_subsets():
    Q, R = np.array([[2, 1], [1, 3]]), np.array([[1, 0.5], [0.5, 2]])
    agents = [
        LtiAgent([2, 0], [2, 0], Q, R, cost_states=[1, 0]),
        LtiAgent([1], [1], 4, [5, 6], cost_inputs=[1, 2]),
    ]
    x, target, offset = np.array([1.0, 2, 3]), np.array([0.5, 1, 0]), np.array([0.1, 0, 0.2])
    plant = lti_plant(A, B, agents, x0=x, target=target, offset=offset)
    assert plant.start(0).observation.tolist() == [[3, 1], [2, 0]]
    readings = plant.step(np.array([[7.0, 8], [9, 1e9]]))
    u, error = np.array([8.0, 9, 7]), x - target
    first = error[[1, 0]] @ Q @ error[[1, 0]] + u[[2, 0]] @ R @ u[[2, 0]]
    assert readings.cost == pytest.approx([first, 4 * error[1] ** 2 + 5 * 81 + 6 * 49])
    x = A @ x + B @ u + offset
    assert readings.observation == pytest.approx(np.array([[x[2], x[0]], [x[1], 0]]))
    assert readings.applied.tolist() == [[7, 8], [9, 0]]
    assert plant.zones[0].exogenous.tolist() == [True, False]
    np.testing.assert_equal(plant.zones[0].target, [np.nan, 0.5])


@pytest.mark.parametrize(
    ("plant_keys", "agent_keys", "expected"),
    [
        ({}, {}, [False, False]),
        ({"offset": [0, 1]}, {}, [True, True]),
        ({"target": [0, 1]}, {}, [True, True]),
        ({}, {"bias": [0.5]}, [True, True]),
        ({}, {"bias": [0.0]}, [True, False]),
        ({}, {"low": 0.0}, [True, False]),
    ],
)
def test_a_bias_is_learned_only_where_it_can_matter(plant_keys, agent_keys, expected):
    agents = [LtiAgent([0], [0], 1, 1, **agent_keys), LtiAgent([1], [1], 1, 1)]
    plant = lti_plant(0.5 * np.eye(2), np.eye(2), agents, **plant_keys)
    assert [zone.learns_bias for zone in plant.zones] == expected


def test_agents_touch_through_states_that_nobody_observes():
    chain = 0.5 * np.eye(7) + 0.1 * np.eye(7, k=1) + 0.1 * np.eye(7, k=-1)
    agents = [LtiAgent([3 * i], [i], 1, 1) for i in range(3)]
    assert lti_plant(chain, np.eye(7)[:, ::3], agents).edges == [(0, 1), (1, 2)]


def test_feedforward_adds_only_states_that_no_input_moves():
    agents = [LtiAgent([0], [1], 1, 1, gain=-0.5)]
    zone = lti_plant(A, B, agents, feedforward=[2]).zones[0]
    assert (zone.observations, zone.gain.tolist()) == (("x0", "x2"), [[-0.5, 0]])
    with pytest.raises(ValueError, match="inputs move x1"):
        lti_plant(A, B, agents, feedforward=[1])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(0, 8))
def test_any_covariance_has_a_factor_whatever_its_rank_and_units(seed, n, rank):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(n, rank)) * (rng.random((n, rank)) < 0.6)
    units = 10.0 ** rng.integers(-6, 6, n)
    factor = factored("W", sparse.csr_array(np.outer(units, units) * (root @ root.T)))[1].toarray()
    assert factor @ factor.T / np.outer(units, units) == pytest.approx(root @ root.T, abs=1e-8)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 10**6), st.integers(2, 6), st.sampled_from([".3g", ".6g", ".4f", "float32"]))
def test_a_singular_covariance_or_weight_may_be_rounded_as_people_type_it(seed, n, form):
    rng = np.random.default_rng(seed)
    units = np.ones(n) if form == ".4f" else 10.0 ** rng.integers(-3, 3, n)
    root = units[:, None] * rng.normal(size=(n, rng.integers(1, n)))
    exact = root @ root.T
    typed = np.vectorize(np.float32 if form == "float32" else lambda x: float(f"{x:{form}}"))(exact)
    agents = [LtiAgent(range(n), [0], typed, 1)]
    model = lti_plant(np.eye(n), np.eye(n), agents, noise_cov=typed).model
    size = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    allowed = {".3g": 0.02 * size, ".4f": 1e-2 * size + 3e-4}.get(form, 2e-5 * size)
    for found in ((model.noise_factor @ model.noise_factor.T).toarray(), model.zones[0].Q):
        assert (abs(found - exact) <= allowed).all()
        assert np.linalg.eigvalsh(found)[0] >= -1e-9 * found.max()


@pytest.mark.parametrize(
    "bad",
    [
        [[1, 2], [2, 1]],
        [[0, 1], [1, 0]],
        [[1, 1], [1, 0]],
        [[-1, 0], [0, 1]],
        [[-1e-9, 0], [0, 1]],
        [[1, 1.1], [1.1, 1]],
        [[1, 1.001], [1.001, 1]],
        [[1e6, 2], [2, 1.5e-6]],
    ],
)
def test_an_indefinite_covariance_is_refused(bad):
    with pytest.raises(ValueError, match="noise_cov: is not positive semidefinite"):
        lti_plant(np.eye(2), np.eye(2), scalar_agents(2), noise_cov=bad)


@pytest.mark.parametrize("E", [np.diag([100.0, 200, 50]), [[2, 1, 0], [1, 4, 1], [0, 1, 2]]])
@pytest.mark.parametrize("continuous", [False, True])
def test_a_descriptor_model_is_the_plant_that_solving_it_gives(E, continuous):
    keys = {"agents": scalar_agents(2), "noise_cov": 1, "dt_s": 2, "continuous": continuous}
    found = lti_plant(-A, B, E=E, offset=[1, 2, 3], **keys).model
    inverse = np.linalg.inv(E)
    solved = lti_plant(inverse @ -A, inverse @ B, offset=inverse @ [1, 2, 3], **keys).model
    assert found.offset == pytest.approx(solved.offset)
    for part in ("A", "B", "noise_factor"):
        assert abs(getattr(found, part) - getattr(solved, part)).max() < 1e-12


@pytest.mark.parametrize("E", [[1, 0], [[1, 2], [2, 4]], [[1, 1], [0, 0]]])
def test_a_singular_descriptor_is_refused(E):
    with pytest.raises(ValueError, match="E: is singular"):
        lti_plant(np.eye(2), np.eye(2), scalar_agents(2), E=E)


@pytest.mark.parametrize("dt_s", [0.01, 1.0, 2000.0])
def test_a_continuous_model_is_discretised_exactly(dt_s):
    a, intensity = np.array([[-0.1, 2.0], [-3.0, -40.0]]), np.array([[1.0, 0.0], [0.0, 0.0]])
    model = lti_plant(
        a,
        np.eye(2),
        scalar_agents(2),
        noise_cov=intensity,
        offset=[1, 2],
        dt_s=dt_s,
        continuous=True,
    ).model
    step, held, *_ = signal.cont2discrete((a, np.eye(2), np.eye(2), np.zeros((2, 2))), dt_s)
    steady = linalg.solve_continuous_lyapunov(a, -intensity)
    assert model.A.toarray() == pytest.approx(step, abs=1e-10)
    assert model.B.toarray() == pytest.approx(held)
    assert model.offset == pytest.approx(held @ [1, 2])
    noise = (model.noise_factor @ model.noise_factor.T).toarray()
    assert noise == pytest.approx(steady - step @ steady @ step.T)


def test_sizes_past_the_limits_are_refused_before_they_are_allocated():
    vast = sparse.coo_array((10**10, 10**10))
    with pytest.raises(ValueError, match=r"A: .* the limit is 2,000,000"):
        lti_plant(vast, B, scalar_agents(1))
    identity = sparse.eye_array(100_000)
    with pytest.raises(ValueError, match=r"agent\[0\]: .* past the limit"):
        lti_plant(identity, identity, [LtiAgent(range(100_000), [0], 1, 1)])


def test_a_large_continuous_model_stays_sparse():
    def chain(n):
        a = sparse.diags_array([0.5, -1.2, 0.4], offsets=[-1, 0, 1], shape=(n, n))
        agents = [LtiAgent([0], [0], 1, 1)]
        return lti_plant(a, np.eye(n, 1), agents, noise_cov=1, dt_s=2, continuous=True).model

    large, small = chain(1500), chain(60)
    assert large.A.nnz + large.noise_factor.nnz < 120 * 1500
    assert large.A[:20, :20].toarray() == pytest.approx(small.A[:20, :20].toarray(), abs=1e-12)
    noises = [(m.noise_factor @ m.noise_factor.T)[:20, :20].toarray() for m in (large, small)]
    assert noises[0] == pytest.approx(noises[1], abs=1e-10)


def test_sensors_give_c_x_plus_noise_and_the_cost_is_that_of_the_true_state():
    C, V = np.array([[1.0, 2, 0], [0, 0, 3]]), np.array([[0.5, 0.2], [0.2, 0.3]])
    x = np.linalg.solve(np.eye(3) - A, [1, 1, 1])
    agents = [LtiAgent([1, 0], [1], [1, 10], 1), LtiAgent([0], [], 2, cost_states=[2])]
    plant = lti_plant(A, B, agents, C=C, sensor_cov=V, offset=1, x0=x, target=[1, 0, 1])
    assert plant.start(0).observation[0] == pytest.approx((C @ x)[::-1])
    steps = [plant.step(np.zeros((2, 1))) for _ in range(4000)]
    y = np.array([readings.observation[0, ::-1] for readings in steps])
    assert y.mean(axis=0) == pytest.approx(C @ x, abs=0.04)
    assert np.cov(y.T) == pytest.approx(V, abs=0.04)
    assert steps[-1].observation[1, 0] == y[-1, 0]
    error = C @ (x - [1, 0, 1])
    assert steps[-1].cost == pytest.approx([error**2 @ [10, 1], 2 * (x[2] - 1) ** 2])
    first, second = plant.zones
    assert (first.observations, first.exogenous.tolist()) == (("y1", "y0"), [True, False])
    np.testing.assert_equal([first.target, second.target], [[3, 1], [np.nan]])


def test_a_cross_term_counts_twice():
    plant = lti_plant(A, B, [LtiAgent([0, 1], [0], 2, 3, N=[0.5, -1])], x0=[1, 2, 0])
    plant.start(0)
    assert plant.step(np.array([[4.0]])).cost == pytest.approx([2 * 5 + 3 * 16 + 2 * 4 * -1.5])


def test_an_agent_with_no_input_touches_those_whom_its_signal_moves():
    agents = [LtiAgent([0], [1], 1, 1), LtiAgent([1], [0], 1, 1), LtiAgent([2], [], 0)]
    assert lti_plant(A, B, agents).edges == [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("plant_keys", "agent_keys", "cause"),
    [
        ({"C": [[1, 0]]}, {}, r"C: needs one column per state \(3\)"),
        ({"C": [1, 0, 0]}, {"observes": [1]}, "observes: there is no output 1"),
        ({"C": [1, 0, 0], "sensor_cov": [1, 1]}, {}, "sensor_cov: needs one number, or one per"),
        ({"sensor_cov": -1}, {}, "sensor_cov: is not positive semidefinite"),
        ({"C": [1, 1, 1], "feedforward": [0]}, {}, "inputs move y0"),
        ({}, {"N": 1.5}, r"N: the whole weight .* is not positive semidefinite"),
        ({}, {"N": [1, 0]}, "N: must be 1×1, one row per cost state"),
        ({}, {"R": None}, "R: is missing"),
        ({}, {"controls": []}, "at least one that controls an input"),
    ],
)
def test_sensors_and_weights_that_do_not_fit_are_refused(plant_keys, agent_keys, cause):
    agent = LtiAgent(**{"observes": [0], "controls": [0], "Q": 1, "R": 1} | agent_keys)
    with pytest.raises(ValueError, match=cause):
        lti_plant(A, B, [agent], **plant_keys)
