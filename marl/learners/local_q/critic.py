"""An agent's Q function for its own cost, by least-squares temporal differences.

Q is quadratic in z, so it is linear in the products ψ = (z_i z_j), i ≤ j, numbered by `term`. The
sums that it is solved from hold no policy, so old samples serve every new one.
"""

import math
from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.core.team import Block
from marl.learners.local_q.state import State
from plant_adapters.interface import Floats

TINY = 1e-150  # keeps a quotient finite when a cost is exactly zero
_RIDGE = 1e-9  # of the sums' trace; settles the terms that no sample tells apart


class Fit(NamedTuple):
    """What a fit gives besides Q, as coefficients of ψ."""

    stage: Floats  # the cost of one step
    variance: Floats  # of Q's coefficients


@kernel
def term(i: int, j: int) -> int:
    """The place of z_i z_j in ψ, for i ≤ j. The terms of (1, φ) come first."""
    return j * (j + 1) // 2 + i


@kernel
def in_frame(state: State, a: int, k: int, z: Floats) -> float:
    """Entry k of the sample `z` in agent a's frame, which is lower triangular."""
    total = 0.0
    for j in range(k + 1):
        total += state.frame[a, k, j] * z[j]
    return total


@kernel
def temporal_difference(
    state: State, a: int, p: int, m: int, z: Floats, outcome: Floats, cost: float
) -> float:
    """The part of a step's cost that neither Q nor the price explains."""
    total = cost - state.mean_cost[a]
    for j in range(1 + p + m):
        now = in_frame(state, a, j, z)
        later = in_frame(state, a, j, outcome) if j <= p else 0.0
        for i in range(j + 1):
            before = in_frame(state, a, i, z)
            change = later * in_frame(state, a, i, outcome) - now * before
            total += (1 + (i < j)) * state.q[a, i, j] * change
            if i <= p < j:
                total -= state.price[a, j - 1 - p, i] * before * now / state.frame[a, j, j]
    return float(total)


@kernel
def refit(block: Block, state: State, a: int) -> Fit:
    """Add a full lesson to the sums, in a frame that suits today's policy, and solve for Q."""
    p, m, steps = block.n_observations[a], block.n_inputs[a], state.lesson_steps[a]
    d = 1 + p + m
    size = term(0, d)
    change, keep = _reframe(state, a, p, m)
    now, later = np.zeros((steps, size)), np.zeros((steps, size))
    for t in range(steps):
        _products(state, a, d, state.samples[a, t], now[t])
        _products(state, a, 1 + p, state.outcomes[a, t], later[t])
    lift = _lifted(change)
    same = _carried(state.same[a], lift, keep, now, now)
    onward = _carried(state.onward[a], lift, keep, now, later)
    paid = keep * (lift @ state.paid[a, :size].copy()) + now.T @ state.costs[a, :steps].copy()
    for f in range(size):
        state.paid[a, f] = paid[f]

    inverse = _inverse(same, np.zeros(size))
    stage = inverse @ paid
    prior, width = _prior(state, p, d, stage, _misfit(state, a, now @ stage))
    # The Bellman equation c = J + Q − Q', with the mean cost J in the place of Q's constant.
    bellman = same - onward
    for f in range(size):
        bellman[f, 0] = same[f, 0]
    for t in range(steps):
        for f in range(1, size):
            now[t, f] -= later[t, f]
    projected = bellman.T @ inverse
    normal, target = projected @ bellman, projected @ paid
    rate = 0.6 * max(1 - keep, 0.2)
    if state.updates[a] == 0:
        state.noise[a], rate = _misfit(state, a, np.full(steps, stage[0])), 1.0
    for _ in range(2):  # the noise weighs the prior, and follows from the fit
        firmness = state.noise[a] / (width * width + TINY)
        firmness[0] = 0.0
        covariance = _inverse(normal, firmness)
        q = covariance @ (target + firmness * prior)
        noise = _misfit(state, a, now @ q) / (1 - size / same[0, 0])
        state.noise[a] += rate * (noise - state.noise[a])

    state.mean_cost[a], q[0] = q[0], 0.0
    variance = np.zeros(size)
    for j in range(d):
        for i in range(j + 1):
            f = term(i, j)
            state.q[a, i, j] = q[f] / (1 + (i < j))
            variance[f] = state.noise[a] * covariance[f, f]
    return Fit(stage, variance)


@kernel
def _reframe(state: State, a: int, p: int, m: int) -> tuple[Floats, float]:
    """Move the frame to the policy and the samples. Gives the change, and the old sums' weight."""
    d, steps, frame = 1 + p + m, state.lesson_steps[a], state.frame[a]
    first = state.updates[a] == 0
    undo = np.linalg.inv(frame[:d, :d].copy())
    for i in range(m):
        for k in range(1 + p):
            frame[1 + p + i, k] = -state.policy[a, i, k] / state.probe_size[a, i]
        frame[1 + p + i, 1 + p + i] = 1 / state.probe_size[a, i]
    if first and state.learns_bias[a]:
        for k in range(1, 1 + p):
            frame[k, 0] = -state.samples[a, 0, k]
    moments = np.zeros((d, d))
    for j in range(d):
        for i in range(j + 1):
            moments[i, j] = moments[j, i] = state.same[a, 0, term(i, j)]
    change = frame[:d, :d].copy() @ undo
    moments = change @ moments @ change.T

    # Samples whose inputs are many probes away from today's policy say little about it.
    distance = 0.0
    for k in range(1 + p, d):
        distance += moments[k, k] / (m * moments[0, 0] + TINY)
    near = min(1.0, state.k.far / (distance + TINY)) ** 2
    state.age[a] = state.age[a] * near**state.k.ag + 1
    keep = near * (1 - state.k.win / (state.age[a] + state.k.win - 1)) if state.age[a] > 1 else 0.0
    for j in range(1 + p):
        for i in range(j + 1):
            total = keep * moments[i, j]
            for t in range(steps):
                z = state.samples[a, t]
                total += in_frame(state, a, i, z) * in_frame(state, a, j, z)
            moments[i, j] = moments[j, i] = total
    _whiten(state, a, p, moments, first)
    return frame[:d, :d].copy() @ undo, keep


