"""An agent's own cost, fitted as a convex quadratic in the few variables that it depends on.

Where those are measured, the fit is exact. Otherwise its errors are weighed by their frequency,
since weather that no one measures would pass for the effect of any slow variable.
"""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from marl.learners.local_models.regression import ROUNDING
from plant_adapters.interface import Floats, Ints

RUN_STEPS = 32  # samples are kept in runs of this length, within which frequencies are told apart
_TRIED = 3  # candidates that are fitted in full at each step of the search
_EXACT = 1e-7  # the largest relative error of a fit that has found the cost itself
_WILD = 45.0  # median errors, beyond which a cost is a meter's fault: 30 standard deviations
_CLEAR = 1 / 16  # the error variance of a fit to plan with, over the variance that it explains
_WORK = 4e8  # multiplications that a search may take: about a tenth of a second


class Grade(IntEnum):
    NONE = 0
    ROUGH = 1  # good enough to size a probe, but not to change a policy
    CLEAR = 2
    EXACT = 3


class CostFit(NamedTuple):
    """cost = zᵀ form z, where z is 1 followed by the v variables less their centre."""

    grade: Grade
    variables: Ints  # (v,)
    centre: Floats  # (v,)
    form: Floats  # (1 + v, 1 + v)


def fit_cost(
    values: Floats, costs: Floats, guesses: list[Ints], penalty: Floats, most: int, enough: int
) -> CostFit | None:
    """Fit `costs` (n,) to at most `most` columns of `values` (n, c), if there are samples enough.

    Each of the `guesses` lists columns that may give an exact fit, and a search starts from the
    first. `penalty` (c,) is what another column must earn there, in twice the log likelihood.
    From `enough` samples on, a fit counts as clear however noisy it is.
    """
    if len(costs) >= 3 * RUN_STEPS:
        values, costs = (whole[: len(costs) // RUN_STEPS * RUN_STEPS] for whole in (values, costs))
    centre, spread = values.mean(0), values.std(0)
    varies = spread > np.sqrt(ROUNDING) * np.abs(centre)
    standard = (values - centre) * (varies / np.where(varies, spread, 1.0))
    # At first errors count relative to the cost, so that a wild one weighs no more than any other.
    relative, trials = _Weights(1 / (np.abs(costs) + _typical(costs)), np.ones((1, 1))), []
    for guess in guesses:
        novel = np.diagonal(np.linalg.qr(standard[:, guess], mode="r")) ** 2 / len(costs)
        variables = guess[: len(novel)][novel > 10 * ROUNDING]
        if len(variables) > most or len(costs) < _terms(len(variables)) + 4:
            break
        trials.append(_trial(standard, costs, relative, variables))
        if trials[-1].exact:
            break
    if not trials:
        return None
    found = trials[-1] if trials[-1].exact else _search(standard, costs, trials[0], penalty, most)
    form, grade = found.form, Grade.EXACT
    if not found.exact:
        form, fitted = _convex(found, costs), costs - found.errors
        fitted = found.weights.of(fitted - fitted.mean())
        precise = found.misfit * found.terms / len(costs) < _CLEAR * fitted.var()
        clear = len(costs) >= enough or (precise and len(costs) >= 8 * found.terms)
        grade = Grade.CLEAR if clear else Grade.ROUGH
    unwhiten = np.eye(len(form))
    unwhiten[1:, 1:] = found.whiten / spread[found.variables]
    return CostFit(grade, found.variables, centre[found.variables], unwhiten.T @ form @ unwhiten)


@cache
def triangle(size: int) -> tuple[Ints, Ints]:
    """The rows and columns of an upper triangle, a smaller one's entries coming first."""
    columns, rows = np.tril_indices(size)
    return rows, columns


class _Weights(NamedTuple):
    """A linear map that makes errors alike and independent: by sample, then within each run."""

    samples: Floats  # (n,)
    within: Floats  # (run, run), or (1, 1) to leave frequencies alone

    def of(self, columns: Floats) -> Floats:
        runs = (columns.T * self.samples).T.reshape(-1, len(self.within), columns[0].size)
        weighed = runs if len(self.within) == 1 else self.within @ runs
        return weighed.reshape(columns.shape)


class _Trial(NamedTuple):
    """A least-squares fit in whitened variables, whose products are well conditioned."""

    variables: Ints
    whiten: Floats  # (v, v)
    z: Floats  # (n, 1 + v)
    form: Floats
    weights: _Weights
    errors: Floats  # (n,)
    misfit: float  # the mean square of the weighed errors
    exact: bool

    @property
    def terms(self) -> int:
        return _terms(len(self.variables))


def _typical(costs: Floats) -> float:
    return float(np.median(np.abs(costs))) or float(np.abs(costs).max()) or 1.0


def _terms(variables: int) -> int:
    return (variables + 1) * (variables + 2) // 2


def _trial(standard: Floats, costs: Floats, weights: _Weights, variables: Ints) -> _Trial:
    chosen = standard[:, variables]
    whiten = np.linalg.inv(np.linalg.cholesky(chosen.T @ chosen / len(costs)))
    z = np.column_stack([np.ones(len(costs)), chosen @ whiten.T])
    rows, columns = triangle(z.shape[1])
    products = z[:, rows] * z[:, columns]
    design, wanted = weights.of(products), weights.of(costs)
    normal = design.T @ design
    normal[np.diag_indices_from(normal)] *= 1 + 1e-13
    solution = np.linalg.solve(normal, design.T @ wanted)
    form = np.zeros((z.shape[1], z.shape[1]))
    form[rows, columns] = solution / 2
    errors, misfit = costs - products @ solution, np.mean((wanted - design @ solution) ** 2)
    exact = bool(misfit <= _EXACT**2 * np.mean(wanted**2))
    return _Trial(variables, whiten, z, form + form.T, weights, errors, float(misfit), exact)


def _search(standard: Floats, costs: Floats, first: _Trial, penalty: Floats, most: int) -> _Trial:
    """Add variables while any helps at all, in the hope of an exact fit. If none comes, keep those
    that were worth their terms by Schwarz's criterion."""
    n, best, last = len(costs), first, first
    lead = work = 0.0  # of `last` over `best`
    while not last.exact:
        again = _trial(standard, costs, _reweighed(last, costs), last.variables)
        best, last = again if best is last else best, again
        terms = _terms(len(last.variables) + 1)
        work += n * (terms + RUN_STEPS) * ((1 + _TRIED) * terms / 2 + standard.shape[1] / 2)
        if last.exact or len(last.variables) >= most or n < 1.25 * terms + 4 or work > _WORK:
            break
        gains = {}
        for candidate in _promising(standard, last, penalty).tolist():
            trial = _trial(standard, costs, last.weights, np.append(last.variables, candidate))
            ratio = last.misfit * (n - terms) / (trial.misfit * (n - last.terms) + 1e-300)
            gains[n * np.log(ratio) - penalty[candidate]] = trial
        added = terms - last.terms
        # With samples to spare, a variable that is needed earns well over its terms.
        if not gains or max(gains) < added * (1 if n < 8 * terms else 3):
            break
        last, lead = gains[max(gains)], lead + max(gains) - added * (np.log(n) - 1)
        if lead > 0:
            best, lead = last, 0.0
    return last if last.exact else best


def _reweighed(trial: _Trial, costs: Floats) -> _Weights:
    """Weights that suit the errors of `trial`, and leave wild samples out.

    The variance of a cost on a hidden state grows with its mean. Weights follow that run by run,
    since a change within a run would spread a slow error over all frequencies.
    """
    run, typical = RUN_STEPS if len(costs) >= 3 * RUN_STEPS else 1, _typical(costs)
    level = np.abs(costs - trial.errors).reshape(-1, run).mean(1).repeat(run) + typical
    errors = trial.errors / np.sqrt(level)
    tame = np.abs(errors) <= _WILD * np.median(np.abs(errors)) + _EXACT * np.sqrt(typical)
    cosines = np.cos(np.pi / run * np.outer(np.arange(run), np.arange(run) + 0.5))
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    power = (((errors * tame).reshape(-1, run) @ cosines.T) ** 2).mean(0)
    # Each octave gets one weight, and none a higher one than the fastest.
    octave = np.ceil(np.log2(1 + np.arange(run))).astype(np.int64)
    power = np.bincount(octave, power) / np.bincount(octave) + 1e-300
    return _Weights(
        tame / np.sqrt(level), cosines * np.sqrt(power[-1] / power).clip(0, 1)[octave, None]
    )


def _promising(standard: Floats, last: _Trial, penalty: Floats) -> Ints:
    """The candidates whose new products go most with the errors, by a score test."""
    novel = standard - last.z @ (last.z.T @ standard / len(standard))
    size = (novel * novel).mean(0)
    usable, weights = (size > 10 * ROUNDING) & np.isfinite(penalty), last.weights
    novel *= usable / np.sqrt(np.maximum(size, ROUNDING))
    runs = weights.of(last.errors).reshape(-1, len(weights.within))
    pull, squares = (runs @ weights.within).ravel() * weights.samples, novel * novel
    gain = (((last.z.T * pull) @ novel) ** 2).sum(0) + (pull @ (squares - 1)) ** 2 / 2
    gain /= (weights.of(novel) ** 2).sum(0) * last.misfit + 1e-300
    ranked = np.argsort(np.where(usable, penalty - gain, np.inf), kind="stable")
    # The test is rough, so the most plausible candidates get a full trial whatever it says.
    likely = ranked[(usable & (penalty == penalty.min()))[ranked]]
    return np.union1d(ranked[: min(_TRIED, int(usable.sum()))], likely[:_TRIED])


def _convex(trial: _Trial, costs: Floats) -> Floats:
    """The form with any downward curvature flattened, and its slopes fitted again."""
    curvatures, axes = np.linalg.eigh(trial.form[1:, 1:])
    if (curvatures >= 0).all():
        return trial.form
    form = np.zeros_like(trial.form)
    form[1:, 1:] = (axes * np.maximum(curvatures, 0.0)) @ axes.T
    rest = costs - ((trial.z @ form) * trial.z).sum(1)
    slopes = np.linalg.lstsq(trial.weights.of(trial.z), trial.weights.of(rest))[0]
    form[0] += slopes / 2
    form[:, 0] += slopes / 2
    return form
