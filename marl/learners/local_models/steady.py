"""Where a policy makes the fitted neighbourhood settle, and what that costs.

The rim is taken at its word: its signals stay where their owners plan them, and it stands for
everything beyond by the prices that it publishes. Lesson by lesson, overlapping neighbourhoods then
agree on the whole team's optimum. All is in standard units.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marl.learners.local_models.dynamics import Dynamics
from marl.learners.local_models.loop import Costs
from marl.learners.local_models.neighbourhood import Neighbourhood
from plant_adapters.interface import Bools, Floats, Ints


class Policy(NamedTuple):
    """Every member's policy: u = gain · y + bias."""

    gain: Floats  # (m, p)
    bias: Floats  # (m,)


class Rest(NamedTuple):
    """The steady state of one policy."""

    signals: Floats  # (s,)
    response: Floats  # (s, s) of the signals, to a push on each one's equation
    cost: float  # of the inner members
    priced: float  # that, and what the rim charges
    shadow: Floats  # (s,) what such a push costs


@dataclass(eq=False)
class Steady:
    """equations · signals = constants, where the rows of moving inputs await a policy."""

    hood: Neighbourhood
    dynamics: Dynamics
    moves: Bools  # (s,) False for signals that are held
    equations: Floats  # (s, s)
    constants: Floats  # (s,)
    forms: Floats  # (2, 1 + s, 1 + s) the inner members' cost, and the agent's own
    charges: Floats  # (s,) the rim's prices

    def rest(self, policy: Policy) -> Rest:
        p, steered = self.hood.p, self.moves[self.hood.p :]
        equations, constants = self.equations.copy(), self.constants.copy()
        equations[p:, :p] = -policy.gain * steered[:, None]
        constants[p:][steered] = policy.bias[steered]
        response = np.asarray(np.linalg.inv(equations), np.float64)
        return self._priced(response @ constants, response)

    def pushed(self, rest: Rest, biases: Floats) -> Rest:
        """`rest` after a change of the biases (m,)."""
        return self._priced(rest.signals + rest.response[:, self.hood.p :] @ biases, rest.response)

    def _priced(self, signals: Floats, response: Floats) -> Rest:
        form = self.forms[0]
        half_slope = form[1:, 1:] @ signals + form[0, 1:]
        cost = float(form[0, 0] + (half_slope + form[0, 1:]) @ signals)
        shadow = (2 * half_slope + self.charges) @ response * self.moves
        return Rest(signals, response, cost, cost + float(self.charges @ signals), shadow)

    def curvature(self, rest: Rest, signals: Ints) -> Floats:
        """The Hessian of the cost in pushes on these signals' equations."""
        response = rest.response[:, signals] * self.moves[signals]
        hessian: Floats = 2 * response.T @ self.forms[0, 1:, 1:] @ response
        return hessian

    def error(self, rest: Rest, other: Rest, sigmas: float) -> float:
        """How much `rest` may cost more than `other` beyond what the fit says, at so many errors.

        The second-order term is what is left at an optimum, where any error does harm.
        """
        p, doubt = self.hood.p, self.dynamics.doubt
        signal, mean = self.dynamics.signal[doubt.columns], self.dynamics.feature_mean
        away, other_away = (r.signals[signal] - mean[doubt.columns] for r in (rest, other))
        slopes = rest.shadow[:p, None] * away - other.shadow[:p, None] * other_away
        first, second = doubt.covariance(np.stack([slopes, np.tile(away - other_away, (p, 1))]))
        change = (rest.shadow - other.shadow)[:p]
        deviation = np.sqrt(abs(first.sum() + change @ doubt.error @ change))
        bend = np.vdot(self.curvature(rest, np.arange(p)), second) / 2
        return float(sigmas * deviation + sigmas**2 * bend)

    def drift_slopes(self, rest: Rest) -> Floats:
        """(p, q) of the log determinant of the equations, which is zero where a pole passes 1."""
        signal = self.dynamics.signal[self.dynamics.doubt.columns]
        return (rest.response[signal, : self.hood.p] * self.moves[: self.hood.p]).T

    def own_prices(self, rest: Rest) -> Floats:
        """(s,) what a change of each other signal costs through the agent's own cost and rows."""
        p, form = self.hood.p, self.forms[1]
        rows = self.hood.owner[:p] == self.hood.me
        prices: Floats = 2 * (form[1:, 1:] @ rest.signals + form[0, 1:])
        prices -= rest.shadow[:p][rows] @ self.equations[:p][rows]
        return prices


def build_steady(
    hood: Neighbourhood,
    dynamics: Dynamics,
    costs: Costs,
    inner: Bools,
    held: Floats,
    charges: Floats,
) -> Steady:
    """`held` (s,) is where signals stay that are measured weather, or not of an `inner` member."""
    p, s = hood.p, len(hood.owner)
    moves = inner[hood.owner] & ~hood.exogenous
    equations, constants = np.eye(s), held.copy()
    at_rest = dynamics.coefficients @ (dynamics.signal[:, None] == np.arange(s))
    equations[:p] -= at_rest * moves[:p, None]
    constants[:p] = np.where(moves[:p], dynamics.offset, held[:p])
    places = np.column_stack([np.zeros(len(inner), np.int64), 1 + costs.signal])
    picks = np.eye(1 + s)[places]
    forms = picks.transpose(0, 2, 1) @ costs.form @ picks
    both = np.stack([forms[inner].sum(0), forms[hood.me]])
    return Steady(hood, dynamics, moves, equations, constants, both, charges)
