"""What moves what in a linear plant, from where its matrices are not zero."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from plant_adapters.interface import Bools, Ints
from plant_adapters.linear.model import LinearZone


def out_of_reach(A: sparse.csr_array, B: sparse.csr_array) -> Bools:
    """Which states no input moves, even by way of others."""
    n, m = B.shape
    hops = csgraph.dijkstra(_influence(A, B), indices=n + np.arange(m), min_only=True)
    unreached: Bools = np.isinf(hops[:n])
    return unreached


def coupled_agents(
    A: sparse.csr_array, B: sparse.csr_array, zones: Sequence[LinearZone], seen: Sequence[Ints]
) -> list[tuple[int, int]]:
    """Agents that touch, when each state belongs to the agent whose inputs are fewest hops away.

    `seen` are the states behind each agent's observations.
    """
    n, m = B.shape
    owner = np.full(n + m, -1)
    for a, zone in enumerate(zones):
        owner[n + zone.controls] = a
    influence = _influence(A, B)
    *_, nearest = csgraph.dijkstra(
        influence, indices=np.flatnonzero(owner >= 0), min_only=True, return_predecessors=True
    )
    owner = np.where(nearest >= 0, owner[np.maximum(nearest, 0)], -1)
    used = [
        np.concatenate([states, zone.cost_states, n + zone.cost_inputs])
        for zone, states in zip(zones, seen, strict=True)
    ]
    # An agent that only measures an outside signal touches those whom the signal moves.
    for a, zone in enumerate(zones):
        if not len(zone.controls):
            owner[used[a][owner[used[a]] < 0]] = a
    users = np.repeat(np.arange(len(zones)), [len(nodes) for nodes in used])
    cause, effect = influence.nonzero()
    pairs = np.sort(np.hstack([owner[[cause, effect]], [users, owner[np.concatenate(used)]]]), 0)
    pairs = pairs[:, (pairs[0] >= 0) & (pairs[0] != pairs[1])]
    return [divmod(code, len(zones)) for code in np.unique([len(zones), 1] @ pairs).tolist()]


def _influence(A: sparse.csr_array, B: sparse.csr_array) -> sparse.csr_array:
    """The graph on the states and then the inputs, with an arc to each state that one moves."""
    effect, cause = sparse.hstack([A, B], format="csr").nonzero()
    nodes = A.shape[0] + B.shape[1]
    return sparse.csr_array((np.ones(len(cause)), (cause, effect)), shape=(nodes, nodes))
