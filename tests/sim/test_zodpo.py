import networkx as nx
import numpy as np
import pytest
from scipy import stats
from teams import ByHand, ring, team_on

import marl
import topologies
from marl.learners.zodpo import COST, SAMPLES, Zodpo
from plant_adapters.interface import ZoneSpec

# A 2 × 2 gain with biases, a linear 1 × 1 policy, and a bias alone: 6 + 1 + 1 parameters.
UNEQUAL = [
    ZoneSpec.of("wide", ["a", "b"], ["u", "v"]),
    ZoneSpec.of("linear", ["a"], ["u"], bias=0.7, learns_bias=False),
    ZoneSpec.of("blind", [], ["u"]),
]


def test_directions_are_uniform_on_the_sphere():
    # One round agrees exactly on a complete graph.
    team = team_on(nx.complete_graph(3), UNEQUAL)
    run = ByHand(team, Zodpo(episode_steps=1, step_size=0), lambda _: 1.0).run(1)
    directions = np.array([run.run(1).state.direction[run.state.free] for _ in range(2000)])
    assert directions.shape[1] == 8 and not run.state.direction[~run.state.free].any()
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1)
    np.testing.assert_allclose(directions.T @ directions / 2000, np.eye(8) / 8, atol=0.012)
    # Along any axis, a point uniform on the sphere has this beta distribution.
    along_axis = stats.beta(3.5, 3.5, loc=-1, scale=2)
    for axis in (*np.eye(8), np.full(8, 8**-0.5)):
        assert stats.kstest(directions @ axis, along_axis.cdf).pvalue > 1e-3


def test_the_norm_is_agreed_over_a_sparse_graph():
    run = ByHand(team_on(nx.path_graph(5)), Zodpo(episode_steps=200), lambda _: 1.0).run(201)
    assert np.linalg.norm(run.state.direction) == pytest.approx(1, abs=1e-9)


def test_the_mean_estimate_is_the_gradient_of_the_smoothed_cost():
    zones = [ZoneSpec.of(f"z{a}", [], ["u"], bias=b) for a, b in enumerate((0.2, -0.1))]
    episodes, steps = 3000, 8

    def cost_of(inputs):
        u, v = inputs[:, 0]
        return np.full(2, (u**3 + u * v - v) / 2)

    method = Zodpo(radius=1, step_size=1, episode_steps=steps, batch=episodes)
    run = ByHand(team_on(nx.path_graph(2), zones), method, cost_of).run((episodes + 1) * steps)
    estimate = np.array([0.2, -0.1]) - run.learner.policy(run.state)[1][:, 0]
    # Averaged over the unit disc, u³ becomes u³ + 3u/4. The cost's own gradient is (0.02, −0.8).
    np.testing.assert_allclose(estimate, [3 * 0.2**2 + 0.75 - 0.1, 0.2 - 1], atol=0.05)
    assert run.state.updates.tolist() == [1, 1]


@pytest.mark.parametrize("consensus", ["ratio", "plain"])
def test_without_loss_the_estimate_is_the_talks_recursion(consensus):
    graph, costs = nx.path_graph(4), np.random.default_rng(0).uniform(0, 9, (25, 4))
    weights, mu = topologies.mixing_weights(graph), np.zeros(4)
    for t, cost in enumerate(costs, start=1):
        mu = (t - 1) / t * (weights @ mu) + cost / t
    rows = iter(costs)
    run = ByHand(team_on(graph), Zodpo(episode_steps=25, consensus=consensus), lambda _: next(rows))
    agreed = run.run(25).state.agreed
    np.testing.assert_allclose(agreed[:, COST] / agreed[:, SAMPLES], mu, rtol=1e-12)


@pytest.mark.parametrize(("cost", "estimate"), [(3.0, 12.0), (1e6, 50.0), (np.inf, 50.0)])
def test_a_step_follows_the_capped_sum_of_costs(cost, estimate):
    method = Zodpo(radius=0.5, step_size=0.01, episode_steps=40, cost_cap=50)
    state = ByHand(ring(), method, lambda _: cost).run(80).state
    np.testing.assert_allclose(state.policy, -0.01 * 8 / 0.5 * estimate * state.direction)
    assert state.direction.all()


def test_the_probe_is_applied_and_never_recommended():
    run = ByHand(ring(), Zodpo(episode_steps=40, radius=0.3), lambda _: 1.0)
    run.readings.observation[:] = 2.0
    direction = run.run(41).state.direction
    np.testing.assert_allclose(run.inputs, 0.3 * (2 * direction[:, :, 0] + direction[:, :, 1]))
    assert not any(part.any() for part in run.learner.policy(run.state))


def test_a_fixed_bias_and_the_padding_stay_as_they_are():
    run = ByHand(team_on(nx.path_graph(3), UNEQUAL), Zodpo(episode_steps=10), lambda _: 9.0)
    gain, bias = run.learner.policy(run.run(50).state)
    assert bias[1].tolist() == [0.7, 0] and np.count_nonzero(gain) == 5


def test_one_agent_learns_alone():
    team = team_on(nx.empty_graph(1), [ZoneSpec.of("only", [], ["u"])])
    method = Zodpo(radius=0.5, step_size=0.02, episode_steps=1, batch=4)
    run = ByHand(team, method, lambda inputs: (inputs[:, 0] - 1) ** 2).run(2000)
    assert run.learner.policy(run.state)[1].item() == pytest.approx(1, abs=0.1)


def test_the_talks_building_ends_where_its_authors_code_does():
    found = marl.sweep("four-zone-zodpo", seeds=21, workers=1)
    assert 5.0 <= found.bands()[0].median <= 8.5
