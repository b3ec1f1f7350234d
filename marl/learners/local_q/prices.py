"""The price of an agent's inputs: what they cost beyond what its own Q function sees.

Each agent holds a random probe through an episode and averages its temporal differences. During
the next episode consensus spreads those residuals, and an agent whose probe raised its
neighbourhood's residual raises its price. Episodes lengthen with time, so the price takes in ever
slower and more distant effects.
"""

import math
from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.core.random import sign
from marl.learners.local_q.memory import TINY
from plant_adapters.interface import Floats, Ints

# The columns under consensus: the residual, a random sign whose mean square shows how thinly
# consensus spreads an agent's value, and the ones that divide both.
RESIDUAL, MARK, WEIGHT = range(3)
WIDTH = 3

_PACE = 8.0  # an episode lasts √(tick · settle_steps) / this
_LONGEST_EPISODE = 16.0  # settling times
_FIRST_ROUNDS = 2.0  # of consensus, before an agent reads it
_ROUNDS_PER_EPISODE = 0.8  # and how many more with each episode
_LEAST_WEIGHT = 1e-4  # links to a silent peer drain the weight; an agent reads before it is gone
_BIAS_PROBE = 1.0  # in units of σ
_GAIN_PROBE = 0.4
_LEVEL_RATE = 0.25
_VARIANCE_RATE = 0.12
_OUTLIER = 3.0  # standard deviations
# The Kalman filter.
_BIAS_PRIOR = 0.5  # the variance of a price, over its plausible size squared
_FEEDBACK_PRIOR = 0.015
_NOISE_PRIOR = 0.0004  # and this much of the residual's variance, whatever seems plausible
_MOST_GAIN = 0.25
_LEARNED = 3.0  # times the doubt that `own_share` would remove, as it errs low
_DRIFT = 0.03  # doubt that returns per episode
_DRIFT_AGE = 60.0  # lessons, at which that has halved
_TREND_RATE = 0.03  # per episode
_CLEAR_TREND = 3.0  # standard errors
_DOUBT_RISE = 0.2  # per episode of a clear trend
_MOST_DOUBT = 1e4


class Prices(NamedTuple):
    """Arrays for n agents and E links. The (n, m, 1 + p) ones are per input, on (1, φ)."""

    episode: Ints  # (2,) the one under way, and the tick at which this block joined it
    probe: Floats  # (n, m, 1 + p) held through this episode
    past_probe: Floats  # (n, m, 1 + p) of the episode whose residual is spreading
    price: Floats  # (n, m, 1 + p) to add to ∂Q/∂u
    scale: Floats  # (n, m, 1 + p) how large a price is plausible
    doubt: Floats  # (n, m, 1 + p) the share of the prior variance that remains
    trend: Floats  # (n, m, 1 + p) recent correlation of the residual with the probe
    residual: Floats  # (n, 2) this episode's weighted sum, and its weight, or −inf once spoiled
    level: Floats  # (n,) recent residuals' mean
    own_variance: Floats  # (n,) of the residual
    shared_variance: Floats  # (n,) of the residual after consensus
    own_share: Floats  # (n,) about 1 / the agents that consensus averages
    offers: Ints  # (n,) episodes that gave a residual
    rounds_left: Ints  # (n,) before consensus is read; 0 if nothing waits
    unheard: Ints  # (n,) episodes whose consensus reached no neighbour
    mass: Floats  # (n, WIDTH)
    sent: Floats  # (n, WIDTH)
    seen: Floats  # (E, WIDTH)


def new_prices(policy: Floats, links: int) -> Prices:
    """Prices of zero, for policies of this shape."""
    n = len(policy)
    return Prices(
        episode=np.full(2, -1),
        probe=np.zeros_like(policy),
        past_probe=np.zeros_like(policy),
        price=np.zeros_like(policy),
        scale=np.zeros_like(policy),
        doubt=np.ones_like(policy),
        trend=np.zeros_like(policy),
        residual=np.zeros((n, 2)),
        level=np.zeros(n),
        own_variance=np.zeros(n),
        shared_variance=np.zeros(n),
        own_share=np.ones(n),
        offers=np.zeros(n, np.int64),
        rounds_left=np.zeros(n, np.int64),
        unheard=np.zeros(n, np.int64),
        mass=np.zeros((n, WIDTH)),
        sent=np.zeros((n, WIDTH)),
        seen=np.zeros((links, WIDTH)),
    )


@kernel
def episode_clock(settle_steps: int, tick: int) -> float:
    """Episodes since tick 0. Their length grows as √tick from `settle_steps`, up to a limit."""
    settle = max(settle_steps, 2)
    longest = _LONGEST_EPISODE * max(settle, 4)
    time = tick + _PACE * _PACE * settle
    growing = min(time, (_PACE * longest) ** 2 / settle)
    return 2 * _PACE * (math.sqrt(growing / settle) - _PACE) + (time - growing) / longest


