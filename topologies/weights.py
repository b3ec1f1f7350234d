"""Doubly stochastic weights: made for a graph, or checked against one."""

from itertools import chain

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, csr_array

from plant_adapters.interface import Floats, Ints
from topologies.graphs import check_connected, from_networkx
from topologies.spectrum import as_square, laplacian

SUM_TOLERANCE = 1e-9


def mixing_weights(graph: nx.Graph, kind: str = "metropolis") -> csr_array:
    """A symmetric, doubly stochastic W (N, N) that mixes over `graph`, with sorted indices.

    "metropolis" gives an edge 1 / (1 + the larger degree of its ends). "fastest" starts there and
    widens the spectral gap as far as non-negative weights can.
    """
    if kind not in ("metropolis", "fastest"):
        raise ValueError(f"unknown weights {kind!r}; choose from metropolis, fastest")
    n, ends = len(graph), _ends(graph)
    degree = np.bincount(ends.ravel(), minlength=n)
    weights = 1.0 / (1.0 + degree[ends].max(axis=1))
    if kind == "fastest" and n > 2:
        from topologies.fastest import fastest_weights  # brings in scipy.optimize

        weights = fastest_weights(n, ends, weights)
    mixing = -laplacian(n, ends, weights)
    mixing.setdiag(np.maximum(1.0 + mixing.diagonal(), 0.0))
    mixing.eliminate_zeros()
    return mixing


def validate_weights(weights: ArrayLike | csr_array, graph: nx.Graph | None = None) -> csr_array:
    """Return a user's W as a sparse array, or say why consensus would fail on it.

    W[i, j] is the weight that agent i gives to j. Given a graph, W may use only its edges.
    """
    mixing = as_square(weights)
    entries = mixing.tocoo()
    _refuse_entry(entries, ~np.isfinite(entries.data), "is not a finite number")
    _refuse_entry(entries, entries.data < 0, "is negative")
    if graph is not None:
        n = len(graph)
        if mixing.shape[0] != n:
            raise ValueError(f"W has {mixing.shape[0]} rows, and there are {n} agents")
        ends = _ends(graph)
        pairs = np.sort(np.column_stack([entries.row, entries.col]).astype(np.int64), axis=1)
        linked = np.isin(pairs @ [n, 1], ends @ [n, 1]) | (entries.row == entries.col)
        _refuse_entry(entries, ~linked, "joins two agents that are not neighbours in the graph")
    for axis, line in ((1, "row"), (0, "column")):
        sums: Floats = mixing.sum(axis=axis)
        worst = int(np.argmax(abs(sums - 1)))
        if abs(sums[worst] - 1) > SUM_TOLERANCE:
            raise ValueError(
                f"W is not doubly stochastic: {line} {worst} sums to {sums[worst]:.12g}, not 1"
            )
    _check_mixes(entries)
    return mixing


def _ends(graph: nx.Graph) -> Ints:
    """The (E, 2) edges of a connected graph, sorted, each with its lower end first."""
    is_plain = type(graph) is nx.Graph and set(graph) == set(range(len(graph)))
    if is_plain and nx.number_of_selfloops(graph) == 0:
        check_connected(graph)
    else:
        graph = from_networkx(graph)
    ends = np.fromiter(chain.from_iterable(graph.edges()), np.int64).reshape(-1, 2)
    ends.sort(axis=1)
    return ends[np.lexsort(ends.T[::-1])]


def _refuse_entry(entries: coo_array, is_bad: ArrayLike, cause: str) -> None:
    for k in np.flatnonzero(is_bad)[:1]:
        raise ValueError(f"W[{entries.row[k]}, {entries.col[k]}] = {entries.data[k]:g} {cause}")


def _check_mixes(entries: coo_array) -> None:
    """W's powers tend to the mean just when its links connect and its cycles share no period."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    # A weight lost in the rounding of the sums carries nothing either.
    carries = entries.data > SUM_TOLERANCE
    rows, columns = entries.row[carries], entries.col[carries]
    pattern = csr_array((entries.data[carries], (rows, columns)), shape=entries.shape)
    if (rows == columns).any() and connected_components(pattern)[0] == 1:
        return
    links = nx.from_scipy_sparse_array(pattern, create_using=nx.DiGraph)
    try:
        check_connected(links.to_undirected(as_view=True))
    except ValueError as error:
        raise ValueError(f"W does not mix: counting only its nonzero weights, {error}") from error
    if not nx.is_aperiodic(links):
        cause = "the eigenvalue −1" if nx.is_bipartite(links) else "a second eigenvalue of size 1"
        raise ValueError(
            f"W does not mix: it has {cause}, so values swing between agents for ever; "
            "give some agent a weight on itself, for instance with (W + I) / 2"
        )
