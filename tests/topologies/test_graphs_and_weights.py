import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topologies
from topologies import build, from_edges, from_networkx, mixing_weights, spectral_gap

RING = build("ring", 4)


def edges(graph):
    return {tuple(sorted(edge)) for edge in graph.edges}


def dense_gap(weights):
    return 1 - sorted(abs(np.linalg.eigvals(weights.toarray())))[-2]


@st.composite
def connected_graphs(draw):
    n = draw(st.integers(2, 14))
    tree = [(node, draw(st.integers(0, node - 1))) for node in range(1, n)]
    node = st.integers(0, n - 1)
    return from_edges(n, tree + draw(st.lists(st.tuples(node, node), max_size=20)))


@pytest.mark.parametrize("kind", ["metropolis", "fastest"])
@pytest.mark.parametrize("shape", topologies.SHAPES)
@pytest.mark.parametrize("n", [1, 2, 3, 11])
def test_every_shape_and_size_has_valid_weights(shape, n, kind):
    graph = build(shape, n)
    assert sorted(graph) == list(range(n))
    weights = topologies.validate_weights(mixing_weights(graph, kind), graph)
    assert weights.has_sorted_indices
    assert 0 < spectral_gap(weights) <= 1


def test_shapes_are_numbered_as_documented():
    assert edges(RING) == {(0, 1), (1, 2), (2, 3), (0, 3)}
    assert edges(build("star", 3)) == {(0, 1), (0, 2)}
    assert edges(build("grid", 5)) == {(0, 1), (1, 2), (3, 4), (0, 3), (1, 4)}
    cube = nx.convert_node_labels_to_integers(nx.grid_graph([4, 3, 2]), ordering="sorted")
    assert edges(build("grid", 24, sides=[2, 3, 4])) == edges(cube)


def test_a_geometric_graph_follows_from_its_seed_and_radius():
    first, again, other = (edges(build("geometric", 40, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert build("geometric", 6, radius=1.5).size() == 15


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: build("torus", 4), "choose from ring"),
        (lambda: build("ring", 0), "from 1 to"),
        (lambda: build("ring", 4, radius=1), "only a geometric"),
        (lambda: build("grid", 5, sides=[2, 2]), "does not have 5 nodes"),
        (lambda: build("complete", 10_000), "above the limit"),
        (lambda: build("geometric", 50, radius=0.01), "disconnected"),
        (lambda: from_edges(3, [(0, 3)]), "indices from 0 to 2"),
        (lambda: from_edges(3, [(0, 1)], ["a", "b", "attic"]), "no path joins attic to a"),
        (lambda: from_networkx(nx.Graph([("a", "c")]), ["a", "b"]), "'c' is not an agent's name"),
        (lambda: mixing_weights(nx.Graph([(0, 1), (2, 3)])), "disconnected, in 2 parts"),
        (lambda: from_networkx(nx.DiGraph([(0, 1), (1, 0), (1, 2)])), "from 1 to 2 and none back"),
        (lambda: mixing_weights(nx.cycle_graph(3, nx.DiGraph)), "the graph is directed"),
        (lambda: mixing_weights(RING, "best"), "choose from metropolis"),
        (lambda: mixing_weights(build("line", 3000), "fastest"), "limited to 2,500"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_any_networkx_graph_is_matched_by_name_number_or_order():
    tangle = nx.MultiDiGraph([("C", "a"), ("a", "C"), ("b", "C"), ("C", "b"), ("b", "b")])
    assert edges(from_networkx(tangle, ["a", "b", "c"])) == {(0, 2), (1, 2)}
    assert edges(from_networkx(tangle)) == {(0, 1), (0, 2)}
    assert edges(from_networkx(nx.Graph([(3, 1), (3, 2)]))) == {(0, 2), (1, 2)}
    lattice = from_networkx(nx.grid_2d_graph(2, 3), list("abcdef"))
    assert edges(lattice) == edges(build("grid", 6, sides=[2, 3]))


def test_metropolis_weights_follow_the_larger_degree():
    expected = np.array([[1, 1, 1], [1, 2, 0], [1, 0, 2]]) / 3
    np.testing.assert_allclose(mixing_weights(build("star", 3)).toarray(), expected)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(connected_graphs())
def test_consensus_reaches_the_mean_and_fastest_is_never_slower(graph):
    usual, fastest = (mixing_weights(graph, kind) for kind in ("metropolis", "fastest"))
    for weights in (usual, fastest):
        topologies.validate_weights(weights, graph)
        limit = np.linalg.matrix_power(weights.toarray(), 4096)
        np.testing.assert_allclose(limit, 1 / len(graph), atol=1e-9)
        assert spectral_gap(weights) == pytest.approx(dense_gap(weights))
    assert spectral_gap(fastest) >= spectral_gap(usual)


@pytest.mark.parametrize(
    ("shape", "n", "best"),
    [
        ("line", 12, 1 - math.cos(math.pi / 12)),
        ("line", 250, 1 - math.cos(math.pi / 250)),
        ("ring", 4, 2 / 3),
        ("star", 9, 1 / 8),
        ("star", 250, 1 / 249),
    ],
)
def test_fastest_weights_reach_the_known_optimum(shape, n, best):
    assert spectral_gap(mixing_weights(build(shape, n), "fastest")) == pytest.approx(best, rel=2e-3)


@pytest.mark.parametrize("shape", topologies.SHAPES)
def test_the_gap_of_a_large_graph_matches_dense_eigenvalues(shape):
    weights = mixing_weights(build(shape, 260))
    assert spectral_gap(weights) == pytest.approx(dense_gap(weights), rel=1e-6)


@pytest.mark.parametrize("own", [1 / 3, 1e-8])
def test_the_gap_of_ten_thousand_nodes_comes_from_the_slower_end(own):
    n = 10_000
    weights = mixing_weights(build("ring", n)) * 1.5 * (1 - own)
    weights.setdiag(own)
    expected = min((1 - own) * (1 - math.cos(math.tau / n)), 2 * own)
    assert spectral_gap(topologies.validate_weights(weights)) == pytest.approx(expected, rel=1e-3)


def test_a_one_way_ring_is_valid():
    weights = topologies.validate_weights((np.eye(4) + np.roll(np.eye(4), 1, axis=1)) / 2, RING)
    assert spectral_gap(weights) == pytest.approx(1 - math.sqrt(0.5))


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (nx.to_numpy_array(RING) / 2, "eigenvalue −1"),
        (np.roll(np.eye(3), 1, axis=1), "second eigenvalue of size 1"),
        (np.eye(4), "does not mix.*4 parts"),
        (np.full((4, 4), 0.25), r"W\[0, 2\] = 0.25 joins two agents that are not neighbours"),
        (np.full((3, 3), 0.333), "row 0 sums to 0.999"),
        ([[0.5, 0.5], [0.2, 0.8]], "column . sums to"),
        ([[1.5, -0.5], [-0.5, 1.5]], r"W\[0, 1\] = -0.5 is negative"),
        ([[np.nan, 1], [1, 0]], "not a finite number"),
        ([[0.5, 0.5]], "square"),
        ([[0.5, 0.5], [1]], "rows of one length"),
    ],
)
def test_a_bad_w_is_refused_with_its_cause(weights, cause):
    with pytest.raises(ValueError, match=cause):
        topologies.validate_weights(weights, RING if len(weights) == 4 else None)


def test_w_must_have_a_row_per_agent():
    with pytest.raises(ValueError, match="2 rows, and there are 4 agents"):
        topologies.validate_weights(np.full((2, 2), 0.5), RING)
