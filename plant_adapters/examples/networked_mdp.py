"""A networked MDP given by tables: P(s' | s, a) = Π_i P_i(s_i' | s_i, s_neighbours, a_i)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from plant_adapters.finite import FinitePlant, cumulative, finite_zone, outcomes
from plant_adapters.interface import Floats, Ints

MAX_ENTRIES = 50_000_000  # of all transition tables, padded to the agent with the most states
_FORGETTING = 1e-9  # per step; it picks the long run that follows from the initial states


@dataclass(frozen=True, eq=False)
class MdpAgent:
    """One agent with S states and A actions."""

    name: str
    neighbours: Sequence[int]  # whose states its transition depends on, besides its own
    transition: Floats  # (S, the neighbours' S in their order ..., A, S) probabilities
    reward: Floats  # (S, A)
    start: int = 0


class NetworkedMdp(FinitePlant):
    """Raises `ValueError`, naming the agent and its key, for tables that do not fit together."""

    def __init__(self, agents: Sequence[MdpAgent]) -> None:
        _check(agents)
        super().__init__(
            [finite_zone(agent.name, *agent.reward.shape) for agent in agents],
            sorted({(min(i, j), max(i, j)) for i, a in enumerate(agents) for j in a.neighbours}),
            np.array([agent.start for agent in agents]),
        )
        self.agents = agents
        tables = [agent.transition.reshape(-1, len(agent.reward)) for agent in agents]
        self._sums = cumulative(tables)
        self._first_rows = np.cumsum([0, *map(len, tables[:-1])])
        self._rewards = np.concatenate([agent.reward.ravel() for agent in agents])
        self._first_rewards = np.cumsum([0, *(agent.reward.size for agent in agents[:-1])])
        self._strides = _strides(agents)

    @property
    def joint_states(self) -> int:
        return math.prod(self.n_states.tolist())

    def move(self, states: Ints, actions: Ints, draws: Floats) -> tuple[Ints, Floats]:
        rows = self._first_rows + (self._strides @ states.T).T + actions
        rewards = self._rewards[self._first_rewards + states * self.n_actions + actions]
        return outcomes(self._sums[rows], draws[0]), rewards

    def exact_reward(self, policy: Sequence[Floats]) -> float:
        """The long-run mean reward per agent. It takes time cubic in `joint_states`."""
        size = self.joint_states
        places = size // np.cumprod(self.n_states)
        states = np.arange(size) // places[:, None] % self.n_states[:, None]  # (N, size)
        chain, reward = np.ones((size, 1)), np.zeros(size)
        for i, (agent, table) in enumerate(zip(self.agents, policy, strict=True)):
            chosen = table[states[i]]
            given = agent.transition[tuple(states[[i, *agent.neighbours]])]
            own = np.einsum("sa,sat->st", chosen, given)
            chain = (chain[:, :, None] * own[:, None, :]).reshape(size, -1)
            reward += (chosen * agent.reward[states[i]]).sum(axis=1)
        start = np.arange(size) == places @ self.initial
        visits = np.linalg.solve(np.eye(size) - (1 - _FORGETTING) * chain.T, start)
        return float(visits @ reward / visits.sum() / len(self.agents))


def _strides(agents: Sequence[MdpAgent]) -> sparse.csr_array:
    """(N, N): how far agent j's state moves the row of agent i's transition table."""
    rows, columns, strides = [], [], []
    for i, agent in enumerate(agents):
        for axis, j in enumerate([i, *agent.neighbours]):
            rows.append(i)
            columns.append(j)
            strides.append(math.prod(agent.transition.shape[axis + 1 : -1]))
    return sparse.csr_array((strides, (rows, columns)), shape=(len(agents), len(agents)))


def _check(agents: Sequence[MdpAgent]) -> None:
    for i, agent in enumerate(agents):
        if agent.reward.ndim != 2 or not agent.reward.size:
            raise ValueError(f"agent[{i}].reward: needs a row per state and a column per action")
    for i, agent in enumerate(agents):
        listed = set(agent.neighbours)
        if len(listed) < len(agent.neighbours) or any(j == i or j >= len(agents) for j in listed):
            raise ValueError(
                f"agent[{i}].neighbours: must list other agents, from 0 to {len(agents) - 1},"
                " once each"
            )
        states, actions = agent.reward.shape
        if not 0 <= agent.start < states:
            raise ValueError(f"agent[{i}].start: its states run from 0 to {states - 1}")
        shape = (states, *(len(agents[j].reward) for j in agent.neighbours), actions, states)
        _check_transition(f"agent[{i}].transition", agent.transition, shape)
    rows = sum(agent.transition.size // len(agent.reward) for agent in agents)
    entries = rows * max(len(agent.reward) for agent in agents)
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"agent: the tables take {entries:,} entries; the limit is {MAX_ENTRIES:,}"
        )


def _check_transition(key: str, transition: Floats, shape: tuple[int, ...]) -> None:
    if transition.shape != shape:
        raise ValueError(
            f"{key}: must have shape {shape}: own state, each neighbour's state, action and next"
            f" state; but has {transition.shape}"
        )
    wrong = (transition < 0).any(axis=-1) | (np.abs(transition.sum(axis=-1) - 1) > 1e-6)
    if wrong.any():
        place = np.argwhere(wrong)[0].tolist()
        raise ValueError(
            f"{key}: the probabilities at {place} must sum to 1 with none negative, but are"
            f" {np.array2string(transition[tuple(place)], threshold=8)}"
        )
