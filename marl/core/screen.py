"""Keeps the readings of a broken sensor or meter from every learner.

Each zone remembers the range of its cost, observations and inputs. A reading far outside that
range is implausible, unless the zone's input has just left its own range, which explains it. For
an observation, far means many times what it has ever moved in one step. Such a step then
counts as not valid, and the policy is shown the last observation that was believed. A jump that
lasts, and whose readings keep changing, is gradually believed: the plant has changed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.core.team import padded
from plant_adapters.interface import Bools, Floats, Ints, Readings, ZoneSpec

# After n samples of Gaussian noise, the next is 10^(this / n) times their largest about once in
# 10^this. That, and not the learner's limit, is what counts as far while n is small.
_DECADES = 8
_PRECISION = 0.05  # of an observation's size counts as its swing too: a room at 22 °C may see 11
_FIRST_MOVE = 4.0  # the widening for an input that never moved before, whose effect is unknown
_LASTING = 12  # steps in a row, which a fault on 30% of steps gives once in two million
_GROWTH = 0.02  # of a swing per step of a lasting jump: a millionfold cost takes 460 steps
_UNSEEN_GROWTH = 0.25  # of a stride, for each step in which a zone moves unobserved
_FADE_EVERY, _FADE = 64, 0.03  # ranges remember about 2,000 steps: a week, at five minutes
YOUTH = 100  # samples during which a range may itself prove to be a fault's


class Screen(NamedTuple):
    """Arrays for n zones. Their s signals are the cost, p observations and m inputs."""

    largest_jump: float  # in swings, for an observation; a cost is quadratic, and may do its square
    watched: Bools  # (n, s) not padding, nor a measured signal, which may jump as it likes
    low: Floats  # (n, s)
    high: Floats  # (n, s)
    observation: Floats  # (n, p) to show while `doubted`
    stride: Floats  # (n, p) the most that each observation has moved in a step
    sizes: Floats  # (n, _DECADES, 1 + p) the latest samples' magnitudes, newest first, in youth
    believed: Ints  # (n,) samples, with those that `calm` allows counted in advance
    calm: Ints  # (n,) further samples that need no more than to lie within the ranges
    streak: Ints  # (n,) implausible samples in a row
    last_odd: Floats  # (n,) the latest implausible value
    doubted: Bools  # (n,) the latest sample is implausible, or began with one that was
    misled: Bools  # (n,) the latest sample showed that earlier ones were a fault's too
    rejected: Ints  # (n,) implausible samples in all


def new_screen(zones: Sequence[ZoneSpec], largest_jump: float) -> Screen:
    n, moved = len(zones), padded([~zone.exogenous for zone in zones])
    inputs = padded([np.ones(len(zone.inputs)) for zone in zones])
    watched = (np.column_stack([np.ones(n), moved, inputs]) > 0) & (largest_jump < math.inf)
    low = np.where(watched, np.inf, -np.inf)
    low[watched[:, 0], 0] = 0.0
    return Screen(
        float(largest_jump),
        watched,
        low,
        high=-low,
        observation=np.zeros_like(moved),
        stride=np.zeros_like(moved),
        sizes=np.zeros((n, _DECADES, 1 + moved.shape[1])),
        believed=np.zeros(n, np.int64),
        calm=np.zeros(n, np.int64),
        streak=np.zeros(n, np.int64),
        last_odd=np.zeros(n),
        doubted=np.zeros(n, np.bool_),
        misled=np.zeros(n, np.bool_),
        rejected=np.zeros(n, np.int64),
    )


@kernel
def judge(screen: Screen, readings: Readings) -> bool:
    """Take in the readings that end a step, and tell whether any zone is `doubted`."""
    low, high, calm, any_doubted = screen.low, screen.high, screen.calm, False
    if screen.largest_jump == math.inf:
        return False
    observation, cost, applied, valid = readings[:4]
    p = observation.shape[1]
    for a in range(len(calm)):
        usual = calm[a] > 0 and valid[a] and low[a, 0] <= cost[a] <= high[a, 0]
        for k in range(p):
            usual = usual and low[a, 1 + k] <= observation[a, k] <= high[a, 1 + k]
        for i in range(applied.shape[1]):
            usual = usual and low[a, 1 + p + i] <= applied[a, i] <= high[a, 1 + p + i]
        if usual:
            calm[a] -= 1
            for k in range(p):
                moved = abs(observation[a, k] - screen.observation[a, k])
                screen.stride[a, k] = max(screen.stride[a, k], moved)
                screen.observation[a, k] = observation[a, k]
        else:
            _examine(screen, readings, a)
            any_doubted = any_doubted or screen.doubted[a]
    return any_doubted


@kernel
def withhold(screen: Screen, readings: Readings) -> None:
    """Change `readings` into what a learner may see of them."""
    for a in range(len(screen.doubted)):
        if screen.doubted[a]:
            readings.valid[a] = False
            for k in range(readings.observation.shape[1]):
                if screen.watched[a, 1 + k]:
                    readings.observation[a, k] = screen.observation[a, k]


@kernel
def _signal(readings: Readings, a: int, s: int) -> float:
    p = readings.observation.shape[1]
    if s == 0:
        return float(readings.cost[a])
    return float(readings.observation[a, s - 1] if s <= p else readings.applied[a, s - 1 - p])


@kernel
def _show(screen: Screen, readings: Readings, a: int) -> None:
    for k in range(readings.observation.shape[1]):
        screen.observation[a, k] = readings.observation[a, k]


@kernel
def _examine(screen: Screen, readings: Readings, a: int) -> None:
    """Judge a sample that sets a record, comes early or follows a doubt."""
    screen.doubted[a] = screen.misled[a] = False
    screen.believed[a] -= screen.calm[a]
    screen.calm[a] = 0
    for s in range(screen.low.shape[1]):
        if not (readings.valid[a] and math.isfinite(_signal(readings, a, s))):
            _widen_strides(screen, a, 1 + _UNSEEN_GROWTH)
            return  # a plant that says so, or one that diverges, is the engine's to handle
    if screen.believed[a] >= _DECADES and screen.streak[a] == 0:
        _allow_for_inputs(screen, readings, a)
    odd = _first_odd(screen, readings, a)
    if odd < 0 and screen.believed[a] < YOUTH:
        odd = _first_relapse(screen, readings, a)
        screen.misled[a] = odd >= 0
    # A step that began with a broken reading may have a cost that was worked out from it.
    screen.doubted[a] = odd >= 0 or screen.streak[a] > 0
    if odd < 0:
        screen.streak[a] = 0
        _believe(screen, readings, a)
        return
    screen.streak[a] += 1
    screen.rejected[a] += 1
    value = _signal(readings, a, odd)
    is_changing, screen.last_odd[a] = value != screen.last_odd[a], value
    if is_changing and screen.streak[a] > _LASTING:
        _show(screen, readings, a)
        for s in range(1 + readings.observation.shape[1]):
            step = _GROWTH * _swing(screen, a, s)
            screen.high[a, s] += step if _signal(readings, a, s) > screen.high[a, s] else 0.0
            screen.low[a, s] -= step if _signal(readings, a, s) < screen.low[a, s] else 0.0


@kernel
def _beyond(screen: Screen, readings: Readings, a: int, s: int) -> float:
    value = _signal(readings, a, s)
    return float(max(value - screen.high[a, s], screen.low[a, s] - value))


@kernel
def _swing(screen: Screen, a: int, s: int) -> float:
    """How far the signal goes from its centre, which for a cost is zero."""
    low, high = screen.low[a, s], screen.high[a, s]
    return float((high - low) / 2 + _PRECISION * max(-low, high) if s else max(-low, high))


@kernel
def _yardstick(screen: Screen, a: int, s: int) -> float:
    """What a jump is measured in: a swing, or a stride where that is known to be shorter."""
    swing = _swing(screen, a, s)
    if s == 0 or screen.believed[a] < _DECADES or screen.stride[a, s - 1] == 0:
        return swing
    size = max(-screen.low[a, s], screen.high[a, s])
    return float(min(swing, max(screen.stride[a, s - 1], _PRECISION * size)))


@kernel
def _widen_strides(screen: Screen, a: int, factor: float) -> None:
    for k in range(screen.stride.shape[1]):
        if screen.watched[a, 1 + k] and screen.stride[a, k] > 0:
            screen.stride[a, k] = min(factor * screen.stride[a, k], _swing(screen, a, 1 + k))


@kernel
def _limit(screen: Screen, samples: int, s: int) -> float:
    limit = max(screen.largest_jump, 10.0 ** (_DECADES / samples))
    return float(limit if s else limit * limit)


@kernel
def _allow_for_inputs(screen: Screen, readings: Readings, a: int) -> None:
    """Widen the ranges for what an input far outside its own range may do to the zone."""
    first, factor = 1 + readings.observation.shape[1], 1.0
    for s in range(first, screen.low.shape[1]):
        beyond = _beyond(screen, readings, a, s)
        if beyond > 0:
            width = screen.high[a, s] - screen.low[a, s]
            factor = max(factor, beyond / width if width > 0 else _FIRST_MOVE)
    if factor > 1:
        screen.low[a, 0] *= factor * factor
        screen.high[a, 0] *= factor * factor
        for s in range(1, first):
            more = (factor - 1) * (screen.high[a, s] - screen.low[a, s]) / 2
            screen.low[a, s], screen.high[a, s] = screen.low[a, s] - more, screen.high[a, s] + more
        _widen_strides(screen, a, factor)


@kernel
def _first_odd(screen: Screen, readings: Readings, a: int) -> int:
    """The cost or observation that lies implausibly far outside its range, or −1."""
    for s in range(1 + readings.observation.shape[1]):
        beyond, samples = _beyond(screen, readings, a, s), screen.believed[a] - (s > 0)
        has_range = screen.high[a, s] > screen.low[a, s] and samples > 0
        if has_range and beyond > _limit(screen, samples, s) * _yardstick(screen, a, s) > 0:
            return s
    return -1


@kernel
def _first_relapse(screen: Screen, readings: Readings, a: int) -> int:
    """The signal that is back at an early extreme, implausibly far above its latest sizes, or −1.

    A fault that was there from the start has widened the ranges. They shrink to those sizes.
    """
    sizes = screen.sizes[a]
    for s in range(sizes.shape[1]):
        size, largest = abs(_signal(readings, a, s)), 0.0
        for count in range(1, min(screen.believed[a], len(sizes)) + 1):
            largest = max(largest, sizes[count - 1, s])
            if screen.watched[a, s] and size > _limit(screen, count, s) * largest > 0 and count > 3:
                screen.low[a, s] = max(screen.low[a, s], -largest)
                screen.high[a, s] = min(screen.high[a, s], largest)
                return s
    return -1


@kernel
def _believe(screen: Screen, readings: Readings, a: int) -> None:
    """Widen the ranges to this sample, and now and then draw them in towards it.

    At first they shrink with the root of the age, so that the way from the first state fades.
    """
    sizes, fades = screen.sizes[a], screen.believed[a] % _FADE_EVERY == 0 < screen.believed[a]
    for s in range(screen.low.shape[1]):
        value, low, high = _signal(readings, a, s), screen.low[a, s], screen.high[a, s]
        if fades and screen.watched[a, s] and high > low:
            centre, share = value if s else 0.0, max(_FADE, _FADE_EVERY / 2 / screen.believed[a])
            low, high = low + share * (centre - low), high + share * (centre - high)
            if 0 < s < sizes.shape[1]:
                screen.stride[a, s - 1] *= 1 - share
        if 0 < s < sizes.shape[1] and screen.believed[a] > 0:
            moved = abs(value - screen.observation[a, s - 1])
            screen.stride[a, s - 1] = max(screen.stride[a, s - 1], moved)
        screen.low[a, s], screen.high[a, s] = min(low, value), max(high, value)
        if s < sizes.shape[1] and screen.believed[a] < YOUTH:
            for k in range(len(sizes) - 1, 0, -1):
                sizes[k, s] = sizes[k - 1, s]
            sizes[0, s] = abs(value)
    _show(screen, readings, a)
    screen.believed[a] += 1
    if screen.believed[a] >= YOUTH and not screen.doubted[a]:
        screen.calm[a] = -screen.believed[a] % _FADE_EVERY
        screen.believed[a] += screen.calm[a]
