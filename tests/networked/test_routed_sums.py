"""Routes bring each column's exact sum to its owner, whatever the links do."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl.core import routing
from marl.core.team import Team
from plant_adapters.interface import ZoneSpec


class Network:
    def __init__(self, graph, seed):
        self.n, self.random = len(graph), np.random.default_rng(seed)
        links = nx.to_scipy_sparse_array(graph, range(self.n), float)
        links.sort_indices()
        zones = [ZoneSpec.of(str(i), (), ["x"]) for i in graph]
        team = Team(zones, np.zeros(self.n), links.indptr, links.indices, links.data)
        self.block = team.block(seed)
        self.receivers = np.repeat(np.arange(self.n), np.diff(links.indptr))
        self.routes = routing.new_routes(self.block, np.arange(self.n + 1))
        self.terms = self.routes.terms[:, : self.n]
        self.terms[:], self.routes.terms[:, self.n :] = self.random.normal(size=self.terms.shape), 1
        self.mail, self.tick = np.zeros((self.n, routing.message_width(team, self.n))), 0

    def run(self, ticks, loss=0.0, cut=()):
        """Each owner's sum and head count. `cut` lists pairs of sender and receiver."""
        links = zip(self.block.link_peer, self.receivers, strict=True)
        whole = np.array([link not in cut for link in links], bool)
        for _ in range(ticks):
            for a in range(self.n):
                routing.write_shares(self.block, self.routes, a, self.mail[a])
            arrived = whole & (self.random.random(len(whole)) >= loss)
            for a in range(self.n):
                routing.read_shares(self.block, self.routes, a, self.tick, self.mail, arrived)
                routing.add_up(self.block, self.routes, a)
            self.tick += 1
        return self.routes.totals.diagonal(), self.routes.totals.diagonal(self.n)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(3, 10), st.integers(0, 1000), st.sampled_from([0.0, 0.3, 0.6]))
def test_sums_are_exact_on_any_graph_under_loss(n, seed, loss):
    graph = nx.compose(nx.gnp_random_graph(n, 0.25, seed), nx.path_graph(n))
    network = Network(graph, seed)
    sums, heads = network.run(100, loss)
    assert sums == pytest.approx(network.terms.sum(axis=0))
    assert heads == pytest.approx(n)


def test_routes_go_round_a_link_that_fails_one_way_and_return_to_it():
    network = Network(nx.cycle_graph(6), seed=0)
    network.run(20)
    for cut, hops in ([(0, 1)], 5), ([], 1):
        sums, _ = network.run(routing.PATIENCE + 20, cut=cut)
        assert sums == pytest.approx(network.terms.sum(axis=0))
        assert network.routes.hops[0, 1] == network.routes.hops[1, 0] == hops


def test_each_side_of_a_partition_counts_only_itself():
    network = Network(nx.path_graph(5), seed=0)
    network.run(20)
    sums, heads = network.run(routing.PATIENCE + 20, cut=[(1, 2), (2, 1)])
    assert heads == pytest.approx([2, 2, 3, 3, 3])
    assert sums[2:] == pytest.approx(network.terms[2:, 2:].sum(axis=0))
