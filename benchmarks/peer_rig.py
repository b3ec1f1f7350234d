"""A linear plant for centralised peers: compiled, never reset, with fresh noise at every step."""

import math

import numba
import numpy as np
from scipy import sparse

from marl.analysis.problem import problem_of

_RUNAWAY = 30  # times the cost of the initial policy


@numba.njit(cache=True)
def _seed(seed):
    np.random.seed(seed)


@numba.njit(cache=True)
def _multiply(matrix, vector, out):
    start, column, value = matrix
    for row in range(len(out)):
        total = 0.0
        for k in range(start[row], start[row + 1]):
            total += value[k] * vector[column[k]]
        out[row] = total


@numba.njit(cache=True)
def _roll(plant, x, entries, bias, dither, ceiling, log):
    """Fill a row of `log` with x, u and the cost at each step. Returns the steps taken."""
    dynamics, weights, offset, target, rows, columns, noises = plant
    n, m = len(x), len(bias)
    z, error, weighed = np.empty(n + m + noises), np.empty(n + m), np.empty(n + m)
    for t in range(len(log)):
        for k in range(n):
            z[k] = x[k]
        for i in range(m):
            z[n + i] = bias[i] + (dither * np.random.standard_normal() if dither else 0.0)
        for k in range(len(entries)):
            z[n + rows[k]] += entries[k] * x[columns[k]]
        for k in range(noises):
            z[n + m + k] = np.random.standard_normal()
        for k in range(n + m):
            log[t, k] = z[k]
            error[k] = z[k] - target[k]
        _multiply(weights, error, weighed)
        log[t, -1] = error @ weighed
        _multiply(dynamics, z, x)
        x += offset
        if log[t, -1] > ceiling:
            return t + 1
    return len(log)


def _arrays(matrix):
    matrix = sparse.csr_array(matrix)
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64), matrix.data


class Rig:
    """Applies whole-team policies, as (gain entries, bias), and counts the steps and their cost.

    A policy that runs away is cut short, and the initial one brings the plant back. Those steps
    count too.
    """

    def __init__(self, case, seed):
        model, zones = case.model, case.plant.zones
        self.problem = problem = problem_of(model)
        self.initial = (
            problem.entries([zone.gain for zone in zones]),
            problem.bias([zone.bias for zone in zones]),
        )
        self.x, self.steps, self.paid = model.x0.copy(), 0, 0.0
        self._plant = (
            _arrays(sparse.hstack([model.A, model.B, model.noise_factor])),
            _arrays(sparse.block_diag([problem.Q, problem.R])),
            model.offset,
            np.concatenate([model.target, np.zeros(model.B.shape[1])]),
            problem.rows,
            problem.columns,
            model.noise_factor.shape[1],
        )
        self._settle_steps = case.hints[1]
        self._ceiling = _RUNAWAY * case.initial_cost
        _seed(seed)

    def apply(self, policy, steps, dither=0.0):
        """One row of x, u and the cost for each step taken, which is at least `steps`."""
        log = self._run(policy, steps, dither, self._ceiling)
        if log[-1, -1] <= self._ceiling:
            return log
        logs = [log]
        while logs[-1][-1, -1] > self._ceiling / 10:
            logs.append(self._run(self.initial, self._settle_steps, 0.0, math.inf))
        return np.vstack(logs)

    def _run(self, policy, steps, dither, ceiling):
        log = np.empty((steps, len(self.x) + len(policy[1]) + 1))
        log = log[: _roll(self._plant, self.x, *policy, dither, ceiling, log)]
        self.steps += len(log)
        self.paid += log[:, -1].sum()
        return log
