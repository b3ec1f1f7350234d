"""The best that one controller could do if it saw every state: a bound on any team's cost."""

import math
from dataclasses import replace

import numpy as np

from marl.analysis.exact import best_bias, closed_loop, mean_part
from marl.analysis.matrices import check_dense_size, dense, gramians, inner, pseudo_inverse
from marl.analysis.problem import Problem, problem_of
from plant_adapters.interface import Floats
from plant_adapters.linear.model import LinearModel


def centralised_bound(model: LinearModel) -> float:
    """The cost of the affine LQR controller of all the agents' inputs."""
    problem = problem_of(model)
    check_dense_size(len(problem.offset), "the centralised bound")
    gain, noise_cost, curvature = lqr(problem)
    problem = replace(problem, A=dense(problem.A))
    bias = best_bias(problem, gain, problem.bias(None), problem.controls, curvature)
    return noise_cost + mean_part(problem, gain, bias).cost


def lqr(problem: Problem) -> tuple[Floats, float, Floats]:
    """The optimal K (m, n), what the noise then costs, and R + Bᵀ P B.

    Policy iteration (Hewer's method) converges quadratically from any stabilising gain. Unlike
    solvers built on eigenvectors, it bears a singular R and modes next to the unit circle.
    """
    noise = problem.noise_factor @ problem.noise_factor.T
    gain = _stabilising_gain(problem)
    best = (gain, math.inf, dense(problem.R))
    for _ in range(100):
        loop, weight = closed_loop(problem, gain)
        solved = gramians(loop, None, weight)
        if solved is None:  # the optimum lies on the edge of stability
            break
        improved, curvature = _greedy(problem, solved[0])
        last_cost, best = best[1], (gain, inner(noise, solved[0]), curvature)
        if best[1] >= last_cost * (1 - 1e-10):
            break
        gain = improved
    return best


def _greedy(problem: Problem, to_go: Floats) -> tuple[Floats, Floats]:
    """The gain that is best for one step, with the cost to go P after it, and R + Bᵀ P B."""
    pull = problem.B.T @ to_go
    curvature = dense(problem.R) + pull @ problem.B
    owned = problem.controls
    gain = np.zeros(pull.shape)
    gain[owned] = -pseudo_inverse(curvature[np.ix_(owned, owned)]) @ (pull @ problem.A)[owned]
    return gain, curvature


def _stabilising_gain(problem: Problem) -> Floats:
    """Value iteration on a cost that weighs every state and no input, until its gain is stable."""
    gain = np.zeros(problem.B.shape[::-1])
    identity = np.eye(len(problem.offset))
    cheap, to_go, loop = replace(problem, R=0 * problem.R), identity, problem.A
    for _ in range(200):
        if gramians(loop, None, None) is not None:
            return gain
        to_go = identity + loop.T @ to_go @ loop
        if not to_go.max() < 1e100:
            break
        gain, _ = _greedy(cheap, to_go)
        loop = problem.A + problem.B @ gain
    raise ValueError("no controller stabilises this plant: its inputs miss an unstable mode")
