"""The exact long-run cost of a policy, its gradient and its stability.

With F = A + B K, the state settles to the mean μ = (I − F)⁻¹ (offset + B b) and the covariance
Σ = F Σ Fᵀ + W. The cost is that of the mean, plus trace(M Σ) for the noise, where
M = Q + N K + Kᵀ Nᵀ + Kᵀ R K.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marl.analysis.matrices import (
    Matrix,
    check_dense_size,
    dense,
    gramians,
    inner,
    is_sparse,
    pseudo_inverse,
    spectral_radius,
    steady_solver,
)
from marl.analysis.problem import Problem, problem_of
from plant_adapters.interface import Floats, Ints
from plant_adapters.linear.model import LinearModel


def cost(
    model: LinearModel, gains: Sequence[ArrayLike], biases: Sequence[ArrayLike] | None = None
) -> float:
    """J, the team's long-run cost per step. Infinite unless the policy stabilises the plant."""
    problem = problem_of(model)
    entries, bias = problem.entries(gains), problem.bias(biases)
    if not (np.isfinite(entries).all() and np.isfinite(bias).all()):
        return math.inf
    gain = problem.gain(entries)
    total = _noise_cost(problem, gain)
    return total + mean_part(problem, gain, bias).cost if total < math.inf else math.inf


def gradient(
    model: LinearModel, gains: Sequence[ArrayLike], biases: Sequence[ArrayLike] | None = None
) -> tuple[list[Floats], list[Floats]]:
    """∂J/∂gain and ∂J/∂bias, one array per agent. `ValueError` if the policy is not stable."""
    problem = problem_of(model)
    check_dense_size(len(problem.offset), "the exact gradient")
    gain = problem.gain(problem.entries(gains))
    noise = noise_part(problem, gain)
    if noise is None:
        raise ValueError("the policy does not stabilise the plant, so its cost has no gradient")
    mean = mean_part(problem, gain, problem.bias(biases))
    return problem.gains(noise.slope + mean.slope), problem.biases(mean.bias_slope)


def stability_margin(model: LinearModel, gains: Sequence[ArrayLike]) -> float:
    """1 − the closed loop's spectral radius: positive just when the policy stabilises the plant."""
    problem = problem_of(model)
    entries = problem.entries(gains)
    if not np.isfinite(entries).all():
        return -math.inf
    return 1.0 - spectral_radius(problem.A + problem.B @ problem.gain(entries))


class NoisePart(NamedTuple):
    cost: float
    slope: Floats  # in the gain's entries
    covariance: Floats  # (n, n) Σ
    curvature: Floats  # (m, m) R + Bᵀ P B, the cost to go of a change in the inputs


class MeanPart(NamedTuple):
    cost: float
    slope: Floats  # in the gain's entries
    bias_slope: Floats  # (m,)
    state: Floats  # (n,) μ


def noise_part(problem: Problem, gain: Matrix) -> NoisePart | None:
    """What the noise costs, or None if the gain is unstable."""
    loop, weight = loop_and_weight(problem, gain)
    solved = gramians(loop, problem.noise_factor @ problem.noise_factor.T, weight)
    if solved is None:
        return None
    covariance, to_go = solved
    pull = problem.B.T @ to_go
    slope = 2 * (dense(problem.R @ gain + problem.N.T) + pull @ loop) @ covariance
    return NoisePart(
        inner(weight, covariance),
        slope[problem.rows, problem.columns],
        covariance,
        dense(problem.R) + pull @ problem.B,
    )


def mean_part(problem: Problem, gain: Matrix, bias: Floats) -> MeanPart:
    """What the steady state of a stable policy costs."""
    solve = steady_solver(problem.A + problem.B @ gain)
    state = solve(problem.offset + problem.B @ bias)
    error, inputs = state - problem.target, gain @ state + bias
    discomfort, effort = _weighed(problem, error, inputs)
    bias_slope = 2 * (effort + problem.B.T @ solve(discomfort + gain.T @ effort, transposed=True))
    slope = bias_slope[problem.rows] * state[problem.columns]
    return MeanPart(float(error @ discomfort + inputs @ effort), slope, bias_slope, state)


def best_bias(
    problem: Problem, gain: Matrix, bias: Floats, free: Ints, curvature: Floats
) -> Floats:
    """`bias` with its `free` entries at their best for a stable gain, by Newton's method.

    `curvature` (m, m) shows what a small effect is: under integral action a bias has none.
    """
    states = steady_solver(problem.A + problem.B @ gain)(dense(problem.B[:, free]))
    inputs = gain @ states + np.eye(len(bias))[:, free]
    discomfort, effort = _weighed(problem, states, inputs)
    hessian = 2 * (states.T @ discomfort + inputs.T @ effort)
    inverse = pseudo_inverse(hessian, np.diag(curvature)[free])
    best = bias.copy()
    for _ in range(2):  # the second step removes the rounding error of the first
        best[free] -= inverse @ mean_part(problem, gain, best).bias_slope[free]
    return best


def loop_and_weight(problem: Problem, gain: Matrix) -> tuple[Matrix, Matrix]:
    """F, and the weight M that the cost puts on the state."""
    cross = problem.N @ gain
    return problem.A + problem.B @ gain, problem.Q + cross + cross.T + gain.T @ (problem.R @ gain)


def _weighed(problem: Problem, error: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    """Half the cost's slope in the states and in the inputs."""
    return problem.Q @ error + problem.N @ inputs, problem.R @ inputs + problem.N.T @ error


def _noise_cost(problem: Problem, gain: Matrix) -> float:
    loop, weight = loop_and_weight(problem, gain)
    if is_sparse(loop):
        from marl.analysis.large import noise_cost  # brings in SciPy's sparse solvers

        return noise_cost(loop, problem.noise_factor, weight)
    solved = gramians(loop, problem.noise_factor @ problem.noise_factor.T, None)
    return math.inf if solved is None else inner(weight, solved[0])
