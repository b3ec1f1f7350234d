"""The price of an agent's inputs: what they cost beyond what its own Q function sees.

Each agent holds a random probe through an episode and averages its temporal differences. During
the next episode consensus spreads those residuals, and an agent whose probe raised its
neighbourhood's residual raises its price. Episodes lengthen with time, so the price takes in ever
slower and more distant effects.
"""

import math

from marl.core.kernel import kernel
from marl.core.random import purpose, sign, stream
from marl.core.team import Block
from marl.learners.local_q.critic import TINY
from marl.learners.local_q.state import RESIDUAL, WEIGHT, WIDTH, State

_PROBE = purpose("local-q probe")
_LEAST_WEIGHT = 1e-6  # below this, the rounding of running sums would show in their ratio


@kernel
def episode_clock(state: State, tick: int) -> float:
    """Episodes since tick 0. Their length grows as √tick from `settle_steps`, up to a limit."""
    settle, pace = max(state.settle_steps, 2), state.k.Lc
    longest = state.k.cap * max(settle, 4)
    start, last = pace * pace * settle, (pace * longest) ** 2 / settle
    growing = min(tick + start, last)
    return 2 * pace * (math.sqrt(growing / settle) - pace) + (tick + start - growing) / longest


@kernel
def begin_episode(block: Block, state: State, episode: int, tick: int) -> None:
    """Hand the last episode's residuals to consensus, and draw new probes."""
    follows, steps = episode == state.episode[0] + 1, tick - state.episode[1]
    state.episode[0], state.episode[1] = episode, tick
    for a in range(state.mass.shape[0]):
        for k in range(WIDTH):
            state.sent[a, k] = 0.0
            for e in range(block.link_start[a], block.link_start[a + 1]):
                state.seen[e, k] = 0.0
        state.mass[a, RESIDUAL], state.mass[a, WEIGHT] = 0.0, 1.0
        state.rounds_left[a] = 0
        if follows and state.residual[a, 1] > 0:
            _offer(state, a, steps)
        elif state.updates[a]:
            state.skipped[a] += 1
        state.residual[a, 0] = state.residual[a, 1] = 0.0
        p = block.n_observations[a]
        key = stream(block.seed, _PROBE, block.ids[a], episode)
        gain = state.k.a1 if state.learns_bias[a] else math.hypot(state.k.a0, state.k.a1)
        for i in range(block.n_inputs[a]):
            for k in range(1 + p):
                size = state.k.a0 if k == 0 else gain / math.sqrt(p)
                size *= state.probe_size[a, i] * math.sqrt(state.reach[a, i, k])
                state.past_probe[a, i, k] = state.probe[a, i, k]
                state.probe[a, i, k] = size * sign(key, i * (1 + p) + k)


@kernel
def _offer(state: State, a: int, steps: int) -> None:
    """Put the episode's residual under consensus, unless the policy is still on its way."""
    residual = state.residual[a, 0] / state.residual[a, 1] - state.level[a]
    if state.age[a] < state.k.k0:
        state.level[a], state.own_variance[a], state.shared_variance[a] = 0.0, state.noise[a] / steps, 0.0
        return
    limit = state.k.hub * math.sqrt(state.own_variance[a])
    state.level[a] += state.k.base * residual
    residual = min(max(residual, -limit), limit)
    state.own_variance[a] += state.k.vr * (residual * residual - state.own_variance[a])
    state.own_variance[a] = max(state.own_variance[a], 0.01 * state.noise[a] / steps)
    state.mass[a, RESIDUAL] = residual
    state.episodes[a] += 1
    state.rounds_left[a] = max(1, min(steps - 1, int(state.k.kb0 + state.k.kr * state.episodes[a])))


@kernel
def update_price(block: Block, state: State, a: int) -> None:
    """One step of a scalar Kalman filter per parameter, on the neighbourhood's residual."""
    if state.mass[a, WEIGHT] < _LEAST_WEIGHT:
        state.skipped[a] += 1
        return
    residual = state.mass[a, RESIDUAL] / state.mass[a, WEIGHT]
    state.shared_variance[a] += state.k.vr * (residual * residual - state.shared_variance[a])
    variance = max(state.own_variance[a], state.shared_variance[a]) + TINY
    own_share = state.shared_variance[a] / variance  # about 1 / the agents that it averages
    p, m = block.n_observations[a], block.n_inputs[a]
    explained = 0.0
    for i in range(m):
        for k in range(1 + p):
            explained += _expected_square(state, a, i, k, variance)
    total = max(state.k.nv * variance, explained / state.k.mu)
    for i in range(m):
        for k in range(1 + p):
            if state.past_probe[a, i, k] != 0:
                gain = _expected_square(state, a, i, k, variance) / total
                state.price[a, i, k] += gain * residual / state.past_probe[a, i, k]
                doubt = state.doubt[a, i, k]
                doubt += state.k.q * (1 - doubt) / (1 + state.age[a] / state.k.n0)
                state.doubt[a, i, k] = doubt * (1 - min(0.9, gain * own_share * state.k.lr))


@kernel
def _expected_square(state: State, a: int, i: int, k: int, variance: float) -> float:
    """The variance that the error of one price is expected to add to a residual."""
    probe = state.past_probe[a, i, k]
    plausible = (state.price_scale[a, i, k] * probe) ** 2 + state.k.pf * variance * (probe != 0)
    prior = state.k.rb if k <= state.n_signals[a] else state.k.rk
    return float(prior * state.doubt[a, i, k] * plausible)
