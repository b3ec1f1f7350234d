"""Stops a probe or a policy that runs away, and starts afresh when the plant has changed."""

from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.learners.local_q.memory import TINY, Memory, out_of_frame, usual_cost
from marl.learners.local_q.prices import Prices, forget_prices
from marl.learners.local_q.steering import Steering
from plant_adapters.interface import Floats, Ints

_ALARM = 5.0  # times the highest that the cost has lately risen above its mean
_SWING_FADE = 0.02  # per lesson: slow enough to remember Friday on Monday
_FADE_AGE = 300.0  # lessons at which that has halved, since a longer calm holds rarer highs
_SWING_RISE = 1.1  # per lesson
_STRIKE_FADE = 0.9
_RINGING_RATE = 0.3  # per lesson
_MOST_RINGING = 0.8
_EASING = 0.1  # of the feedback learned, per lesson above that


class Guard(NamedTuple):
    """(n,) arrays."""

    settle_steps: int
    swing: Floats  # how far the cost has lately risen above its mean; inf before the first lesson
    ringing: Floats  # over recent lessons
    alarm_steps: Ints  # left, in which nothing is probed or learned
    strikes: Floats  # recent alarms
    retreats: Ints  # all alarms


def new_guard(n: int, settle_steps: int) -> Guard:
    """A guard with no alarm behind it."""
    steps, retreats = np.zeros(n, np.int64), np.zeros(n, np.int64)
    return Guard(settle_steps, np.full(n, np.inf), np.zeros(n), steps, np.zeros(n), retreats)


@kernel
def note_lesson(guard: Guard, steering: Steering, memory: Memory, a: int) -> None:
    """Remember how high a lesson's costs went, and let old highs and alarms fade."""
    swing, before = 0.0, guard.swing[a]
    for t in range(memory.lesson_steps[a]):
        swing = max(swing, abs(memory.costs[a, t] - usual_cost(memory, a)))
    if before < np.inf:  # it rises slowly, or a slow divergence would pass for the new normal
        fade = _SWING_FADE / (1 + memory.age[a] / _FADE_AGE)
        swing = min(max(swing, (1 - fade) * before), _SWING_RISE * before)
    guard.swing[a] = swing
    guard.strikes[a] *= _STRIKE_FADE
    guard.ringing[a] += _RINGING_RATE * (_ringing(memory, a) - guard.ringing[a])
    if guard.ringing[a] > _MOST_RINGING:
        _ease_feedback(steering, memory, a, steering.policy[a], _EASING)


@kernel
def _ringing(memory: Memory, a: int) -> float:
    """How nearly an observation's changes alternate in the lesson: ½ for noise, and at most 1.

    Under a slow disturbance Q asks for ever more feedback, and is blind to the quick swing between
    neighbours that this feeds, until that is unstable. Differences show the swing long before.
    """
    y, most = memory.samples[a], 0.0
    for k in range(1 + memory.n_signals[a], 1 + memory.n_observations[a]):
        opposed, squares = 0.0, TINY
        for t in range(2, memory.lesson_steps[a]):
            first, second = y[t - 1, k] - y[t - 2, k], y[t, k] - y[t - 1, k]
            opposed -= 2 * first * second
            squares += first * first + second * second
        # A swing as large as the observation's whole spread is one that Q sees for itself.
        if squares * memory.frame[a, k, k] ** 2 < 2 * memory.lesson_steps[a]:
            most = max(most, opposed / squares)
    return most


@kernel
def is_alarming(guard: Guard, memory: Memory, a: int, cost: float) -> bool:
    """Whether `cost` starts an alarm, or comes during one."""
    return bool(guard.alarm_steps[a] > 0 or cost - usual_cost(memory, a) > _ALARM * guard.swing[a])


@kernel
def respond(
    guard: Guard, steering: Steering, memory: Memory, prices: Prices, a: int, cost: float
) -> None:
    """One step of an alarm, which lasts a lesson.

    It stops the probe and returns to the recommended policy. If the cost goes on rising, each
    further alarm takes the feedback halfway back to the initial one. If the cost only stays high,
    the plant has probably changed: the feedback goes halfway back too, and the rest is forgotten.
    """
    rise, left = cost - usual_cost(memory, a), guard.alarm_steps[a]
    if rise > _ALARM * guard.swing[a] and memory.lesson_steps[a] - left >= guard.settle_steps:
        _retreat(steering, memory, a, guard.strikes[a] > 0.5)
        forget_prices(prices, a, 1 + memory.n_signals[a])
        guard.swing[a], guard.alarm_steps[a] = rise / 2, memory.lesson_steps[a]
        guard.strikes[a] += 1
        guard.retreats[a] += 1
        return
    guard.alarm_steps[a] -= 1
    if left == 1 and abs(rise) > guard.swing[a] / 2:
        _retreat(steering, memory, a, True)
        start_afresh(guard, steering, memory, prices, a)


@kernel
def start_afresh(guard: Guard, steering: Steering, memory: Memory, prices: Prices, a: int) -> None:
    """Forget agent a's samples and prices, and keep its policy."""
    forget_prices(prices, a, 0)
    memory.lessons[a] = memory.filled[a] = 0
    memory.age[a], memory.unrest[a], guard.swing[a] = 0.0, 0.0, np.inf
    steering.sigma[a] = steering.radius[a] = steering.input_scale[a]


@kernel
def _retreat(steering: Steering, memory: Memory, a: int, again: bool) -> None:
    """Return to the recommended policy, and `again` with less feedback."""
    if again:
        _ease_feedback(steering, memory, a, steering.average[a], 0.5)
    for i in range(memory.n_inputs[a]):
        for k in range(1 + memory.n_observations[a]):
            steering.policy[a, i, k] = steering.average[a, i, k]


@kernel
def _ease_feedback(
    steering: Steering, memory: Memory, a: int, policy: Floats, share: float
) -> None:
    """Take `policy` this `share` back to the initial feedback, at the same usual input."""
    count = 1 + memory.n_observations[a]
    undo = out_of_frame(memory.frame[a], count)
    for i in range(memory.n_inputs[a]):
        for k in range(1 + memory.n_signals[a], count):
            back = share * (steering.initial[a, i, k] - policy[i, k])
            policy[i, k] += back
            policy[i, 0] -= back * undo[k, 0]