@kernel
def offer(prices: Prices, a: int, steps: int, noise: float) -> None:
    """Put the residual of agent a's episode of `steps` under consensus."""
    least = noise / steps
    variance = prices.own_variance[a] if prices.offers[a] else least
    residual = prices.residual[a, 0] / prices.residual[a, 1] - prices.level[a]
    prices.level[a] += _LEVEL_RATE * residual
    limit = _OUTLIER * math.sqrt(variance)
    residual = min(max(residual, -limit), limit)
    prices.own_variance[a] = max(variance + _VARIANCE_RATE * (residual**2 - variance), least / 100)
    prices.mass[a, RESIDUAL] = residual
    prices.offers[a] += 1
    rounds = int(_FIRST_ROUNDS + _ROUNDS_PER_EPISODE * prices.offers[a])
    prices.rounds_left[a] = max(1, min(steps - 1, rounds))


@kernel
def draw_probe(
    prices: Prices, a: int, p: int, m: int, key: int, sigma: Floats, reach: Floats
) -> None:
    """Give each parameter of agent a a random sign to hold through the next episode."""
    gain = _GAIN_PROBE if reach[0] else math.hypot(_BIAS_PROBE, _GAIN_PROBE)
    for i in range(m):
        for k in range(1 + p):
            size = gain * math.sqrt(reach[k] / p) if k else _BIAS_PROBE * reach[0]
            prices.past_probe[a, i, k] = prices.probe[a, i, k]
            prices.probe[a, i, k] = sigma[i] * size * sign(key, 1 + i * (1 + p) + k)
    prices.mass[a, MARK] = sign(key, 0)


@kernel
def is_due(prices: Prices, a: int) -> bool:
    """Count a round of consensus, and tell whether agent a should read it now."""
    if prices.rounds_left[a] == 0:
        return False
    prices.rounds_left[a] -= 1
    if prices.mass[a, WEIGHT] < _LEAST_WEIGHT:
        prices.rounds_left[a] = 0
    return bool(prices.rounds_left[a] == 0 and prices.mass[a, WEIGHT] > 0)


@kernel
def update_price(
    prices: Prices, a: int, p: int, m: int, n_signals: int, sigma: Floats, age: float
) -> None:
    """One step of a scalar Kalman filter per parameter, on the neighbourhood's residual."""
    residual = prices.mass[a, RESIDUAL] / prices.mass[a, WEIGHT]
    mark = min(1.0, (prices.mass[a, MARK] / prices.mass[a, WEIGHT]) ** 2)
    rate = 1 / prices.offers[a]
    prices.own_share[a] += max(rate, 0.1) * (mark - prices.own_share[a])
    prices.shared_variance[a] += max(rate, _VARIANCE_RATE) * (
        residual * residual - prices.shared_variance[a]
    )
    share = max(prices.own_share[a], 1e-3)
    noise = max(prices.own_variance[a], prices.shared_variance[a] / share) + TINY
    variances, explained = np.zeros((m, 1 + p)), 0.0
    for i in range(m):
        for k in range(1 + p):
            prior = prices.scale[a, i, k] ** 2 + _NOISE_PRIOR * noise / sigma[i] ** 2
            prior *= _BIAS_PRIOR if k <= n_signals else _FEEDBACK_PRIOR
            variances[i, k] = prior * prices.doubt[a, i, k]
            explained += variances[i, k] * prices.past_probe[a, i, k] ** 2
    total = max(noise, explained / _MOST_GAIN)
    for i in range(m):
        for k in range(1 + p):
            probe, doubt = prices.past_probe[a, i, k], prices.doubt[a, i, k]
            gain = variances[i, k] * probe / total
            prices.price[a, i, k] += gain * residual
            doubt *= 1 - min(0.9, _LEARNED * gain * probe * share)
            # Residuals that keep following a probe show a price beyond what seemed plausible.
            surprise = np.sign(probe) * residual / (math.sqrt(prices.shared_variance[a]) + TINY)
            prices.trend[a, i, k] += _TREND_RATE * (surprise - prices.trend[a, i, k])
            if abs(prices.trend[a, i, k]) > _CLEAR_TREND * math.sqrt(_TREND_RATE / 2):
                doubt = min(doubt * (1 + _DOUBT_RISE), _MOST_DOUBT)
            prices.doubt[a, i, k] = doubt + _DRIFT * (1 - doubt) / (1 + age / _DRIFT_AGE)


@kernel
def forget_prices(prices: Prices, a: int, first: int) -> None:
    """Start agent a's prices afresh, from entry `first` of (1, φ) on."""
    prices.price[a, :, first:], prices.doubt[a, :, first:] = 0.0, 1.0
    prices.offers[a] = prices.rounds_left[a] = 0
    prices.level[a] = 0.0
