"""Zeroth-order feedback optimisation, after Tang, Ren and Li (arXiv 2011.09728).

All agents probe at x ± u·z. Each forms D_i = (f_i⁺ − f_i⁻) / 2u, and passes on a table of the
newest quotient D_j that it knows of every agent, with the iteration τ_j that it dates from. Then

    x_i ← project(x_i − η/N · Σ_j D_j · z_i(τ_j))
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from marl.core.kernel import kernel
from marl.core.learner import Learner, Method
from marl.core.policy import limited
from marl.core.random import normal, purpose, stream
from marl.core.team import Block, Team
from marl.core.vectors import copy, total
from marl.learners import static
from marl.learners.static import Pairs, half_difference, probe_sign
from plant_adapters.interface import Bools, Floats, Ints, Readings

_PROBE = purpose("zfo probe")
_SPARE_ITERATIONS = 32  # beyond the N that the longest path takes at 50% loss


class State(NamedTuple):
    step_size: float
    radius: Floats  # (n, m) u
    margin: Floats  # (n, m) kept between x and its limits, so that there is room to probe
    x: Floats  # (n, m)
    pairs: Pairs
    directions: Floats  # (n, m, H) z of iteration τ at τ % H; zero where none was applied
    drawn: Ints  # (n,) the newest iteration in `directions`
    quotients: Floats  # (n, N) (f⁺ − f⁻) / 2; whoever uses one divides it by its own u
    stamps: Floats  # (n, N) τ, or −1 before the first
    updates: Ints  # (n,)
    skipped: Ints  # (n,)


@kernel
def _draw(block: Block, state: State, a: int, iteration: int) -> None:
    """Draw z_i, standard normal, and project it so that both probes are feasible."""
    depth = state.directions.shape[2]
    for missed in range(max(state.drawn[a] + 1, iteration - depth), iteration):
        state.directions[a, :, missed % depth] = 0.0
    state.drawn[a] = iteration
    key = stream(block.seed, _PROBE, block.ids[a], iteration)
    for i in range(block.n_inputs[a]):
        room = min(state.x[a, i] - block.low[a, i], block.high[a, i] - state.x[a, i])
        room /= state.radius[a, i]
        state.directions[a, i, iteration % depth] = min(max(normal(key, i), -room), room)


@kernel
def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    slot = tick // 2 % state.directions.shape[2]
    for a in range(len(block.ids)):
        if state.drawn[a] != tick // 2:
            _draw(block, state, a, tick // 2)
        sign = probe_sign(state.pairs, a, tick, readings)
        for i in range(block.n_inputs[a]):
            probe = sign * state.radius[a, i] * state.directions[a, i, slot]
            inputs[a, i] = limited(block, a, i, state.x[a, i] + probe)


@kernel
def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    copy(state.quotients, payload[:, : block.team_size])
    copy(state.stamps, payload[:, block.team_size :])


@kernel
def _merge(state: State, a: int, message: Floats) -> None:
    """Keep the newer of each pair of entries."""
    size = state.stamps.shape[1]
    newer = message[size:] > state.stamps[a]
    copy(newer * message[:size] + ~newer * state.quotients[a], state.quotients[a])
    copy(np.maximum(message[size:], state.stamps[a]), state.stamps[a])


@kernel
def _descend(block: Block, state: State, a: int, iteration: int) -> bool:
    """Take the gradient step, unless the table lacks half the team."""
    depth, stamps = state.directions.shape[2], state.stamps[a]
    usable = (stamps > max(iteration - depth, -1)) & (stamps <= iteration)
    if 2 * usable.sum() <= block.team_size:
        return False
    slots, quotients = stamps[usable].astype(np.int64) % depth, state.quotients[a][usable]
    for i in range(block.n_inputs[a]):
        slope = total(quotients * state.directions[a, i][slots]) / state.radius[a, i]
        x = state.x[a, i] - state.step_size * slope / block.team_size
        margin = state.margin[a, i]
        state.x[a, i] = min(max(x, block.low[a, i] + margin), block.high[a, i] - margin)
    return True


@kernel
def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    iteration = tick // 2
    for a in range(len(block.ids)):
        for e in range(block.link_start[a], block.link_start[a + 1]):
            if arrived[e]:
                _merge(state, a, mail[block.link_row[e]])
        difference = half_difference(state.pairs, a, tick, readings)
        if tick % 2 == 0:
            continue
        if math.isnan(difference):
            state.directions[a, :, iteration % state.directions.shape[2]] = 0.0
            state.skipped[a] += 1
            continue
        state.quotients[a, block.ids[a]] = difference
        state.stamps[a, block.ids[a]] = iteration
        if _descend(block, state, a, iteration):
            state.updates[a] += 1
        else:
            state.skipped[a] += 1


class Zfo(Method):
    """The published method for static objectives. Its step size needs tuning to each problem."""

    step_size: float = Field(0.01, gt=0, description="η, in input² per cost.")
    radius: float | None = Field(
        None, gt=0, description="u, the probes' deviation. By default a tenth of an input's range."
    )
    margin: float = Field(
        0.01, gt=0, lt=0.5, description="Share of an input's range that x keeps from its limits."
    )

    def learner(self, team: Team) -> Learner[State]:
        static.check_static(team)
        return Learner(
            width=2 * len(team.zones),
            init=partial(self._init, team),
            act=act,
            emit=emit,
            advance=advance,
            policy=lambda state: static.constant_policy(state.x),
            counters=lambda state: {"updates": state.updates, "skipped": state.skipped},
            default_steps=static.DEFAULT_STEPS,
        )

    def _init(self, team: Team, block: Block) -> State:
        n, size = len(block.ids), block.team_size
        margin = self.margin * static.reach_of(team, block, None) / static.REACH_SHARE
        x = static.starting_point(team, block)
        return State(
            step_size=self.step_size,
            radius=static.reach_of(team, block, self.radius),
            margin=margin,
            x=np.clip(x, block.low + margin, block.high - margin),
            pairs=static.new_pairs(n),
            directions=np.zeros((*x.shape, size + _SPARE_ITERATIONS)),
            drawn=np.full(n, -1),
            quotients=np.zeros((n, size)),
            stamps=np.full((n, size), -1.0),
            updates=np.zeros(n, np.int64),
            skipped=np.zeros(n, np.int64),
        )
