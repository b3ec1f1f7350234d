"""The fastest-mixing weights on a graph.

Edge weights z ≥ 0 with Laplacian L and node sums d give W = I − L / s. The least s that keeps the
diagonal non-negative, and the last eigenvalue no slower than the second, is
max(max d, (λ₂ + λₙ) / 2), and the gap is then λ₂ / s. So every z yields a valid W, and the search
needs no constraint but z ≥ 0. It softens each max and min into a p-norm, and raises p in stages.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csc_array, eye_array
from scipy.sparse.linalg import splu

from plant_adapters.interface import Floats, Ints
from topologies.spectrum import DENSE_NODES, laplacian, node_sums, spectral_gap

MAX_NODES = 2_500
MAX_EDGES = 25_000


def fastest_weights(n: int, ends: Ints, start: Floats) -> Floats:
    """Weights for the (E, 2) edges, whose gap is at least that of the (E,) weights `start`."""
    if n > MAX_NODES or len(ends) > MAX_EDGES:
        raise ValueError(
            f"fastest weights are limited to {MAX_NODES:,} agents and {MAX_EDGES:,} edges, and the "
            f"graph has {n:,} and {len(ends):,}; use metropolis"
        )
    candidates = [start, _scaled(n, ends, start)]
    for power in (8, 64, 512, 4096):
        found = minimize(
            _log_mixing_time,
            candidates[-1],
            args=(n, ends, power),
            jac=True,
            method="L-BFGS-B",
            # A floor keeps the graph connected, and every link in use for when another fails.
            bounds=[(1e-4 * weight, None) for weight in start],
            options={"maxfun": 150 if n <= DENSE_NODES else 40, "ftol": 1e-10, "gtol": 1e-9},
        )
        candidates.append(_scaled(n, ends, found.x))
    return max(candidates, key=lambda z: spectral_gap(eye_array(n) - laplacian(n, ends, z)))


def _scaled(n: int, ends: Ints, weights: Floats) -> Floats:
    """z / s."""
    values, _ = _modes(n, ends, weights)
    sums = node_sums(n, ends, weights)
    # Where only the slow modes are known, λₙ is at most the largest sum over an edge's ends.
    last = values[-1] if n <= DENSE_NODES else sums[ends].sum(axis=1).max()
    return weights / float(max(sums.max(), (values[0] + last) / 2))


def _modes(n: int, ends: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """The Laplacian's eigenpairs from λ₂ up: all of them, or on a large graph the slowest."""
    matrix = laplacian(n, ends, weights)
    if n <= DENSE_NODES:
        values, vectors = np.linalg.eigh(matrix.toarray())
        return np.maximum(values[1:], 1e-300), vectors[:, 1:]
    # Block inverse iteration: the optimum has repeated eigenvalues, on which Lanczos stalls.
    solve = splu(csc_array(matrix + 1e-10 * eye_array(n))).solve
    basis = np.random.default_rng(0).standard_normal((n, 16))
    for _ in range(12):
        basis = solve(basis - basis.mean(axis=0))
        basis = np.linalg.qr(basis - basis.mean(axis=0))[0]
    values, vectors = np.linalg.eigh(basis.T @ (matrix @ basis))
    return values, basis @ vectors


def _norm(values: Floats, power: float) -> tuple[float, Floats]:
    """A smooth max of positive values (or min, for a negative power), and its gradient."""
    extreme = values.max() if power > 0 else values.min()
    norm = float(extreme * np.sum((values / extreme) ** power) ** (1 / power))
    return norm, (values / norm) ** (power - 1)


def _log_mixing_time(weights: Floats, n: int, ends: Ints, power: int) -> tuple[float, Floats]:
    """The softened log(s / λ₂), and its gradient in the weights."""
    values, vectors = _modes(n, ends, weights)
    slowest, d_slowest = _norm(values, -power)
    fastest, d_fastest = _norm(values, power)
    scale, d_scale = _norm(np.append(node_sums(n, ends, weights), (slowest + fastest) / 2), power)
    d_values = d_scale[-1] * (d_slowest + d_fastest) / (2 * scale) - d_slowest / slowest
    stretch = (vectors[ends[:, 0]] - vectors[ends[:, 1]]) ** 2  # ∂λ / ∂z, (E, modes)
    return float(np.log(scale / slowest)), stretch @ d_values + d_scale[ends].sum(axis=1) / scale
