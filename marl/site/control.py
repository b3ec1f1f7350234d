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
from marl.site.bundle import OPERATOR, STATUS_PORT, Bundle
from marl.site.member import Member
from marl.site.report import Mode, Report

_REQUEST = (int, int)  # a number that the answer repeats, and an order or 0
_ANSWER = (int, bytes)  # that number, and a `Report` as JSON
_MAX_ANSWER_BYTES = 16 * 2**20
_RESEND_S = 0.05


def serve_status(hub: Hub, member: Member, on_order: Callable[[], None]) -> None:
    """Report to the operator and to this host itself. Only the operator's orders count."""
    bundle = member.bundle
    socket = hub.socket(zmq.ROUTER)

    def answer(frames: list[zmq.Frame]) -> None:
        try:
            number, order = wire.unpack(frames[1].bytes if len(frames) == 2 else b"", _REQUEST)
            if order and sender_key(frames[1]) != bundle.site.operator_key:
                raise wire.Rejected("impostor")
        except wire.Rejected as rejected:
            member.inbox.dropped[rejected.args[0]] += 1
            return
        if member.inbox.order < order <= wire.MAX_TICK:
            member.inbox.order = order
            on_order()
        report = member.report().model_dump_json().encode()
        hub.send(socket, frames[0].bytes, wire.pack(number, report))

    admitted = {bundle.site.operator_key, bundle.keys.public}
    hub.listen(socket, member.post.own_endpoint(STATUS_PORT), admitted, member.inbox.dropped)
    hub.watch(socket, answer)


class Operator:
    """Reaches every agent with the operator's bundle, and a host's own with that host's."""

    def __init__(self, bundle: Bundle) -> None:
        posts = bundle.site.agent
        if bundle.site.holder != OPERATOR:
            posts = [posts[index] for index in bundle.own_agents()]
        reserve_descriptors(2 * len(posts))
        self._bundle = bundle
        self._hub = Hub(bundle.keys, len(posts))
        self._sockets = {}
        self._number = 0
        self._reports: dict[str, Report | None] = {}
        for post in posts:
            bundle.key_of(post, post.name)
            socket = self._sockets[post.name] = self._hub.socket(zmq.DEALER, _MAX_ANSWER_BYTES)
            self._hub.dial(socket, post.peer(STATUS_PORT))
            self._hub.watch(socket, partial(self._take, post.name))

    async def ask(self, timeout_s: float, order: int = 0) -> dict[str, Report | None]:
        """Each agent's report by name, or None for those that gave none in time."""
        self._number += 1
        self._reports = dict.fromkeys(self._sockets)
        unsent = set(self._sockets)
        deadline_s = time.monotonic() + timeout_s
        while None in self._reports.values() and time.monotonic() < deadline_s:
            request = wire.pack(self._number, order)
            unsent = {name for name in unsent if not self._hub.send(self._sockets[name], request)}
            await asyncio.sleep(_RESEND_S)
        return dict(self._reports)

    async def command(self, mode: Mode, timeout_s: float) -> dict[str, Report | None]:
        """Order `mode`, and return the report of each agent that confirmed it."""
        if self._bundle.site.holder != OPERATOR:
            raise InputError(f"{self._bundle.folder}: only the {OPERATOR} bundle gives orders")
        known = [report.order for report in (await self.ask(timeout_s)).values() if report]
        # The time outranks orders that only silent agents know; the known ones cover a bad clock.
        order = mode.order(max(max(known, default=0) // 4 + 1, time.time_ns() // 10**6))
        reports = await self.ask(timeout_s, order)
        return {name: r if r and r.order == order else None for name, r in reports.items()}

    def close(self) -> None:
        self._hub.close()

    def _take(self, name: str, frames: list[zmq.Frame]) -> None:
        with suppress(wire.Rejected, ValidationError):
            number, text = wire.unpack(frames[0].bytes, _ANSWER)
            if number == self._number:
                self._reports[name] = Report.model_validate_json(text)
