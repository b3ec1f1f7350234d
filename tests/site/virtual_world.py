"""Time, disks and a network between hosts, all simulated, for the product's own code to run on.

A callback belongs to the `Process` in whose context it was scheduled, and sees that machine's clock
and disk. UDP stays real: on loopback a datagram has arrived by the time that it is sent.
"""

import asyncio
import contextvars
import errno
import os
import selectors
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from marl.errors import RunError

START_S = 1_900_000_000.0
CURRENT = contextvars.ContextVar("process", default=None)


@dataclass(eq=False)
class Machine:
    name: str
    skew_s: float = 0.0
    disk: str = "free"  # "full" takes only empty files, and "no inodes" not even those
    side: int = 0  # of a partition


@dataclass(eq=False)
class Process:
    """One that was killed goes on to unwind, but nothing that it does has any effect."""

    machine: Machine
    killed: bool = False

    def start(self, work):
        context = contextvars.copy_context()
        context.run(CURRENT.set, self)
        return asyncio.create_task(work, context=context)


class _Selector(selectors.DefaultSelector):
    now_s = 0.0

    def select(self, timeout=None):
        ready = super().select(0)
        if not ready:
            assert timeout is not None, "everything waits, and for nothing"
            self.now_s += timeout
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    """Time passes only when there is nothing to do, and work for threads is done in turn."""

    def __init__(self):
        super().__init__(_Selector())
        self._clock_resolution = 1e-6

    def time(self):
        return self._selector.now_s

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()

        def work():
            try:
                result = function(*arguments)
            except Exception as error:
                future.done() or future.set_exception(error)
            else:
                future.done() or future.set_result(result)

        self.call_soon(work)
        return future


@dataclass
class _Frame:
    bytes: bytes
    key: str = ""

    def get(self, name):
        return self.key


@dataclass(eq=False)
class _Socket:
    hub: "VirtualHub"
    kind: int
    peers: list = field(default_factory=list)
    admitted: object = ()
    handler: object = None

    def subscribe(self, prefix):
        pass

    def send(self, data, flags):
        self.hub.send(self, data)


class VirtualHub:
    """Stands in for `transport.Hub`: a message gets through if CURVE and the wires would let it."""

    def __init__(self, world, keys, sockets=0):
        self.keys, self._world, self.process = keys, world, CURRENT.get()
        self._context, self._closed = contextvars.copy_context(), False

    def socket(self, kind, max_bytes=0):
        return _Socket(self, kind)

    def listen(self, sock, endpoint, admitted, dropped):
        if (other := self._world.listeners.get(endpoint)) and other.hub.is_open():
            raise RunError(f"cannot listen on {endpoint}")
        sock.admitted, self._world.listeners[endpoint] = admitted, sock
        return endpoint

    def dial(self, sock, peer):
        sock.peers.append(peer)

    def watch(self, sock, handler):
        sock.handler = handler

    def send(self, sock, *frames):
        if sock.kind == zmq.ROUTER:
            return self._carry(frames[0], [_Frame(frames[1])])
        sent = False
        for peer in sock.peers:
            far = self._world.listeners.get(peer.endpoint)
            if far and far.hub.keys.public == peer.key and self.keys.public in far.admitted:
                sender = [_Frame(sock)] if far.kind == zmq.ROUTER else []
                sent |= self._carry(far, [*sender, _Frame(frames[0], self.keys.public)])
        return sent

    def close(self):
        self._closed = True

    def is_open(self):
        return not (self._closed or self.process.killed)

    def _carry(self, far, frames):
        def arrive():
            if far.hub.is_open():
                self._world.on_delivery(self.process, far.hub.process, frames[-1].bytes)
                far.handler(frames)

        connected = self.process.machine.side == far.hub.process.machine.side
        if connected := connected and self.is_open() and far.hub.is_open():
            self._world.loop.call_later(0.002, arrive, context=far.hub._context)
        return connected


class World:
    """Puts itself in the place of the clocks, the disks and ZeroMQ, with a `monkeypatch`."""

    def __init__(self, patch):
        self.loop = VirtualLoop()
        self.listeners = {}
        self.on_delivery = lambda sender, receiver, data: None
        touch, sendto = Path.touch, socket.socket.sendto

        def refuse(*disks):
            if (process := CURRENT.get()) and (process.killed or process.machine.disk in disks):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def wall_s():
            process = CURRENT.get()
            return START_S + self.loop.time() + (process.machine.skew_s if process else 0.0)

        def send_unless_killed(*arguments):
            return 0 if (process := CURRENT.get()) and process.killed else sendto(*arguments)

        patch.setattr(time, "time", wall_s)
        patch.setattr(time, "monotonic", self.loop.time)
        patch.setattr(os, "fsync", lambda descriptor: refuse("full", "no inodes"))
        patch.setattr(Path, "touch", lambda path: refuse("no inodes") or touch(path))
        patch.setattr(socket.socket, "sendto", send_unless_killed)
        for module in ("host", "operator"):
            patch.setattr(f"marl.site.{module}.Hub", lambda *given: VirtualHub(self, *given))

    def run(self, work):
        """An error in a callback fails the run too."""
        errors = []
        self.loop.set_exception_handler(lambda loop, context: errors.append(context))
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(work)
        in_callbacks = [context["exception"] for context in errors if "handle" in context]
        if in_callbacks:
            raise in_callbacks[0]
