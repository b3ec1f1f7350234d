"""The policy, its step after each lesson, and the size of its probes."""

import math
from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.learners.local_q.critic import Critic, inverted
from marl.learners.local_q.memory import (
    SETTLED_AGE,
    TINY,
    Memory,
    by_trust,
    out_of_frame,
    product,
    term,
    usual_cost,
)
from marl.learners.local_q.prices import Prices
from plant_adapters.interface import Floats

_AVERAGING = 5.0  # the recommended policy averages about the last 1 / this of the lessons
_BLIND_AVERAGING = 2.5
_CAUTION = 0.5  # standard errors added to the curvature
_SHARED_CURVATURE = 0.3  # of the neighbourhood's residual, for an input that costs its owner nil
_MOST_COUPLING = 0.9  # between two inputs, as a correlation
# The bias: a share of the Newton step, within a radius. Both shrink when the step turns back.
_PATIENCE = 5.0  # lessons of unrest
_BIAS_RATE = 0.45
_RATE_GROWTH = 1.3
_RADIUS_GROWTH = 1.7
_SHRINKING = 0.8
_LEAST_RADIUS = 0.2  # probes
_MOST_RADIUS = 4.5  # input scales
# The gains: a share of the Newton step, that changes the input by a fraction of a probe.
_GAIN_RATE = 0.15
_GAIN_STEP = 0.2
_FEEDBACK_STEP = 0.07  # the feedback's own size counts as this many probes
_FEEDBACK_PULL = 0.1
_PRESSED = 0.1  # probes from a limit
_PULL_AGE = 300.0  # lessons at which that has halved
# The probe costs this many standard errors of the mean cost, within limits in input scales.
_PROBE_COST = 10.0
_BLIND_PROBE_COST = 5.0
_PROBE_SHARE = 0.25  # of the mean cost itself, at most
_LEAST_PROBE = 0.03
_MOST_PROBE = 2.0
_PROBE_FALL = 0.55  # per lesson
_PROBE_RISE = 1.6
_CURVED_PRICE = 0.3  # a price that would move the input by this many half probes is plausible


class Steering(NamedTuple):
    """Arrays for n agents. Policies (n, m, 1 + p) act on (1, y)."""

    input_scale: Floats  # (n,)
    low: Floats  # (n, m) input limits
    high: Floats
    initial: Floats  # policy
    policy: Floats  # the one applied
    average: Floats  # the one recommended
    sigma: Floats  # (n, m) the size of the probe
    radius: Floats  # (n, m) the longest step of the bias
    rate: Floats  # (n, m) the share of a Newton step that the bias takes
    heading: Floats  # (n, m) its last Newton step
    reach: Floats  # (n, 1 + p) how far the parameters of (1, φ) are probed and moved, 0 to 1


def new_steering(
    policy: Floats, input_scale: Floats, low: Floats, high: Floats, memory: Memory
) -> Steering:
    """Steering that starts at `policy`."""
    sigma = np.repeat(input_scale[:, None], policy.shape[1], axis=1)
    reach = np.zeros((len(policy), policy.shape[2]))
    reach[:, 0] = memory.centred
    return Steering(
        input_scale,
        low,
        high,
        initial=policy,
        policy=policy.copy(),
        average=policy.copy(),
        sigma=sigma,
        radius=sigma.copy(),
        rate=np.full_like(sigma, _BIAS_RATE),
        heading=np.zeros_like(sigma),
        reach=reach,
    )


