"""Stops a probe or a policy that runs away."""

import numpy as np

from marl.core.kernel import kernel
from marl.core.team import Block
from marl.learners.local_q.state import State


@kernel
def note_swing(state: State, a: int) -> None:
    """After a lesson: remember how high its costs went, and let old highs and alarms fade."""
    mean = state.paid[a, 0] / state.same[a, 0, 0]
    swing = 0.0
    for t in range(state.lesson_steps[a]):
        swing = max(swing, abs(state.costs[a, t] - mean))
    state.swing[a] = max(0.97 * state.swing[a], swing)
    state.strikes[a] *= 0.9


@kernel
def is_calm(block: Block, state: State, a: int, cost: float) -> bool:
    """Whether to learn from a step of this cost. One far above all recent ones raises an alarm.

    The first alarm stops the probe and returns to the recommended policy. If the cost goes on
    rising, each further alarm takes the feedback gain halfway back to the initial one.
    """
    if state.updates[a] == 0:
        return True
    rise = cost - state.paid[a, 0] / state.same[a, 0, 0]
    waited = state.lesson_steps[a] - state.alarm_steps[a]
    if rise > state.k.alarm * state.swing[a] and waited >= state.settle_steps:
        if state.alarm_steps[a] or state.strikes[a] > 0.5:
            _halve_feedback(block, state, a)
        for i in range(block.n_inputs[a]):
            for k in range(1 + block.n_observations[a]):
                state.policy[a, i, k] = state.average[a, i, k]
        state.swing[a] = rise / 2
        state.alarm_steps[a] = state.lesson_steps[a]
        state.strikes[a] += 1
        state.retreats[a] += 1
        return False
    if state.alarm_steps[a] == 0:
        return True
    state.alarm_steps[a] -= 1
    return False


@kernel
def _halve_feedback(block: Block, state: State, a: int) -> None:
    """Take the recommended feedback halfway to the initial one, keeping the usual input."""
    columns = 1 + block.n_observations[a]
    undo = np.linalg.inv(state.frame[a, :columns, :columns].copy())
    for i in range(block.n_inputs[a]):
        for k in range(1 + state.n_signals[a], columns):
            back = (state.initial[a, i, k] - state.average[a, i, k]) / 2
            state.average[a, i, k] += back
            state.average[a, i, 0] -= back * undo[k, 0]
            state.price[a, i, k] = 0.0
