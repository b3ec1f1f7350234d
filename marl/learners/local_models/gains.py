"""Better gains for the neighbourhood, taken only as far as the fit can vouch for them."""

import numpy as np

from marl.learners.local_models.loop import Loop, Swings
from marl.learners.local_models.outcome import (
    ALONE,
    FRACTIONS,
    REACH,
    SIGMAS,
    TOLERANCE,
    Model,
    Outcome,
)
from plant_adapters.interface import Floats

SETTLED = 1e-4  # the share of the cost below which a saving is not sought
_MARGIN_ERROR = 0.2  # the most relative error in a stability margin: five of them make it zero
_DRIFT_ERROR = 0.6  # the same at zero frequency alone, where it sums up every term left out
_SLOW_MEAN = 8  # lengths of the plant's memory that it takes to know a mean as well as a fit says
_WORK = 3e6  # iterations times the cube of the model's order: about a tenth of a second


def better_gains(model: Model, now: Outcome, least_saving: float) -> tuple[Outcome, float]:
    """The best safe fraction of the way to the model's optimum, and what the rest would save."""
    best, p = _best_gains(model, now), model.loop.p
    if now.cost - best.cost <= least_saving * now.size:
        return now, 0.0
    step, judge = best.policy.gain - now.policy.gain, _Judge(model, now)
    swing = np.sqrt(np.abs((step @ now.swings.covariance[:p, :p]) * step).sum(1))
    moved = max(swing.max(), np.abs(best.rest.signals - now.rest.signals)[p:].max())
    # While the samples are shorter than the plant's memory may be, a step stays near their range.
    reach = REACH / (1 + 6 * model.steady.dynamics.youth)
    chosen, most = now, 0.0
    for fraction in np.multiply(reach / max(reach, moved), FRACTIONS):
        tried = best if fraction == 1 else model.with_gain(now, now.policy.gain + fraction * step)
        if tried is not None and (merit := judge.merit(tried, most)) > most:
            chosen, most = tried, merit
        elif most:
            break
    return chosen, chosen.cost - best.cost


def stabilising_gains(damped: Model, now: Outcome, loop: Loop) -> Outcome:
    """From gains that are stable only in a `damped` model, to some surely stable in its `loop`."""
    best = _best_gains(damped, now)
    swings = loop.swings(best.policy.gain)
    if swings is None or loop.doubt.deviation(_logs(loop, swings, 0.0)[1])[1] > _MARGIN_ERROR:
        return now
    return best


def _logs(loop: Loop, swings: Swings, steady_cost: float) -> tuple[Floats, Floats]:
    """The logs (2,) of the cost and of the own variance, and their slopes in the fit (2, p, q).

    That variance goes as one over the stability margin, so the two have the same relative error.
    """
    values = np.maximum(swings.values + np.array([steady_cost, 0.0]), 1e-100)
    return np.log(values), loop.sensitivity(swings) / values[:, None, None]


