"""The methods that the default one is measured against, each with the settings tried for it.

All are built in, but for CMA-ES, which is centralised like SPSA and shares its episodes.
"""

import itertools
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.trials import Curve, checkpoints, product, quantile
from marl.baselines.briefing import Briefing
from marl.baselines.centralised import Centralised
from marl.baselines.search import Search

LARGE = 200  # agents, from which a peer gets fewer runs


class CmaEs(Centralised):
    """pycma with its own defaults, and a diagonal covariance above 100 parameters.

    Its state is not in arrays, so a run cannot be resumed.
    """

    episode_settlings: int
    sigma: float

    def planner(self, briefing, seed):
        return _Evolving(briefing, seed, self)


class _Evolving(Search):
    def __init__(self, briefing, seed, settings):
        with warnings.catch_warnings(action="ignore"):
            import cma

        super().__init__(briefing, seed, settings.episode_settlings)
        options = {"seed": seed + 1, "verbose": -9, "CMA_diagonal": self.size > 100}
        self._search = cma.CMAEvolutionStrategy(np.zeros(self.size), settings.sigma, options)
        self._points, self._costs = self._search.ask(), []

    def ask(self):
        return self._points[len(self._costs)]

    def tell(self, cost):
        self._costs.append(cost)
        if len(self._costs) == len(self._points):
            self._search.tell(self._points, self._costs)
            self.recommend(self.policy_at(self._search.mean))
            self._points, self._costs = self._search.ask(), []


def with_keys(method, case, seed, steps, **keys):
    """The curve of a method, with these keys under [learner]."""
    overrides = {f"learner.{key}": value for key, value in {"method": method, **keys}.items()}
    return product(case, seed, steps, overrides)


def zodpo(case, seed, steps, episode, radius, move):
    """The talk's algorithm, with its first step `move` times as long as its probe.

    Its authors' settings for four zones are about episode=75, radius=0.18 and move=0.35.
    """
    hints = map(case.tables.get("learner", {}).get, ("input_scale", "settle_steps"))
    told = Briefing(case.plant, case.plant.zones, *hints)
    input_scale, settle_steps = float(told.input_scale.mean()), told.settle_steps
    size = sum(z.gain.size + z.learns_bias * z.bias.size for z in case.plant.zones)
    length = radius * input_scale * math.sqrt(size)
    keys = {
        "radius": length,
        "step_size": move * length**2 / (size * case.initial_cost),
        "episode_steps": episode * settle_steps,
        "cost_cap": 20 * case.initial_cost,
    }
    return with_keys("zodpo", case, seed, steps, **keys)


class Peer(NamedTuple):
    run: Callable[..., Curve]  # of a case, a seed, checkpoints and one setting
    settings: dict[str, tuple]  # all their combinations are tried

    def tuned(self, case, horizon, seeds):
        """The setting that reaches 5% soonest, or else ends nearest, on seeds of its own."""
        if not self.settings:
            return {}
        steps = checkpoints(horizon, ratio=1.2)

        def score(setting):
            curves = [self.run(case, 10**6 + seed, steps, **setting) for seed in range(seeds)]
            reached = [min(curve.steps_to(0.05), 2 * horizon) for curve in curves]
            return math.prod(reached), quantile(curve.gap(horizon) for curve in curves)

        grid = itertools.product(*self.settings.values())
        return min((dict(zip(self.settings, values, strict=True)) for values in grid), key=score)


PEERS = {
    "local-q": Peer(partial(with_keys, "local-q"), {}),
    "independent": Peer(partial(with_keys, "independent"), {}),
    "talk's algorithm": Peer(
        zodpo, {"episode": (1, 3, 12), "radius": (0.06, 0.18, 0.5), "move": (0.02, 0.1, 0.35, 1)}
    ),
    "SPSA": Peer(
        partial(with_keys, "spsa"),
        {"episode_settlings": (2, 6), "probe": (0.3, 0.7, 2), "rate": (0.4, 2, 10)},
    ),
    "CMA-ES": Peer(
        partial(with_keys, CmaEs), {"episode_settlings": (2, 6, 20), "sigma": (0.4, 1, 3)}
    ),
    "indirect": Peer(partial(with_keys, "indirect"), {"dither": (1, 3)}),
}
