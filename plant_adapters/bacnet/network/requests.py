"""Requests and their answers, each with a deadline.

bacpypes3's transaction layer goes on resending a write after its caller has given up, and can so
undo a later release. Here a request is only ever sent by the coroutine that waits for its answer.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from bacpypes3 import apdu
from bacpypes3.pdu import PDU

from plant_adapters.bacnet.names import parse_address
from plant_adapters.bacnet.network.frames import Station
from plant_adapters.bacnet.network.pacing import Pacer, Standing
from plant_adapters.bacnet.network.routing import NetworkAccess, Routing

_CONFIRMED, _UP_TO_1476_BYTES = 0, 5  # the first two bytes of a request for one unsegmented answer
_ACKS = (apdu.SimpleAckPDU, apdu.ComplexAckPDU, apdu.ErrorPDU)
# Requests to one station that follow so closely keep its place in a trunk's queue, up to this many.
# A write then comes right after its check, and a release that runs out of time has finished zones.
_FOLLOWING_S, _MAX_FOLLOWING = 0.5, 16


class SilenceError(Exception):
    """A device gave no usable answer in time."""


@dataclass
class _Peer:
    pacer: Pacer | None
    standing: Standing = Standing.UNKNOWN
    # A late answer to the last process must not pass for one to us.
    invoke_id: int = field(default_factory=lambda: random.randrange(256))
    waiting: dict[int, tuple[int, asyncio.Future[apdu.APDU]]] = field(default_factory=dict)
    answered_s: float = -math.inf
    since_s: float = -math.inf  # when its present run of requests began
    following: int = 0

    def place(self) -> float:
        """The time by which its next request is ranked."""
        now_s, self.following = time.monotonic(), self.following + 1
        if now_s > self.answered_s + _FOLLOWING_S or self.following > _MAX_FOLLOWING:
            self.since_s, self.following = now_s, 0
        return self.since_s


class Requests:
    """Tells `announce` the address and instance in each I-Am. Make it inside a running loop."""

    def __init__(self, access: NetworkAccess, announce: Callable[[str, int], None]) -> None:
        self._access, self._announce = access, announce
        self._peers: dict[Station, _Peer] = {}
        self._pacers: dict[int, Pacer] = {}
        self.routing = Routing(access, self._receive)

    async def ask(
        self,
        station: Station,
        service: int,
        body: bytes,
        tries: int,
        before_each: Callable[[], Awaitable[None]] | None = None,
    ) -> apdu.APDU:
        """The answer to any of the tries, however late. Otherwise `SilenceError`."""
        if not await self.routing.reaches(station.network):
            raise SilenceError(
                f"{station} is on network {station.network}, for which no router answers"
            )
        peer, began_s = self._peer(station), time.monotonic()
        while (invoke_id := (peer.invoke_id + 1) % 256) in peer.waiting:
            peer.invoke_id = invoke_id
        peer.invoke_id = invoke_id
        request = bytes([_CONFIRMED, _UP_TO_1476_BYTES, invoke_id, service]) + body
        answer = asyncio.get_running_loop().create_future()
        peer.waiting[invoke_id] = service, answer
        try:
            for attempt in range(tries):
                if before_each:
                    await before_each()
                if peer.pacer:
                    await self._try_in_turn(peer.pacer, station, request, answer, attempt)
                elif not answer.done():
                    self.routing.send(request, station, expects_reply=True)
                    await asyncio.wait([answer], timeout=self._wait_s(service, tries - attempt))
                peer.standing = Standing.ANSWERED if answer.done() else Standing.SILENT
                if answer.done():
                    peer.answered_s = time.monotonic()
                    return answer.result()
        finally:
            del peer.waiting[invoke_id]
        if station.network:
            self.routing.doubt(station.network, began_s)
        raise SilenceError(f"{station} does not answer")

    def _wait_s(self, service: int, tries_left: int) -> float:
        # A write is not sent again early, since each one that arrives may wear the device.
        if tries_left == 1 or service == apdu.ConfirmedServiceChoice.writeProperty:
            return self._access.timeout_s
        return min(self._access.reread_s, self._access.timeout_s)

    async def _try_in_turn(
        self,
        pacer: Pacer,
        station: Station,
        request: bytes,
        answer: asyncio.Future[apdu.APDU],
        attempt: int,
    ) -> None:
        timeout_s, standing = self._access.timeout_s, self._peers[station].standing
        if attempt:  # hosts that have overrun a router together must not do so again
            await asyncio.wait([answer], timeout=random.uniform(0, timeout_s))
        await pacer.enter(standing, self._peers[station].place())
        try:
            if answer.done():
                return
            sent_s = time.monotonic()
            self.routing.send(request, station, expects_reply=True)
            await pacer.wait(answer, sent_s)
        finally:
            pacer.leave(standing)
        await pacer.wait(answer, sent_s, timeout_s)
        if answer.done() and not attempt:
            pacer.note(time.monotonic() - sent_s)

    def _peer(self, station: Station) -> _Peer:
        if station not in self._peers:
            pacer = None
            if station.network:
                pacer = self._pacers.setdefault(station.network, Pacer(self._access.timeout_s))
            self._peers[station] = _Peer(pacer)
        return self._peers[station]

    def _receive(self, data: bytes, source: Station) -> None:
        message = apdu.APDU.decode(PDU(data))
        if isinstance(message, apdu.UnconfirmedRequestPDU):
            if message.apduService == apdu.UnconfirmedServiceChoice.iAm:
                instance = apdu.APCISequence.decode(message).iAmDeviceIdentifier[1]
                self._announce(parse_address(str(source)), instance)
        elif (peer := self._peers.get(source)) and message.apduInvokeID in peer.waiting:
            service, answer = peer.waiting[message.apduInvokeID]
            is_ack = isinstance(message, _ACKS) and message.apduService == service
            if not answer.done() and (
                is_ack or isinstance(message, apdu.RejectPDU | apdu.AbortPDU)
            ):
                answer.set_result(message)
