"""ZeroMQ sockets inside an asyncio loop, with CURVE that fails closed.

Sockets are plain ones, watched with `add_reader`, which costs a fraction of `zmq.asyncio`. No send
blocks: what a peer cannot take is dropped.
"""

import asyncio
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import zmq
from zmq.utils import z85

from marl.errors import RunError
from marl.runtime.dialling import Dialler, Resolver
from marl.runtime.dialling import Peer as Peer
from marl.runtime.inbox import Inbox

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"
_BATCH = 64  # messages per turn of the loop, so that a flood cannot starve the control step
_QUEUE = 128  # messages per peer; older ones would be stale by the time they arrived
_DEAD_MS = 10_000  # silence after which a connection is given up and dialled afresh
_SPARE_DESCRIPTORS = 64
SOCKETS_PER_DIALLER = 3  # itself, and the two ends of the line on which it tells of its connections
_SPIN_S = 3e-4  # going to sleep and waking costs more than a message's trip within a machine
# Plain integers: pyzmq's enums cost more than the calls that take them.
_NOBLOCK, _EVENTS, _POLLIN = int(zmq.NOBLOCK), int(zmq.EVENTS), int(zmq.POLLIN)

Socket = zmq.Socket[bytes]
Handler = Callable[[list[zmq.Frame]], None]


class Keys(NamedTuple):
    """A CURVE key pair, as Z85 text."""

    public: str
    secret: str

    @classmethod
    def generate(cls) -> Self:
        return cls(*(key.decode() for key in zmq.curve_keypair()))


def reserve_descriptors(count: int) -> None:
    """Raise the process's limit on open files to fit `count` more, or raise `RunError`."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = count + _SPARE_DESCRIPTORS
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise RunError(
            f"these agents' sockets need {needed} open files and the limit is {hard}: "
            "raise it with `ulimit -n`, or simulate with the virtual or batch engine"
        )
    if soft != resource.RLIM_INFINITY and 2 * needed > soft:
        wanted = 2 * needed if hard == resource.RLIM_INFINITY else min(2 * needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def sender_key(frame: zmq.Frame) -> str:
    """The key that authenticated a frame of a `Hub.listen` socket. No sender can choose it."""
    return str(frame.get(b"User-Id"))


def _frames(socket: Socket) -> list[zmq.Frame]:
    frames = [socket.recv(0, False)]
    while frames[-1].more:
        frames.append(socket.recv(0, False))
    return frames


class Hub:
    """A ZeroMQ context and its sockets, on the running loop.

    With `keys`, every socket uses CURVE. Without, sockets reach only this process.
    """

    def __init__(self, keys: Keys | None = None, sockets: int = 1024) -> None:
        self.keys = keys
        self._loop = asyncio.get_running_loop()
        self._context = zmq.Context()
        most = (SOCKETS_PER_DIALLER if keys else 1) * sockets + 16
        self._context.set(zmq.MAX_SOCKETS, min(most, self._context.get(zmq.SOCKET_LIMIT)))
        self._resolver = Resolver()
        self._diallers: dict[Socket, Dialler] = {}
        self._sockets: list[Socket] = []
        self._handlers: dict[Socket, Handler] = {}
        self._admitted: list[tuple[Collection[str], Counter[str]]] = []
        if keys:
            self._zap = self.socket(zmq.REP)
            self._zap.bind(_ZAP_ENDPOINT)
            self.watch(self._zap, self._authenticate)

    def socket(self, kind: int, max_bytes: int = 1 << 16) -> Socket:
        """A new socket, which cuts the connection of a peer that sends a larger frame."""
        try:
            socket = self._context.socket(kind)
        except zmq.ZMQError as error:
            raise RunError(f"cannot open a socket: {error.strerror}; see `ulimit -n`") from error
        self._sockets.append(socket)
        socket.linger = 0
        socket.maxmsgsize = max_bytes
        socket.sndhwm = socket.rcvhwm = _QUEUE
        socket.tcp_maxrt = socket.handshake_ivl = _DEAD_MS
        socket.connect_timeout = _DEAD_MS // 5
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = _DEAD_MS // 1000
        return socket

    def listen(
        self, socket: Socket, endpoint: str, admitted: Collection[str], dropped: Counter[str]
    ) -> str:
        """Bind for the holders of the `admitted` public keys alone, and return the endpoint.

        Each handshake with another key is counted in `dropped`.
        """
        if self._secured(endpoint):
            assert self.keys
            socket.curve_server = True
            socket.curve_secretkey = self.keys.secret.encode()
            # Without these two, CURVE lets everyone in whenever no authenticator runs.
            socket.zap_domain = str(len(self._admitted)).encode()
            socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)
            self._admitted.append((admitted, dropped))
        socket.ipv6 = "[" in endpoint
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            raise RunError(
                f"cannot listen on {endpoint}: {zmq.strerror(error.errno or 0)}"
            ) from error
        return socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def dial(self, socket: Socket, peer: Peer) -> None:
        """Connect, now or whenever the holder of `peer.key` comes up there."""
        if not self._secured(peer.endpoint):
            socket.connect(peer.endpoint)
            return
        if socket not in self._diallers:
            assert self.keys
            socket.curve_publickey = self.keys.public.encode()
            socket.curve_secretkey = self.keys.secret.encode()
            socket.immediate = True  # queue nothing for a peer that is not there
            dialler = self._diallers[socket] = Dialler(socket, self._resolver, self.drain)
            self._sockets.append(dialler.monitor)
            self.watch(dialler.monitor, dialler.on_event)
        self._diallers[socket].dial(peer)

    def watch(self, socket: Socket, handler: Handler) -> None:
        """Call `handler` with the frames of each message that `socket` receives."""
        self._handlers[socket] = handler
        self._loop.add_reader(socket.fileno(), self.drain, socket)
        self._loop.call_soon(self.drain, socket)

    def unwatch(self, socket: Socket) -> None:
        if self._handlers.pop(socket, None):
            self._loop.remove_reader(socket.fileno())

    def send(self, socket: Socket, *frames: bytes) -> bool:
        """Send on a watched socket. If no peer can take the message, drop it and return False."""
        # The descriptor is edge-triggered, and a send may swallow the edge.
        self._loop.call_soon(self.drain, socket)
        try:
            socket.send_multipart(frames, _NOBLOCK)
        except zmq.Again:
            return False
        return True

    def close(self) -> None:
        for socket in self._diallers:
            socket.monitor(None, 0)  # or the I/O thread would wait for its last events to be read
        for socket in self._sockets:
            self.unwatch(socket)
            socket.close()
        self._context.term()

    def _secured(self, endpoint: str) -> bool:
        if not self.keys and not endpoint.startswith("inproc://"):
            raise ValueError(f"{endpoint} leaves this process, so it needs keys")
        return self.keys is not None

    def drain(self, socket: Socket) -> None:
        """Handle what a watched socket holds now."""
        handler = self._handlers.get(socket)
        if handler is None:
            return
        for _ in range(_BATCH):
            if not socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                return
            handler(_frames(socket))
        self._loop.call_soon(self.drain, socket)

    def _authenticate(self, frames: list[zmq.Frame]) -> None:
        """Answer one handshake's ZAP request (ZeroMQ RFC 27)."""
        version, request, domain, _, _, mechanism, *credentials = (f.bytes for f in frames)
        admitted, dropped = self._admitted[int(domain)]
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        if key.decode() in admitted:
            self.send(self._zap, version, request, b"200", b"", key, b"")
        else:
            dropped["unlisted_key"] += 1
            # "Not now" and not "never": after a 400 the peer would not dial again, even once a
            # new bundle here lists its key.
            self.send(self._zap, version, request, b"300", b"", b"", b"")


