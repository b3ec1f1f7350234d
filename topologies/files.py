"""Graphs from edge lists and GraphML."""

import re
from collections.abc import Sequence, Set
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx

from plant_adapters.files.tables import (
    MAX_BYTES,
    Row,
    Table,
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
_ATTRIBUTE = re.compile("w$|weight|area|length|distance|cost|capacity|resistance|conductance")
_INDEX_COLUMNS = ("", "unnamed0", "edge", "edgeid", "wall", "link")
_INDEX_OR_NODE_COLUMNS = ("id", "index", "no", "nr", "number", "x")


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
    # Editors put an arrow on every line. Arrows can be meant only if they lead everywhere.
    if graph.is_directed() and not (len(graph) and nx.is_strongly_connected(graph)):
        graph = nx.Graph(graph)
    known = {folded(name) for name in names}
    if all(node[:1] == "n" and node[1:].isdigit() and node not in known for node in graph):
        for node, attributes in graph.nodes(data=True):
            if attributes.get("label") == node:  # as Gephi fills in for a node without one
                del attributes["label"]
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
    rows = _without_row_numbers(table, rows)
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


def _without_row_numbers(table: Table, rows: list[Row]) -> list[Row]:
    """Just the edges' ends, if the rows are numbered, as R, pandas and spreadsheets do it."""
    place = next((k for k, row in enumerate(rows) if whole_number(row.cells[0]) is not None), 0)
    if not place or len(rows[place].cells) < 3:
        return rows
    width = len(rows[place].cells)
    top = next((k for k in range(place) if len(rows[k].cells) == width), place - 1)
    header = rows[top].cells
    body = [row for row in rows[top + 1 :] if row.cells != header]
    numbers = [whole_number(row.cells[0]) or 0 for row in body]
    counts_up = numbers == list(range(numbers[0], numbers[0] + len(body)))
    # R's write.table gives the numbers no heading, not even an empty one.
    is_from_r = _end_columns(header) or plain(header[0]) in ("v1", "x1")
    if is_from_r and counts_up and numbers[0] == 1 and len(header) == width - 1:
        header = ["", *header]
    if len(header) < 3:
        return rows
    if plain(header[0]) in _INDEX_COLUMNS:
        ends = _end_columns(header) or (1, 2)
        return [Row(row.line, [table.text(row, end) for end in ends]) for row in body]
    if plain(header[0]) in _INDEX_OR_NODE_COLUMNS and counts_up and not _end_columns(header):
        cause = f"{header[0]!r} may number the rows; head the two ends source and target"
        raise table.error(rows[top], cause)
    return rows


def _end_columns(header: Sequence[str], known: Set[str] = frozenset()) -> tuple[int, int] | None:
    """Where a header puts the two ends, if it names them."""
    names = [plain(cell) for cell in header]
    for first, second in _END_COLUMNS:
        if first in names and second in names and not known & {first, second}:
            return names.index(first), names.index(second)
    others = [k for k, name in enumerate(names) if name and not _ATTRIBUTE.match(name)]
    if len(others) == 2 < len(names) and all(names) and not known & {*map(folded, header)}:
        return others[0], others[1]
    return None


def _first_edge(rows: Sequence[Row], known: set[str]) -> tuple[int, tuple[int, int]]:
    """The row at which the edges start, and the columns of their two ends."""
    for place, row in enumerate(rows):
        if columns := _end_columns(row.cells, known):
            return place + 1, columns
        # One good end is enough, so that a mistyped first edge is not taken for a title.
        ends = row.cells[:2]
        if len(ends) == 2 and any(folded(x) in known or whole_number(x) is not None for x in ends):
            return place, (0, 1)
    return next((place for place, row in enumerate(rows) if len(row.cells) > 1), len(rows)), (0, 1)
