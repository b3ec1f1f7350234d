"""Outgoing connections that outlast what libzmq's own do not.

libzmq looks names up on its one I/O thread, so one silent name server delays every link. And it
never dials again after a protocol error, as when another program held the port for a moment. So
names are looked up here, on threads, and every connection that ends is dialled afresh.
"""

import asyncio
import ipaddress
import socket as net
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import zmq
from zmq.utils.monitor import parse_monitor_message

_REDIAL_S = 0.1  # as libzmq's own pause
_LOOK_AGAIN_S = 1.0  # for a name that has no address, or nobody at its address


class Peer(NamedTuple):
    """Where a socket listens, and its owner's public key."""

    endpoint: str
    key: str | None = None


def is_ip(address: str) -> bool:
    try:
        ipaddress.ip_address(address.strip("[]"))
    except ValueError:
        return False
    return True


class Resolver:
    """The last known IPv4 address of each name. Asking never waits."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        self._lookups: dict[str, threading.Thread] = {}

    def look_up(self, name: str) -> None:
        """Refresh `name` on a thread, which cannot hold up the process's exit."""

        def work() -> None:
            with suppress(OSError, UnicodeError):
                self._known[name] = str(net.getaddrinfo(name, None, net.AF_INET)[0][4][0])

        if name not in self._lookups or not self._lookups[name].is_alive():
            self._lookups[name] = threading.Thread(target=work, name="resolver", daemon=True)
            self._lookups[name].start()

    def address(self, name: str) -> str | None:
        return self._known.get(name)


class Dialler:
    """Keeps one CURVE socket connected to its peers. Give `on_event` what `monitor` receives."""

    def __init__(
        self, socket: zmq.Socket[bytes], resolver: Resolver, drain: Callable[..., None]
    ) -> None:
        self.monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED)
        self._socket, self._resolver, self._drain = socket, resolver, drain
        self._loop = asyncio.get_running_loop()
        self._dialled: dict[str, Peer] = {}  # by numeric endpoint

    def dial(self, peer: Peer, waited_s: float = 0.0) -> None:
        if self._socket.closed:
            return
        host, port = _split(peer.endpoint)
        if is_ip(host):
            address = ipaddress.ip_address(host.strip("[]"))
            numeric = f"[{address}]" if address.version == 6 else str(address)
        else:
            self._resolver.look_up(host)
            numeric = self._resolver.address(host) or ""
        if not numeric:
            pause_s = min(2 * waited_s + 0.01, _LOOK_AGAIN_S)
            self._loop.call_later(pause_s, self.dial, peer, pause_s)
            return
        # An ended connection must be dropped before a new one is made: libzmq tells them apart
        # by their place in memory, which the new one may take.
        self._drain(self.monitor)
        assert peer.key
        self._socket.curve_serverkey = peer.key.encode()
        self._socket.ipv6 = "[" in numeric
        self._dialled[f"tcp://{numeric}:{port}"] = peer
        self._socket.connect(f"tcp://{numeric}:{port}")

    def on_event(self, frames: list[zmq.Frame]) -> None:
        event = parse_monitor_message([frame.bytes for frame in frames])
        endpoint = event["endpoint"].decode()
        peer, ended = self._dialled.get(endpoint), event["event"] == zmq.EVENT_DISCONNECTED
        # libzmq retries a refused address by itself, but a name may have moved to another.
        if peer and (ended or not is_ip(_split(peer.endpoint)[0])):
            del self._dialled[endpoint]
            self._drain(self._socket)
            with suppress(zmq.ZMQError):
                self._socket.disconnect(endpoint)
            self._loop.call_later(_REDIAL_S if ended else _LOOK_AGAIN_S, self.dial, peer)


def _split(endpoint: str) -> tuple[str, str]:
    host, _, port = endpoint.removeprefix("tcp://").rpartition(":")
    return host, port
