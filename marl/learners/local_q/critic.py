"""An agent's Q function for its own cost, by least-squares temporal differences.

Q is linear in ψ, and solves c = J + Q − Q' as well as the remembered sums allow. J, the cost to
expect, takes the terms made of 1 and measured signals alone: no input changes their future.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.learners.local_q.memory import TINY, Memory, corner, product, term
from plant_adapters.interface import Bools, Floats, Ints

_RIDGE = 1e-9  # settles the terms that no sample tells apart
_FIRMEST = 1e9  # times the samples' weight: past this, half of a float's digits are lost
_NOISE_RATE = 0.06  # the least by which one fit moves the noise
# The prior on the quadratic terms, in units of the cost of the observations' swings.
_VALUE_WIDTH = 2.5  # per settling step
_GAIN_WIDTH = 2.0
_CURVATURE_MEAN = 0.1
_CURVATURE_WIDTH = 0.6
_MISFIT_SHARE = 0.1  # what the observations do not explain counts as swings too, this much
# The test for a lasting disturbance that the agent does not observe.
_USUAL_PERSISTENCE = 0.12
_LONGEST_LAG = 4.0  # steps
_PERSISTENCE_RATE = 0.02  # per lesson
_SLIGHT = 0.005  # a misfit below this share of the cost's variance does not count
_DISTRUST = 100.0


class Critic(NamedTuple):
    """Arrays for n agents. The (n, F) ones are coefficients of ψ."""

    settle_steps: int
    wary: Bools  # (n,) whether to test for a lasting disturbance
    q: Floats  # (n, F) J and Q
    variance: Floats  # (n, F) of q
    stage: Floats  # (n, F) the cost of one step
    noise: Floats  # (n,) variance of the temporal difference
    persistence: Floats  # (n,) autocorrelation of what `stage` leaves unexplained
    trust: Floats  # (n,) in the observations as a state, from 0 to 1
    fits: Ints  # (n,)


def new_critic(memory: Memory, settle_steps: int, wary: Bools) -> Critic:
    """A critic that has seen nothing."""
    n = len(memory.cost_moment)
    q, variance, stage = (np.zeros_like(memory.cost_moment) for _ in range(3))
    fits = np.zeros(n, np.int64)
    return Critic(
        settle_steps, wary, q, variance, stage, np.zeros(n), np.zeros(n), np.ones(n), fits
    )


@kernel
def refit(critic: Critic, memory: Memory, a: int, now: Floats, later: Floats, keep: float) -> None:
    """Solve for agent a's Q, given what `absorb` returned."""
    size, steps, costs = now.shape[0], now.shape[1], memory.costs[a]
    gram, cost_moment = corner(memory.gram[a], size, size), corner(memory.cost_moment[a:], 1, size)
    inverse = inverted(gram, np.zeros((1, size)))
    left = _left_over(costs, product(cost_moment, inverse), now)
    if critic.wary[a]:
        _test_state(critic, a, costs, left)
    damping = _damping(memory, a, size, gram[0, 0] * (1 / critic.trust[a] - 1))
    stage = product(cost_moment, inverted(gram, damping))
    mean, firmness = _prior(critic, memory, a, stage[0], math.sqrt(_lagged(left, 0)))

    bellman = corner(gram, size, size)  # Σ (ψ − ψ') ψᵀ
    for f in range(term(0, 1 + memory.n_signals[a]), size):
        for g in range(size):
            bellman[f, g] -= memory.cross[a, g, f]
        for t in range(steps):
            now[f, t] -= later[f, t]
    projected = product(bellman, inverse)
    normal, target = product(projected, bellman), product(cost_moment, projected)
    rate = 1.0 if keep == 0 else max(0.6 * (1 - keep), _NOISE_RATE)
    if keep == 0:
        critic.noise[a] = _spread(costs, steps)
    for _ in range(2):  # the noise weighs the prior, and follows from the fit
        diagonal, pulled = corner(damping, 1, size), corner(target, 1, size)
        for f in range(size):
            diagonal[0, f] += critic.noise[a] * firmness[f]
            pulled[0, f] += critic.noise[a] * firmness[f] * mean[f]
        covariance = inverted(normal, diagonal)
        q = product(pulled, covariance)
        left = _left_over(costs, q, now)
        noise = _lagged(left, 0) / (1 - size / gram[0, 0])
        critic.noise[a] += rate * (noise - critic.noise[a])
        for f in range(size):
            critic.q[a, f], critic.stage[a, f] = q[0, f], stage[0, f]
            critic.variance[a, f] = critic.noise[a] * covariance[f, f]
    critic.fits[a] += 1


@kernel
def temporal_difference(
    q: Floats, p: int, m: int, n_signals: int, now: Floats, later: Floats, cost: float
) -> float:
    """c − J − Q + Q' for one step, from its sample and its outcome in the frame."""
    f = 0
    for j in range(1 + p + m):
        for i in range(j + 1):
            cost -= q[f] * now[i] * now[j]
            if n_signals < j <= p:
                cost += q[f] * later[i] * later[j]
            f += 1
    return cost


