"""The operator's line to each agent: ask how it is, and give it an order."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import zmq
from pydantic import ValidationError

from marl.errors import InputError
from marl.files import write_atomic
from marl.runtime import wire
from marl.runtime.transport import SOCKETS_PER_DIALLER, Hub, reserve_descriptors
from marl.site.bundle import OPERATOR, STATUS_PORT, Bundle
from marl.site.control import ANSWER, MAX_MESSAGE_BYTES
from marl.site.orders import MAX_ORDER_BYTES, MAX_SERIAL, Order, SignedOrder
from marl.site.status import AgentStatus

Statuses = dict[str, AgentStatus | None]  # by name; None for an agent that gave no answer

_ROUND_S = 0.05
_LOST_S = 1.0  # after which a question is put again
_SERIAL_FILE = "last-order"  # in the operator's bundle


class Delivery(NamedTuple):
    """What became of an order."""

    confirmed: list[str]  # the zones that have it on disk, and follow it
    unconfirmed: dict[str, str]  # why the others do not
    is_held: bool  # by some host, which will pass it on


class Operator:
    """Reaches every agent with the operator's bundle, and a host's own with that host's."""

    def __init__(self, bundle: Bundle) -> None:
        configs = bundle.site.agent
        if bundle.site.holder != OPERATOR:
            configs = [configs[index] for index in bundle.own_agents()]
        reserve_descriptors((SOCKETS_PER_DIALLER + 1) * len(configs))
        self._bundle = bundle
        self._hub = Hub(bundle.keys, len(configs))
        self._sockets = {}
        self._key_of = {config.name: bundle.key_of(config, config.name) for config in configs}
        self._number = 0  # of the current inquiry
        self._statuses: Statuses = {}
        self._asked_s: dict[str, float] = {}  # when each open question was put
        self._answers: dict[str, AgentStatus] = {}  # since the last round, by the port that gave it
        for config in configs:
            socket = self._sockets[config.name] = self._hub.socket(zmq.DEALER, MAX_MESSAGE_BYTES)
            self._hub.dial(socket, config.peer(STATUS_PORT))
            self._hub.watch(socket, partial(self._take, config.name))

    async def ask(self, timeout_s: float) -> Statuses:
        """Each agent's status, if it gives one in time."""

        def silent() -> list[str]:
            return [name for name, status in self._statuses.items() if status is None]

        await self._inquire(timeout_s, silent)
        return dict(self._statuses)

    async def give(self, order: Order, timeout_s: float) -> Delivery:
        """Sign `order` and offer it to every host, until its zones confirm it or the time is up."""
        if self._bundle.site.holder != OPERATOR:
            raise InputError(f"{self._bundle.folder}: only the {OPERATOR} bundle gives orders")
        zones = [name for name in self._sockets if name in order.zones or not order.zones]
        signed: SignedOrder | None = None

        def offer() -> list[str]:
            """Hand the order to those that have just answered, and say whom to ask again."""
            nonlocal signed
            newest = max((status.newest_order for status in self._answers.values()), default=-1)
            newest = min(newest, MAX_SERIAL // 2)  # so that no host can claim the last one
            if newest > (signed.order.serial if signed else -1):
                signed = self._signed(order, newest)
            if signed is None:
                return list(self._sockets)
            self._hand_over(signed)
            waiting = [name for name in self._sockets if not self._has(name, signed.order)]
            return waiting if set(waiting) & set(zones) else []

        await self._inquire(timeout_s, offer)
        given = signed.order if signed else order
        confirmed = [name for name in zones if signed and self._has(name, given)]
        done, answered = set(confirmed), [s for s in self._statuses.values() if s]
        return Delivery(
            confirmed,
            {name: _obstacle(self._statuses[name], given) for name in zones if name not in done},
            any(status.newest_order == given.serial for status in answered),
        )

    def close(self) -> None:
        self._hub.close()

    async def _inquire(self, timeout_s: float, whom: Callable[[], list[str]]) -> None:
        """Ask those whom `whom` names, round after round, until it names nobody."""
        self._number += 1
        self._statuses, self._asked_s, self._answers = dict.fromkeys(self._sockets), {}, {}
        deadline_s = time.monotonic() + timeout_s
        while (names := whom()) and (now_s := time.monotonic()) < deadline_s:
            self._answers = {}
            for name in names:
                is_due = name not in self._asked_s or now_s > self._asked_s[name] + _LOST_S
                if is_due and self._hub.send(self._sockets[name], wire.pack(self._number, 0)):
                    self._asked_s[name] = now_s
            await asyncio.sleep(_ROUND_S)

    def _take(self, port: str, frames: list[zmq.Frame]) -> None:
        with suppress(wire.Rejected, ValidationError):
            number, text = wire.unpack(frames[0].bytes, ANSWER)
            if number == self._number:
                status = self._answers[port] = AgentStatus.model_validate_json(text)
                self._asked_s.pop(port, None)
                # An older bundle may put an agent on another's port, but only on its own host.
                if self._key_of.get(status.name) == self._key_of[port]:
                    self._statuses[status.name] = status

    def _signed(self, order: Order, newest: int) -> SignedOrder:
        """`order`, under a serial above all that may be in force anywhere.

        The agents that answered know of most, this bundle's record of the rest unless another copy
        of the bundle gave them, and the time outranks those unless a clock was wrong.
        """
        assert self._bundle.keys
        path, now_ms = self._bundle.folder / _SERIAL_FILE, int(1000 * time.time())
        with suppress(OSError, ValueError):
            newest = max(newest, int(path.read_text()))
        serial = max(now_ms, newest + 1 + now_ms % 1000)  # so that two copies hardly ever tie
        if serial > MAX_SERIAL:
            raise InputError(f"{path}: an order's serial is out of range; delete this file")
        given = order.model_copy(update={"serial": serial, "time_s": now_ms / 1000})
        signed = SignedOrder.sign(given, self._bundle.keys.secret)
        if len(signed.data) > MAX_ORDER_BYTES:
            limit = f"{MAX_ORDER_BYTES // 2**20} MB"
            raise InputError(f"the order is larger than the limit of {limit}; name fewer zones")
        with suppress(OSError):  # a bundle may be mounted read-only
            write_atomic(path, f"{serial}\n")
        return signed

    def _hand_over(self, signed: SignedOrder) -> None:
        """To each host once a round, since an order may be large."""
        order, told = signed.order, set()
        for port, status in self._answers.items():
            if status.version == 1:  # release 0.1.0, whose agents each take a mode for the site
                if order.topic == "mode" and not order.zones:
                    self._hub.send(self._sockets[port], wire.pack(0, order.number))
            elif status.host not in told and not self._confirms(status, order):
                told.add(status.host)
                self._hub.send(self._sockets[port], wire.pack(b"", True, [signed.data]))

    def _has(self, name: str, order: Order) -> bool:
        status = self._statuses[name]
        return status is not None and self._confirms(status, order)

    def _confirms(self, status: AgentStatus, order: Order) -> bool:
        """An agent that the order does not concern need only have heard it."""
        if order.zones and status.name not in order.zones:
            return status.version == 1 or status.newest_order == order.serial
        if order.topic == "mode":
            return status.order == order.number
        return status.confirmed.get(order.topic) == order.serial


def _obstacle(status: AgentStatus | None, order: Order) -> str:
    if status is None:
        return "no answer"
    if status.version == 1 and (order.zones or order.topic != "mode"):
        return "its host runs release 0.1.0, which takes no such order"
    if status.newest_order < order.serial:
        return "it has not taken the order yet"
    return status.order_error or "it has the order, and is still storing it or ending a write"
