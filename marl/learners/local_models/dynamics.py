"""The fit of a neighbourhood's next observations to its features."""

from typing import NamedTuple

import numpy as np

from marl.learners.local_models.doubt import Doubt, doubt_of
from marl.learners.local_models.features import AVERAGES, LAGS
from marl.learners.local_models.neighbourhood import Neighbourhood
from marl.learners.local_models.regression import ALWAYS, ROUNDING, select
from plant_adapters.interface import Bools, Floats, Ints

TIER = 2 * np.log(
    4.0
)  # the further penalty on a kind of feature of which there are four times more
_TERMS = 192  # in all rows together, which bounds the model's order and so the work of a lesson
_ROW_TERMS = 12, 32  # the least and the most room in a row
_FEW = 8  # samples per tier, around which the search itself inflates what a feature seems to earn
_SPANS = 6  # a feature that the samples span fewer times than this fits any drift, by chance
_AKAIKE = 2.0  # the penalty on a neighbour's observation, which is likelier than not to matter
# Remembered observations count as noisy, by this share of the variance of a step. Otherwise exact
# relations among them let a fit carry unstable modes that cancel in the samples alone.
_BLUR = 0.02
_REFUTED = 4.0  # standard errors
_AWAY = 2.0  # standard deviations: a signal that keeps this far from zero does not rest there
_KENDALL = 3.0  # over n: by how much least squares shortens a slow pole


class Dynamics(NamedTuple):
    """y' = offset + coefficients · features + noise, with each signal in standard units."""

    samples: float
    youth: float  # the longest memory that the plant may have, over the number of samples
    mean: Floats  # (s,) a signal is mean + scale · its standard value, above the origin
    scale: Floats  # (s,)
    varies: Bools  # (s,)
    signal: Ints  # (d,) of each feature that the fit considered
    kind: Ints  # (d,)
    feature_mean: Floats  # (d,)
    considered: Ints  # (d,) their places among all features
    coefficients: Floats  # (p, d)
    offset: Floats  # (p,)
    noise: Floats  # (p, p) covariance
    doubt: Doubt

    def predictor(self, hood: Neighbourhood) -> Floats:
        """The same fit as one row per observation, from 1 and all features as they are stored."""
        p, predictor = hood.p, np.zeros((hood.p, 1 + len(hood.feature_signal)))
        weights = self.coefficients * (self.scale[:p, None] / self.scale[self.signal])
        predictor[:, 1 + self.considered] = weights
        predictor[:, 0] = self.mean[:p] + self.scale[:p] * self.offset
        predictor[:, 0] -= weights @ self.mean[self.signal]
        return predictor


def fit_dynamics(
    hood: Neighbourhood, sums: Floats, origin: Floats, spans: Floats, doubted: Bools
) -> Dynamics:
    """`sums` starts with the Gram matrix of (1, features, next observations), less `origin`.

    `spans` (KINDS,) is how far each kind looks back, and `doubted` (KINDS,) marks those through
    which an input may act without yet showing it.
    """
    # Where no one may learn a bias, the plant as a rule rests at zero. A constant would only take
    # up the mean of the noise, which gains would then be spent on.
    if not hood.learns_bias.any() and (fit := _fit(hood, sums, -origin, spans, doubted)):
        return fit
    fit = _fit(hood, sums, None, spans, doubted)
    assert fit is not None
    return fit


class _Moments(NamedTuple):
    """Of d features and then p next observations, about the point that a fit passes through."""

    mean: Floats  # that point, above the origin
    away: Floats  # the samples' means, above that point
    spread: Floats
    varies: Bools
    correlation: Floats


def _moments(sums: Floats, columns: Ints, rest: Floats | None, s: int) -> _Moments | None:
    """About the means, or about `rest`. None if one of the first s columns keeps away from that."""
    count = sums[0, 0]
    mean, correlation = sums[0, columns] / count, sums[columns].take(columns, 1) / count
    correlation -= mean[:, None] * mean
    varies = correlation.diagonal() > ROUNDING * mean**2
    away = np.zeros(len(mean)) if rest is None else mean - rest
    if (away**2 > _AWAY**2 * np.abs(correlation.diagonal()))[:s].any():
        return None
    if rest is not None:
        correlation, mean = correlation + away[:, None] * away, mean - away
    spread = np.sqrt(np.where(varies, correlation.diagonal(), 1.0))
    correlation *= varies / spread
    correlation *= (varies / spread)[:, None]
    return _Moments(mean, away, spread, varies, correlation)


