"""All that a block of agents holds under local-q."""

from typing import NamedTuple

import numpy as np

from marl.core.team import Block, Team
from marl.learners.local_q.critic import Critic, new_critic
from marl.learners.local_q.guard import Guard, new_guard
from marl.learners.local_q.memory import Memory, new_memory
from marl.learners.local_q.prices import Prices, new_prices
from marl.learners.local_q.steering import Steering, new_steering
from plant_adapters.interface import Bools, Floats, Ints


class State(NamedTuple):
    """The parts, and the arrays that carry n agents from `act` to `advance`."""

    memory: Memory
    critic: Critic
    steering: Steering
    prices: Prices
    guard: Guard
    order: Ints  # (n, p) where each y is among the plant's observations
    silence: Ints  # (n,) ticks since a neighbour was last heard
    idle: Ints  # (n,) ticks on which the zone was not valid, or the agent cut off
    probing: Bools  # (n,) at this tick
    framed: Floats  # (n, 2, d) this tick's sample and its outcome, in the frame


def initial_state(team: Team, input_scale: float | None, settle_steps: int, block: Block) -> State:
    """The state of `block` before its first tick."""
    zones = [team.zones[i] for i in block.ids]
    n, p, m = len(zones), block.n_observations.max(), block.n_inputs.max()
    order, policy = np.tile(np.arange(p), (n, 1)), np.zeros((n, m, 1 + p))
    for a, zone in enumerate(zones):
        rows, columns = zone.gain.shape
        order[a, :columns] = np.argsort(~zone.exogenous, kind="stable")
        policy[a, :rows, 0] = zone.bias
        policy[a, :rows, 1 : 1 + columns] = zone.gain[:, order[a, :columns]]
    n_signals = np.array([np.count_nonzero(zone.exogenous) for zone in zones])
    centred = np.array([zone.learns_bias for zone in zones])
    # Without trust an agent learns no feedback, which is all that a linear policy has.
    wary = centred & ~np.array([zone.stationary for zone in zones])
    memory = new_memory(block.n_observations, block.n_inputs, n_signals, centred, settle_steps)
    scale = np.array([input_scale or zone.input_scale for zone in zones], np.float64)
    return State(
        memory,
        new_critic(memory, settle_steps, wary),
        new_steering(policy, scale, block.low, block.high, memory),
        new_prices(policy, len(block.link_peer)),
        new_guard(n, settle_steps),
        order,
        silence=np.zeros(n, np.int64),
        idle=np.zeros(n, np.int64),
        probing=np.zeros(n, np.bool_),
        framed=np.zeros((n, 2, memory.frame.shape[1])),
    )
