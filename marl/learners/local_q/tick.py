"""The three calls of a tick."""

import math

from marl.core.consensus import mix
from marl.core.kernel import kernel
from marl.core.policy import limited
from marl.core.random import purpose, stream, uniform
from marl.core.team import Block
from marl.core.vectors import copy
from marl.learners.local_q.critic import refit, temporal_difference
from marl.learners.local_q.guard import is_alarming, note_lesson, respond, start_afresh
from marl.learners.local_q.memory import SETTLED_AGE, absorb, by_trust, into_frame
from marl.learners.local_q.prices import (
    RESIDUAL,
    WEIGHT,
    WIDTH,
    draw_probe,
    episode_clock,
    is_due,
    offer,
    update_price,
)
from marl.learners.local_q.state import State
from marl.learners.local_q.steering import improve
from plant_adapters.interface import Bools, Floats, Ints, Readings

_PROBE, _DITHER = purpose("local-q probe"), purpose("local-q dither")
_DITHER_SIZE = 0.5  # standard deviation, in units of σ
_BLIND_DITHER = 0.3  # without trust, when Q cannot see its after-effects
_DITHERS_PER_SETTLING = 2.5
_LARGEST_READING = 1e30  # fourth powers of these stay finite


@kernel
def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    """Apply the policy and its probe, or the recommended policy alone when not learning."""
    memory, steering, prices = state.memory, state.steering, state.prices
    settle_steps = state.critic.settle_steps
    episode = int(episode_clock(settle_steps, tick))
    if episode != prices.episode[0]:
        _begin_episode(block, state, episode, tick)
    dither = tick // max(1, int(settle_steps / _DITHERS_PER_SETTLING))
    for a in range(inputs.shape[0]):
        count, z = 1 + block.n_observations[a], memory.samples[a, memory.filled[a]]
        usable = _read(readings.observation[a], state.order[a], count, z) and readings.valid[a]
        connected = state.silence[a] < memory.lesson_steps[a]
        probing = state.probing[a] = usable and connected and state.guard.alarm_steps[a] == 0
        state.idle[a] += not (usable and connected)
        policy, framed = (steering.policy if probing else steering.average)[a], state.framed[a, 0]
        if probing:
            into_frame(memory.frame[a], z, count, framed)
        key = stream(block.seed, _DITHER, block.ids[a], dither)
        for i in range(block.n_inputs[a]):
            value = 0.0
            for k in range(count):
                value += policy[i, k] * z[k]
            if probing:
                size = by_trust(state.critic.trust[a], _DITHER_SIZE, _BLIND_DITHER)
                size *= math.sqrt(12.0) * steering.sigma[a, i]
                value = limited(block, a, i, value) + size * (uniform(key, i) - 0.5)
                for k in range(count):  # bounded, so that no probe can make a stable loop diverge
                    value += prices.probe[a, i, k] * min(max(framed[k], -2.0), 2.0)
            inputs[a, i] = limited(block, a, i, value)


@kernel
def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    """Send the running sums of the consensus."""
    for a in range(payload.shape[0]):
        for k in range(WIDTH):
            payload[a, k] = state.prices.sent[a, k] + state.prices.mass[a, k]


