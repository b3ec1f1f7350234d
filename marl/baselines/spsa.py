"""Spall's simultaneous perturbation, two-sided, on the log of the cost and with bounded steps.

With random signs Δ, probe c and rate a, each pair of episodes moves the point θ by

    − clip(a · log(J(θ + c Δ) / J(θ − c Δ)) / 2c, ±c) · Δ
"""

import math
import sys

import numpy as np
from pydantic import Field

from marl.baselines.briefing import Briefing
from marl.baselines.centralised import Centralised
from marl.baselines.planner import Planner
from marl.baselines.search import Search
from marl.core.random import purpose, sign, stream
from plant_adapters.interface import Floats

_SIGNS = purpose("spsa signs")
_PROBE_DECAY, _RATE_DECAY = 0.101, 0.602  # Spall's exponents
_STEADY_PAIRS = 5  # for each coordinate, before the rate starts to fall
# A probe of one input scale costs about what noise does. So if the first policy costs ρ times that,
# the cost's logarithm has a curvature of about 1 / ρ. By default, probes then take this share of
# the cost, and a step goes about this share of the way.
_SHARE = 0.1
_CLEAREST = 50  # the most that ρ counts for, since it falls to 1 as the policy improves
_SHORT_EPISODE, _LONG_EPISODE = 2, 8  # settling times, if probes cost more than noise, or less


class Spsa(Centralised):
    """Centralised: perturbs all policies at once, and is told the whole team's cost."""

    episode_settlings: int | None = Field(
        default=None, ge=1, le=1_000, description="The length of an episode, in settling times."
    )
    probe: float | None = Field(
        default=None, gt=0, le=1e6, description="The first size of its probes, in input scales."
    )
    rate: float | None = Field(
        default=None, gt=0, le=1e6, description="The first step, per slope of the cost's logarithm."
    )

    def planner(self, briefing: Briefing, seed: int) -> Planner:
        return _Perturbing(briefing, seed, self)


class _Perturbing(Search):
    def __init__(self, briefing: Briefing, seed: int, settings: Spsa) -> None:
        ratio = briefing.initial_cost / briefing.noise_cost if briefing.noise_cost else math.inf
        ratio = min(ratio, _CLEAREST)
        usual = _SHORT_EPISODE if _SHARE * ratio > 1 else _LONG_EPISODE
        super().__init__(briefing, seed, settings.episode_settlings or usual)
        self._first_probe = settings.probe or math.sqrt(_SHARE * ratio)
        self._first_rate = settings.rate or _SHARE * ratio
        self.point = np.zeros(self.size)
        self.first_log_cost = np.array(np.nan)  # of this pair, once it is known
        self.signs = self._draw()

    def ask(self) -> Floats:
        side = 1 if math.isnan(self.first_log_cost) else -1
        return self.point + side * self._probe() * self.signs

    def tell(self, cost: float) -> None:
        log_cost = math.log(max(cost, sys.float_info.min))
        if math.isnan(self.first_log_cost):
            self.first_log_cost[...] = log_cost
            return
        probe, age = self._probe(), int(self.updates) / (_STEADY_PAIRS * max(self.size, 1))
        slope = (float(self.first_log_cost) - log_cost) / (2 * probe)
        step = self._first_rate / (1 + age) ** _RATE_DECAY * slope
        self.point -= min(max(step, -probe), probe) * self.signs
        self.recommend(self.policy_at(self.point))
        self.first_log_cost[...], self.signs[:] = np.nan, self._draw()

    def _probe(self) -> float:
        return float(self._first_probe / (1 + int(self.updates)) ** _PROBE_DECAY)

    def _draw(self) -> Floats:
        key = stream(self.seed, _SIGNS, 0, int(self.updates))
        return np.asarray(sign(key, np.arange(self.size)))
