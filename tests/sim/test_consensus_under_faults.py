import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from teams import ByHand, ring, team_on

import topologies
from marl.core.consensus import mix, mix_plainly
from marl.learners.zodpo import AGENTS, COST, SAMPLES, SQUARE, Zodpo
from marl.sim.faults import Faults
from marl.sim.schedule import FaultSchedule

QUICK = settings(derandomize=True, deadline=None, max_examples=15)


@st.composite
def trees_with_extra_edges(draw):
    """A connected graph, and those of its edges that it can do without."""
    n = draw(st.integers(2, 6))
    graph = nx.Graph([(a, draw(st.integers(0, a - 1))) for a in range(1, n)])
    spare = draw(st.permutations(list(nx.non_edges(graph))))[: draw(st.integers(0, 3))]
    graph.add_edges_from(spare)
    return graph, spare


@st.composite
def passing_faults(draw, graph):
    """Faults of every kind, under which each link works now and then."""
    share, agent = st.floats(0, 0.4), st.sampled_from(sorted(graph))
    sender, receiver = draw(st.sampled_from(sorted(graph.edges)))
    return Faults(
        loss=draw(share),
        burst_loss=draw(share),
        burst_steps=draw(st.floats(1, 8)),
        jitter_steps=draw(share),
        reorder=draw(share) / 2,
        duplicate=draw(share),
        link=[{"sender": sender, "receiver": receiver, "loss": draw(st.floats(0, 0.7))}],
        partition=[{"groups": [[draw(agent)]], "end": draw(st.integers(1, 15)), "every": 40}],
        crash=[{"agent": draw(agent), "start": 3, "end": draw(st.integers(4, 100))}],
    )


def estimates(team, faults, values, rounds, seed=0):
    """Each agent's ratio, as of the last round in which it held a fair weight."""
    block, schedule = team.block(seed), FaultSchedule(faults, team, seed)
    mass = np.column_stack([values, np.ones(len(values))])
    sent, seen = np.zeros_like(mass), np.zeros((len(team.link_peer), 2))
    found = np.array(values, float)
    for tick in range(rounds):
        mix(block, mass, sent, seen, sent + mass, schedule.at(tick).arrived)
        np.divide(mass[:, 0], mass[:, 1], out=found, where=mass[:, 1] > 0.01)
    return found


@QUICK
@given(trees_with_extra_edges(), st.data())
def test_consensus_reaches_the_true_sum_through_any_passing_faults(graphs, data):
    graph = graphs[0]
    values = data.draw(st.lists(st.floats(-9, 9), min_size=len(graph), max_size=len(graph)))
    faults, seed = data.draw(passing_faults(graph)), data.draw(st.integers(0, 2**32))
    found = estimates(team_on(graph), faults, values, 2500, seed)
    np.testing.assert_allclose(len(graph) * found, sum(values), atol=1e-4)


@QUICK
@given(trees_with_extra_edges(), st.data())
def test_the_team_agrees_on_the_truth_around_links_that_are_dead_for_good(graphs, data):
    graph, spare = graphs
    dead = [
        {"sender": a, "receiver": b, "both_ways": data.draw(st.booleans()), "loss": 1}
        for a, b in (data.draw(st.permutations(edge)) for edge in spare)
    ]
    team, costs = team_on(graph), 10.0 + np.arange(len(graph))
    run = ByHand(team, Zodpo(episode_steps=400), lambda _: costs)
    state = run.run(1600, FaultSchedule(Faults(loss=0.2, link=dead), team, 0)).state
    agreed = state.agreed
    np.testing.assert_allclose(agreed[:, COST] / agreed[:, SAMPLES], costs.mean(), rtol=0.01)
    square = len(graph) * agreed[:, SQUARE] / agreed[:, AGENTS]
    np.testing.assert_allclose(square, (state.draw**2).sum(), rtol=1e-3)
    assert (state.updates >= 1).all()


@pytest.mark.parametrize("recursion", ["ratio", "plain"])
def test_without_loss_a_round_multiplies_by_the_weights(recursion):
    graph = nx.lollipop_graph(3, 2)
    team, start = team_on(graph), np.random.default_rng(0).normal(size=(5, 3))
    mass, sent, seen = start.copy(), np.zeros((5, 3)), np.zeros((10, 3))
    for _ in range(4):
        if recursion == "ratio":
            mix(team.block(0), mass, sent, seen, sent + mass, np.ones(10, bool))
        else:
            mix_plainly(team.block(0), mass, mass.copy(), np.ones(10, bool))
    weights = topologies.mixing_weights(graph).toarray()
    np.testing.assert_allclose(mass, np.linalg.matrix_power(weights, 4) @ start)


def test_one_way_loss_biases_the_plain_recursion_and_not_the_default():
    team, costs = ring(), np.array([4.0, 1.0, 2.0, 3.0])
    faults = Faults(link=[{"sender": a, "receiver": 0, "loss": 0.5} for a in (1, 3)])
    means = {}
    for consensus in ("ratio", "plain"):
        run = ByHand(team, Zodpo(episode_steps=3000, consensus=consensus), lambda _: costs)
        agreed = run.run(3000, FaultSchedule(faults, team, 0)).state.agreed
        means[consensus] = agreed[:, COST] / agreed[:, SAMPLES]
    np.testing.assert_allclose(means["ratio"], 2.5, atol=0.005)
    assert (means["plain"] > 2.7).all()


@QUICK
@given(trees_with_extra_edges(), st.sampled_from([1, 3, 100]))
def test_at_total_loss_every_update_is_skipped_and_counted(graphs, episode_steps):
    team = team_on(graphs[0])
    run = ByHand(team, Zodpo(episode_steps=episode_steps), lambda _: 5.0)
    state = run.run(6 * episode_steps, FaultSchedule(Faults(loss=1), team, 0)).state
    assert (state.skipped == 5).all() and not state.updates.any()
    assert not state.policy.any() and not run.inputs.any()


def test_a_partition_spoils_the_episodes_that_it_touches_and_then_heals():
    team = ring()
    faults = Faults(partition=[{"groups": [[0, 1]], "start": 110, "end": 150}])
    run = ByHand(team, Zodpo(episode_steps=50), lambda _: 5.0)
    state = run.run(300, FaultSchedule(faults, team, 0)).state
    # The cut episode, and the next, whose direction it was to normalise.
    assert state.skipped.tolist() == [2] * 4 and state.updates.tolist() == [3] * 4


def test_the_others_go_on_without_a_peer_and_take_it_back():
    team, costs = ring(), np.array([100.0, 1.0, 2.0, 3.0])
    schedule = FaultSchedule(Faults(crash=[{"agent": 0, "end": 1200}]), team, 0)
    run = ByHand(team, Zodpo(episode_steps=200), lambda _: costs)
    state = run.run(1200, schedule).state
    assert state.updates.tolist() == [0, 3, 3, 3]
    np.testing.assert_allclose(state.agreed[1:, COST] / state.agreed[1:, SAMPLES], 2, rtol=0.01)
    run.run(800, schedule)
    assert state.updates[0] > 0
    np.testing.assert_allclose(state.agreed[:, COST] / state.agreed[:, SAMPLES], 26.5, rtol=0.02)