@kernel
def improve(
    steering: Steering, memory: Memory, critic: Critic, prices: Prices, a: int, strikes: float
) -> None:
    """Move agent a's policy towards the one that minimises Q plus the price."""
    count, frame = 1 + memory.n_observations[a], memory.frame[a]
    undo = out_of_frame(frame, count)
    share = _set_reach(steering.reach[a], memory, a, critic.stage[a], strikes)
    steps = _newton_steps(critic, prices, a, count, memory.n_inputs[a], steering.sigma[a])
    # Agents that keep chasing one another slow down, so that their prices can catch up.
    calm = min(1.0, _PATIENCE / (memory.unrest[a] + TINY)) ** 2
    for i, step in enumerate(steps):
        # With the usual input pressed against a limit, feedback could only pull it away.
        pressed = _coefficient(steering.policy[a, i], undo, 0) + math.copysign(
            _PRESSED * steering.sigma[a, i], step[0]
        )
        free = not memory.centred[a] or steering.low[a, i] < pressed < steering.high[a, i]
        _gain_step(steering, memory, a, i, undo, share if free else 0.0, step)
        step[0] = _bias_step(steering, a, i, undo, calm * step[0]) if memory.centred[a] else 0.0
        blend = min(1.0, by_trust(critic.trust[a], _AVERAGING, _BLIND_AVERAGING) / memory.age[a])
        for j in range(count):
            for k in range(j, count):
                steering.policy[a, i, j] += step[k] * frame[k, j]
            steering.average[a, i, j] += blend * (
                steering.policy[a, i, j] - steering.average[a, i, j]
            )
        steering.sigma[a, i] = _probe_size(
            steering, memory, critic, a, i, prices.shared_variance[a], free
        )


@kernel
def _newton_steps(
    critic: Critic, prices: Prices, a: int, count: int, m: int, sigma: Floats
) -> Floats:
    """(m, 1 + p): the change of each input, on (1, φ), that minimises Q plus the price.

    Also sets how large a price is plausible: about what the input costs the agent at once.
    """
    q, slopes, hessian = critic.q[a], np.zeros((count, m)), np.zeros((m, m))
    # An input may cost others much and its owner nothing. Their residuals then show its curvature.
    least = _SHARED_CURVATURE * math.sqrt(prices.shared_variance[a])
    for i in range(m):
        e = count + i
        curvature = max(_curvature(critic, a, e), least)
        hessian[i, i] = curvature + _CAUTION * math.sqrt(abs(critic.variance[a, term(e, e)]))
        for j in range(i):  # held so small that the matrix stays positive definite
            most = _MOST_COUPLING * math.sqrt(hessian[i, i] * hessian[j, j]) / (m - 1)
            hessian[i, j] = hessian[j, i] = min(max(q[term(count + j, e)] / 2, -most), most)
        for k in range(count):  # Q is per probe, and prices are per unit of the input
            slopes[k, i] = q[term(k, e)] + sigma[i] * prices.price[a, i, k]
            at_once = critic.stage[a, term(k, e)]
            prices.scale[a, i, k] = math.hypot(at_once, _CURVED_PRICE * curvature) / sigma[i]
    steps = product(inverted(hessian, np.zeros((1, m))), slopes)
    for i in range(m):
        for k in range(count):
            steps[i, k] *= -sigma[i] / 2
    return steps


@kernel
def _curvature(critic: Critic, a: int, e: int) -> float:
    """What a probe of size σ on entry e costs the agent, and never less than it does at once."""
    return float(max(critic.q[a, term(e, e)], abs(critic.stage[a, term(e, e)])) + TINY)


@kernel
def _probe_size(
    steering: Steering, memory: Memory, critic: Critic, a: int, i: int, shared: float, free: bool
) -> float:
    """The next σ. A probe may cost a few standard errors of the mean cost, so it fades.

    It exceeds the input scale only once the policy has settled and that cost is well measured.
    """
    age, scale, sigma = memory.age[a], steering.input_scale[a], steering.sigma[a, i]
    e = 1 + memory.n_observations[a] + i
    # Against a limit a probe goes one way only, and then pays for the slope as well.
    cost = _curvature(critic, a, e) + (0.0 if free else abs(critic.q[a, term(0, e)]) / 2)
    error = math.sqrt(max(critic.noise[a], shared) / (age * memory.lesson_steps[a]))
    allowed = by_trust(critic.trust[a], _PROBE_COST, _BLIND_PROBE_COST) * error
    if usual_cost(memory, a) > 0:
        allowed = min(allowed, _PROBE_SHARE * usual_cost(memory, a))
    sigma *= min(max(math.sqrt(allowed / cost), _PROBE_FALL), _PROBE_RISE)
    most = _MOST_PROBE if age >= SETTLED_AGE else 1.0
    return float(min(max(sigma, _LEAST_PROBE * scale), most * scale))


