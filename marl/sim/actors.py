"""The `actors` engine: one asyncio actor per agent, with ZeroMQ sockets to its neighbours only."""

import asyncio
from functools import partial

from marl.core.team import Team
from marl.errors import InputError, RunError
from marl.runtime.agent import Agent
from marl.runtime.transport import Hub, Keys, NeighbourSockets, Peer, reserve_descriptors
from marl.sim.job import Job
from marl.sim.lockstep import LockstepEngine
from marl.sim.schedule import TickFaults

MAX_AGENTS = 4096
_STALL_S = 120.0  # sockets within one machine that stay silent for this long are broken
_GREETING = b"\xc1"  # starts no msgpack value


class ActorsEngine(LockstepEngine):
    """Runs a simulated plant in lockstep.

    The sockets are ZeroMQ's in-process ones, which nothing outside can reach. With `encrypted`
    they are a site's instead: TCP with CURVE, on loopback.
    """

    def __init__(self, job: Job, *, encrypted: bool = False) -> None:
        if len(job.team.zones) > MAX_AGENTS:
            raise InputError(
                f"the actors engine runs up to {MAX_AGENTS} agents, not {len(job.team.zones)}: "
                "use the batch engine"
            )
        super().__init__(job, _Sockets(job.team, encrypted))


class _Sockets:
    """Every message crosses a socket, and an injected fault discards it on the far side."""

    has_faults = False

    def __init__(self, team: Team, encrypted: bool) -> None:
        n = len(team.zones)
        self._links = [team.links(agent) for agent in range(n)]
        self._link_count = len(team.link_peer)
        self._encrypted = encrypted
        self._hub: Hub | None = None
        self._sockets: list[NeighbourSockets] = []
        self._greeted: set[tuple[int, bytes]] = set()
        self._awaited = 0  # messages that the agent being served has yet to get
        reserve_descriptors(5 * n + 2 * self._link_count if encrypted else 2 * n)

    async def open(self, agents: list[Agent]) -> None:
        keys = Keys.generate() if self._encrypted else None
        key = keys.public if keys else None
        self._hub = Hub(keys, sockets=2 * len(agents))
        for agent in agents:
            endpoint = "tcp://127.0.0.1:*" if keys else f"inproc://agent-{agent.index}"
            deliver = partial(self._deliver, agent)
            links = NeighbourSockets(
                self._hub, endpoint, [key] if key else [], agent.inbox, deliver
            )
            agent.send = links.send
            self._sockets.append(links)
        for agent, links in zip(agents, self._sockets, strict=True):
            for sender in agent.block.link_peer:
                self._sockets[sender].dial([Peer(links.endpoint, key)])
        await self._greet(agents)
        for links in self._sockets:
            links.pull_only(_STALL_S)

    async def _greet(self, agents: list[Agent]) -> None:
        """A socket drops what is sent before it has connected, so try every link first."""
        pause_s, waited_s = 0.001, 0.0
        while len(self._greeted) < self._link_count:
            if waited_s > _STALL_S:
                raise RunError("the agents' sockets did not connect")
            for agent in agents:
                agent.send(_GREETING + str(agent.index).encode())
            await asyncio.sleep(pause_s)
            waited_s += pause_s
            pause_s *= 1.5

    def _deliver(self, agent: Agent, data: bytes, key: str | None) -> None:
        if data.startswith(_GREETING):
            self._greeted.add((agent.index, data))
        else:
            agent.inbox.receive(data, key)
            self._awaited -= 1

    def settle(self, tick: int, faults: TickFaults) -> None:
        try:
            for links, numbers in zip(self._sockets, self._links, strict=True):
                self._awaited = numbers.stop - numbers.start
                while self._awaited:
                    links.pull()
        except TimeoutError as error:
            raise RunError(f"the agents' sockets stopped delivering at step {tick}") from error

    def close(self) -> None:
        if self._hub:
            self._hub.close()
