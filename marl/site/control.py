"""The operator's line to each agent: ask how it is, and pass it an order."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import zmq
from pydantic import ValidationError

from marl.errors import InputError
from marl.runtime import wire
from marl.runtime.transport import Hub, reserve_descriptors, sender_key
from marl.site.agent import SiteAgent
from marl.site.bundle import OPERATOR, STATUS_PORT, Bundle
from marl.site.status import AgentStatus, Mode

_REQUEST = (int, int)  # a number that the answer repeats, and an order or 0
_ANSWER = (int, bytes)  # that number, and a `AgentStatus` as JSON
_MAX_ANSWER_BYTES = 16 * 2**20
_RESEND_S = 0.05


def serve_status(hub: Hub, agent: SiteAgent, on_order: Callable[[], None]) -> None:
    """AgentStatus to the operator and to this host itself. Only the operator's orders count."""
    bundle = agent.bundle
    socket = hub.socket(zmq.ROUTER)

    def answer(frames: list[zmq.Frame]) -> None:
        try:
            number, order = wire.unpack(frames[1].bytes if len(frames) == 2 else b"", _REQUEST)
            if order and sender_key(frames[1]) != bundle.site.operator_key:
                raise wire.Rejected("impostor")
        except wire.Rejected as rejected:
            agent.inbox.dropped[rejected.args[0]] += 1
            return
        if agent.inbox.order < order <= wire.MAX_TICK:
            agent.inbox.order = order
            on_order()
        status = agent.status().model_dump_json().encode()
        hub.send(socket, frames[0].bytes, wire.pack(number, status))

    admitted = {bundle.site.operator_key, bundle.key_of(agent.config, agent.config.name)}
    hub.listen(socket, agent.config.own_endpoint(STATUS_PORT), admitted, agent.inbox.dropped)
    hub.watch(socket, answer)


class Operator:
    """Reaches every agent with the operator's bundle, and a host's own with that host's."""

    def __init__(self, bundle: Bundle) -> None:
        configs = bundle.site.agent
        if bundle.site.holder != OPERATOR:
            configs = [configs[index] for index in bundle.own_agents()]
        reserve_descriptors(2 * len(configs))
        self._bundle = bundle
        self._hub = Hub(bundle.keys, len(configs))
        self._sockets = {}
        self._number = 0
        self._statuses: dict[str, AgentStatus | None] = {}
        for config in configs:
            bundle.key_of(config, config.name)
            socket = self._sockets[config.name] = self._hub.socket(zmq.DEALER, _MAX_ANSWER_BYTES)
            self._hub.dial(socket, config.peer(STATUS_PORT))
            self._hub.watch(socket, partial(self._take, config.name))

    async def ask(self, timeout_s: float, order: int = 0) -> dict[str, AgentStatus | None]:
        """Each agent's status by name, or None for those that gave none in time."""
        self._number += 1
        self._statuses = dict.fromkeys(self._sockets)
        unsent = set(self._sockets)
        deadline_s = time.monotonic() + timeout_s
        while None in self._statuses.values() and time.monotonic() < deadline_s:
            request = wire.pack(self._number, order)
            unsent = {name for name in unsent if not self._hub.send(self._sockets[name], request)}
            await asyncio.sleep(_RESEND_S)
        return dict(self._statuses)

    async def command(self, mode: Mode, timeout_s: float) -> dict[str, AgentStatus | None]:
        """Order `mode`, and return the status of each agent that confirmed it."""
        if self._bundle.site.holder != OPERATOR:
            raise InputError(f"{self._bundle.folder}: only the {OPERATOR} bundle gives orders")
        known = [status.order for status in (await self.ask(timeout_s)).values() if status]
        # The time outranks orders that only silent agents know; the known ones cover a bad clock.
        order = mode.order(max(max(known, default=0) // 4 + 1, time.time_ns() // 10**6))
        statuses = await self.ask(timeout_s, order)
        return {name: r if r and r.order == order else None for name, r in statuses.items()}

    def close(self) -> None:
        self._hub.close()

    def _take(self, name: str, frames: list[zmq.Frame]) -> None:
        with suppress(wire.Rejected, ValidationError):
            number, text = wire.unpack(frames[0].bytes, _ANSWER)
            if number == self._number:
                self._statuses[name] = AgentStatus.model_validate_json(text)