@kernel
def _set_reach(reach: Floats, memory: Memory, a: int, stage: Floats, strikes: float) -> float:
    """Fill `reach`, and return the share of the cost that comes from the observations' swings.

    Only feedback can make the plant unstable, and that share is all that it can save. So feedback
    moves in proportion to it, and less after an alarm. No gain moves while the bias is far off.
    """
    first, count = 1 + memory.n_signals[a], 1 + memory.n_observations[a]
    share = 1.0
    if memory.centred[a]:
        swings = 0.0
        for k in range(first, count):
            swings += abs(stage[term(k, k)])
        share = min(1.0, swings / (abs(usual_cost(memory, a)) + TINY))
    for k in range(1, count):
        reach[k] = share / (1 + strikes) if k >= first else 1.0
        if not memory.moves[a, k] or (memory.centred[a] and memory.age[a] <= 2):
            reach[k] = 0.0
    return share


@kernel
def _gain_step(
    steering: Steering, memory: Memory, a: int, i: int, undo: Floats, share: float, step: Floats
) -> None:
    """Turn the Newton step of the gains, `step[1:]`, into the one to take."""
    first, reach = 1 + memory.n_signals[a], steering.reach[a]
    pull = _FEEDBACK_PULL * (1 - share) / (share + TINY)  # to the initial gain, if little is won
    pull /= 1 + memory.age[a] / _PULL_AGE
    length, feedback = 0.0, 0.0
    for k in range(1, len(step)):
        # Where φ is not centred, the gains have to do the work of a bias as well.
        step[k] += step[0] * memory.gram[a, 0, term(0, k)] / memory.gram[a, 0, 0]
        if k >= first:
            now = _coefficient(steering.policy[a, i], undo, k)
            moved = now - _coefficient(steering.initial[a, i], undo, k)
            step[k] = (step[k] - pull * moved) / (1 + pull)
            feedback += now * now
        step[k] *= _GAIN_RATE if reach[k] > 0 else 0.0
        length += step[k] * step[k]
    limit = _GAIN_STEP * max(steering.sigma[a, i], _FEEDBACK_STEP * math.sqrt(feedback))
    for k in range(1, len(step)):
        step[k] *= min(1.0, limit * reach[k] / (math.sqrt(length) + TINY))


@kernel
def _bias_step(steering: Steering, a: int, i: int, undo: Floats, newton: float) -> float:
    """The step of the usual input, given its Newton step. It stays within the input's limits."""
    rate, radius = steering.rate[a, i], steering.radius[a, i]
    if newton * steering.heading[a, i] < 0:
        rate, radius = max(rate * _SHRINKING, 0.01), radius * _SHRINKING
    else:
        rate = min(rate * _RATE_GROWTH, _BIAS_RATE)
        radius *= _RADIUS_GROWTH if abs(rate * newton) > radius else 1.0
    radius = max(radius, _LEAST_RADIUS * steering.sigma[a, i])
    radius = min(radius, _MOST_RADIUS * steering.input_scale[a])
    steering.rate[a, i], steering.radius[a, i], steering.heading[a, i] = rate, radius, newton
    usual = _coefficient(steering.policy[a, i], undo, 0)
    wanted = usual + min(max(rate * newton, -radius), radius)
    return float(min(max(wanted, steering.low[a, i]), steering.high[a, i]) - usual)


@kernel
def _coefficient(row: Floats, undo: Floats, k: int) -> float:
    """The coefficient of entry k of (1, φ), in one input's `row` of a policy."""
    total = 0.0
    for j in range(k, len(undo)):
        total += row[j] * undo[j, k]
    return total
