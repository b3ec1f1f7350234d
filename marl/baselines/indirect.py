"""The indirect method: least squares on dithered data, then the best policy for the fitted model.

It sees every state and input. It is told the cost, and which entries of A, B and the noise
covariance are zero. The policy that it looks for has the agents' own structure.
"""

from dataclasses import replace

import numpy as np
from pydantic import Field
from scipy import sparse

from marl import analysis
from marl.baselines.briefing import Briefing
from marl.baselines.centralised import Centralised
from marl.baselines.planner import MOST_WATCHED_STEPS, Outcome, Planner, Trial
from plant_adapters.interface import Floats, Ints
from plant_adapters.linear.model import LinearModel

MAX_SIGNALS = 4_200  # states and inputs; the sums of their products then take up to 560 MB
_FIRST_FIT = 20  # steps
_LARGE = 200  # states, from which a search takes seconds, and so is done seldom and roughly


class Indirect(Centralised):
    """Centralised: fits A and B to every state, and is told the cost and the sparsity."""

    dither: float = Field(
        default=3.0, gt=0, le=1e6, description="The first size of its probes, in input scales."
    )

    def check(self, briefing: Briefing) -> None:
        signals = sum(briefing.plant.model.B.shape)
        if signals > MAX_SIGNALS:
            raise ValueError(
                f"method: it fits up to {MAX_SIGNALS:,} states and inputs, not {signals:,}"
            )

    def planner(self, briefing: Briefing, seed: int) -> Planner:
        return _Fitting(briefing, seed, self.dither)


class _Fitting(Planner):
    longest_trial = watched_steps = MOST_WATCHED_STEPS

    def __init__(self, briefing: Briefing, seed: int, dither: float) -> None:
        super().__init__(briefing, seed)
        n, m = briefing.plant.model.B.shape
        self._dither = dither
        self._growth, self._tolerance = (3.0, 1e-2) if n >= _LARGE else (1.3, 1e-5)
        self.gram = np.zeros((2 * n + m + 1,) * 2)
        self.next_fit: Ints = np.array(_FIRST_FIT)

    def trial(self, step: int) -> Trial:
        """The dither's variance falls as 1 / √step, which balances its cost against the fit's."""
        steps = min(max(int(self.next_fit) - step, 1), self.longest_trial)
        return Trial(self.recommended, steps, self._dither * (1 + step / _FIRST_FIT) ** -0.25)

    def learn(self, outcome: Outcome) -> None:
        states, inputs = outcome.states, outcome.inputs
        samples = np.hstack([states[:-1], inputs, np.ones((len(inputs), 1)), states[1:]])
        self.gram += samples.T @ samples
        if outcome.end < self.next_fit:
            return
        self.next_fit[...] = round(outcome.end * self._growth)
        briefing = self.briefing
        gains = briefing.problem.gains(self.recommended.entries)
        starts = [replace(z, gain=gain) for z, gain in zip(briefing.zones, gains, strict=True)]
        try:
            fit = fitted(briefing.plant.model, self.gram)
            best = analysis.best_decentralised(fit, starts, self._tolerance)
        except ValueError:  # nothing stabilises a poor early fit, so the policy stays
            self.skipped += 1
        else:
            self.recommend(briefing.policy(best.gains, best.biases))


def fitted(model: LinearModel, gram: Floats) -> LinearModel:
    """`model` with its offset, and the entries of A, B and the noise that are not zero, fitted.

    `gram` is the sum of z zᵀ over the samples z = (x, u, 1, next x).
    """
    n, m = model.B.shape
    known = n + m + 1
    fit = sparse.csr_array(sparse.hstack([model.A, model.B, np.ones((n, 1))], format="csr"))
    size = np.sqrt(gram.diagonal()).clip(1e-150)  # so that units do not decide what is singular
    for row in range(n):
        span = slice(*fit.indptr[row : row + 2])
        used = fit.indices[span]
        scaled = gram[np.ix_(used, used)] / np.outer(size[used], size[used])
        fit.data[span] = (
            np.linalg.lstsq(scaled, gram[used, known + row] / size[used])[0] / size[used]
        )
    errors = sparse.hstack([-fit, sparse.eye_array(n)], format="csr")
    shaken = abs(model.noise_factor)
    covariance = errors @ (errors @ gram).T / gram[known - 1, known - 1]
    return replace(
        model,
        A=fit[:, :n],
        B=fit[:, n : n + m],
        offset=fit[:, [-1]].toarray().ravel(),
        noise_factor=_root(covariance * ((shaken @ shaken.T).toarray() > 0)),
    )


def _root(covariance: Floats) -> sparse.csr_array:
    """F such that F Fᵀ is `covariance`, without any negative variance that it may have."""
    variances = covariance.diagonal()
    if np.count_nonzero(covariance) == np.count_nonzero(variances):
        return sparse.diags_array(np.sqrt(variances.clip(0)), format="csr")
    variances, directions = np.linalg.eigh(covariance)
    return sparse.csr_array(directions * np.sqrt(variances.clip(0)))
