"""Teams for tests, and a learner driven by hand with no plant or engine."""

import networkx as nx
import numpy as np

import topologies
from marl.core.team import Team
from plant_adapters.interface import Readings, ZoneSpec


def team_on(graph, zones=None):
    """Agents on a connected graph with nodes 0..n-1, under Metropolis weights."""
    n = len(graph)
    weights = topologies.mixing_weights(graph).toarray()
    own = weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    receivers, senders = np.nonzero(weights)
    zones = zones or [ZoneSpec.of(f"zone-{a}", ["y"], ["u"]) for a in range(n)]
    starts = np.searchsorted(receivers, np.arange(n + 1))
    return Team(zones, own, starts, senders.copy(), weights[receivers, senders])


def ring(n=4):
    return team_on(nx.cycle_graph(n))


def link_ends(team):
    """The sender (E,) and the receiver (E,) of every link."""
    return team.link_peer, np.repeat(np.arange(len(team.zones)), np.diff(team.link_start))


class ByHand:
    """The whole team as one block. `cost_of` gives the zones' costs (n,) from the inputs (n, m)."""

    def __init__(self, team, method, cost_of, seed=0):
        self.learner = method.learner(team)
        self.block = team.block(seed)
        self.state = self.learner.init(self.block)
        self.readings = Readings.blank(team.zones)
        self.inputs = np.zeros_like(self.readings.applied)
        self.payload = np.zeros((len(team.zones), self.learner.width))
        self.cost_of = cost_of
        self.tick = 0

    def run(self, steps, schedule=None):
        block, state, readings = self.block, self.state, self.readings
        arrived = np.ones(len(block.link_peer), bool)
        for tick in range(self.tick, self.tick + steps):
            if schedule:
                faults = schedule.at(tick)
                arrived, readings.valid[:] = faults.arrived, ~faults.down
            self.learner.act(block, state, tick, readings, self.inputs)
            self.learner.emit(block, state, tick, self.payload)
            readings.cost[:] = self.cost_of(self.inputs)
            self.learner.advance(block, state, tick, readings, self.payload, arrived)
        self.tick += steps
        return self