@kernel
def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    """Mix the last episode's residuals, and learn from this step."""
    memory, critic, steering, prices, guard = state[:5]
    mix(block, prices.mass, prices.sent, prices.seen, mail, arrived)
    # The later a step comes in its episode, the more of the probe's effect it shows.
    weight = min(1.0, episode_clock(critic.settle_steps, tick + 1) - prices.episode[0])
    for a in range(len(state.probing)):
        state.silence[a] += block.link_start[a] < block.link_start[a + 1]
        for e in range(block.link_start[a], block.link_start[a + 1]):
            state.silence[a] *= not arrived[e]
        p, m, row = block.n_observations[a], block.n_inputs[a], memory.filled[a]
        z, outcome, cost = memory.samples[a, row], memory.outcomes[a, row], readings.cost[a]
        usable = _read(readings.observation[a], state.order[a], 1 + p, outcome)
        for i in range(m):
            z[1 + p + i] = readings.applied[a, i]
            usable = usable and abs(z[1 + p + i]) < _LARGEST_READING
        usable = usable and readings.valid[a] and abs(cost) < _LARGEST_READING
        if usable and is_alarming(guard, memory, a, cost):
            respond(guard, steering, memory, prices, a, cost)
            usable = False
        if not (usable and state.probing[a]):
            prices.residual[a, 1], prices.rounds_left[a] = -math.inf, 0
            continue

        frame, now, later = memory.frame[a], state.framed[a, 0], state.framed[a, 1]
        into_frame(frame, z, 1 + p + m, now)
        into_frame(frame, outcome, 1 + p, later)
        residual = temporal_difference(critic.q[a], p, m, memory.n_signals[a], now, later, cost)
        for e in range(1 + p, 1 + p + m):
            for k in range(1 + p):
                residual -= prices.price[a, e - 1 - p, k] * now[k] * now[e] / frame[e, e]
        prices.residual[a, 0] += weight * residual
        prices.residual[a, 1] += weight
        if is_due(prices, a):
            if state.silence[a] <= tick - prices.episode[1]:
                update_price(prices, a, p, m, memory.n_signals[a], steering.sigma[a], memory.age[a])
            else:
                prices.unheard[a] += 1

        memory.costs[a, row] = cost
        memory.filled[a] = (row + 1) % memory.lesson_steps[a]
        if memory.filled[a] == 0:
            psi, psi_later, keep = absorb(
                memory, a, steering.policy[a], steering.sigma[a], critic.trust[a]
            )
            refit(critic, memory, a, psi, psi_later, keep)
            improve(steering, memory, critic, prices, a, guard.strikes[a])
            note_lesson(guard, steering, memory, a)


@kernel
def forget(block: Block, state: State, a: int) -> None:
    """Have agent a learn anew, from its first policy."""
    memory, critic, steering, prices, guard = state[:5]
    start_afresh(guard, steering, memory, prices, a)
    critic.persistence[a], critic.trust[a] = 0.0, 1.0
    copy(steering.initial[a], steering.policy[a])
    copy(steering.initial[a], steering.average[a])


@kernel
def _begin_episode(block: Block, state: State, episode: int, tick: int) -> None:
    """Hand the last episode's residuals to a fresh consensus, and draw new probes."""
    prices, sigma, reach = state.prices, state.steering.sigma, state.steering.reach
    follows, steps = episode == prices.episode[0] + 1, tick - prices.episode[1]
    prices.episode[0], prices.episode[1] = episode, tick
    prices.sent[:] = prices.seen[:] = 0.0
    for a in range(len(state.probing)):
        prices.mass[a, RESIDUAL], prices.mass[a, WEIGHT], prices.rounds_left[a] = 0.0, 1.0, 0
        if follows and prices.residual[a, 1] > 0:
            if state.memory.age[a] >= SETTLED_AGE:
                offer(prices, a, steps, state.critic.noise[a])
            else:
                prices.offers[a], prices.level[a] = 0, 0.0
        prices.residual[a, 0] = prices.residual[a, 1] = 0.0
        key = stream(block.seed, _PROBE, block.ids[a], episode)
        draw_probe(prices, a, block.n_observations[a], block.n_inputs[a], key, sigma[a], reach[a])


@kernel
def _read(observation: Floats, order: Ints, count: int, z: Floats) -> bool:
    """Put (1, y) into the first `count` entries of `z`, and tell whether they are all numbers."""
    usable = True
    z[0] = 1.0
    for k in range(1, count):
        z[k] = observation[order[k - 1]]
        usable = usable and abs(z[k]) < _LARGEST_READING
    return usable
