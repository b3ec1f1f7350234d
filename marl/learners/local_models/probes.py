"""The random signs that agents add to their inputs, and how large they may be."""

import numpy as np

from marl.core.random import purpose, stream, uniform
from marl.core.team import Block
from plant_adapters.interface import Bools, Floats, ZoneSpec

BATCH_STEPS = 64  # probes are drawn this many steps at a time
HOLDS = np.array([1, 4, 16, 64, 256])  # steps for which each of a probe's signs is held
MEMORIES = (HOLDS - 1) / (HOLDS + 1)  # the lag-one correlations that give the same slow content
_PROBE = purpose("local-models probe")
_BLIND = 1e-3  # of a unit: the first probe when nothing is known of an input
_FEW_UNITS = 20  # between an input's limits
_GROWTH = 4.0  # the most that a probe grows by in one lesson
_ABOVE_HINT = 3.0  # a hint may be wrong by this factor
_ABOVE_NOISE = 10.0  # a probe that costs this many times what noise does is clear enough
# The share of the cost that probes may always take: so that a plant without noise is still probed,
# and more where they must stand out from the errors of a cost fit.
_FAINTEST_EXACT, _FAINTEST_NOISY = 0.02, 0.1
_DEAR_SETTLINGS = 100  # settling times for which probes may cost as much as the policy does
_PURSUIT = 16  # the most that a promise raises the share by, so that a false one fades too
UNHINTED_SETTLING = 16  # steps that count as a settling time when nothing is known


def _hint(zone: ZoneSpec, input_scale: float | None) -> float | None:
    """The size of a harmless input, if the scenario or the plant says anything of it.

    A plant's default of 1 says nothing, unless its limits show that inputs are of that order.
    """
    told = zone.input_scale != ZoneSpec.input_scale or (zone.high - zone.low <= _FEW_UNITS).all()
    return input_scale or (zone.input_scale if told else None)


def largest_sizes(zone: ZoneSpec, input_scale: float | None, shows: Bools | bool = True) -> Floats:
    """(m,) the most that the standard deviation of each input's probe may be.

    With no hint, one that never `shows` stops at one unit, since a stuck valve may come free.
    """
    hint = _hint(zone, input_scale)
    most = _ABOVE_HINT * hint if hint else np.where(shows, _BLIND**-2, 1.0)
    return np.minimum(most, (zone.high - zone.low) / 4)


def first_sizes(zone: ZoneSpec, input_scale: float | None) -> Floats:
    """(holds, m) the size of each sign of each input's probe. The two quickest come first."""
    size = np.minimum(_hint(zone, input_scale) or _BLIND, largest_sizes(zone, input_scale))
    first: Floats = (HOLDS[1] >= HOLDS)[:, None] * size / np.sqrt(2)
    return first


def holds_in_use(samples: float, settle_steps: int) -> int:
    """A slow sign joins once the samples would have spanned several of them."""
    return int((max(HOLDS[1], settle_steps, samples / 3) >= HOLDS).sum())


def draw(block: Block, first_tick: int, sizes: Floats) -> Floats:
    """(n, BATCH_STEPS, m) probes, given their `sizes` (n, holds, m)."""
    ticks, (n, _, m) = first_tick + np.arange(BATCH_STEPS), sizes.shape
    probes = np.zeros((n, BATCH_STEPS, m))
    for k, hold in enumerate(HOLDS.tolist()):
        keys = stream(block.seed, _PROBE + k, block.ids[:, None], ticks[::hold] // hold)
        drawn = uniform(keys[:, :, None], np.arange(m)) - 0.5
        # The quickest is uniform, since a few values could not tell a square from a constant.
        unit = np.sign(drawn) if k else np.sqrt(12) * drawn
        probes += (unit * sizes[:, None, k]).repeat(min(hold, BATCH_STEPS), 1)
    return probes


def cost_share(
    samples: float, settle_steps: int | None, seen_steps: float, promise: float
) -> float:
    """What probes may cost, over what the policy does: most at first, when they teach most.

    That phase is shorter where the plant is seen to settle within `seen_steps`.
    While the model promises a saving that it cannot vouch for, that much may go on finding out.
    """
    settlings = samples / min(settle_steps or UNHINTED_SETTLING, UNHINTED_SETTLING)
    lasting = np.clip(promise * np.sqrt(settlings), 1.0, _PURSUIT)
    return float(
        min(
            1.0,
            max(
                (_DEAR_SETTLINGS / max(settlings, samples / seen_steps)) ** 2,
                lasting / np.sqrt(settlings),
            ),
        )
    )


def resized(
    sizes: Floats,
    largest: Floats,
    prices: Floats,
    noise: Floats,
    cost: float,
    exact: bool,
    share: float,
) -> Floats:
    """The next `sizes` (holds in use, m), which may cost that `share` of what the policy does.

    `noise` (2,) is what noise adds to an agent's cost and to its observations' variance, and
    `prices` (2, holds, m) is what a sign of size 1 adds to each. `cost` is an agent's whole cost.
    A sign's part of what probes may cost goes with the root of the variance that it buys.
    """
    sizes, prices = np.where(sizes > 0, sizes, sizes[1]), np.maximum(prices, 1e-100)
    worth = np.sqrt(prices[1] / prices[0])
    prices = prices * sizes.shape[1] * worth.sum(0) / worth
    faintest = cost * (_FAINTEST_EXACT if exact else _FAINTEST_NOISY)
    allowed = min(max(_ABOVE_NOISE * noise[0], faintest), cost)
    affordable = np.sqrt(share * allowed / prices[0]) if cost > 0 else np.inf
    # A probe grows until it stands out from the noise, and past a hint for no other reason.
    visible = np.minimum(np.sqrt(faintest / prices[0]), largest / _ABOVE_HINT / np.sqrt(len(sizes)))
    clear = np.maximum(np.sqrt(_ABOVE_NOISE * abs(noise[1]) / prices[1]), visible)
    sizes = np.clip(affordable, sizes / _GROWTH**2, np.clip(clear, sizes, _GROWTH * sizes))
    total = np.maximum(np.linalg.norm(sizes, axis=0), 1e-100)
    resized: Floats = sizes * np.minimum(1.0, largest / total)
    return resized
