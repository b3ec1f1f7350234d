"""Where to draw each agent, from its links alone, in time that grows with their number."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from plant_adapters.interface import Floats, Ints

_PIVOTS = 32
_MOST_RELAXED = 300  # agents, up to which every pair's distance is fitted
_SWEEPS = 60


def positions(count: int, senders: Ints, receivers: Ints) -> Floats:
    """(count, 2) places, with linked agents about one unit apart."""
    low, high = np.minimum(senders, receivers), np.maximum(senders, receivers)
    width = _lattice_width(count, low, high)
    if width is not None:
        row, column = np.divmod(np.arange(count), width)
        return np.column_stack([column, -row]).astype(np.float64)
    graph = sparse.csr_array((np.ones(len(low)), (low, high)), shape=(count, count))
    pivots = np.linspace(0, count - 1, count if count <= _MOST_RELAXED else _PIVOTS).round()
    hops = csgraph.shortest_path(graph, directed=False, unweighted=True, indices=pivots.astype(int))
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
    circle = np.column_stack([np.sin(angle), np.cos(angle)])
    if hops.max() <= (1 if count <= _MOST_RELAXED else 2):
        return np.asarray(circle * count / (2 * np.pi))
    # Agents with the same neighbours land on one spot, and the circle nudges them apart.
    places = _scaled(hops) + 0.05 * circle
    return _relaxed(places, hops) if count <= _MOST_RELAXED else places


def _lattice_width(count: int, low: Ints, high: Ints) -> int | None:
    """The row length, if all links join adjacent cells of a lattice numbered row by row."""
    reach = int((high - low).max(initial=1))
    if reach == 1:
        return count if count <= 12 else None
    for width in (reach, reach - 1):  # without and with diagonals
        if width > 1 and count % width == 0 and (abs(high % width - low % width) <= 1).all():
            return width
    return None


def _scaled(hops: Floats) -> Floats:
    """Classical scaling of the (pivots, count) distances."""
    centred = hops**2 - (hops**2).mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
    places: Floats = directions[:2].T * np.sqrt(sizes[:2])
    return places * float(hops.max() / np.ptp(places[:, 0]))


def _relaxed(places: Floats, hops: Floats) -> Floats:
    """Stress majorisation: each agent moves to where the others would have it, the near most."""
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    weights /= weights.sum(axis=1, keepdims=True)
    z = places[:, 0] + 1j * places[:, 1]
    for _ in range(_SWEEPS):
        apart = z[:, None] - z
        z = (z + (weights * (z + hops * apart / (abs(apart) + 1e-12))).sum(axis=1)) / 2
    return np.column_stack([z.real, z.imag])
