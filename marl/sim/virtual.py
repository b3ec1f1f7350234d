"""The `virtual` engine: the real actors and wire bytes, on a simulated clock and network."""

import heapq
import itertools
import math
from collections import Counter
from functools import partial

from marl.core.team import Team
from marl.runtime.agent import Agent
from marl.runtime.inbox import Inbox
from marl.sim.job import Job
from marl.sim.lockstep import LockstepEngine
from marl.sim.schedule import TickFaults


class VirtualEngine(LockstepEngine):
    """Messages really are late, reordered and repeated here, and the inboxes have to cope."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, _Wires(job.team))

    def dropped(self) -> Counter[str]:
        """How many delivered messages the inboxes refused, by reason."""
        return sum((agent.inbox.dropped for agent in self.agents), Counter())


class _Wires:
    """A queue of deliveries by time, with ties broken by the order of sending.

    A time is a whole tick and a fraction of one, so it is as exact after years as at the start.
    """

    def __init__(self, team: Team) -> None:
        self._senders: list[int] = team.link_peer.tolist()
        self._sent = [b""] * len(team.zones)
        self._inboxes: list[Inbox] = []
        self._in_flight: list[tuple[int, float, int, Inbox, bytes]] = []
        self._serial = itertools.count()

    async def open(self, agents: list[Agent]) -> None:
        for agent in agents:
            agent.send = partial(self._sent.__setitem__, agent.index)
            self._inboxes += [agent.inbox] * len(agent.block.link_peer)

    def audible(self, faults: TickFaults, agent: int) -> None:
        return None

    def settle(self, tick: int, faults: TickFaults) -> None:
        for delays in (faults.delay, faults.copy_delay):
            for sender, inbox, delay in zip(
                self._senders, self._inboxes, delays.tolist(), strict=True
            ):
                if delay < math.inf:
                    due = (tick + int(delay), delay % 1, next(self._serial))
                    heapq.heappush(self._in_flight, (*due, inbox, self._sent[sender]))
        while self._in_flight and self._in_flight[0][0] <= tick:
            _, _, _, inbox, data = heapq.heappop(self._in_flight)
            inbox.receive(data)

    def close(self) -> None:
        self._in_flight.clear()