def _fit(
    hood: Neighbourhood, sums: Floats, rest: Floats | None, spans: Floats, doubted: Bools
) -> Dynamics | None:
    """The fit about the samples' means, or about `rest` (s,) unless the samples refute that."""
    p, s, count = hood.p, len(hood.owner), sums[0, 0]
    kind, signal, own = hood.feature_kind, hood.feature_signal, np.arange(hood.p)
    spanned = _SPANS * spans[kind] <= count
    considered = np.flatnonzero(spanned | (doubted[kind] & (signal >= p)))
    columns, d = 1 + np.append(considered, len(kind) + own), len(considered)
    kind, signal, spanned = kind[considered], signal[considered], spanned[considered]
    of_signal = np.append(signal, own)

    moments = _moments(sums, columns, None if rest is None else rest[of_signal], s)
    if moments is None:
        return None
    mean, away, spread, varies, correlation = moments
    gram, cross = correlation[:d, :d], correlation[d:, :d]
    steps = np.append(np.maximum(2 - 2 * cross.diagonal(), ROUNDING), np.zeros(s - p))
    gram[np.diag_indices(d)] += _BLUR * steps[signal] * (kind > 0) * varies[:d]

    made_of = _made_of(gram[:p, :p])
    penalty = _penalty(hood, signal, kind, count, made_of)
    room = np.clip(_TERMS // p, *_ROW_TERMS) + (penalty == ALWAYS).sum(1).max()
    fitted = select(
        gram, cross, count, np.where(spanned, penalty, np.inf), int(min(room, count / 3))
    )
    chosen, unexplained = fitted != 0, cross - fitted @ gram
    left = correlation[d:, d:] - fitted @ cross.T - unexplained @ fitted.T
    drift = (away / spread)[d:] - fitted @ (away / spread)[:d]
    if (count * drift**2 > _REFUTED**2 * np.maximum(left.diagonal(), ROUNDING)).any():
        return None
    freedom = np.sqrt(count / (count - 1 - chosen.sum(1)))
    noisy = np.clip(left.diagonal() / steps[:p], 0.0, 1.0)
    fitted[own, own] += _KENDALL / count * noisy * fitted.diagonal().clip(0.0, 1.0)

    # From each feature's own standard units to those of its signal.
    stretch, centred = spread / spread[of_signal], (mean - mean[of_signal]) / spread[of_signal]
    coefficients = fitted * (stretch[d:, None] / stretch[:d])
    noise = left * np.outer(stretch[d:] * freedom, stretch[d:] * freedom)
    # A signal that others determine follows them, or the model would have a mode of its own.
    offset = made_of @ (centred[d:] - coefficients @ centred[:d])
    coefficients = made_of @ coefficients
    noise = made_of @ noise @ made_of.T + ROUNDING * np.eye(p)

    youth = spans[doubted].max(initial=0.0) / count
    prior = _prior(hood, signal, kind, coefficients, noise.diagonal() / count, doubted)
    # A slow path would have shown in the noise too, once the samples span it several times.
    prior *= np.where(spans[kind] > LAGS, np.minimum(_SPANS * spans[kind] / count, 1) / 2, 1) ** 2
    doubt = doubt_of(
        gram * stretch[:d] * stretch[:d, None],
        unexplained * stretch[d:, None] * stretch[:d],
        noise / count,
        chosen,
        prior * (np.isfinite(penalty) & varies[:d]),
    ).widened(1 + youth / 2)
    features = signal, kind, centred[:d], considered
    return Dynamics(
        count,
        youth,
        mean[:s],
        spread[:s],
        varies[:s],
        *features,
        coefficients,
        offset,
        noise,
        doubt,
    )


def _made_of(correlation: Floats) -> Floats:
    """(p, p) the identity, but for observations that earlier ones determine, as shared ones."""
    made_of = np.eye(len(correlation))
    novel = np.linalg.cholesky(correlation + ROUNDING * made_of).diagonal() ** 2
    repeated = (novel < 100 * ROUNDING) & (correlation.diagonal() > 0)
    if repeated.any():
        own = novel >= 100 * ROUNDING
        weights = np.linalg.solve(correlation[own][:, own], correlation[own][:, repeated]).T
        made_of[repeated] = 0.0
        made_of[np.ix_(repeated, own)] = np.where(np.abs(weights) > 1e-5, weights, 0.0)
    return made_of


def _penalty(
    hood: Neighbourhood, signal: Ints, kind: Ints, count: float, made_of: Floats
) -> Floats:
    """(p, d) what each feature must earn to enter each row.

    This is Schwarz's log n, and more for features that are further away or further back, of which
    there are more, so that chance alone seldom brings one in.
    """
    p, row, column = hood.p, hood.owner[: hood.p, None], hood.owner[signal]
    own, linked, now = row == column, hood.linked[row, column], kind == 0
    quick = (kind == 1) | ((kind > LAGS) & (kind <= LAGS + AVERAGES // 2))
    tier = np.where(now, 0, np.where(quick, 1, 2)) + 2 - own - linked
    penalty: Floats = (np.log(count) + TIER * tier) * (1 + _FEW * tier / count)
    penalty[linked & now & (signal < p)] = _AKAIKE
    penalty[own & now] = ALWAYS
    penalty[hood.exogenous[:p, None] & ~hood.exogenous[signal]] = np.inf
    for repeated in np.flatnonzero(made_of.diagonal() == 0):
        parts = np.flatnonzero(made_of[repeated])
        penalty[parts] = np.minimum(penalty[parts], penalty[repeated])
        penalty[:, parts] = np.minimum(penalty[:, parts], penalty[:, repeated, None])
        penalty[:, signal == repeated] = np.inf
    return penalty


def _prior(
    hood: Neighbourhood,
    signal: Ints,
    kind: Ints,
    coefficients: Floats,
    error: Floats,
    doubted: Bools,
) -> Floats:
    """(p, d) the variance of each term that is plausible in its row, were it there.

    Those are the neighbours' signals, and the past of their inputs. A hidden path may be as strong
    as the signal's strongest visible one, or as twice the `error` (p,) would hide.
    """
    p = hood.p
    visible = (np.abs(coefficients) @ (signal[:, None] == np.arange(len(hood.owner)))).max(0)
    plausible = (kind == 0) | (doubted[kind] & (signal >= p))
    plausible = plausible & hood.linked[hood.owner[:p, None], hood.owner[signal]]
    prior: Floats = (np.minimum(visible[signal], 1.0) ** 2 + 4 * error[:, None]) * plausible
    return prior
