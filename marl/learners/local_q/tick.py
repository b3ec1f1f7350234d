"""The three calls of a tick."""

import math

from marl.core.consensus import mix
from marl.core.kernel import kernel
from marl.core.policy import limited
from marl.core.random import purpose, stream, uniform
from marl.core.team import Block
from marl.learners.local_q.critic import in_frame, refit, temporal_difference
from marl.learners.local_q.guard import is_calm, note_swing
from marl.learners.local_q.improve import improve
from marl.learners.local_q.prices import begin_episode, episode_clock, update_price
from marl.learners.local_q.state import WIDTH, State
from plant_adapters.interface import Bools, Floats, Readings

_DITHER = purpose("local-q dither")
_LARGEST_READING = 1e30  # fourth powers of these stay finite


@kernel
def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    """Apply the policy and its probe, or the recommended policy alone when not learning."""
    episode = int(episode_clock(state, tick))
    if episode != state.episode[0]:
        begin_episode(block, state, episode, tick)
    for a in range(inputs.shape[0]):
        p = block.n_observations[a]
        z = state.samples[a, state.filled[a]]
        usable = _read(state, a, p, readings, z)
        probing = state.probing[a] = usable and state.alarm_steps[a] == 0
        policy = state.policy if probing else state.average
        key = stream(block.seed, _DITHER, block.ids[a], tick // max(1, int(state.settle_steps / state.k.fast)))
        for i in range(block.n_inputs[a]):
            value = 0.0
            for k in range(1 + p):
                value += policy[a, i, k] * z[k]
            if probing:
                value = limited(block, a, i, value) + _probe(state, a, i, p, z, uniform(key, i))
            inputs[a, i] = limited(block, a, i, value)


@kernel
def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    """Send the running sums of the consensus."""
    for a in range(payload.shape[0]):
        for k in range(WIDTH):
            payload[a, k] = state.sent[a, k] + state.mass[a, k]


@kernel
def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    """Mix the last episode's residuals, and learn from this step."""
    mix(block, state.mass, state.sent, state.seen, mail, arrived)
    weight = min(1.0, 2 / state.k.ramp * (episode_clock(state, tick + 1) - state.episode[0]))
    for a in range(state.mass.shape[0]):
        p, m, row = block.n_observations[a], block.n_inputs[a], state.filled[a]
        z, outcome, cost = state.samples[a, row], state.outcomes[a, row], readings.cost[a]
        usable = _read(state, a, p, readings, outcome) and abs(cost) < _LARGEST_READING
        for i in range(m):
            z[1 + p + i] = readings.applied[a, i]
            usable = usable and abs(z[1 + p + i]) < _LARGEST_READING
        if not (usable and is_calm(block, state, a, cost) and state.probing[a]):
            state.residual[a, 1] = -math.inf
            state.rounds_left[a] *= usable
            continue
        state.residual[a, 0] += weight * temporal_difference(state, a, p, m, z, outcome, cost)
        state.residual[a, 1] += weight
        state.rounds_left[a] -= 1
        if state.rounds_left[a] == 0:
            update_price(block, state, a)
        state.costs[a, row] = cost
        state.filled[a] += 1
        if state.filled[a] == state.lesson_steps[a]:
            state.filled[a] = 0
            improve(block, state, a, refit(block, state, a))
            note_swing(state, a)
            state.updates[a] += 1


@kernel
def _read(state: State, a: int, p: int, readings: Readings, z: Floats) -> bool:
    """Put (1, y) at the front of `z`, and tell whether it may be learned from."""
    usable = bool(readings.valid[a])
    z[0] = 1.0
    for k in range(p):
        z[1 + k] = readings.observation[a, state.order[a, k]]
        usable = usable and abs(z[1 + k]) < _LARGEST_READING
    return usable


@kernel
def _probe(state: State, a: int, i: int, p: int, z: Floats, draw: float) -> float:
    """The held probe of each parameter, plus a quick dither. It is bounded whatever y does."""
    total = state.probe_size[a, i] * state.k.a2 * math.sqrt(12.0) * (draw - 0.5)
    for k in range(1 + p):
        total += state.probe[a, i, k] * min(max(in_frame(state, a, k, z), -2.0), 2.0)
    return float(total)
