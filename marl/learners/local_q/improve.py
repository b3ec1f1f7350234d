"""One step of the policy after each lesson, and the size of the next probes."""

import math

import numpy as np

from marl.core.kernel import kernel
from marl.core.policy import limited
from marl.core.team import Block
from marl.learners.local_q.critic import TINY, Fit, term
from marl.learners.local_q.state import State
from plant_adapters.interface import Floats


@kernel
def improve(block: Block, state: State, a: int, fit: Fit) -> None:
    """Move each input's policy towards the one that minimises Q plus the price."""
    p, frame = block.n_observations[a], state.frame[a]
    undo = np.linalg.inv(frame[: 1 + p, : 1 + p].copy())
    share = _feedback_share(state, a, p, fit)
    step = np.zeros(1 + p)
    for i in range(block.n_inputs[a]):
        e, sigma = 1 + p + i, state.probe_size[a, i]
        curvature, error = _curvature(state, a, i, e, fit)
        for k in range(1 + p):
            own, stage = 2 * state.q[a, k, e] / sigma, fit.stage[term(k, e)] / sigma
            state.price_scale[a, i, k] = min(abs(own - stage), abs(stage) + (state.k.px - 1) * abs(state.price[a, i, k]))
            step[k] = -(own + state.price[a, i, k]) / (2 * (curvature + state.k.hse * error))
        _gain_step(state, a, i, undo, share, step)
        step[0] = _bias_step(block, state, a, i, undo, step[0])
        for k in range(1 + p):
            for j in range(k + 1):
                state.policy[a, i, j] += step[k] * frame[k, j]
        blend = min(1.0, state.k.avg / state.age[a])
        for k in range(1 + p):
            state.average[a, i, k] += blend * (state.policy[a, i, k] - state.average[a, i, k])
        state.probe_size[a, i] = _probe_size(state, a, sigma, curvature)


@kernel
def _feedback_share(state: State, a: int, p: int, fit: Fit) -> float:
    """The share of the cost that comes from swings, which is all that feedback can save."""
    if not state.learns_bias[a]:
        return 1.0
    swings = 0.0
    for k in range(1 + state.n_signals[a], 1 + p):
        swings += abs(fit.stage[term(k, k)])
    mean = state.paid[a, 0] / state.same[a, 0, 0]
    return float(min(1.0, swings / (max(abs(mean), abs(state.mean_cost[a])) + TINY)))


@kernel
def _curvature(state: State, a: int, i: int, e: int, fit: Fit) -> tuple[float, float]:
    """½ ∂²Q/∂u², never less than the cost of one step shows, and one fit's standard error."""
    square = state.probe_size[a, i] ** 2
    variance = fit.variance[term(e, e)] / square**2 + TINY
    fade = 1 - 0.5 * state.k.win / (state.age[a] + state.k.win - 1)
    state.precision[a, i] = fade * state.precision[a, i] + 1 / variance
    measured = state.q[a, e, e] / square
    state.curvature[a, i] += (measured - state.curvature[a, i]) / variance / state.precision[a, i]
    least = max(abs(fit.stage[term(e, e)]), 0.02 * math.sqrt(state.shared_variance[a])) / square
    return max(state.curvature[a, i], least + TINY), math.sqrt(variance)


@kernel
def _bias_step(block: Block, state: State, a: int, i: int, undo: Floats, newton: float) -> float:
    """Part of the Newton step. Part and limit shrink when it turns back, and grow when not."""
    if not state.learns_bias[a]:
        return 0.0
    turned = newton * state.heading[a, i] < 0
    state.heading[a, i] = newton
    rate = state.rate[a, i] * (state.k.dn if turned else state.k.aup)
    rate = state.rate[a, i] = min(max(rate, 0.01), state.k.alpha)
    radius = state.radius[a, i]
    if turned:
        radius /= 2
    elif abs(rate * newton) > radius:
        radius *= state.k.up
    radius = min(max(radius, state.k.rmin * state.probe_size[a, i]), state.k.rmax * state.input_scale[a])
    state.radius[a, i] = radius
    usual = 0.0
    for j in range(undo.shape[0]):
        usual += state.policy[a, i, j] * undo[j, 0]
    return float(limited(block, a, i, usual + min(max(rate * newton, -radius), radius)) - usual)


@kernel
def _gain_step(state: State, a: int, i: int, undo: Floats, share: float, step: Floats) -> None:
    """Turn the Newton step in `step[1:]` into the one taken, and set each gain's reach.

    Only feedback can make the plant unstable, so it moves in proportion to what it can save, and
    is drawn back to the initial gain when that is little.
    """
    columns = len(step)
    length, feedback = 0.0, 0.0
    for k in range(1, columns):
        now, moved = 0.0, 0.0
        for j in range(k, columns):
            now += state.policy[a, i, j] * undo[j, k]
            moved += (state.policy[a, i, j] - state.initial[a, i, j]) * undo[j, k]
        if not state.learns_bias[a]:
            step[k] += step[0] * state.same[a, 0, term(0, k)] / state.same[a, 0, 0]
        if state.age[a] <= 2 and state.learns_bias[a]:
            state.reach[a, i, k] = 0.0
        if k > state.n_signals[a]:
            state.reach[a, i, k] *= min(1.0, state.k.g0 * share) / (1 + state.strikes[a])
            pull = state.k.pen * (1 - share) / (share + TINY)
            step[k] = (step[k] - pull * moved) / (1 + pull)
            feedback += now * now
        step[k] *= state.k.alK * (state.reach[a, i, k] > 0)
        length += step[k] * step[k]
    limit = state.k.epsK * max(state.probe_size[a, i], state.k.rel * math.sqrt(feedback))
    for k in range(1, columns):
        step[k] *= min(1.0, limit * state.reach[a, i, k] * (state.k.ex if k <= state.n_signals[a] else 1.0) / (math.sqrt(length) + TINY))


@kernel
def _probe_size(state: State, a: int, sigma: float, curvature: float) -> float:
    """A probe that costs a few times the uncertainty in the mean cost, so that it fades."""
    uncertainty = math.sqrt(state.noise[a] / (state.age[a] * state.lesson_steps[a]))
    wanted = min(max(math.sqrt(state.k.kap * uncertainty / curvature), 0.7 * sigma), 1.3 * sigma)
    scale = state.input_scale[a]
    return float(min(max(wanted, state.k.smin * scale), state.k.smax * scale))
