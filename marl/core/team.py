"""Who the agents are and who hears whom, whole (`Team`) and as arrays for kernels (`Block`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plant_adapters.interface import Floats, Ints, ZoneSpec


class Block(NamedTuple):
    """n agents and the E links into them. An actor holds a block of one.

    Agent `a` hears links `link_start[a]` to `link_start[a + 1]`, in the order of their senders'
    ids, so every engine adds in the same order.
    """

    seed: int
    team_size: int
    ids: Ints  # (n,) places in the team, which key the randomness
    n_observations: Ints  # (n,)
    n_inputs: Ints  # (n,)
    low: Floats  # (n, m) input limits
    high: Floats  # (n, m)
    self_weight: Floats  # (n,) W[i, i]
    link_start: Ints  # (n + 1,)
    link_peer: Ints  # (E,) the sender's id
    link_weight: Floats  # (E,) W[receiver, sender]
    link_row: Ints  # (E,) the row of `mail` that holds the link's message


def padded(arrays: Sequence[NDArray[np.generic]]) -> Floats:
    """Stack arrays of unequal shapes, filling up with zeros."""
    stack = np.zeros((len(arrays), *map(max, zip(*(a.shape for a in arrays), strict=True))))
    for row, array in zip(stack, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stack


@dataclass(frozen=True, eq=False)
class Team:
    """The zones and the doubly stochastic W, as its diagonal and its other entries by row.

    A link's place in `link_peer` is its number everywhere: in faults, counters and results.
    """

    zones: Sequence[ZoneSpec]
    self_weight: Floats  # (N,)
    link_start: Ints  # (N + 1,)
    link_peer: Ints  # (E,)
    link_weight: Floats  # (E,)
    dt_s: float | None = None  # seconds per step, if steps stand for any particular time

    def links(self, agent: int) -> slice:
        """The numbers of the links into `agent`."""
        return slice(int(self.link_start[agent]), int(self.link_start[agent + 1]))

    def unlinked(self) -> "Team":
        """The same agents, of whom none hears another."""
        none = 0 * self.link_start, self.link_peer[:0], self.link_weight[:0]
        return Team(self.zones, np.ones(len(self.zones)), *none, self.dt_s)

    def block(self, seed: int, agent: int | None = None) -> Block:
        """Everyone, with one row of mail per sender, or one agent, with one row per link."""
        first, end = (0, len(self.zones)) if agent is None else (agent, agent + 1)
        zones = self.zones[first:end]
        links = slice(self.link_start[first], self.link_start[end])
        peers = self.link_peer[links]
        return Block(
            seed=seed,
            team_size=len(self.zones),
            ids=np.arange(first, end),
            n_observations=np.array([len(zone.observations) for zone in zones]),
            n_inputs=np.array([len(zone.inputs) for zone in zones]),
            low=padded([zone.low for zone in zones]),
            high=padded([zone.high for zone in zones]),
            self_weight=self.self_weight[first:end],
            link_start=self.link_start[first : end + 1] - self.link_start[first],
            link_peer=peers,
            link_weight=self.link_weight[links],
            link_row=peers if agent is None else np.arange(len(peers)),
        )
