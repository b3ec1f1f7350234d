"""The best policy in which each agent sees only its own observations.

The biases are solved for exactly, and the gains found by L-BFGS. Its first guess at the curvature
is each agent's block of (R + Bᵀ P B) ⊗ Σ, as in the Anderson–Moore iteration, which makes the
search the same in any units.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from marl.analysis.centralised import lqr
from marl.analysis.exact import best_bias, cost, mean_part, noise_part
from marl.analysis.matrices import (
    SMALL_STATES,
    Matrix,
    check_dense_size,
    gramians,
    is_sparse,
    pseudo_inverse,
    spectral_radius,
)
from marl.analysis.problem import Problem, problem_of
from plant_adapters.interface import Floats, Ints, ZoneSpec
from plant_adapters.linear.model import LinearModel


class Optimum(NamedTuple):
    cost: float
    gains: list[Floats]  # (m, p) per agent
    biases: list[Floats]  # (m,) per agent


class _Point(NamedTuple):
    """A stable gain, and the part of the cost that depends on it."""

    entries: Floats
    cost: float
    slope: Floats
    curvature: Floats  # (m, m)
    moments: Floats  # (n, n) of what the gains act on


def best_decentralised(
    model: LinearModel, zones: Sequence[ZoneSpec] | None = None, tolerance: float = 1e-9
) -> Optimum:
    """J*, and the policy that reaches it.

    `zones` give the policy to start from, which need not be stable, and the biases to hold fixed.
    The problem is not convex, so this is a local optimum: on a small plant, the better of those
    found from the initial policy and from the centralised one. The search ends once a step
    promises to save less than the share `tolerance` of the cost.
    """
    problem = problem_of(model)
    check_dense_size(len(problem.offset), "the best decentralised policy")
    start, bias, free = np.zeros(len(problem.rows)), problem.bias(None), problem.controls
    if zones is not None:
        start = problem.entries([zone.gain for zone in zones])
        bias = problem.bias([zone.bias for zone in zones])
        free = free[np.repeat([z.learns_bias for z in zones], [len(z.inputs) for z in zones])]
    evaluate = partial(_evaluate, problem, bias, free)
    starts = [start]
    if len(problem.offset) <= SMALL_STATES:
        starts.append(_centralised_gain(model, problem)[problem.rows, problem.columns])
    points = (evaluate(_stabilised(problem, entries)) for entries in starts)
    found = [_descend(problem, evaluate, point, tolerance) for point in points if point is not None]
    if not found:
        raise ValueError("found no policy of this structure that stabilises the plant")
    best = min(found, key=lambda point: point.cost)
    bias = best_bias(problem, problem.gain(best.entries), bias, free, best.curvature)
    gains, biases = problem.gains(best.entries), problem.biases(bias)
    return Optimum(cost(model, gains, biases), gains, biases)


def _centralised_gain(model: LinearModel, problem: Problem) -> Floats:
    """The LQR gain. Where agents see only y, it acts on the least x that explains y."""
    gain = lqr(problem).gain
    if model.sensors is not None:
        outputs, n = model.sensors.C.shape
        gain[:, n : n + outputs] = gain[:, :n] @ np.linalg.pinv(model.sensors.C.toarray())
    return gain


def _evaluate(problem: Problem, bias: Floats, free: Ints, entries: Floats) -> _Point | None:
    gain = problem.gain(entries)
    noise = noise_part(problem, gain)
    if noise is None:
        return None
    # With every bias free, any stable gain can reach the best steady state.
    if len(free) == len(problem.controls) or not (
        problem.offset.any() or problem.target.any() or bias.any()
    ):
        return _Point(entries, noise.cost, noise.slope, noise.curvature, noise.covariance)
    mean = mean_part(problem, gain, best_bias(problem, gain, bias, free, noise.curvature))
    moments = noise.covariance + np.outer(mean.state, mean.state)
    return _Point(
        entries, noise.cost + mean.cost, noise.slope + mean.slope, noise.curvature, moments
    )


def _stabilised(problem: Problem, entries: Floats) -> Floats:
    """A stable gain, if one can be reached by damping the plant and taking the damping away."""
    last_radius = np.inf
    for _ in range(50):
        loop = problem.A + problem.B @ problem.gain(entries)
        if gramians(loop, None, None) is not None:
            break
        radius = spectral_radius(loop)
        if radius > last_radius - 1e-6:
            break
        last_radius, damped = radius, _damped(problem, loop, 0.999 / radius)
        evaluate = partial(_evaluate, damped, problem.bias(None), problem.controls)
        if (point := evaluate(entries)) is not None:
            entries = _descend(damped, evaluate, point, 1e-4).entries
    return entries


def _damped(problem: Problem, loop: Matrix, damping: float) -> Problem:
    """A damped plant in which every state is shaken and weighed alike, whatever its units."""
    solved = gramians(damping / 2 * loop, problem.noise_factor @ problem.noise_factor.T, None)
    variance = np.diag(solved[0]) if solved else np.zeros(len(problem.offset))
    size = np.sqrt(np.where(variance > 0, variance, 1.0))
    diagonal = partial(sparse.diags_array, format="csr") if is_sparse(problem.A) else np.diag
    return replace(
        problem,
        A=damping * problem.A,
        B=damping * problem.B,
        Q=diagonal(size**-2),
        R=0 * problem.R,
        N=0 * problem.N,
        noise_factor=diagonal(size),
    )


def _descend(
    problem: Problem, evaluate: Callable[[Floats], _Point | None], point: _Point, tolerance: float
) -> _Point:
    """L-BFGS, backing away from unstable gains, until it expects to gain less than `tolerance`."""
    memory: deque[tuple[Floats, Floats]] = deque(maxlen=20)
    for _ in range(2_000):
        step = -_newton_step(problem, point, memory)
        expected = -float(point.slope @ step)
        if expected <= tolerance * point.cost:
            break
        trials = ((0.3**k, evaluate(point.entries + 0.3**k * step)) for k in range(20))
        new = next(
            (t for size, t in trials if t and t.cost < point.cost - 1e-4 * size * expected), None
        )
        if new is None:
            if not memory:
                break
            memory.clear()
            continue
        moved, turned = new.entries - point.entries, new.slope - point.slope
        if moved @ turned > 0:
            memory.append((moved, turned))
        point = new
    return point


def _newton_step(
    problem: Problem, point: _Point, memory: Sequence[tuple[Floats, Floats]]
) -> Floats:
    """The slope times the estimate of the inverse Hessian, by the two-loop recursion."""
    step, shares = point.slope.copy(), []
    for moved, turned in reversed(memory):
        shares.append(moved @ step / (moved @ turned))
        step -= shares[-1] * turned
    blocks = [
        pseudo_inverse(2 * point.curvature[np.ix_(zone.controls, zone.controls)])
        @ block
        @ pseudo_inverse(point.moments[np.ix_(zone.observes, zone.observes)])
        for zone, block in zip(problem.zones, problem.gains(step), strict=True)
    ]
    step = np.concatenate(blocks, axis=None)
    for (moved, turned), share in zip(memory, reversed(shares), strict=True):
        step += (share - turned @ step / (moved @ turned)) * moved
    return step
