"""Communication graphs, their doubly stochastic weights, and how fast those mix.

Graphs are undirected and connected, with nodes 0 to N − 1. Bad input raises `ValueError`.
"""

from topologies.files import read_graph
from topologies.graphs import SHAPES, build, from_edges, from_networkx
from topologies.spectrum import spectral_gap
from topologies.weights import mixing_weights, validate_weights

__all__ = [
    "SHAPES",
    "build",
    "from_edges",
    "from_networkx",
    "mixing_weights",
    "read_graph",
    "spectral_gap",
    "validate_weights",
]