class NeighbourSockets:
    """One agent's sockets: one on which it listens, and one that dials each of its neighbours.

    The receiver listens because only the listening side of CURVE learns who the other is.
    """

    def __init__(
        self,
        hub: Hub,
        endpoint: str,
        admitted: Collection[str],
        inbox: Inbox,
        deliver: Callable[[bytes, str | None], None],
    ) -> None:
        self._hub = hub
        self._inbox = inbox
        self._deliver = deliver
        self._complete: asyncio.Event | None = None
        # Frames up to this far past the limit are counted as oversize; larger ones cut the line.
        self._incoming = incoming = hub.socket(zmq.SUB, inbox.max_bytes + (1 << 20))
        incoming.subscribe(b"")
        self.endpoint = hub.listen(incoming, endpoint, admitted, inbox.dropped)
        hub.watch(incoming, self._receive)
        self._outgoing = hub.socket(zmq.PUB)

    def dial(self, neighbours: Iterable[Peer]) -> None:
        for neighbour in neighbours:
            self._hub.dial(self._outgoing, neighbour)

    def send(self, data: bytes) -> None:
        """Offer `data` to every neighbour that is connected."""
        self._outgoing.send(data, _NOBLOCK)

    async def stragglers(self, timeout_s: float) -> None:
        """Give live neighbours up to `timeout_s` more, for steps shorter than a message's trip."""
        spin_until_s = time.perf_counter() + _SPIN_S
        while self._inbox.expects_more() and time.perf_counter() < spin_until_s:
            os.sched_yield()  # to ZeroMQ's I/O thread, if it shares this core
            self._hub.drain(self._incoming)
        if self._inbox.expects_more():
            self._complete = asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._complete.wait()
            self._complete = None

    def pull_only(self, timeout_s: float) -> None:
        """Deliver through `pull` from now on, which is cheaper when what will come is known."""
        self._hub.unwatch(self._incoming)
        self._incoming.rcvtimeo = round(1000 * timeout_s)

    def pull(self) -> None:
        """Block for one message and deliver it, or raise `TimeoutError`."""
        try:
            self._receive(_frames(self._incoming))
        except zmq.Again as error:
            raise TimeoutError from error

    def _receive(self, frames: list[zmq.Frame]) -> None:
        data = frames[0].bytes if len(frames) == 1 else b""
        self._deliver(data, sender_key(frames[0]) if self._hub.keys else None)
        if self._complete and not self._inbox.expects_more():
            self._complete.set()