class _Judge:
    """Weighs other gains against those of now and of the start, to first order in the errors."""

    def __init__(self, model: Model, now: Outcome) -> None:
        self._model, self._now = model, now
        self._logs, self._slopes = self._logs_of(now)
        self._margin_error = model.loop.doubt.deviation(self._slopes)[1]

    def merit(self, tried: Outcome, to_beat: float) -> float:
        """The share of the cost that it saves, less half a standard error; 0 unless it is safe."""
        model, now = self._model, self._now
        logs, slopes = self._logs_of(tried)
        error, from_now = model.loop.doubt.deviation(np.stack([slopes, slopes - self._slopes]))
        rise, riskier = logs[0] - self._logs[0], error[1] / (self._margin_error + 1e-100)
        merit = -rise - from_now[0] / 2
        # The margin must be well known, or else change little and get no less certain.
        firm = error[1] <= _MARGIN_ERROR or (2 * from_now[1] <= _MARGIN_ERROR and riskier <= 1.05)
        if merit <= to_beat or not firm or self._may_drift_off(tried):
            return 0.0
        # A cost goes as one over the margin, so it rises by more than its slope says.
        sigmas = SIGMAS * np.clip(riskier, 1.0, 2.0)
        worst = rise + sigmas * from_now[0]
        worst += self._steady_error(tried, now)
        if worst > TOLERANCE or (worst > 0 and self._over_start(tried, sigmas) > TOLERANCE):
            return 0.0
        alone = model.with_gain(
            now, np.where(model.own[:, None], tried.policy.gain, now.policy.gain)
        )
        return float(merit) if alone and alone.cost <= now.cost + ALONE * now.size else 0.0

    def _logs_of(self, outcome: Outcome) -> tuple[Floats, Floats]:
        steady_cost = outcome.rest.priced - self._now.rest.priced + abs(self._now.rest.cost)
        return _logs(self._model.loop, outcome.swings, steady_cost)

    def _over_start(self, tried: Outcome, sigmas: float) -> float:
        """The most that gains may cost above the initial ones, lest small harms add up."""
        start = self._model.with_gain(self._now, self._model.initial.gain) or self._now
        (logs, slopes), (start_logs, start_slopes) = self._logs_of(tried), self._logs_of(start)
        deviation = self._model.loop.doubt.deviation(slopes[0] - start_slopes[0])
        rise = logs[0] - start_logs[0]
        return float(rise + sigmas * deviation + self._steady_error(tried, start))

    def _steady_error(self, tried: Outcome, other: Outcome) -> float:
        """The share of the cost that gains may add by moving the steady state.

        Free biases are meant to hold it, and fail while the samples are too short to show it.
        """
        model = self._model
        fixed = not model.biased[model.tunable.any(1)].all()
        weight = np.clip(_SLOW_MEAN * model.steady.dynamics.youth - 1, float(fixed), 2.0)
        return float(weight * model.steady.error(tried.rest, other.rest, SIGMAS) / self._now.size)

    def _may_drift_off(self, tried: Outcome) -> bool:
        """A slow mode that a zero nearly cancels shows in no variance, but in the determinant."""
        steady = self._model.steady
        slopes, owner = steady.drift_slopes(tried.rest), steady.hood.owner[: steady.hood.p]
        changes = np.stack([slopes, 2 * (slopes - steady.drift_slopes(self._now.rest))])
        members = np.arange(len(steady.hood.ids))[:, None] == owner
        variances = (members @ steady.dynamics.doubt.covariance(changes) * members).sum(2)
        error = np.sqrt(np.abs(variances).max(1).min())
        return bool(error * (1 + 2 * steady.dynamics.youth) > _DRIFT_ERROR)


def _best_gains(model: Model, now: Outcome) -> Outcome:
    """The BFGS method, started from the curvature that policy iteration uses."""
    rows, columns = model.tunable.nonzero()
    loop, pivots, p = model.loop, model.pivots(now), model.loop.p
    if not len(rows):
        return now

    def slope_at(outcome: Outcome) -> Floats:
        at_rest = outcome.rest.shadow[p:, None] * (outcome.rest.signals[:p] - pivots)
        return (loop.slope(outcome.swings) + at_rest)[rows, columns]

    pairs = np.ix_(rows, rows)
    hessian = loop.curvature(now.swings)[0][pairs] * now.swings.covariance[np.ix_(columns, columns)]
    lever = (now.rest.signals[:p] - pivots)[rows, columns]
    hessian = 2 * hessian + model.steady.curvature(now.rest, p + rows) * np.outer(lever, lever)
    hessian += np.diag(1e-9 * hessian.diagonal() + 1e-12 * now.size + 1e-100)
    inverse, best, slope = np.linalg.inv(hessian), now, slope_at(now)
    step = -inverse @ slope
    for _ in range(int(np.clip(_WORK / max(len(loop.step), len(rows)) ** 3, 3, 40))):
        if -slope @ step < 2 * SETTLED * best.size:
            break
        gain = best.policy.gain.copy()
        gain[rows, columns] += step
        tried = model.with_gain(now, gain)
        if tried is None or tried.cost >= best.cost:
            step = step / 3
            continue
        best, change = tried, slope_at(tried) - slope
        slope, bend = slope + change, step @ change
        if bend > 0:
            turn = np.eye(len(step)) - np.outer(step, change) / bend
            inverse = turn @ inverse @ turn.T + np.outer(step, step) / bend
        step = -inverse @ slope
    return best