@kernel
def _whiten(state: State, a: int, p: int, moments: Floats, first: bool) -> None:
    """Gram–Schmidt on the frame's rows for φ. A φ that does not move loses its `reach`."""
    frame, count = state.frame[a], moments[0, 0]
    for k in range(1, 1 + p):
        whole = moments[k, k]
        for j in range(0 if state.learns_bias[a] else 1, k):
            if j == 0 or state.reach[a, 0, j] > 0:
                _add_row(frame, moments, k, j, -moments[k, j] / moments[j, j])
        moves = moments[k, k] > 1e-10 * whole and moments[k, k] > TINY
        if moves:
            stretch = math.sqrt(count / moments[k, k])
            _add_row(frame, moments, k, k, (stretch if first else min(stretch, 10.0)) - 1)
        for i in range(state.reach.shape[1]):
            state.reach[a, i, k] = moves


@kernel
def _add_row(frame: Floats, moments: Floats, k: int, j: int, factor: float) -> None:
    """φ_k += factor · φ_j, in the frame and in its second moments."""
    size = moments.shape[0]
    for i in range(size):
        frame[k, i] += factor * frame[j, i]
        moments[k, i] += factor * moments[j, i]
    for i in range(size):
        moments[i, k] += factor * moments[i, j]


@kernel
def _products(state: State, a: int, d: int, z: Floats, psi: Floats) -> None:
    """Fill `psi` with the products of the first d entries of `z` in the frame."""
    for j in range(d):
        psi[term(0, j)] = in_frame(state, a, j, z)
        for i in range(1, j + 1):
            psi[term(i, j)] = psi[term(0, i)] * psi[term(0, j)]


@kernel
def _lifted(change: Floats) -> Floats:
    """The matrix that maps ψ(z) to ψ(change z)."""
    d = change.shape[0]
    lift = np.zeros((term(0, d), term(0, d)))
    for j in range(d):
        for i in range(j + 1):
            for r in range(i + 1):
                for s in range(j + 1):
                    lift[term(i, j), term(min(r, s), max(r, s))] += change[i, r] * change[j, s]
    return lift


@kernel
def _carried(sums: Floats, lift: Floats, keep: float, left: Floats, right: Floats) -> Floats:
    """Carry `sums` into the new frame, fade them, and add the lesson's Σ left rightᵀ."""
    size = lift.shape[0]
    old, new = lift @ sums[:size, :size].copy() @ lift.T, left.T @ right
    for f in range(size):
        for g in range(size):
            sums[f, g] = new[f, g] = new[f, g] + keep * old[f, g]
    return new


@kernel
def _inverse(matrix: Floats, diagonal: Floats) -> Floats:
    """The inverse of a positive semidefinite matrix plus a diagonal, and a little ridge."""
    padded = matrix.copy()
    for f in range(len(diagonal)):
        padded[f, f] += diagonal[f] + _RIDGE * (matrix[0, 0] + matrix[f, f])
    inverse: Floats = np.linalg.inv(padded).T.copy()
    return inverse


@kernel
def _misfit(state: State, a: int, predicted: Floats) -> float:
    """The mean square of what `predicted` leaves of the lesson's costs."""
    total = 0.0
    for t in range(len(predicted)):
        total += (state.costs[a, t] - predicted[t]) ** 2
    return total / len(predicted)


@kernel
def _prior(state: State, p: int, d: int, stage: Floats, misfit: float) -> tuple[Floats, Floats]:
    """The mean and width of Q's coefficients before any sample, from the cost of one step.

    Far from the optimum the linear terms make so much noise that the quadratic ones cannot be
    measured. They cannot be much larger than the cost of the observations' swings, though.
    """
    swings, effort = state.k.ps * math.sqrt(misfit), 0.0
    for j in range(1, d):
        if j <= p:
            swings += abs(stage[term(j, j)])
        else:
            effort += abs(stage[term(j, j)]) / (d - 1 - p)
    mean, width = np.zeros(len(stage)), np.full(len(stage), math.inf)
    for j in range(1, d):
        for i in range(1, j + 1):
            f = term(i, j)
            if j <= p:
                mean[f], width[f] = 2 * stage[f], state.k.py * state.settle_steps * swings
            elif i <= p:
                width[f] = state.k.pri * math.sqrt(swings * (swings + effort))
            else:
                mean[f], width[f] = stage[f] + (i == j) * state.k.hp * swings, state.k.pe * swings
    return mean, width
