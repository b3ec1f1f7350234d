"""The `virtual` engine: the real actors and wire bytes, on a simulated clock and network."""

import heapq
import math
from collections import Counter
from functools import partial

import msgpack
import numpy as np

from marl.core.team import Team
from marl.runtime.agent import Agent
from marl.runtime.checkpoint import Arrays
from marl.runtime.inbox import Inbox
from marl.sim.job import Job
from marl.sim.lockstep import LockstepEngine
from marl.sim.schedule import TickFaults


class VirtualEngine(LockstepEngine):
    """Messages really are late, reordered and repeated here, and the inboxes have to cope."""

    def __init__(self, job: Job) -> None:
        self._wires = _Wires(job.team)
        super().__init__(job, self._wires)

    def save(self) -> Arrays:
        """Messages under way are kept only for a learner that will still take them."""
        if not self.job.learner.max_age_ticks:
            return super().save()
        packed = msgpack.packb(self._wires.in_flight)
        return super().save() | {"in_flight": np.frombuffer(packed, np.uint8)}

    def restore(self, saved: Arrays) -> None:
        super().restore(saved)
        if "in_flight" in saved:
            queue = msgpack.unpackb(saved["in_flight"].tobytes(), use_list=False)
            self._wires.in_flight = list(queue)

    def dropped(self) -> Counter[str]:
        """How many delivered messages the inboxes refused, by reason."""
        return sum((agent.inbox.dropped for agent in self.agents), Counter())


class _Wires:
    """A queue of deliveries by time, with ties broken by the order of sending.

    A time is a whole tick and a fraction of one, so it is as exact after years as at the start.
    """

    has_faults = True

    def __init__(self, team: Team) -> None:
        self._senders: list[int] = team.link_peer.tolist()
        self._sent = [b""] * len(team.zones)
        self._inboxes: list[Inbox] = []
        self.in_flight: list[tuple[int, float, int, int, bytes]] = []  # due, sent, link and data

    async def open(self, agents: list[Agent]) -> None:
        for agent in agents:
            agent.send = partial(self._sent.__setitem__, agent.index)
            self._inboxes += [agent.inbox] * len(agent.block.link_peer)

    def settle(self, tick: int, faults: TickFaults) -> None:
        for delays in (faults.delay, faults.copy_delay):
            for link, delay in enumerate(delays.tolist()):
                if delay < math.inf:
                    due, data = (tick + int(delay), delay % 1), self._sent[self._senders[link]]
                    heapq.heappush(self.in_flight, (*due, tick, link, data))
        while self.in_flight and self.in_flight[0][0] <= tick:
            _, _, _, link, data = heapq.heappop(self.in_flight)
            self._inboxes[link].receive(data)

    def close(self) -> None:
        self.in_flight.clear()
