"""Messages that are some ticks on their way, for a block of all agents."""

from typing import NamedTuple, Self

import numpy as np

from marl.core.team import Block
from plant_adapters.interface import Bools, Floats, Ints


class LateMail(NamedTuple):
    """The last S ticks' messages of N agents on E links. Tick t has slot t % S."""

    payloads: Floats  # (S, N, width) once per sender, and not per link
    due: Ints  # (S, E) the tick in which each comes
    given: Ints  # (E,) the tick of the newest that each link has handed over

    @classmethod
    def empty(cls, block: Block, width: int, longest_lag: int) -> Self:
        slots, links = longest_lag + 1, len(block.link_peer)
        payloads = np.zeros((slots, len(block.ids), width))
        return cls(payloads, np.full((slots, links), -1), np.full(links, -1))

    def exchange(self, block: Block, tick: int, payload: Floats, lag: Ints) -> tuple[Floats, Bools]:
        """Send `payload` (N, width), each link taking `lag` (E,) ticks, and hand over what is due.

        Returns `mail` and `arrived`, and points `block.link_row` at each link's newest message.
        """
        slots, n, width = self.payloads.shape
        self.payloads[tick % slots], self.due[tick % slots] = payload, tick + lag
        sent = tick - (tick - np.arange(slots)) % slots
        newest = np.where(self.due == tick, sent[:, None], -1).max(axis=0)
        arrived = newest > self.given
        self.given[arrived] = newest[arrived]
        block.link_row[:] = newest % slots * n + block.link_peer
        return self.payloads.reshape(slots * n, width), arrived
