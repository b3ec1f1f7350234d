"""Linear algebra on matrices that are dense while small and sparse when large."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from plant_adapters.interface import Floats

Matrix: TypeAlias = Any  # a NumPy array or a SciPy sparse array: both take @, + and .T

SMALL_STATES = 150
MAX_DENSE_STATES = 4_200
_MAX_DOUBLINGS = 44  # enough for a spectral radius of 1 − 1e-12


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix)


def inner(first: Matrix, second: Matrix) -> float:
    """trace(firstᵀ second)."""
    return float((first * second).sum())


def check_dense_size(states: int, task: str) -> None:
    if states > MAX_DENSE_STATES:
        raise ValueError(
            f"{task} is limited to {MAX_DENSE_STATES:,} states, and the plant has {states:,}"
        )


def gramians(loop: Matrix, noise: Matrix | None, weight: Matrix | None) -> list[Floats] | None:
    """Σ = F Σ Fᵀ + noise and P = Fᵀ P F + weight, each if asked for. None if F is unstable.

    Each pass doubles the number of terms in the series by squaring F, and a power of F that has
    died away proves stability.
    """
    sums = [(term, flip) for term, flip in ((noise, False), (weight, True)) if term is not None]
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(_MAX_DOUBLINGS):
            if is_sparse(loop) and loop.nnz > loop.shape[0] ** 2 / 40:
                loop, sums = loop.toarray(), [(dense(total), flip) for total, flip in sums]
            sums = [
                (total + (loop.T @ total @ loop if flip else loop @ total @ loop.T), flip)
                for total, flip in sums
            ]
            loop = loop @ loop
            size = abs(loop).sum(axis=1).max()
            if size < 1e-7:  # what is left of the series is of the order of its square
                return [dense(total) for total, _ in sums]
            if not size < 1e100:
                break
    return None


def steady_solver(loop: Matrix) -> Callable[..., Floats]:
    """A function that solves (I − F) x = right, or with `transposed`, (I − F)ᵀ x = right."""
    n = loop.shape[0]
    if not is_sparse(loop):
        system = np.eye(n) - loop
        return lambda right, transposed=False: np.linalg.solve(
            system.T if transposed else system, right
        )
    from scipy.sparse.linalg import splu  # slow to import, and small plants do without

    factors: Any = splu(sparse.csc_array(sparse.eye_array(n) - loop))
    return lambda right, transposed=False: factors.solve(right, "T" if transposed else "N")


def pseudo_inverse(matrix: Floats, diagonal: Floats | None = None) -> Floats:
    """Invert a positive semidefinite matrix where it is not singular, whatever its units.

    Singular means tiny beside `diagonal`, which is the matrix's own by default.
    """
    size = np.diag(matrix) if diagonal is None else diagonal
    scale = np.where(size > 0, size, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(matrix * np.outer(scale, scale))
    kept = values > 1e-13 * values.max(initial=1.0)
    basis = scale[:, None] * vectors[:, kept]
    inverse: Floats = basis / values[kept] @ basis.T
    return inverse


def spectral_radius(loop: Matrix) -> float:
    """The largest size of an eigenvalue."""
    if not is_sparse(loop):
        return float(abs(np.linalg.eigvals(loop)).max())
    from scipy.sparse.csgraph import connected_components

    # Ordered by its strongly connected parts, F is block triangular.
    _, part = connected_components(loop, connection="strong")
    sizes = np.bincount(part)
    radius = abs(loop.diagonal()[sizes[part] == 1]).max(initial=0.0)
    order = np.argsort(part, kind="stable")
    ordered = sparse.csr_array(loop)[order][:, order]
    for end, size in zip(np.cumsum(sizes)[sizes > 1], sizes[sizes > 1], strict=True):
        radius = max(radius, _connected_radius(ordered[end - size : end, end - size : end]))
    return float(radius)


def _connected_radius(loop: sparse.csr_array) -> float:
    from scipy.sparse.linalg import ArpackError, eigs

    n = loop.shape[0]
    if n > SMALL_STATES:
        start = np.random.default_rng(0).standard_normal(n)
        # Eigenvalues crowd together on a long chain, where only the looser tolerance is in reach.
        for count, tolerance in [(6, 1e-9)] + [(1, 1e-5)] * (n > 1_500):
            try:
                values = eigs(loop, count, v0=start, ncv=60, tol=tolerance, maxiter=60)[0]
            except ArpackError:
                continue
            return float(abs(values).max())
    check_dense_size(n, "the stability margin of a plant with such crowded modes")
    return spectral_radius(loop.toarray())
