"""Stops a probe or a policy that runs away, and starts afresh when the plant has changed."""

from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.learners.local_q.memory import Memory, out_of_frame, usual_cost
from marl.learners.local_q.prices import Prices, forget_prices
from marl.learners.local_q.steering import Steering
from plant_adapters.interface import Floats, Ints

_ALARM = 5.0  # times the highest that the cost has lately risen above its mean
_SWING_FADE = 0.98  # per lesson: slow enough to remember Friday on Monday
_STRIKE_FADE = 0.9


class Guard(NamedTuple):
    """(n,) arrays."""

    settle_steps: int
    swing: Floats  # how far the cost has lately risen above its mean; inf before the first lesson
    alarm_steps: Ints  # left, in which nothing is probed or learned
    strikes: Floats  # recent alarms
    retreats: Ints  # all alarms


def new_guard(n: int, settle_steps: int) -> Guard:
    """A guard with no alarm behind it."""
    steps, retreats = np.zeros(n, np.int64), np.zeros(n, np.int64)
    return Guard(settle_steps, np.full(n, np.inf), steps, np.zeros(n), retreats)


@kernel
def note_lesson(guard: Guard, memory: Memory, a: int) -> None:
    """Remember how high a lesson's costs went, and let old highs and alarms fade."""
    swing = _SWING_FADE * guard.swing[a] if guard.swing[a] < np.inf else 0.0
    for t in range(memory.lesson_steps[a]):
        swing = max(swing, abs(memory.costs[a, t] - usual_cost(memory, a)))
    guard.swing[a] = swing
    guard.strikes[a] *= _STRIKE_FADE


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
    the plant has changed, and what was learned about the old one goes.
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
        forget_prices(prices, a, 0)
        memory.lessons[a] = memory.filled[a] = 0
        memory.age[a], memory.unrest[a], guard.swing[a] = 0.0, 0.0, np.inf
        for i in range(memory.n_inputs[a]):
            steering.sigma[a, i] = steering.radius[a, i] = steering.input_scale[a]


@kernel
def _retreat(steering: Steering, memory: Memory, a: int, again: bool) -> None:
    """Return to the recommended policy, `again` with less feedback but the same usual input."""
    count, average = 1 + memory.n_observations[a], steering.average[a]
    undo = out_of_frame(memory.frame[a], count)
    for i in range(memory.n_inputs[a]):
        for k in range(1 + memory.n_signals[a] if again else count, count):
            back = (steering.initial[a, i, k] - average[i, k]) / 2
            average[i, k] += back
            average[i, 0] -= back * undo[k, 0]
        for k in range(count):
            steering.policy[a, i, k] = average[i, k]
