"""Our UDP sockets. A port that is taken is refused at once, and never shared."""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable

from plant_adapters.bacnet.names import DEFAULT_PORT, Bind
from plant_adapters.bacnet.network.frames import Endpoint
from plant_adapters.interface import UnavailableError

log = logging.getLogger(__package__)

_MAX_DATAGRAM = 2048
_BATCH = 64  # datagrams taken before the loop's other work gets its turn
_RECEIVE_BUFFER = 2**20  # a whole building answers a poll at once
# What can pass: an interface comes up late, or the last process has not gone yet.
_PASSING = {
    errno.EADDRINUSE: "another program has that port; choose another",
    errno.EADDRNOTAVAIL: "this host has no such address",
}


class UdpLink:
    """Hands each datagram and its sender to `receive`. Make it inside a running loop."""

    def __init__(self, own: Bind, receive: Callable[[bytes, Endpoint], None]) -> None:
        self._loop, self._deliver = asyncio.get_running_loop(), receive
        self._sockets = [_bound(own.host, own.port)]
        self.endpoint: Endpoint = self._sockets[0].getsockname()
        self.address = "{}:{}".format(*self.endpoint)
        # Devices listen on a known port, so a client on a passing one broadcasts to the usual.
        self.broadcast = (own.broadcast, own.port or DEFAULT_PORT) if own.broadcast else None
        try:
            if self.broadcast:
                self._sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                self._sockets.append(_bound(*self.broadcast, shared=True))
        except ValueError:
            self._sockets[0].close()
            raise
        for end in self._sockets:
            self._loop.add_reader(end, self._receive, end)

    def send(self, data: bytes, target: Endpoint) -> None:
        """As on the wire, what cannot be delivered is lost without a word."""
        try:
            self._sockets[0].sendto(data, target)
        except OSError as error:
            log.debug("cannot send to %s: %s", target, error)

    def close(self) -> None:
        for end in self._sockets:
            if end.fileno() >= 0:
                self._loop.remove_reader(end)
                end.close()

    def _receive(self, end: socket.socket) -> None:
        for _ in range(_BATCH):
            try:
                data, sender = end.recvfrom(_MAX_DATAGRAM)
            except OSError:
                return
            try:
                if sender != self.endpoint:
                    self._deliver(data, sender)
            except Exception as error:  # the decoders raise all kinds on a malformed datagram
                log.debug("dropped a datagram from %s: %r", sender, error)


def _bound(host: str, port: int, shared: bool = False) -> socket.socket:
    end = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, shared)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        end.setblocking(False)
        end.bind((host, port))
    except OSError as error:
        end.close()
        passing = _PASSING.get(error.errno or 0)
        kind = UnavailableError if passing else ValueError
        raise kind(f"bind: cannot listen on {host}:{port}: {passing or error.strerror}") from error
    return end
