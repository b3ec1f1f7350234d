"""How far a fit may be wrong: in its coefficients, and by the terms that it left out."""

from typing import NamedTuple

import numpy as np

from marl.learners.local_models.regression import ROUNDING, inverses, listed
from plant_adapters.interface import Bools, Floats, Ints

_ODDS = 0.25  # that a plausible term is there, before any sample


class Doubt(NamedTuple):
    """The errors of p rows, each with up to k terms, on the q features that any has or may have."""

    columns: Ints  # (q,)
    terms: Ints  # (p, k) each row's terms, among those
    inverse: Floats  # (p, k, k) of their covariance; zero in the padding
    overlap: Floats  # (p, k, q) their covariance with every feature
    error: Floats  # (p, p) the covariance of the noise, over the number of samples
    unseen: Floats  # (p, q) the mean square of each coefficient that was left out

    def covariance(self, slopes: Floats) -> Floats:
        """(..., p, p) of each row's Σ slope · coefficient, given `slopes` (..., p, q).

        Rows whose noise goes together also err together, and such errors often cancel.
        """
        rows = np.arange(len(self.terms))[:, None]
        pull = slopes[..., rows, self.terms][..., None, :] @ self.inverse
        made_up = (pull @ self.overlap)[..., 0, :]  # what the terms stand in for
        shared: Floats = (made_up[..., self.terms] * pull[..., None, :, 0, :]).sum(-1) * self.error
        shared[..., rows[:, 0], rows[:, 0]] += ((slopes - made_up) ** 2 * self.unseen).sum(-1)
        return shared

    def deviation(self, slopes: Floats) -> Floats:
        """(...) the standard deviation of the sum over all rows."""
        return np.asarray(np.sqrt(np.abs(self.covariance(slopes).sum((-1, -2)))))

    def widened(self, factor: float) -> "Doubt":
        return self._replace(error=self.error * factor**2, unseen=self.unseen * factor**2)

    def within(self, features: Bools) -> "Doubt":
        """The same, for only these of its features (q,), which include all terms."""
        terms = np.maximum(features.cumsum() - 1, 0)[self.terms]
        overlap, unseen = self.overlap[:, :, features], self.unseen[:, features]
        return Doubt(self.columns[features], terms, self.inverse, overlap, self.error, unseen)


def doubt_of(gram: Floats, left: Floats, error: Floats, chosen: Bools, prior: Floats) -> Doubt:
    """`gram` (d, d) is the features' covariance, and `left` (p, d) theirs with each row's errors.

    `prior` (p, d) is the variance of a plausible coefficient, if it is there at all. By Bayes' rule
    the samples then say how likely that is. They cannot rule out a term that others mimic.
    """
    columns = np.flatnonzero((chosen | (prior > 0)).any(0))
    gram, left, prior = gram[columns[:, None], columns], left[:, columns], prior[:, columns]
    terms, used = listed(chosen[:, columns])
    inverse = inverses(gram, terms, used, ROUNDING) * used[:, :, None]
    overlap, noise = gram[terms], error.diagonal()[:, None]
    novel = np.maximum(gram.diagonal() - (inverse @ overlap * overlap).sum(1), 0.0)
    narrowing = 1 / (1 + prior * novel / noise)
    variance = prior * narrowing
    evidence = variance * (left / noise) ** 2  # the square of its mean, over its variance
    odds = _ODDS * np.sqrt(narrowing) * np.exp(np.minimum(evidence, 50.0) / 2)
    unseen = odds / (1 + odds) * variance * (1 + evidence) * ~chosen[:, columns]
    return Doubt(columns, terms, inverse, overlap, error, unseen)
