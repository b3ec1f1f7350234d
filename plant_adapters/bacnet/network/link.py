"""UDP sockets under bacpypes3's layers.

Left to itself, bacpypes3 waits for ever on a taken port, shares a port with a second instance, and
turns back whatever is sent to 127.x on its own port number. So the sockets are ours.
"""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bacpypes3.comm import Client, Server, bind
from bacpypes3.ipv4.bvll import BVLLCodec
from bacpypes3.netservice import NetworkServiceAccessPoint, NetworkServiceElement
from bacpypes3.pdu import PDU, Address, IPv4Address, LocalBroadcast

from plant_adapters.bacnet.names import DEFAULT_PORT, Bind

log = logging.getLogger(__package__)

_MAX_DATAGRAM = 2048
_BATCH = 64  # datagrams taken before the loop's other work gets its turn
_RECEIVE_BUFFER = 2**20  # a whole building answers a poll at once

_station = lru_cache(4096)(IPv4Address)  # slow to make


class UdpLink(Server):  # type: ignore[misc]
    """The layers from `application` down: network, a BVLL `layer` such as `BIPNormal`, and UDP."""

    def __init__(self, own: Bind, layer: Any, application: Client) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sockets = [_bound(own.host, own.port)]
        self._own = self._sockets[0].getsockname()
        self.address = f"{self._own[0]}:{self._own[1]}"
        station = IPv4Address(self._own)
        # Devices listen on a known port, so a client on a passing one broadcasts to the usual.
        self._broadcast = (own.broadcast, own.port or DEFAULT_PORT) if own.broadcast else None
        try:
            if self._broadcast:
                self._sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                self._sockets.append(_bound(*self._broadcast, shared=True))
        except ValueError:
            self._sockets[0].close()
            raise
        # Whether the next datagram, in or out, gets through. An emulated device loses some.
        self.passes: Callable[[], bool] = lambda: True
        self.routing, self.finder = NetworkServiceAccessPoint(), NetworkServiceElement()
        bind(self.finder, self.routing)
        bind(application, self.routing)
        self.routing.bind(layer, address=station)
        bind(layer, BVLLCodec(), self)
        for end, destination in zip(self._sockets, (station, LocalBroadcast()), strict=False):
            self._loop.add_reader(end, self._receive, end, destination)

    async def indication(self, pdu: PDU) -> None:
        """Send. As on the wire, what cannot be delivered is lost without a word."""
        if pdu.pduDestination.addrType == Address.localBroadcastAddr:
            target = self._broadcast
        else:
            station = pdu.pduDestination.addrAddr
            target = socket.inet_ntoa(station[:4]), int.from_bytes(station[4:])
        try:
            if target and self.passes():
                self._sockets[0].sendto(pdu.pduData, target)
        except OSError as error:
            log.debug("cannot send to %s: %s", target, error)

    def close(self) -> None:
        for end in self._sockets:
            if end.fileno() >= 0:
                self._loop.remove_reader(end)
                end.close()

    def _receive(self, end: socket.socket, destination: Address) -> None:
        for _ in range(_BATCH):
            try:
                data, sender = end.recvfrom(_MAX_DATAGRAM)
            except OSError:
                return
            if sender != self._own and self.passes():
                pdu = PDU(data, source=_station(sender), destination=destination)
                task = self._loop.create_task(self._deliver(pdu))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def _deliver(self, pdu: PDU) -> None:
        try:
            await self.response(pdu)
        except Exception as error:  # the decoders raise all kinds on a malformed datagram
            log.debug("dropped a datagram from %s: %r", pdu.pduSource, error)


def _bound(host: str, port: int, shared: bool = False) -> socket.socket:
    end = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, shared)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        end.setblocking(False)
        end.bind((host, port))
    except OSError as error:
        end.close()
        cause = {
            errno.EADDRINUSE: "another program has that port; choose another",
            errno.EADDRNOTAVAIL: "this host has no such address",
        }.get(error.errno or 0, error.strerror)
        raise ValueError(f"bind: cannot listen on {host}:{port}: {cause}") from error
    return end
