"""What the methods for static objectives share: min Σ f_i(x), probed in pairs of ticks.

An even tick applies x + probe, and the odd tick after it x − probe. An agent's x_i is its bias.
"""

from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.core.screen import YOUTH
from marl.core.team import Block, Team, padded
from marl.core.vectors import LARGEST_SAMPLE
from plant_adapters.interface import Bools, Floats, Ints, Readings

MAX_INPUTS = 2_000  # in the whole team; a message holds a few numbers for each
MAX_LINK_INPUTS = 20_000_000  # links times inputs, which is the work of one round
DEFAULT_STEPS = 2_000
# Until the screen knows a zone, a pair whose costs differ by this factor is a broken meter's.
_LOPSIDED = 1e4
REACH_SHARE = 0.1  # of an input's range


class Pairs(NamedTuple):
    """How far each of n agents is through its pair of probes."""

    probing: Bools  # (n,) whether this tick's input holds the probe
    first_cost: Floats  # (n,)
    first_tick: Ints  # (n,) when `first_cost` was measured


def new_pairs(n: int) -> Pairs:
    return Pairs(np.zeros(n, np.bool_), np.zeros(n), np.full(n, -2))


def check_static(team: Team) -> None:
    """Raise `ValueError` unless the team has a static objective of a size that fits."""
    for zone in team.zones:
        if zone.observations or not zone.learns_bias:
            raise ValueError(
                f"method: it learns constant inputs, but {zone.name!r} needs a feedback policy"
            )
    inputs, links = sum(len(zone.inputs) for zone in team.zones), len(team.link_peer)
    if inputs > MAX_INPUTS:
        raise ValueError(f"method: the team has {inputs:,} inputs; the limit is {MAX_INPUTS:,}")
    if inputs * links > MAX_LINK_INPUTS:
        raise ValueError(
            f"method: {inputs:,} inputs allow {MAX_LINK_INPUTS // inputs // 2:,} edges,"
            f" but the graph has {links // 2:,}"
        )


def starting_point(team: Team, block: Block) -> Floats:
    """The block's x (n, m) before any learning."""
    bias = padded([team.zones[i].bias for i in block.ids])
    return np.clip(bias, block.low, block.high)


def reach_of(team: Team, block: Block, given: float | None) -> Floats:
    """A harmless change (n, m) of each input: as `given`, or a share of its range if it has one."""
    span = block.high - block.low
    if given is not None:
        return np.minimum(given, span / 2)
    hints = np.array([[team.zones[i].input_scale] for i in block.ids])
    return np.where(np.isfinite(span), REACH_SHARE * span, hints)


def constant_policy(x: Floats) -> tuple[Floats, Floats]:
    """The gain (n, m, 0) and bias (n, m) of always applying `x`."""
    return np.zeros((*x.shape, 0)), x.copy()


@kernel
def probe_sign(pairs: Pairs, a: int, tick: int, readings: Readings) -> float:
    """Whether agent a adds its probe now (+1), subtracts it (−1) or leaves it out (0)."""
    second = tick % 2 == 1
    pairs.probing[a] = readings.valid[a] and (not second or pairs.first_tick[a] == tick - 1)
    if not pairs.probing[a]:
        return 0.0
    return -1.0 if second else 1.0


@kernel
def half_difference(pairs: Pairs, a: int, tick: int, readings: Readings) -> float:
    """(f⁺ − f⁻) / 2 of agent a if this tick completes an unspoiled pair, and otherwise NaN."""
    if not (pairs.probing[a] and readings.valid[a] and abs(readings.cost[a]) < LARGEST_SAMPLE):
        return np.nan
    if tick % 2 == 1:
        first, second = pairs.first_cost[a], readings.cost[a]
        lopsided = abs(first - second) > _LOPSIDED * min(abs(first), abs(second)) > 0
        return np.nan if lopsided and tick < YOUTH else float(first - second) / 2
    pairs.first_cost[a], pairs.first_tick[a] = readings.cost[a], tick
    return np.nan
