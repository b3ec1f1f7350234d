"""Who is within κ hops of whom, and where the entries of their truncated Q tables lie."""

import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from marl.core.team import Block, Team, padded
from plant_adapters.interface import Floats, Ints, ZoneSpec

MAX_ENTRIES = 20_000_000  # in the whole team
MAX_MEMBERS = 200  # of one neighbourhood
_ENTRY_BYTES = 16  # a value and a count of visits


class TableLayout(NamedTuple):
    """n agents with up to M members each, itself first and then by distance.

    A member's code is state · actions + action. A joint entry is offsets[0] + strides · codes.
    Otherwise member k has a table, with entry offsets[k] + strides[k] · codes[k] + codes[0].
    """

    joint: bool
    n_states: Ints  # (n,)
    n_actions: Ints  # (n,)
    n_members: Ints  # (n,)
    n_relayed: Ints  # (n,) the first members, whom a neighbour needs to hear of
    strides: Floats  # (n, M)
    offsets: Ints  # (n, 1) or (n, M)
    link_members: Ints  # (E, R) which of the receiver's members each row is about; 0 to ignore it


class Neighbourhoods:
    """Raises `ValueError` if the agents are not finite, or if their tables would not fit."""

    def __init__(self, team: Team, kappa: int, *, joint: bool) -> None:
        self._team, self._joint = team, joint
        self._actions = [_count_actions(zone) for zone in team.zones]
        self._codes = [
            len(zone.observations) * n for zone, n in zip(team.zones, self._actions, strict=True)
        ]
        self._members: list[list[int]] = []
        self._relayed: list[int] = []
        for agent, zone in enumerate(team.zones):
            hops = _within(team, agent, kappa)
            self._members.append(list(hops))
            self._relayed.append(sum(distance < kappa for distance in hops.values()))
            if len(hops) > MAX_MEMBERS:
                raise ValueError(
                    f"kappa: {kappa} gives {zone.name!r} {_size(sum(self._table_sizes(agent)))}"
                    f" over {len(hops):,} agents; the limit is {MAX_MEMBERS} agents"
                )
        entries = sum(sum(self._table_sizes(agent)) for agent in range(len(team.zones)))
        if entries > MAX_ENTRIES:
            advice = ', or set critic = "pairs"' if joint else ""
            raise ValueError(
                f"kappa: {kappa} needs {_size(entries)}, and the limit is {MAX_ENTRIES:,} entries;"
                f" lower it{advice}"
            )
        self.most_relayed = max(1, *self._relayed)

    def layout(self, block: Block) -> tuple[TableLayout, int]:
        """The block's layout, and the number of entries in all its tables."""
        offsets, entries = [], 0
        link_members = np.zeros((len(block.link_peer), self.most_relayed), np.int64)
        for a, agent in enumerate(block.ids):
            sizes = self._table_sizes(agent)
            offsets.append(np.cumsum([entries, *sizes[:-1]]))
            entries += sum(sizes)
            place = {member: k for k, member in enumerate(self._members[agent])}
            for e in range(block.link_start[a], block.link_start[a + 1]):
                peer = block.link_peer[e]
                relayed = self._members[peer][: self._relayed[peer]]
                link_members[e, : len(relayed)] = [place[member] for member in relayed]
        layout = TableLayout(
            joint=self._joint,
            n_states=block.n_observations.copy(),
            n_actions=np.array([self._actions[i] for i in block.ids]),
            n_members=np.array([len(self._members[i]) for i in block.ids]),
            n_relayed=np.array([self._relayed[i] for i in block.ids]),
            strides=padded([self._strides(i) for i in block.ids]),
            offsets=padded(offsets).astype(np.int64),
            link_members=link_members,
        )
        return layout, entries

    def _table_sizes(self, agent: int) -> list[int]:
        own, *others = (self._codes[member] for member in self._members[agent])
        return [own * math.prod(others)] if self._joint else [own, *(own * n for n in others)]

    def _strides(self, agent: int) -> Ints:
        codes = [self._codes[member] for member in self._members[agent]]
        if self._joint:
            return np.cumprod([1, *codes[:-1]])
        return np.array([0] + [codes[0]] * (len(codes) - 1))


def _count_actions(zone: ZoneSpec) -> int:
    if not (
        zone.observations
        and all(name == f"state={s}" for s, name in enumerate(zone.observations))
        and zone.low.tolist() == [0]
        and zone.high[0].is_integer()
    ):
        raise ValueError(f"method: it needs finite states and actions, which {zone.name!r} lacks")
    return int(zone.high[0]) + 1


def _within(team: Team, agent: int, kappa: int) -> dict[int, int]:
    """The agents within `kappa` hops, nearest first, with their distances."""
    hops, frontier = {agent: 0}, [agent]
    for distance in range(1, kappa + 1):
        heard = {j for i in frontier for j in team.link_peer[team.links(i)].tolist()}
        frontier = sorted(heard - hops.keys())
        hops.update(dict.fromkeys(frontier, distance))
    return hops


def _size(entries: int) -> str:
    gigabytes = Decimal(entries * _ENTRY_BYTES) / 10**9
    return f"Q tables of {Decimal(entries):.3g} entries ({gigabytes:.3g} GB)"
