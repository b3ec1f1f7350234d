"""The default method for static objectives: track the slopes of each cost, and route their sums.

Probe signs follow from the team's seed, so agent j knows the whole pattern z behind its own
difference y_j = (f_j⁺ − f_j⁻) / 2. It tracks the slopes g_j of its cost along every input by
proportionate normalised least mean squares,

    g_j ← g_j + μ · (y_j − g_j·z) · (k ∘ z)        with Σ k = 1,

where k favours the inputs that are near in the graph and those that have mattered lately. Routes
carry Σ_j g_j[i] to the owner of input i. Its step grows while that sum keeps its sign, and shrinks
when it does not. Every quantity that steers is a ratio, so units play no part.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from marl.core.kernel import kernel
from marl.core.learner import Learner, Method
from marl.core.policy import limited
from marl.core.random import purpose, sign, stream, uniform
from marl.core.routing import (
    PATIENCE,
    Routes,
    add_up,
    message_width,
    new_routes,
    read_shares,
    write_shares,
)
from marl.core.team import Block, Team
from marl.core.vectors import copy, running, total
from marl.learners import static
from marl.learners.static import Pairs, half_difference, probe_sign
from plant_adapters.interface import Bools, Floats, Ints, Readings

_PATTERN = purpose("slope-tracking pattern")
_AGE, _NOISE, _SIGNAL, _AGREED = range(4)  # places in `agreed`, and their number

# Times are in pairs of ticks, and lengths in units of an input's reach.
_BLANK_EVERY, _FIRST_BLANK = 16, 2  # these pairs have no probe, and measure the noise
_NEAR_SHARE = 0.3  # of k that goes by hops; the rest goes by the size of the slopes
_SIZE_RATE, _ERROR_RATE, _NOISE_RATE, _TREND_RATE, _SPREAD_RATE = 0.2, 0.15, 0.1, 0.1, 0.08
_LEAST_TRUST = 0.05  # the floor of μ, under which the slopes would stop following x
_TRUST_YOUTH, _PROBE_YOUTH = 300, 30  # before μ and the probes have fallen much
_FIRST_STEP, _LONGEST_STEP = 0.2, 0.4
_LEAST_STEP = 1e-3  # of the probe, so that a step can soon grow again
_STEP_RATE = 0.2  # of the step's logarithm
_STEADY = 0.65  # the agreement of pull and trend at which a step neither grows nor shrinks
_HARDEST_PULL = 1.5
_LEAST_PROBE, _WIDEST_PROBE = 1e-4, 2.0
_NOISE_WEIGHT = 400.0  # against bias, in the size of the probes
_LONGEST_AVERAGE = 200


class Pattern(NamedTuple):
    """A Hadamard matrix of order P ≥ D, shuffled anew for each cycle through its rows."""

    parity: Floats  # (P,) the entry at (r, c) is parity[r & c]
    cycle: Ints  # (1,) that the shuffle is for
    rows: Ints  # (P,)
    columns: Ints  # (P,)
    flips: Floats  # (P,)
    signs: Floats  # (D,) z of this pair; zeros in a blank one


class Tracker(NamedTuple):
    """What n agents know of their own costs, per probe of full size. The slopes are route terms."""

    sizes: Floats  # (n, D) running mean of g²
    error: Floats  # (n,) running mean of (y − g·z)²
    noise: Floats  # (n,) running mean of y² in blank pairs, whatever the probe's size
    samples: Ints  # (n,)
    blanks: Ints  # (n,)
    idle: Ints  # (n,) spoiled pairs in a row


class State(NamedTuple):
    stretch: float  # the reach is at least this share of the way that an input has come
    widest: float  # that `probe_size` gets
    start: Floats  # (n, m)
    reach: Floats  # (n, m)
    x: Floats  # (n, m)
    mean: Floats  # (n, m) of recent x: the recommendation
    step: Floats  # (n, m)
    spread: Floats  # (n, m) running mean of the summed slope's square
    trend: Floats  # (n, m) running mean of the pull
    agreed: Floats  # (n, 3) the largest age in pairs, `noise` and `error` heard of in the team
    probe_size: Floats  # (n,) in reaches, from `agreed`, so all agents scale their probes alike
    pairs: Pairs
    pattern: Pattern
    tracker: Tracker
    routes: Routes
    updates: Ints  # (n,)
    skipped: Ints  # (n,)


@kernel
def _is_blank(pair: int) -> bool:
    return pair % _BLANK_EVERY == _FIRST_BLANK


@kernel
def _draw_signs(seed: int, pattern: Pattern, pair: int) -> None:
    order, d = len(pattern.parity), len(pattern.signs)
    if _is_blank(pair):
        pattern.signs[:] = 0.0
        return
    cycle, place = divmod(pair - 1 - (pair - _FIRST_BLANK) // _BLANK_EVERY, order)
    if cycle != pattern.cycle[0]:
        pattern.cycle[0] = cycle
        key = stream(seed, _PATTERN, 0, cycle)
        for k in range(order):  # Fisher and Yates's shuffle, inside out
            r, c = int(uniform(key, 3 * k) * (k + 1)), int(uniform(key, 3 * k + 1) * (k + 1))
            pattern.rows[k], pattern.columns[k] = pattern.rows[r], pattern.columns[c]
            pattern.rows[r] = pattern.columns[c] = k
            pattern.flips[k] = sign(key, 3 * k + 2)
    entries = pattern.parity[pattern.columns[:d] & pattern.rows[place]]
    np.multiply(entries, pattern.flips[:d], pattern.signs)


@kernel
def _reach(state: State, a: int, i: int) -> float:
    return float(max(state.reach[a, i], state.stretch * abs(state.x[a, i] - state.start[a, i])))


@kernel
def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    if tick % 2 == 0:
        _draw_signs(block.seed, state.pattern, tick // 2)
    for a in range(len(block.ids)):
        direction = probe_sign(state.pairs, a, tick, readings)
        for i in range(block.n_inputs[a]):
            value = state.x[a, i]
            if direction != 0.0:
                # Near a limit the pair moves inwards, so that it keeps its full width.
                u = state.probe_size[a] * _reach(state, a, i)
                value = min(max(value, block.low[a, i] + u), block.high[a, i] - u)
                value += direction * u * state.pattern.signs[state.routes.owned[a, 0] + i]
            inputs[a, i] = limited(block, a, i, value)


@kernel
def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    for a in range(len(block.ids)):
        write_shares(block, state.routes, a, payload[a, _AGREED:])
        copy(state.agreed[a], payload[a, :_AGREED])


@kernel
def _measure_noise(state: State, a: int, difference: float) -> None:
    tracker = state.tracker
    tracker.blanks[a] += 1
    noise = running(tracker.noise[a], difference * difference, tracker.blanks[a], _NOISE_RATE)
    tracker.noise[a] = noise
    state.agreed[a, _NOISE] = max(state.agreed[a, _NOISE], noise)


@kernel
def _track_slopes(state: State, a: int, difference: float) -> None:
    tracker, signs, size = state.tracker, state.pattern.signs, state.probe_size[a]
    slopes, sizes = state.routes.terms[a, : len(signs)], tracker.sizes[a]
    tracker.samples[a] += 1
    samples = tracker.samples[a]
    miss = difference / size - total(slopes * signs)
    error = tracker.error[a] = running(tracker.error[a], miss * miss, samples, _ERROR_RATE)
    state.agreed[a, _SIGNAL] = max(state.agreed[a, _SIGNAL], error)
    # μ is the part of the error that noise does not explain.
    trust = max(_LEAST_TRUST, _TRUST_YOUTH / (_TRUST_YOUTH + samples))
    if error > 0.0:
        trust = max(trust, 1.0 - tracker.noise[a] / (size * size * error))
    # An owner whose hop count has not arrived yet is at least this far away.
    distance = np.minimum(state.routes.hops[a], 2.0 * samples + 1.0) + 1.0
    gains = 1.0 / (distance * distance)
    gains /= total(gains)
    magnitudes = np.sqrt(sizes)
    magnitude = total(magnitudes)
    if magnitude > 0.0:
        gains = _NEAR_SHARE * gains + (1.0 - _NEAR_SHARE) / magnitude * magnitudes
    slopes += trust * miss * gains * signs
    sizes += _SIZE_RATE * (slopes * slopes - sizes)


@kernel
def _descend(block: Block, state: State, a: int) -> None:
    state.updates[a] += 1
    updates, least = state.updates[a], _LEAST_STEP * state.probe_size[a]
    for i in range(block.n_inputs[a]):
        slope = state.routes.totals[a, state.routes.owned[a, 0] + i]
        spread = running(state.spread[a, i], slope * slope, updates, _SPREAD_RATE)
        state.spread[a, i] = spread
        if spread > 0.0:
            pull = min(max(slope / math.sqrt(spread), -_HARDEST_PULL), _HARDEST_PULL)
            state.trend[a, i] += _TREND_RATE * (pull - state.trend[a, i])
            growth = math.exp(_STEP_RATE * pull * (state.trend[a, i] - _STEADY * pull))
            step = min(max(state.step[a, i] * growth, least), _LONGEST_STEP)
            state.step[a, i] = step
            state.x[a, i] = limited(block, a, i, state.x[a, i] - step * pull * _reach(state, a, i))
        window = min(1.0 + updates / 10, _LONGEST_AVERAGE)
        state.mean[a, i] += (state.x[a, i] - state.mean[a, i]) / window


@kernel
def _end_pair(state: State, a: int, pair: int, difference: float) -> None:
    """Learn from a pair's `difference`, which is NaN if it was spoiled."""
    tracker, d = state.tracker, len(state.pattern.signs)
    if math.isnan(difference):
        tracker.idle[a] += 1
        if 2 * tracker.idle[a] >= PATIENCE:  # its slopes are too old to speak for it
            state.routes.terms[a] = 0.0
        return
    tracker.idle[a] = 0
    state.routes.terms[a, d:] = 1.0
    state.agreed[a, _AGE] += 1.0
    if _is_blank(pair):
        _measure_noise(state, a, difference)
    else:
        _track_slopes(state, a, difference)


