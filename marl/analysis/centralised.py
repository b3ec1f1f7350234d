"""The best that one controller could do if it saw all there is to see: a bound on any team."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marl.analysis.exact import best_bias, loop_and_weight, mean_part
from marl.analysis.matrices import check_dense_size, dense, gramians, inner, pseudo_inverse
from marl.analysis.problem import Problem, problem_of
from plant_adapters.interface import Floats
from plant_adapters.linear.model import LinearModel, Sensors


class Regulator(NamedTuple):
    gain: Floats  # (m, n) K
    to_go: Floats  # (n, n) P
    curvature: Floats  # (m, m) R + Bᵀ P B


def centralised_bound(model: LinearModel) -> float:
    """The cost of the affine LQR controller of all the agents' inputs, or with sensors, of LQG.

    By the separation principle LQG pays what LQR does, and then for acting on a wrong estimate.
    """
    problem = problem_of(model)
    check_dense_size(len(problem.offset), "the centralised bound")
    if model.sensors is None:
        gain, to_go, curvature = lqr(problem)
        estimation_cost = 0.0
    else:
        # The gain must be right in every direction that an estimate can err, noisy or not.
        gain, to_go, curvature = lqr(replace(problem, noise_factor=np.eye(len(problem.offset))))
        error = _estimation_error(problem, model.sensors)
        on_x = gain[:, : len(error)]
        estimation_cost = inner(on_x.T @ curvature @ on_x, error)
    noise_cost = inner(problem.noise_factor @ problem.noise_factor.T, to_go)
    problem = replace(problem, A=dense(problem.A))
    bias = best_bias(problem, gain, problem.bias(None), problem.controls, curvature)
    return noise_cost + estimation_cost + mean_part(problem, gain, bias).cost


def _estimation_error(problem: Problem, sensors: Sensors) -> Floats:
    """The covariance (n, n) of the steady Kalman filter's error, once it has the step's own y.

    Filtering is the dual of control, so `lqr` solves its Riccati equation too.
    """
    C, process = dense(sensors.C), problem.noise_factor[: sensors.C.shape[1]]
    outputs, n = C.shape
    dual = replace(
        problem,
        A=dense(problem.A[:n, :n]).T,
        B=C.T,
        Q=dense(process @ process.T),
        R=dense(sensors.noise_factor @ sensors.noise_factor.T),
        N=np.zeros(C.T.shape),
        noise_factor=np.eye(n),
        offset=np.zeros(n),
        controls=np.arange(outputs),
    )
    try:
        _, before, innovation = lqr(dual)
    except ValueError as error:
        raise ValueError(
            "no controller stabilises this plant: its sensors miss an unstable mode"
        ) from error
    error_covariance: Floats = before - before @ C.T @ pseudo_inverse(innovation) @ C @ before
    return error_covariance


def lqr(problem: Problem) -> Regulator:
    """The optimal state feedback.

    Policy iteration (Hewer's method) converges quadratically from any stabilising gain. Unlike
    solvers built on eigenvectors, it bears a singular R and modes next to the unit circle.
    """
    noise = problem.noise_factor @ problem.noise_factor.T
    gain = _stabilising_gain(problem)
    best, cost = Regulator(gain, dense(problem.Q), dense(problem.R)), math.inf
    for _ in range(100):
        loop, weight = loop_and_weight(problem, gain)
        solved = gramians(loop, None, weight)
        if solved is None:  # the optimum lies on the edge of stability
            break
        improved, curvature = _greedy(problem, solved[0])
        best = Regulator(gain, solved[0], curvature)
        last_cost, cost = cost, inner(noise, solved[0])
        if cost >= last_cost * (1 - 1e-10):
            break
        gain = improved
    return best


def _greedy(problem: Problem, to_go: Floats) -> tuple[Floats, Floats]:
    """The gain that is best for one step, with the cost to go P after it, and R + Bᵀ P B."""
    pull = problem.B.T @ to_go
    curvature = dense(problem.R) + pull @ problem.B
    owned = problem.controls
    gain = np.zeros(pull.shape)
    slope = pull @ problem.A + dense(problem.N).T
    gain[owned] = -pseudo_inverse(curvature[np.ix_(owned, owned)]) @ slope[owned]
    return gain, curvature


def _stabilising_gain(problem: Problem) -> Floats:
    """Value iteration on a cost that weighs every state and no input, until its gain is stable."""
    gain = np.zeros(problem.B.shape[::-1])
    identity = np.eye(len(problem.offset))
    cheap, to_go, loop = replace(problem, R=0 * problem.R, N=0 * problem.N), identity, problem.A
    for _ in range(200):
        if gramians(loop, None, None) is not None:
            return gain
        to_go = identity + loop.T @ to_go @ loop
        if not to_go.max() < 1e100:
            break
        gain, _ = _greedy(cheap, to_go)
        loop = problem.A + problem.B @ gain
    raise ValueError("no controller stabilises this plant: its inputs miss an unstable mode")