@kernel
def _test_state(critic: Critic, a: int, costs: Floats, left: Floats) -> None:
    """Set `trust` from what the cost of one step leaves unexplained.

    If that outlasts the settling time, something slow and unseen, such as weather, drives the
    cost. It drives the observations as well, and Q would blame them for it.
    """
    square = _lagged(left, 0) + _SLIGHT * _spread(costs, len(left)) + TINY
    persistence = _lagged(left, min(critic.settle_steps, int(_LONGEST_LAG))) / square
    rate = max(_PERSISTENCE_RATE, 1 / (1 + critic.fits[a]))
    critic.persistence[a] += rate * (persistence - critic.persistence[a])
    critic.trust[a] = 1 / (1 + _DISTRUST * max(0.0, critic.persistence[a] - _USUAL_PERSISTENCE))


@kernel
def _damping(memory: Memory, a: int, size: int, weight: float) -> Floats:
    """(1, F): `weight` on the terms with an observation that the inputs move."""
    p, first = memory.n_observations[a], 1 + memory.n_signals[a]
    damping = np.zeros((1, size))
    for j in range(first, 1 + p + memory.n_inputs[a]):
        for i in range(j + 1):
            if j <= p or first <= i <= p:
                damping[0, term(i, j)] = weight
    return damping


@kernel
def _prior(
    critic: Critic, memory: Memory, a: int, stage: Floats, misfit: float
) -> tuple[Floats, Floats]:
    """The mean and inverse variance of Q's coefficients before any sample.

    Far from the optimum the linear terms make so much noise that the quadratic ones cannot be
    measured. They cannot be much larger than the cost of the observations' swings, though.
    """
    p, m = memory.n_observations[a], memory.n_inputs[a]
    swings, effort = _MISFIT_SHARE * misfit, 0.0
    for j in range(1, 1 + p + m):
        if j <= p:
            swings += abs(stage[term(j, j)])
        else:
            effort += abs(stage[term(j, j)]) / m
    prior = np.zeros((2, len(stage)))
    for j in range(1 + memory.n_signals[a], 1 + p + m):
        for i in range(1, j + 1):
            f = term(i, j)
            if j <= p:
                mean, width = 2 * stage[f], _VALUE_WIDTH * critic.settle_steps * swings
            elif i <= p:
                mean, width = 0.0, _GAIN_WIDTH * math.sqrt(swings * (swings + effort))
            else:
                mean = stage[f] + (_CURVATURE_MEAN * swings if i == j else 0.0)
                width = _CURVATURE_WIDTH * swings
            prior[0, f], prior[1, f] = mean, 1 / (width * width + TINY)
    return prior[0], prior[1]


@kernel
def inverted(matrix: Floats, diagonal: Floats) -> Floats:
    """The inverse of a positive semidefinite matrix plus a (1, F) diagonal.

    A prior is all but infinitely firm on terms that the cost lacks, as where an agent pays only for
    its effort. Such rows and columns are scaled down first, or their rounding would swamp the rest.
    """
    size = len(matrix)
    total, scale = corner(matrix, size, size), np.zeros((1, size))[0]
    for f in range(size):
        usual = matrix[0, 0] + matrix[f, f]
        total[f, f] += diagonal[0, f] + _RIDGE * usual
        too_firm = diagonal[0, f] > _FIRMEST * usual > 0
        scale[f] = math.sqrt(usual / diagonal[0, f]) if too_firm else 1.0
    inverse: Any = np.linalg.inv(_scaled(total, scale))
    return _scaled(corner(inverse, size, size), scale)


@kernel
def _scaled(matrix: Floats, scale: Floats) -> Floats:
    """`matrix` itself, with each row and each column multiplied by its `scale`."""
    for f in range(len(scale)):
        for g in range(len(scale)):
            matrix[f, g] *= scale[f] * scale[g]
    return matrix


@kernel
def _left_over(costs: Floats, coefficients: Floats, psi: Floats) -> Floats:
    """What (1, F) `coefficients` of `psi` (F, steps) leave of each of the lesson's costs."""
    left: Floats = np.zeros((1, psi.shape[1]))[0]
    for t in range(len(left)):
        total = costs[t]
        for f in range(len(psi)):
            total -= coefficients[0, f] * psi[f, t]
        left[t] = total
    return left


@kernel
def _lagged(values: Floats, lag: int) -> float:
    """The mean product of values `lag` steps apart."""
    total = 0.0
    for t in range(lag, len(values)):
        total += values[t] * values[t - lag]
    return total / (len(values) - lag)


@kernel
def _spread(values: Floats, count: int) -> float:
    """The variance of the first `count` values."""
    mean, total = 0.0, 0.0
    for t in range(count):
        mean += values[t] / count
    for t in range(count):
        total += (values[t] - mean) ** 2
    return total / count