@kernel
def _probe_size(agreed: Floats, widest: float) -> float:
    """Fast decay without noise; with it, the slow one that balances a bias u² against noise / u."""
    fading = _PROBE_YOUTH / (_PROBE_YOUTH + agreed[_AGE])
    size = max(fading * math.sqrt(fading), _LEAST_PROBE)
    if agreed[_NOISE] > 0.0:
        ratio = agreed[_NOISE] / max(agreed[_NOISE], agreed[_SIGNAL])
        size = max(size, math.pow(_NOISE_WEIGHT * ratio * fading, 1 / 6))
    return float(min(size, widest))


@kernel
def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    routes, shares = state.routes, mail[:, _AGREED:]
    for a in range(len(block.ids)):
        read_shares(block, routes, a, tick, shares, arrived)
        for e in range(block.link_start[a], block.link_start[a + 1]):
            if arrived[e]:
                for k in range(_AGREED):
                    state.agreed[a, k] = max(state.agreed[a, k], mail[block.link_row[e], k])
        difference = half_difference(state.pairs, a, tick, readings)
        if tick % 2 == 1:
            _end_pair(state, a, tick // 2, difference)
        add_up(block, routes, a)
        if tick % 2 == 1:
            heads = routes.totals[a, routes.hops.shape[1] + routes.owned[a, 0]]
            if math.isnan(difference) or 2 * heads < block.team_size + 0.5:
                state.skipped[a] += 1
            else:
                _descend(block, state, a)
            state.probe_size[a] = _probe_size(state.agreed[a], state.widest)


class SlopeTracking(Method):
    """The default method for static objectives. It needs no tuning."""

    input_scale: float | None = Field(
        None, gt=0, description="The largest probe. By default it follows from an input's range."
    )

    def learner(self, team: Team) -> Learner[State]:
        static.check_static(team)
        starts = np.cumsum([0, *(len(zone.inputs) for zone in team.zones)])
        return Learner(
            width=message_width(team, int(starts[-1])) + _AGREED,
            init=partial(self._init, team, starts),
            act=act,
            emit=emit,
            advance=advance,
            policy=lambda state: static.constant_policy(state.mean),
            counters=lambda state: {"updates": state.updates, "skipped": state.skipped},
            default_steps=static.DEFAULT_STEPS,
        )

    def _init(self, team: Team, starts: Ints, block: Block) -> State:
        n, d = len(block.ids), int(starts[-1])
        order = 1 << (d - 1).bit_length()
        x = static.starting_point(team, block)
        return State(
            stretch=static.REACH_SHARE if self.input_scale is None else 0.0,
            widest=_WIDEST_PROBE if self.input_scale is None else 1.0,
            start=x.copy(),
            reach=static.reach_of(team, block, self.input_scale),
            x=x,
            mean=x.copy(),
            step=np.full_like(x, _FIRST_STEP),
            spread=np.zeros_like(x),
            trend=np.zeros_like(x),
            agreed=np.zeros((n, _AGREED)),
            probe_size=np.ones(n),
            pairs=static.new_pairs(n),
            pattern=Pattern(
                parity=(-1.0) ** np.bitwise_count(np.arange(order)),
                cycle=np.full(1, -1),
                rows=np.zeros(order, np.int64),
                columns=np.zeros(order, np.int64),
                flips=np.zeros(order),
                signs=np.zeros(d),
            ),
            tracker=Tracker(np.zeros((n, d)), *np.zeros((2, n)), *np.zeros((3, n), np.int64)),
            routes=new_routes(block, starts),
            updates=np.zeros(n, np.int64),
            skipped=np.zeros(n, np.int64),
        )
