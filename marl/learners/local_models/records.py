"""What agents tell each other: one record per member, of which the newest wins.

A record holds its author's latest samples, its policy, its cost fit and its prices. A message is
all the records that its sender has. Loss and delay therefore only make a record older.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from marl.core.team import Block
from plant_adapters.interface import Bools, Floats, Ints

WINDOW = 40  # samples in a record: a run of losses this long is the first to cost a sample
INTAKE_STEPS = 8  # between an agent's looks at them, and so the least between its lessons
MISSING = 1e300  # in the place of a sample that is not to be learned from; a message holds no NaN
MESSAGE_FLOATS = 3_960  # with its envelope, under 32 kB
_COPIED_AT_ONCE = 1_000  # records, which bounds the working memory of a large team


@dataclass(frozen=True)
class Format:
    """The sizes that all of a team's records share. A record of zeros says nothing yet."""

    members: int
    observations: int
    inputs: int
    variables: int  # of a cost fit

    @property
    def slots(self) -> int:
        """Floats in a sample: the observations, then the inputs, each padded."""
        return self.observations + self.inputs

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            "ticks": (),  # one more than the tick of the newest sample
            "samples": (WINDOW, self.slots),  # tick t's input and next observation, in row t mod W
            "recanted": (),  # how often the author has taken back all its samples
            "gain": (self.inputs, self.observations),
            "bias": (self.inputs,),
            "mean_cost": (),  # of its size, since the last fresh start
            "grade": (),  # of the cost fit: see `costs.Grade`
            "variables": (self.variables,),  # see `costs.code`; 0 where there is none
            "centre": (self.variables,),
            "form": ((self.variables + 1) * (self.variables + 2) // 2,),  # its upper triangle
            "planned": (),  # 1 once the two below hold a plan
            "steady": (self.slots,),  # where the author's signals are to settle
            "prices": (self.members, self.slots),  # what its members' signals cost the author
        }

    @cached_property
    def _spans(self) -> dict[str, slice]:
        ends = np.cumsum([prod(shape) for shape in self.shapes.values()]).tolist()
        return dict(zip(self.shapes, map(slice, [0, *ends], ends), strict=False))

    @property
    def length(self) -> int:
        return self._spans["prices"].stop or 0

    def field(self, records: Floats, name: str) -> Floats:
        """A view of one field of `records` (..., length)."""
        return records[..., self._spans[name]].reshape(records.shape[:-1] + self.shapes[name])


class Relay:
    """Where in the mail a block's agents can find each of their members' records."""

    def __init__(self, block: Block, members: Sequence[dict[int, int]], width: int) -> None:
        """`members` has every agent's members, and `width` is their largest number."""
        routes = []
        for a, agent in enumerate(block.ids.tolist()):
            place = {j: a * width + k for k, j in enumerate(sorted(members[agent])) if j != agent}
            for e in range(block.link_start[a], block.link_start[a + 1]):
                theirs = sorted(members[block.link_peer[e]])
                routes += [(place[j], e, k) for k, j in enumerate(theirs) if j in place]
        table = np.array(routes, np.int64).reshape(-1, 3)
        target, self._link, self._place = table[np.argsort(table[:, 0], kind="stable")].T.copy()
        self._target, self._first = np.unique(target, return_index=True)
        self._number: Ints = np.arange(len(target))

    def take_newest(self, block: Block, records: Floats, mail: Floats, arrived: Bools) -> None:
        """Replace those of `records` (n, members, length) of which the mail has a newer one."""
        if not len(self._target):
            return
        own, sent = records.reshape(-1, records.shape[2]), mail.reshape(-1, records.shape[2])
        sources = block.link_row[self._link] * records.shape[1] + self._place
        ticks = np.where(arrived[self._link], sent[sources, 0], 0.0)
        # One integer that ranks a route by its record's age, and also tells which route it is.
        best = np.maximum.reduceat(ticks.astype(np.int64) * len(ticks) + self._number, self._first)
        route = best % len(ticks)
        newer = ticks[route] > own[self._target, 0]
        target, source = self._target[newer], sources[route[newer]]
        for first in range(0, len(target), _COPIED_AT_ONCE):
            part = slice(first, first + _COPIED_AT_ONCE)
            own[target[part]] = sent[source[part]]
