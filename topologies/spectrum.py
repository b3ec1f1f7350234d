"""The eigenvalues that set how fast consensus converges."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, csr_array, eye_array, issparse

from plant_adapters.interface import Floats, Ints

DENSE_NODES = 200  # up to here, finding every eigenvalue is quicker than finding a few
MAX_ASYMMETRIC_NODES = 3_000


def spectral_gap(weights: ArrayLike | csr_array) -> float:
    """1 − ρ(W − 11ᵀ/N) of a doubly stochastic W: the share of disagreement that a round removes."""
    mixing = as_square(weights)
    n = mixing.shape[0]
    if abs(mixing - mixing.T).max() > 1e-12:
        if n > MAX_ASYMMETRIC_NODES:
            raise ValueError(
                f"the gap of an asymmetric W is limited to {MAX_ASYMMETRIC_NODES:,} agents"
            )
        radius = abs(np.linalg.eigvals(mixing.toarray() - 1 / n)).max()
    elif n <= DENSE_NODES:
        radius = abs(np.linalg.eigvalsh(mixing.toarray() - 1 / n)).max()
    else:
        radius = _sparse_radius(mixing)
    return max(1.0 - float(radius), 0.0)


def as_square(weights: ArrayLike | csr_array) -> csr_array:
    """A copy of W with sorted indices and no stored zeros."""
    try:
        matrix = csr_array(weights if issparse(weights) else np.asarray(weights, float), copy=True)
    except (TypeError, ValueError) as error:
        raise ValueError("W should be a square matrix of numbers, in rows of one length") from error
    if len(matrix.shape) != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise ValueError(f"W should be a square matrix, and its shape is {matrix.shape}")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return csr_array(matrix.astype(np.float64))


def laplacian(n: int, ends: Ints, weights: Floats) -> csr_array:
    """The (n, n) Laplacian of (E, 2) edges with (E,) weights. Its whole diagonal is stored."""
    nodes = np.arange(n)
    rows = np.concatenate([ends[:, 0], ends[:, 1], nodes])
    columns = np.concatenate([ends[:, 1], ends[:, 0], nodes])
    values = np.concatenate([-weights, -weights, node_sums(n, ends, weights)])
    return csr_array((values, (rows, columns)), shape=(n, n))


def node_sums(n: int, ends: Ints, weights: Floats) -> Floats:
    """The (n,) total weight of the edges at each node."""
    return np.bincount(ends.ravel(), np.repeat(weights, 2), n).astype(float)


def _sparse_radius(mixing: csr_array) -> float:
    """Lanczos is quick on well-knit graphs, and factorising on long thin ones, where it is not."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh, splu  # slow to import

    # ARPACK's own start differs from call to call, and the last digits with it.
    start = np.random.default_rng(0).standard_normal(mixing.shape[0])
    eigenvalues = partial(eigsh, v0=start, tol=1e-9, return_eigenvectors=False)

    def nearest(shift: float, count: int, tolerance: float) -> float:
        """The lowest of the `count` eigenvalues nearest to `shift`."""
        shifted = csc_array(mixing - shift * eye_array(len(start)))
        solve = splu(shifted, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve
        inverse = LinearOperator(mixing.shape, solve, dtype=float)
        return float(np.min(eigenvalues(mixing, count, sigma=shift, OPinv=inverse, tol=tolerance)))

    centred = LinearOperator(mixing.shape, lambda x: mixing @ x - x.mean(), dtype=float)
    try:
        return float(abs(eigenvalues(centred, 1, maxiter=40)[0]))
    except ArpackError:
        second = nearest(1 + 1e-9, 2, 1e-9)
    lowest_possible = 2 * mixing.diagonal().min() - 1  # by Gershgorin's discs
    if -lowest_possible <= second:
        return second
    # The tolerance is on the distance from −1, which is tiny wherever it decides the gap.
    return max(second, -nearest(-1 - 1e-9, 1, 1e-4))
