"""The methods that the default one is measured against, each with the settings tried for it.

All but the talk's algorithm are centralised: they are handed the whole team's cost at no charge,
and the indirect method every state and input too. Their settings scale with the same two hints.
"""

import itertools
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.peer_rig import Rig
from benchmarks.trials import Curve, checkpoints, product, quantile
from marl import analysis

with warnings.catch_warnings(action="ignore"):
    import cma

LARGE = 200  # agents, from which a peer gets fewer runs


class Centred:
    """Policies as u = K (y − target) + v, in coordinates where 1 moves an input by `input_scale`.

    It spends `settle_steps` steps on finding how far each observation lies from its target.
    """

    def __init__(self, case, rig):
        self._rig, problem, zones = rig, rig.problem, case.plant.zones
        input_scale, self._settle_steps = case.hints
        errors = rig.apply(rig.initial, self._settle_steps)[1:, : len(rig.x)] - problem.target
        kinds = np.concatenate([np.tile(np.arange(z.gain.shape[1]), len(z.inputs)) for z in zones])
        squares = np.mean(errors**2, axis=0)[problem.columns]
        self._gain_scale = (
            input_scale / np.sqrt(np.bincount(kinds, squares) / np.bincount(kinds))[kinds]
        )
        learned = np.concatenate([[z.learns_bias] * len(z.inputs) for z in zones])
        self._free, self._input_scale = problem.controls[learned], input_scale
        self.size = len(problem.rows) + len(self._free)

    def policy(self, point):
        problem, (entries, bias) = self._rig.problem, self._rig.initial
        change = point[: len(entries)] * self._gain_scale
        shift = -np.bincount(problem.rows, change * problem.target[problem.columns], len(bias))
        bias = bias.copy()
        bias[self._free] += shift[self._free] + self._input_scale * point[len(entries) :]
        return entries + change, bias

    def cost(self, point, episode):
        """The mean cost over `episode` times `settle_steps` steps, leaving out the first few."""
        steps = episode * self._settle_steps
        costs = self._rig.apply(self.policy(point), steps)[:, -1]
        settled = costs[min(self._settle_steps, steps // 2) :]
        return float(settled.mean() if len(costs) == steps else costs.max())


def cma_es(case, rig, seed, episode, sigma):
    """pycma with its own defaults, and a diagonal covariance above 100 parameters."""
    space = Centred(case, rig)
    options = {"seed": seed + 1, "verbose": -9, "CMA_diagonal": space.size > 100}
    search = cma.CMAEvolutionStrategy(np.zeros(space.size), sigma, options)
    while True:
        points = search.ask()
        search.tell(points, [space.cost(point, episode) for point in points])
        yield space.policy(search.mean)


def spsa(case, rig, seed, episode, probe, rate):
    """Spall's two-sided method and gain schedules, on the log of the cost, with bounded steps."""
    space, random = Centred(case, rig), np.random.default_rng(seed)
    point = np.zeros(space.size)
    for k in itertools.count():
        size = probe / (1 + k) ** 0.101
        signs = 2.0 * random.integers(2, size=space.size) - 1
        ratio = space.cost(point + size * signs, episode) / space.cost(
            point - size * signs, episode
        )
        step = rate / (1 + k / (5 * space.size)) ** 0.602 * math.log(ratio) / (2 * size)
        point = point - min(max(step, -size), size) * signs
        yield space.policy(point)


def indirect(case, rig, seed, dither):
    """Least squares on dithered data, then the best structured policy for the fitted model.

    It is also told the cost's weights, and which entries of A and B are zero.
    """
    model, zones, policy = case.model, case.plant.zones, rig.initial
    n, m = model.B.shape
    pattern = sparse.hstack([model.A, model.B, np.ones((n, 1))], format="csr")
    moments = np.zeros((2, n + m + 1, n + m + 1))
    large = len(zones) >= LARGE
    while True:
        end = max(20, round(rig.steps * (3 if large else 1.3)))
        while rig.steps < end:
            strength = dither * case.hints[0] * (1 + rig.steps / 20) ** -0.25
            before = rig.apply(policy, min(end - rig.steps, 1000), strength)
            before[:, -1] = 1.0
            after = np.vstack([before[1:, :n], rig.x])
            moments[0] += before.T @ before
            moments[1, :n] += after.T @ before
            moments[1, -1, :n] += (after**2).sum(axis=0)
        gains = rig.problem.gains(policy[0])
        starts = [replace(zone, gain=gain) for zone, gain in zip(zones, gains, strict=True)]
        with suppress(ValueError):  # nothing stabilises a poor early fit, so the policy stays
            fitted = _fitted(model, pattern, moments)
            best = analysis.best_decentralised(fitted, starts, 1e-2 if large else 1e-5)
            policy = rig.problem.entries(best.gains), rig.problem.bias(best.biases)
        yield policy


def _fitted(model, pattern, moments):
    """`model` with each row of [A B offset], and each state's noise, fitted to the moments."""
    (n, m), (gram, cross) = model.B.shape, moments
    fit, variance = pattern.copy(), np.empty(n)
    for row in range(n):
        span = slice(*fit.indptr[row : row + 2])
        used = fit.indices[span]
        fit.data[span] = np.linalg.lstsq(gram[np.ix_(used, used)], cross[row, used])[0]
        variance[row] = (cross[-1, row] - fit.data[span] @ cross[row, used]) / gram[-1, -1]
    return replace(
        model,
        A=fit[:, :n],
        B=fit[:, n : n + m],
        offset=fit[:, [-1]].toarray().ravel(),
        noise_factor=sparse.diags_array(np.sqrt(variance.clip(0)), format="csr"),
    )


def centralised(method, case, seed, steps, **setting):
    """The curve of a method that yields its recommended policy after each round of trials."""
    rig, curve = Rig(case, seed), Curve(case, steps)
    rounds, policy = method(case, rig, seed, **setting), rig.initial
    newest, earlier = policy, (0, 0.0)
    for step in steps:
        while rig.steps < step:
            policy, earlier = newest, (rig.steps, rig.paid)
            newest = next(rounds)
        entries, bias = newest if rig.steps == step else policy
        curve.policies[step] = rig.problem.gains(entries), rig.problem.biases(bias)
        curve.paid[step] = np.interp(step, (earlier[0], rig.steps), (earlier[1], rig.paid))
    return curve


def zodpo(case, seed, steps, episode, radius, move):
    """The talk's algorithm, with its first step `move` times as long as its probe.

    Its authors' settings for four zones are about episode=75, radius=0.18 and move=0.35.
    """
    input_scale, settle_steps = case.hints
    size = sum(z.gain.size + z.learns_bias * z.bias.size for z in case.plant.zones)
    length = radius * input_scale * math.sqrt(size)
    keys = {
        "method": "zodpo",
        "radius": length,
        "step_size": move * length**2 / (size * case.initial_cost),
        "episode_steps": episode * settle_steps,
        "cost_cap": 20 * case.initial_cost,
    }
    return product(case, seed, steps, {f"learner.{key}": value for key, value in keys.items()})


class Peer(NamedTuple):
    run: Callable[..., Curve]  # of a case, a seed, checkpoints and one setting
    settings: dict[str, tuple]  # all their combinations are tried

    def tuned(self, case, horizon, seeds):
        """The setting that reaches 5% soonest, or else ends nearest, on seeds of its own."""
        steps = checkpoints(horizon, ratio=1.2)

        def score(setting):
            curves = [self.run(case, 10**6 + seed, steps, **setting) for seed in range(seeds)]
            reached = [min(curve.steps_to(0.05), 2 * horizon) for curve in curves]
            return math.prod(reached), quantile(curve.gap(horizon) for curve in curves)

        grid = itertools.product(*self.settings.values())
        return min((dict(zip(self.settings, values, strict=True)) for values in grid), key=score)


PEERS = {
    "talk's algorithm": Peer(
        zodpo, {"episode": (1, 3, 12), "radius": (0.06, 0.18, 0.5), "move": (0.02, 0.1, 0.35, 1)}
    ),
    "SPSA": Peer(
        partial(centralised, spsa), {"episode": (2, 6), "probe": (0.7, 2), "rate": (0.4, 2, 10)}
    ),
    "CMA-ES": Peer(partial(centralised, cma_es), {"episode": (2, 6, 20), "sigma": (0.4, 1, 3)}),
    "indirect": Peer(partial(centralised, indirect), {"dither": (1, 3)}),
}
