"""From a model as it is written down to what a simulator needs: whole steps and a noise factor."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from plant_adapters import arrays

_TERMS = 18  # of a Taylor series whose argument has a norm of at most 1: exact to rounding
_MAX_ENTRIES = 5_000_000
_NEGLIGIBLE = 1e-15
# Lifts a singular correlation matrix clear of rounding, so that it has a Cholesky factor too.
_JITTER = 1e-11
_WORST_CONDITION = 1e12  # leaves four digits of the inverse


def discretise(
    A: sparse.csr_array, drive: sparse.csr_array, intensity: sparse.csr_array, dt_s: float
) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array]:
    """Hold v over each step of dx/dt = A x + drive v + white noise of the given intensity.

    Returns the A, drive and noise covariance of the steps. Scaling and squaring all three at once
    suits stiff models, where Van Loan's exponential overflows, and keeps sparse ones sparse.
    """
    norm = float(abs(A).sum(axis=1).max() + abs(A).sum(axis=0).max())
    doublings = max(0, math.ceil(math.log2(max(norm * dt_s, 1.0))))
    h = dt_s / 2**doublings
    # Products of nearly full sparse matrices are slow.
    dense = A.shape[0] ** 2 <= _MAX_ENTRIES / 5
    terms: list[Any]
    a, *terms = (
        matrix.toarray() if dense else matrix
        for matrix in (A * h, sparse.eye_array(A.shape[0], format="csr"), drive * h, intensity * h)
    )
    step, held, noise = terms
    for k in range(1, _TERMS):
        spread = a @ terms[2]
        terms = [a @ terms[0] / k, a @ terms[1] / (k + 1), (spread + spread.T) / (k + 1)]
        terms = [_pruned(term, 1.0 / math.factorial(k)) for term in terms]
        step, held, noise = step + terms[0], held + terms[1], noise + terms[2]
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(doublings):
            step, held, noise = _pruned(step), _pruned(held), _pruned(noise)
            step, held, noise = step @ step, held + step @ held, noise + step @ noise @ step.T
    step, held, noise = (sparse.csr_array(_pruned(m)) for m in (step, held, (noise + noise.T) / 2))
    if not np.isfinite(noise.data).all() or not np.isfinite(step.data).all():
        raise ValueError(f"dt_s: the state overflows within one step of {dt_s:g} s")
    return step, held, noise


def _pruned(matrix: Any, importance: float = 1.0) -> Any:
    """`matrix` without entries lost in rounding beside both their row and their column."""
    if isinstance(matrix, np.ndarray):
        return matrix
    size = abs(matrix).tocoo()
    rows, columns = size.max(axis=1).toarray().ravel(), size.max(axis=0).toarray().ravel()
    kept = size.data * importance > _NEGLIGIBLE * np.minimum(rows[size.row], columns[size.col])
    if kept.sum() > _MAX_ENTRIES:
        raise ValueError(
            f"dt_s: in one step each state reaches so many others that the model passes"
            f" {_MAX_ENTRIES:,} entries; shorten the step"
        )
    entries = matrix.tocoo()
    return sparse.csr_array(
        (entries.data[kept], (entries.row[kept], entries.col[kept])), shape=matrix.shape
    )


def explicit(E: sparse.csr_array, *sides: sparse.csr_array) -> list[sparse.csr_array]:
    """E⁻¹ times each of `sides`, which turns E x' = A x + B u into x' = E⁻¹ A x + E⁻¹ B u."""
    singular = ValueError(
        "E: is singular, so some of the model's equations are algebraic; eliminate those states"
    )
    diagonal = E.diagonal()
    if E.count_nonzero() == np.count_nonzero(diagonal):
        if not diagonal.all():
            raise singular
        return [sparse.csr_array(sparse.diags_array(1 / diagonal) @ side) for side in sides]
    if len(diagonal) ** 2 > _MAX_ENTRIES:
        raise ValueError(
            f"E: unless diagonal, it is limited to {math.isqrt(_MAX_ENTRIES):,} states,"
            " because its inverse is dense"
        )
    full = E.toarray()
    if not (full.any(axis=0).all() and full.any(axis=1).all()):
        raise singular
    # The units of equations and states say nothing about singularity.
    balanced = full / np.abs(full).max(axis=1, keepdims=True)
    if np.linalg.cond(balanced / np.abs(balanced).max(axis=0)) > _WORST_CONDITION:
        raise singular
    return [sparse.csr_array(np.linalg.solve(full, side.toarray())) for side in sides]


def factored(key: str, covariance: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """A covariance, freed of any rounding that made it indefinite, and F with F Fᵀ equal to it."""
    factor = _noise_factor(covariance)
    if factor is None:
        covariance = sparse.csr_array(arrays.unrounded(key, covariance))
        factor = _noise_factor(covariance)
    if factor is None:
        raise ValueError(f"{key}: is not positive semidefinite")
    return covariance, factor


def _noise_factor(covariance: sparse.csr_array) -> sparse.csr_array | None:
    """A sparse factor of a covariance, which may be singular. Quiet states get no column."""
    variance = covariance.diagonal()
    noisy = np.flatnonzero(variance > 0)
    deviation, among_noisy = np.sqrt(variance[noisy]), covariance[noisy][:, noisy]
    shape = (len(variance), len(noisy))
    scale = sparse.csr_array((deviation, (noisy, np.arange(len(noisy)))), shape=shape)
    if covariance.count_nonzero() == len(noisy):
        return scale
    inverse = sparse.diags_array(1 / deviation)
    correlation = inverse @ among_noisy @ inverse
    if (
        covariance.count_nonzero() > among_noisy.count_nonzero()
        or abs(correlation - correlation.T).max() > 1e-8
    ):
        return None
    root = _cholesky(correlation + _JITTER * sparse.eye_array(len(noisy)))
    return None if root is None else sparse.csr_array(scale @ root)


def _cholesky(matrix: sparse.csr_array) -> sparse.csr_array | None:
    """F with F Fᵀ = `matrix` if there is one, by an LU factorisation with diagonal pivots."""
    from scipy.sparse.linalg import splu

    try:
        lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:  # exactly singular
        return None
    pivots = lu.U.diagonal()
    if pivots.min() <= 0 or (lu.perm_r != lu.perm_c).any():
        return None
    return sparse.csr_array(sparse.csr_array(lu.L)[lu.perm_r] @ sparse.diags_array(np.sqrt(pivots)))
