"""The fitted neighbourhood as a state-space model, and what noise costs it under a gain.

The state x holds the observations and every remembered feature that a fit uses. With φ = (x, u),
x' = G φ + w and the cost is φᵀ M φ, about the steady state. All is in standard units.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marl.learners.local_models.doubt import Doubt
from marl.learners.local_models.dynamics import Dynamics
from marl.learners.local_models.features import AVERAGES, EXPECTED, KINDS, LAGS, PREDICTED
from marl.learners.local_models.neighbourhood import Neighbourhood
from plant_adapters.interface import Floats, Ints

_DOUBLINGS = 24  # a mode that outlasts 2²⁴ steps counts as unstable


class Costs(NamedTuple):
    """The members' costs, each zᵀ form z with z = (1, variables), in standard units."""

    signal: Ints  # (k, v) of each variable
    kind: Ints  # (k, v)
    form: Floats  # (k, 1 + v, 1 + v) zero for padding, and for variables beyond the neighbourhood


class Swings(NamedTuple):
    """The stationary response to noise under one gain. Axis 0 of size 2 is for two weights: the
    cost, and the sum of the variances of the agent's own observations."""

    gain: Floats  # (m, p)
    lift: Floats  # (n + m, n) φ = lift · x
    closed: Floats  # (n, n) x' = closed · x + w
    covariance: Floats  # (n, n)
    to_go: Floats  # (2, n, n)
    values: Floats  # (2,)


@dataclass(eq=False)
class Loop:
    p: int
    step: Floats  # (n, n + m) G
    weights: Floats  # (2, n + m, n + m) M, and that of the own observations
    noise: Floats  # (n, n)
    doubt: Doubt  # with columns in φ

    def swings(self, gain: Floats) -> Swings | None:
        """None if the gain (m, p) is unstable. Lyapunov's equations are solved by doubling."""
        n = len(self.step)
        lift = np.eye(self.step.shape[1], n)
        lift[n:, : self.p] = gain
        closed = power = self.step @ lift
        covariance, to_go = self.noise, lift.T @ self.weights @ lift
        for _ in range(_DOUBLINGS):
            covariance = covariance + power @ covariance @ power.T
            to_go = to_go + power.T @ to_go @ power
            power = power @ power
            size = np.vdot(power, power)
            if size < 1e-7:
                values = to_go.reshape(2, -1) @ self.noise.ravel()
                return Swings(gain, lift, closed, covariance, to_go, values)
            if not size < 1e20:
                break
        return None

    def slope(self, swings: Swings) -> Floats:
        """∂cost/∂gain (m, p)."""
        n = len(self.step)
        pull = (
            self.weights[0, n:] @ swings.lift + self.step[:, n:].T @ swings.to_go[0] @ swings.closed
        )
        slope: Floats = 2 * pull @ swings.covariance[:, : self.p]
        return slope

    def curvature(self, swings: Swings) -> Floats:
        """(2, m, m) R + Bᵀ P B, what a passing change of the inputs costs in the end."""
        n = len(self.step)
        return self.weights[:, n:, n:] + self.step[:, n:].T @ swings.to_go @ self.step[:, n:]

    def sensitivity(self, swings: Swings) -> Floats:
        """(2, p, q) the slopes of both values in the coefficients that `doubt` covers."""
        slopes = swings.to_go[:, : self.p] @ (swings.closed @ swings.covariance @ swings.lift.T)
        return 2 * slopes[:, :, self.doubt.columns]

    def probe_prices(self, swings: Swings, inputs: Ints, memories: Floats) -> Floats:
        """(2, memories, inputs) what a probe of variance 1 adds, given its lag-one correlation."""
        n = len(self.step)
        push = self.step[:, n + inputs]
        pull = self.weights[:, n + inputs] @ swings.lift + push.T @ swings.to_go @ swings.closed
        built_up = np.linalg.solve(np.eye(n) - memories[:, None, None] * swings.closed, push)
        lasting = np.einsum("win,sni->wsi", pull, built_up) * 2 * memories[:, None]
        prices: Floats = self.curvature(swings)[:, None, inputs, inputs] + lasting
        return prices

    def radius(self, gain: Floats) -> float:
        """The spectral radius of the closed loop."""
        n = len(self.step)
        closed = self.step[:, :n].copy()
        closed[:, : self.p] += self.step[:, n:] @ gain
        return _radius(closed)


def _radius(matrix: Floats) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def build_loop(hood: Neighbourhood, dynamics: Dynamics, costs: Costs, transition: Floats) -> Loop:
    """`transition` is that of `features`."""
    p, s = hood.p, len(hood.owner)
    signal, kind, doubt = dynamics.signal, dynamics.kind, dynamics.doubt
    # Of the terms left out, the agent answers for those that may stand between its own inputs and
    # the loop. The slowest ones bear on the steady state alone.
    own = (hood.owner[signal] == hood.me) | (kind > LAGS) & (hood.hops[hood.owner[signal]] == 1)
    own &= kind <= LAGS + AVERAGES // 2
    answered = (own | (kind == 0))[doubt.columns]
    answered[doubt.terms] = True
    doubt = doubt.within(answered)
    predicted = costs.kind == PREDICTED
    cost_kind = np.where(predicted, 0, costs.kind)
    fitted = np.flatnonzero(dynamics.coefficients.any(0))
    kept = np.zeros((1 + KINDS, s), np.bool_)
    for features in (fitted, doubt.columns):
        kept[kind[features], signal[features]] = True
    kept[cost_kind, costs.signal] = True
    kept[LAGS:0:-1] = np.logical_or.accumulate(kept[LAGS:0:-1])  # a lag needs the ones before it
    kept[0] = np.arange(s) < p
    kinds, signals = kept.nonzero()
    n = len(kinds)
    kinds, signals = (
        np.append(kinds, np.zeros(s - p, np.int64)),
        np.append(signals, np.arange(p, s)),
    )
    place = np.zeros((1 + KINDS, s), np.int64)
    place[kinds, signals] = np.arange(len(kinds))

    step = np.pad(transition, (0, 1))[kinds[:n, None], kinds] * (signals[:n, None] == signals)
    step[:p, place[kind[fitted], signal[fitted]]] = dynamics.coefficients[:, fitted]
    expected = np.flatnonzero(kinds == EXPECTED)
    step[expected] = step[signals[expected]]
    noise = np.zeros((n, n))
    noise[:p, :p] = dynamics.noise

    picks = np.eye(len(kinds))[place[cost_kind, costs.signal]]
    picks[predicted] = step[costs.signal[predicted]]
    outside = np.flatnonzero(hood.exogenous[signals[:n]])
    if len(outside):  # weather stays within bounds, whatever its fit says
        slowest = 1 - 1 / dynamics.samples
        step[outside] *= slowest / max(slowest, _radius(step[np.ix_(outside, outside)]))
    weights = np.zeros((2, len(kinds), len(kinds)))
    weighed = (costs.form[:, 1:, 1:] @ picks).reshape(-1, len(kinds))
    weights[0] = picks.reshape(-1, len(kinds)).T @ weighed
    own = np.flatnonzero((hood.owner[:p] == hood.me) & ~hood.exogenous[:p])
    weights[1, own, own] = 1.0
    moved = ~hood.exogenous[:p, None, None]
    columns = place[kind[doubt.columns], signal[doubt.columns]]
    return Loop(
        p,
        step,
        weights,
        noise,
        doubt._replace(
            columns=columns, inverse=moved * doubt.inverse, unseen=moved[:, 0] * doubt.unseen
        ),
    )
