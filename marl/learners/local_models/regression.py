"""Sparse least squares for many targets at once, from the correlations of their features."""

import numpy as np

from plant_adapters.interface import Bools, Floats, Ints

ALWAYS = -1e9  # a penalty that keeps a feature in
_LENIENCE = 7.0  # the most that is taken off a penalty on entry
ROUNDING = 1e-10  # a share of a variance below this is rounding error


def select(gram: Floats, cross: Floats, count: float, penalty: Floats, most: int) -> Floats:
    """Coefficients (r, d) of up to `most` features for each of r targets, all of variance 1.

    `gram` (d, d) and `cross` (r, d) are correlations over `count` samples. A feature stays if
    twice the log likelihood that it adds is above its `penalty` (r, d). Features enter one by one
    for less, since some help only in pairs, and the idle ones then leave.
    """
    chosen = _forward(gram, cross, count, np.maximum(penalty / 3, penalty - _LENIENCE), most)
    rows = np.arange(len(cross))
    while True:
        columns, used = listed(chosen)
        inverse = inverses(gram, columns, used)
        wanted = np.where(used, cross[rows[:, None], columns], 0.0)
        weights = (inverse @ wanted[:, :, None])[:, :, 0]
        left = np.maximum(1 - (weights * wanted).sum(1), ROUNDING)
        rise = weights**2 / np.abs(inverse.diagonal(0, 1, 2)) / left[:, None]
        worth = (count - 1 - used.sum(1))[:, None] * np.log1p(rise)
        worth = np.where(used & (worth < penalty[rows[:, None], columns]), worth, np.inf)
        weakest = worth.argmin(1)
        idle = worth[rows, weakest] < np.inf
        if not idle.any():
            coefficients = np.zeros_like(cross)
            coefficients[chosen] = weights[used]
            return coefficients
        chosen[idle, columns[idle, weakest[idle]]] = False


def listed(chosen: Bools) -> tuple[Ints, Bools]:
    """Each row's chosen columns in rising order, padded to (r, k), and which are not padding."""
    counts = chosen.sum(1)
    used = np.arange(max(1, counts.max())) < counts[:, None]
    columns = np.zeros(used.shape, np.int64)
    columns[used] = chosen.nonzero()[1]
    return columns, used


def inverses(gram: Floats, columns: Ints, used: Bools, ridge: Floats | float = 0.0) -> Floats:
    """The inverse (r, k, k) of each row's part of `gram`, with 1 on the diagonal of the padding."""
    parts = gram[columns[:, :, None], columns[:, None, :]] * (used[:, :, None] & used[:, None, :])
    parts.reshape(len(parts), -1)[:, :: used.shape[1] + 1] += np.where(used, ridge, 1.0)
    return np.asarray(np.linalg.inv(parts), np.float64)


def _forward(gram: Floats, cross: Floats, count: float, penalty: Floats, most: int) -> Bools:
    """Orthogonal least squares: each feature is judged by what the chosen ones leave of it."""
    rows, chosen = np.arange(len(cross)), np.zeros(cross.shape, np.bool_)
    basis = np.zeros((len(cross), most, len(gram)))
    cross, novel, left = (
        cross.copy(),
        np.tile(gram.diagonal(), (len(cross), 1)),
        np.ones(len(cross)),
    )
    for k in range(most):
        explained = np.where(novel > 10 * ROUNDING, cross * cross / np.maximum(novel, ROUNDING), 0)
        after = np.maximum(left[:, None] - explained, ROUNDING)
        worth = (count - 2 - k) * np.log(left[:, None] / after) - penalty
        worth[explained == 0] = -1.0
        best = worth.argmax(1)
        taken = worth[rows, best] > 0
        if not taken.any():
            break
        scale = taken / np.sqrt(np.maximum(novel[rows, best], ROUNDING))
        known = (basis[rows, :k, best][:, None, :] @ basis[:, :k])[:, 0]
        basis[:, k] = (gram[best] - known) * scale[:, None]
        left = np.where(taken, after[rows, best], left)
        cross -= basis[:, k] * (cross[rows, best] * scale)[:, None]
        novel -= basis[:, k] ** 2
        chosen[rows[taken], best[taken]] = True
        novel[chosen] = 0.0
    return chosen
