"""Graphs from edge lists and GraphML."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx

from plant_adapters.files.tables import (
    MAX_BYTES,
    Row,
    is_comment,
    is_total,
    plain,
    read_text,
    split_rows,
)
from topologies.graphs import folded, from_networkx, whole_number

# What networkx allows after an edge: a dict of its attributes, or a comment.
_TRAILER = re.compile(r"[ \t](\{['}]|# )[^\r\n]*")
_END_COLUMNS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("fromzone", "tozone"),
    ("zonea", "zoneb"),
)


def read_graph(path: str | Path, names: Sequence[str] | None = None) -> nx.Graph:
    """Read GraphML (.graphml or .xml) or an edge list, matching nodes as `from_networkx` does.

    An edge list has a pair of nodes on each row. Further columns, comments, and a title or header
    above the first edge are passed over.
    """
    path = Path(path)
    read = _graphml if path.suffix.lower() in (".graphml", ".xml") else _edge_list
    graph = read(path, names or ())
    try:
        return from_networkx(graph, names)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _graphml(path: Path, names: Sequence[str]) -> nx.Graph:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES // 2**20} MB")
        graph = nx.read_graphml(path)
    except OSError as error:
        raise ValueError(f"{path}: cannot be read: {error.strerror}") from error
    except (ParseError, nx.NetworkXError, LookupError, ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not usable as GraphML: {error}") from error
    # Editors make up ids such as n0, and keep what the user typed in an attribute.
    known = {folded(name) for name in names}
    for attribute in ("name", "label"):
        typed = {node: str(text) for node, text in nx.get_node_attributes(graph, attribute).items()}
        if len(typed) == len(graph) and {folded(text) for text in typed.values()} == known:
            return nx.relabel_nodes(graph, typed)
    if all(node[:1] == "n" and node[1:].isdigit() and node not in known for node in graph):
        return nx.relabel_nodes(graph, lambda node: node[1:])
    return graph


def _edge_list(path: Path, names: Sequence[str]) -> nx.Graph:
    table = split_rows(path, _TRAILER.sub("", read_text(path)))
    rows = [row for row in table.rows if not is_comment(row)]
    known = {folded(name) for name in names}
    if rows and is_total(rows[-1]) and folded(rows[-1].cells[0]) not in known:
        rows.pop()
    # A table that stands away from a sheet's corner has empty columns.
    used = {place for row in rows for place, cell in enumerate(row.cells) if cell}
    rows = [Row(line, [c for k, c in enumerate(cells) if k in used]) for line, cells in rows]
    start, columns = _first_edge(rows, known)
    above = {tuple(row.cells) for row in rows[:start]}
    graph = nx.Graph()
    for row in rows[start:]:
        ends = [table.text(row, column) for column in columns]
        if tuple(row.cells) in above:  # a header repeated, as on each page of a printout
            continue
        if not all(ends):
            raise table.error(row, f"an edge needs two nodes, and the row has {row.cells[:4]}")
        graph.add_edge(*ends)
    if len(graph) == 0 and len(names) != 1:
        raise ValueError(f"{path}: found no edges; each row should hold two nodes")
    return graph


def _first_edge(rows: Sequence[Row], known: set[str]) -> tuple[int, tuple[int, int]]:
    """The row at which the edges start, and the columns of their two ends."""
    for place, row in enumerate(rows):
        header = [plain(cell) for cell in row.cells]
        for first, second in _END_COLUMNS:
            if first in header and second in header and not known & {first, second}:
                return place + 1, (header.index(first), header.index(second))
        # One good end is enough, so that a mistyped first edge is not taken for a title.
        ends = row.cells[:2]
        if len(ends) == 2 and any(folded(x) in known or whole_number(x) is not None for x in ends):
            return place, (0, 1)
    return next((place for place, row in enumerate(rows) if len(row.cells) > 1), len(rows)), (0, 1)
