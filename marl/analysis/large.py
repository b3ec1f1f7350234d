"""The cost of noise, trace(M Σ), on a large sparse plant, without forming the covariance Σ."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from marl.analysis.matrices import (
    MAX_DENSE_STATES,
    Matrix,
    check_dense_size,
    gramians,
    inner,
    spectral_radius,
)

_DOUBLING_STATES = 1_200  # up to here, dense products are quicker than the series
_NEGLIGIBLE = 1e-13  # of a state's variance
_MAX_TERMS = 5_000
_MAX_ENTRIES = 30_000_000


def noise_cost(loop: sparse.csr_array, factor: sparse.csr_array, weight: sparse.csr_array) -> float:
    """trace(weight Σ), where Σ = F Σ Fᵀ + factor factorᵀ. Infinite if F is unstable."""
    n = loop.shape[0]
    noise = factor @ factor.T
    variance = float(noise.diagonal()[0])
    if _equal(loop, loop.T) and _equal(noise, variance * sparse.eye_array(n)):
        # Here Σ = variance (I − F²)⁻¹, which splits into partial fractions.
        halves = [_trace_over(weight, sparse.eye_array(n) + sign * loop) for sign in (-1, 1)]
        return math.inf if math.inf in halves else variance * sum(halves) / 2
    if n > _DOUBLING_STATES:
        if abs(loop).sum(axis=1).max() >= 1 and spectral_radius(loop) >= 1:
            return math.inf
        if (total := _series(loop, factor, weight)) is not None:
            return total
    check_dense_size(n, "the exact cost of a plant whose disturbances fade this slowly")
    solved = gramians(loop, noise, None)
    return math.inf if solved is None else inner(weight, solved[0])


def _equal(first: Matrix, second: Matrix) -> bool:
    return bool((abs(first - second) - 1e-14 * abs(first)).max() <= 0)


def _trace_over(weight: sparse.csr_array, matrix: sparse.csr_array) -> float:
    """trace(weight matrix⁻¹) for a symmetric matrix. Infinite unless that is positive definite.

    It is the derivative of log det(matrix + ε weight) at 0. An imaginary ε gives the derivative to
    full precision, from the pivots of one sparse factorisation.
    """
    step = 1e-40 / (abs(weight).max() or 1.0)
    try:
        factors = splu(
            sparse.csc_array(matrix + 1j * step * weight),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0.0,
            options={"SymmetricMode": True},
        )
    except RuntimeError:  # exactly singular
        return math.inf
    pivots = factors.U.diagonal()
    if pivots.real.min() < 1e-12 or not np.array_equal(factors.perm_r, factors.perm_c):
        return math.inf
    return float(np.sum(pivots.imag / pivots.real) / step)


def _series(
    loop: sparse.csr_array, response: sparse.csr_array, weight: sparse.csr_array
) -> float | None:
    """Follow each disturbance through a stable plant until it is negligible, adding up its cost.

    A disturbance fades before it spreads far, so the work is linear in the plant's size. None if
    it fades too slowly for that, or so slowly that dense matrices are quicker.
    """
    n = loop.shape[0]
    work_left = n**3 / 100 if n <= MAX_DENSE_STATES else 2e5 * n
    total, variance = 0.0, np.zeros(n)
    response = response.copy()
    for _ in range(_MAX_TERMS):
        if response.nnz == 0:
            return total
        work_left -= response.nnz
        if work_left < 0 or response.nnz > _MAX_ENTRIES:
            break
        total += inner(weight @ response, response)
        response = loop @ response
        state = np.repeat(np.arange(n), np.diff(response.indptr))
        power = response.data**2
        variance += np.bincount(state, power, n)
        response.data[power <= _NEGLIGIBLE * variance[state]] = 0.0
        response.eliminate_zeros()
    return None
