"""Graphs by shape, from edges, and from networkx."""

import math
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import networkx as nx
import numpy as np
from scipy.sparse import coo_array

SHAPES = ("ring", "line", "grid", "star", "complete", "geometric")
MAX_NODES = 1_000_000
MAX_EDGES = 3_000_000


def build(
    shape: str,
    n: int,
    *,
    sides: Sequence[int] | None = None,
    radius: float | None = None,
    seed: int = 0,
) -> nx.Graph:
    """A graph of one of `SHAPES` on n nodes.

    A star's hub is node 0. A grid is numbered row-major; without `sides` it is as square as n
    allows, with a short last row. A geometric graph joins random points of the unit square that lie
    within `radius`; the default is the usual threshold for connectivity, widened until it connects.
    """
    if shape not in SHAPES:
        raise ValueError(f"unknown shape {shape!r}; choose from {', '.join(SHAPES)}")
    if not 1 <= n <= MAX_NODES:
        raise ValueError(f"a graph needs from 1 to {MAX_NODES:,} nodes, not {n:,}")
    if sides is not None and shape != "grid":
        raise ValueError(f"only a grid has sides, and the shape is {shape}")
    if radius is not None and shape != "geometric":
        raise ValueError(f"only a geometric graph has a radius, and the shape is {shape}")
    if shape == "grid":
        return _grid(n, sides)
    if shape == "geometric":
        return _geometric(n, radius, seed)
    if shape == "complete":
        _check_edge_count(n * (n - 1) // 2)
        return nx.complete_graph(n)
    if shape == "star":
        return nx.star_graph(n - 1)
    return nx.cycle_graph(n) if shape == "ring" and n > 2 else nx.path_graph(n)


def from_edges(
    n: int, edges: Iterable[Sequence[int]], names: Sequence[str] | None = None
) -> nx.Graph:
    """The graph of pairs such as a building's walls. `names` serve the error messages."""
    graph = nx.empty_graph(n)
    for edge in edges:
        if len(edge) != 2 or not all(end in graph for end in edge):
            raise ValueError(f"edge {list(edge)} should be two indices from 0 to {n - 1}")
        if edge[0] != edge[1]:  # every agent hears itself anyway
            graph.add_edge(int(edge[0]), int(edge[1]))
    check_connected(graph, names)
    return graph


def from_networkx(graph: nx.Graph, names: Sequence[str] | None = None) -> nx.Graph:
    """Any networkx graph as a plain one. Weights, loops and repeats are dropped.

    Nodes are matched to agents by `names`, or else by number (from 0, or from 1 to N). Other
    labels are numbered in the graph's own order, except text that should have been among `names`.
    A directed graph must have each link in both directions.
    """
    if names is not None:
        graph = _by_typed_labels(graph, names)
    if graph.is_directed():
        _check_two_way(graph)
    places = _places(list(graph), names)
    n = len(graph) if names is None else len(names)
    return from_edges(n, ((places[a], places[b]) for a, b in graph.edges()), names)


def check_connected(graph: nx.Graph, names: Sequence[str] | None = None) -> None:
    """Refuse a graph over which some agent could never hear from another."""
    if len(graph) == 0:
        raise ValueError("the graph has no nodes")
    parts = sorted(nx.connected_components(graph), key=len, reverse=True)
    if len(parts) > 1:
        label = str if names is None else names.__getitem__
        cut_off = sorted(parts[-1])
        listed = ", ".join(map(label, cut_off[:5])) + (", …" if len(cut_off) > 5 else "")
        raise ValueError(
            f"the graph is disconnected, in {len(parts)} parts: "
            f"no path joins {listed} to {label(min(parts[0]))}"
        )


def folded(name: str) -> str:
    """`name` apart from its letter case and the way its accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def whole_number(label: object) -> int | None:
    """The number that a label such as 3, "3" or "3.0" stands for, if any."""
    try:
        value = float(str(label).replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None


def _by_typed_labels(graph: nx.Graph, names: Sequence[str]) -> nx.Graph:
    """`graph` with its nodes' `name` or `label` attributes for ids, which editors only make up."""
    known = {folded(name) for name in names}
    typed: dict[str, dict[Hashable, str]] = {}
    for node, attributes in graph.nodes(data=True):
        for key, text in attributes.items():
            if str(key).lower() in ("name", "label") and isinstance(text, str) and text.strip():
                typed.setdefault(key, {})[node] = text.strip()

    def matches(labels: Iterable[Hashable]) -> int:
        return sum(folded(str(label)) in known for label in labels)

    labels = max(typed.values(), key=lambda by_node: matches(by_node.values()), default={})
    if not labels or matches(labels.values()) < matches(graph) == len(graph):
        return graph
    for label, count in Counter(labels.values()).most_common(1):
        if count > 1:
            raise ValueError(f"{count} nodes have the label {label!r}")
    return nx.relabel_nodes(graph, labels)


def _check_two_way(graph: nx.DiGraph) -> None:
    for a, b in graph.edges():
        if not graph.has_edge(b, a):
            raise ValueError(
                f"the graph is directed, with a link from {a!r} to {b!r} and none back. If links"
                " work both ways, make it undirected; for one-way links, give your own weights W"
            )


def _places(labels: Sequence[Hashable], names: Sequence[str] | None) -> dict[Hashable, int]:
    n = len(labels) if names is None else len(names)
    by_name = {folded(name): place for place, name in enumerate(names or ())}
    if len(by_name) < len(names or ()):  # names that differ only in case must match exactly
        by_name = {}
    by_name |= {name: place for place, name in enumerate(names or ())}
    named = {x: by_name.get(str(x), by_name.get(folded(str(x)), -1)) for x in labels}
    if all(place >= 0 for place in named.values()):
        return named
    numbered = {x: number for x in labels if (number := whole_number(x)) is not None}
    if len(numbered) == len(labels):
        first = int(set(numbered.values()) == set(range(1, n + 1)))
        outside = [x for x, number in numbered.items() if not 0 <= number - first < n]
        if not outside:
            return {x: number - first for x, number in numbered.items()}
        if names is not None:
            raise ValueError(f"node {outside[0]} is not an index from 0 to {n - 1}")
    if names is None or (len(labels) == n and not any(isinstance(x, str) for x in labels)):
        return {x: place for place, x in enumerate(labels)}
    strangers = [x for x in labels if named[x] < 0]
    stranger = next((x for x in strangers if x not in numbered), strangers[0])
    unused = names[min(set(range(n)) - set(named.values()), default=0)]
    raise ValueError(
        f"node {stranger!r} is not an agent's name; use names such as {unused!r} throughout, "
        f"or indices from 0 to {n - 1}"
    )


def _check_edge_count(edges: int) -> None:
    if edges > MAX_EDGES:
        raise ValueError(f"the graph would have {edges:,} edges, above the limit of {MAX_EDGES:,}")


def _grid(n: int, sides: Sequence[int] | None) -> nx.Graph:
    if sides is None:
        width = math.isqrt(n - 1) + 1
        sides = (-(-n // width), width)
    elif min(sides, default=0) < 1 or math.prod(sides) != n:
        raise ValueError(f"a grid with sides {list(sides)} does not have {n} nodes")
    graph = nx.empty_graph(n)
    stride = 1
    for side in reversed(sides):
        graph.add_edges_from(
            (node, node + stride) for node in range(n - stride) if node // stride % side < side - 1
        )
        stride *= side
    return graph


def _geometric(n: int, radius: float | None, seed: int) -> nx.Graph:
    # Slow to import, and no other shape needs them.
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    if radius is not None and not radius > 0:
        raise ValueError(f"the radius should be positive, not {radius}")
    tree = KDTree(np.random.default_rng(seed).random((n, 2)))
    reach = radius or math.sqrt(math.log(n + 1) / (math.pi * n))
    while True:
        _check_edge_count((int(tree.count_neighbors(tree, reach)) - n) // 2)
        pairs = np.unique(tree.query_pairs(reach, output_type="ndarray"), axis=0)
        links = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(n, n))
        if radius is not None or connected_components(links)[0] == 1:
            return from_edges(n, pairs.tolist())
        reach *= 1.2
