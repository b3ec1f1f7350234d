"""A host's status ports: they say how each agent is, take orders, and trade them with other hosts.

Orders travel apart from the learners' messages, so neither another configuration nor a wrong clock
can stop them.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import zmq

from marl.runtime import wire
from marl.runtime.transport import Hub, Socket, sender_key
from marl.site.agent import SiteAgent
from marl.site.bundle import STATUS_PORT, Bundle
from marl.site.health import SILENT_TICKS
from marl.site.host_orders import HostOrders
from marl.site.orders import MAX_ORDER_BYTES, MODES, Mode, Order, SignedOrder
from marl.site.store import log

POLL = (int, int)  # a number that the answer repeats; 0, or an order as release 0.1.0 numbered it
ANSWER = (int, bytes)  # that number, and an `AgentStatus` as JSON
# Both ways: the digest of the sender's orders, whether it is done asking, and the orders
# themselves unless the other side is known to have them.
EXCHANGE = (bytes, bool, tuple)
MAX_MESSAGE_BYTES = 4 * MAX_ORDER_BYTES

_EXCHANGE_S, _WHILE_ASKING_S = 1.0, 0.05
_GRACE_S = 1.0  # for a neighbour that has just started too, to hear from its own neighbours
_LEAST_ASKING_S = 10.0  # as long as a connection may take; and at least `SILENT_TICKS` steps


class ControlPorts:
    """Serves the status port of each of `agents`, and dials those of their neighbours."""

    def __init__(
        self, hub: Hub, bundle: Bundle, agents: Sequence[SiteAgent], orders: HostOrders
    ) -> None:
        self._hub, self._site, self._orders = hub, bundle.site, orders
        self._own_key = agents[0].config.key
        self._dropped = agents[0].inbox.dropped  # of answers, which belong to no one agent
        configs, own = bundle.site.agent, {agent.index for agent in agents}
        # Any listed host may bring an order, since neighbours change from one bundle to the next.
        admitted = {bundle.site.operator_key, *(config.key for config in configs if config.key)}
        for agent in agents:
            socket = hub.socket(zmq.ROUTER, MAX_MESSAGE_BYTES)
            endpoint = agent.config.own_endpoint(STATUS_PORT)
            hub.listen(socket, endpoint, admitted, agent.inbox.dropped)
            hub.watch(socket, partial(self._serve, socket, agent))
        self._digests: dict[Socket, bytes | None] = {}  # of each neighbour, as it last said
        for index in sorted({peer for agent in agents for peer in agent.config.peers} - own):
            socket = hub.socket(zmq.DEALER, MAX_MESSAGE_BYTES)
            hub.dial(socket, configs[index].peer(STATUS_PORT))
            hub.watch(socket, partial(self._hear_answer, socket))
            self._digests[socket] = None
        step_s = 0.0 if bundle.site.plant else bundle.site.dt_s or 0.0
        self._ask_until_s = time.monotonic() + max(_LEAST_ASKING_S, SILENT_TICKS * step_s)
        self._answered = False
        orders.asking = bool(self._digests)
        orders.on_news.append(self._offer)

    async def run(self) -> None:
        """Ask until there is an answer or no hope of one, and then keep the neighbours in step."""
        while self._orders.asking:
            self._offer()
            await asyncio.sleep(_WHILE_ASKING_S)
            self._orders.asking = time.monotonic() < self._ask_until_s
            if not (self._orders.asking or self._answered):
                log("warning", "no_answer", "no neighbour answered; the stored orders stand")
        while True:
            self._offer()
            await asyncio.sleep(_EXCHANGE_S)

    def _offer(self) -> None:
        for socket, digest in self._digests.items():
            self._hub.send(socket, self._exchange_for(digest))

    def _exchange_for(self, digest: bytes | None) -> bytes:
        book = self._orders.book
        orders = () if digest in (None, book.digest) else book.signed()
        return wire.pack(book.digest, not self._orders.asking, orders)

    def _serve(self, socket: Socket, agent: SiteAgent, frames: list[zmq.Frame]) -> None:
        data, key = frames[1].bytes if len(frames) == 2 else b"", sender_key(frames[-1])
        is_operator, dropped = key == self._site.operator_key, agent.inbox.dropped
        try:
            if poll := _unpacked(data, POLL):
                answer = self._answer_poll(agent, key, *poll)
            else:
                digest, _, orders = wire.unpack(data, EXCHANGE)
                self._take(orders, dropped, direct=is_operator)
                answer = b"" if is_operator else self._exchange_for(digest)
        except wire.Rejected as rejected:
            dropped[rejected.args[0]] += 1
            return
        if answer:
            self._hub.send(socket, frames[0].bytes, answer)

    def _answer_poll(self, agent: SiteAgent, key: str, number: int, order: int) -> bytes:
        if key != self._site.operator_key and (order or key != self._own_key):
            raise wire.Rejected("impostor")
        if 0 < order < wire.MAX_TICK - 4:  # from an operator who has not upgraded yet
            action = next(action for action, mode in MODES.items() if mode is Mode.of(order))
            given = SignedOrder.unsigned(Order(action=action, serial=order // 4))
            self._orders.take([given], direct=True)
        return wire.pack(number, agent.status().model_dump_json().encode())

    def _hear_answer(self, socket: Socket, frames: list[zmq.Frame]) -> None:
        if answer := _unpacked(frames[0].bytes, EXCHANGE):
            digest, is_done_asking, orders = answer
            self._take(orders, self._dropped, direct=False)
            is_news = self._digests[socket] != digest
            self._digests[socket], self._answered = digest, True
            if is_news and digest != self._orders.book.digest:
                self._hub.send(socket, self._exchange_for(digest))
            grace_s = 0.0 if is_done_asking else _GRACE_S
            self._ask_until_s = min(self._ask_until_s, time.monotonic() + grace_s)

    def _take(self, orders: tuple[object, ...], dropped: Counter[str], *, direct: bool) -> None:
        known, genuine = set(self._orders.book.signed()) if not direct else set(), []
        for data in orders:
            try:
                if not (isinstance(data, bytes) and data in known):
                    genuine.append(self._checked(SignedOrder.parse(data), direct))
            except wire.Rejected as rejected:
                dropped[rejected.args[0]] += 1
        if genuine:
            self._orders.take(genuine, direct=direct)

    def _checked(self, signed: SignedOrder, direct: bool) -> SignedOrder:
        """A bundle of format 1 has no key to check with. It takes a pause on trust, and no more."""
        key = self._site.order_key
        if not (direct or (signed.is_signed_by(key) if key else signed.order.action == "pause")):
            raise wire.Rejected("forged" if key else "unchecked")
        return signed


def _unpacked(data: bytes, types: tuple[type, ...]) -> tuple[Any, ...] | None:
    with suppress(wire.Rejected):
        return wire.unpack(data, types)
    return None
