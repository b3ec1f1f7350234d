"""Real CURVE sockets on loopback."""

import asyncio
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
import zmq

from marl.errors import RunError
from marl.runtime import wire
from marl.runtime.inbox import Inbox
from marl.runtime.transport import Hub, Keys, NeighbourSockets, Peer

ANY_PORT = "tcp://127.0.0.1:*"
OURS, FIRST, SECOND, STRANGER = (Keys.generate() for _ in range(4))


def message(sender, value=1.0):
    return wire.pack(0, sender, 0, 0.0, 0, np.array([value]).tobytes())


async def keep_sending(send, done):
    async with asyncio.timeout(60):
        while not done():
            send()
            await asyncio.sleep(0.005)


class Street:
    """An agent with two neighbours, and sockets that dial it."""

    def __init__(self, stack):
        self.stack = stack
        self.inbox = Inbox([1, 2], 1, keys=[FIRST.public, SECOND.public])
        self.admitted = {FIRST.public, SECOND.public}
        self.endpoint = self.listen(ANY_PORT)

    def hub(self, keys):
        return self.stack.enter_context(closing(Hub(keys)))

    def listen(self, endpoint):
        self.ours = self.hub(OURS)
        return NeighbourSockets(
            self.ours, endpoint, self.admitted, self.inbox, self.inbox.receive
        ).endpoint

    def dialler(self, keys):
        hub = self.hub(keys)
        socket = hub.socket(zmq.PUB)
        socket.handshake_ivl = 1000
        hub.dial(socket, Peer(self.endpoint, OURS.public))
        return socket

    def arrived(self):
        return self.inbox.collect()[1].tolist()


@pytest.fixture
async def street():
    with ExitStack() as stack:
        yield Street(stack)


async def test_a_listed_key_counts_under_its_own_name_only(street):
    first = street.dialler(FIRST)
    await keep_sending(lambda: first.send(message(2)), lambda: street.inbox.dropped["impostor"])
    assert street.arrived() == [False, False]
    await keep_sending(lambda: first.send(message(1)), lambda: any(street.arrived()))
    assert street.arrived() == [True, False]


async def test_an_unlisted_key_is_refused_until_it_is_listed(street):
    stranger, dropped = street.dialler(STRANGER), street.inbox.dropped
    await keep_sending(lambda: stranger.send(message(1)), lambda: dropped["unlisted_key"])
    assert dropped.keys() == {"unlisted_key"}
    street.admitted.add(STRANGER.public)
    await keep_sending(lambda: stranger.send(message(1)), lambda: dropped["impostor"])
    assert street.arrived() == [False, False]


async def test_a_peer_without_encryption_gets_nothing_through(street):
    with zmq.Context() as context, context.socket(zmq.PUB) as plain:
        plain.linger = 0
        plain.connect(street.endpoint)
        second = street.dialler(SECOND)
        await keep_sending(
            lambda: (plain.send(message(1)), second.send(message(2))),
            lambda: street.inbox.dropped["repeated"] > 20,
        )
    assert street.arrived() == [False, True]
    assert street.inbox.dropped.keys() == {"repeated"}


async def test_curve_fails_closed_without_its_authenticator(street):
    street.ours.unwatch(street.ours._zap)
    street.ours._zap.close()
    first = street.dialler(FIRST)
    for _ in range(60):
        first.send(message(1))
        await asyncio.sleep(0.005)
    assert street.arrived() == [False, False]
    assert not street.inbox.dropped


async def test_oversize_and_multipart_messages_are_counted(street):
    first, dropped = street.dialler(FIRST), street.inbox.dropped
    await keep_sending(lambda: first.send(bytes(500_000)), lambda: dropped["oversize"])
    await keep_sending(lambda: first.send_multipart([message(1)] * 2), lambda: dropped["malformed"])
    assert street.arrived() == [False, False]


async def test_sending_to_a_dead_peer_never_blocks_and_leaves_no_backlog(street):
    street.ours.close()
    first = street.dialler(FIRST)
    for _ in range(5000):
        first.send(message(1, value=-1.0))
    street.listen(street.endpoint)
    await keep_sending(lambda: first.send(message(1, value=2.0)), lambda: any(street.arrived()))
    assert street.inbox.collect()[0][0, 0] == 2.0


async def test_a_link_comes_back_after_a_stranger_held_the_port(street):
    street.ours.close()
    met = []

    async def web_server(reader, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n" * 10)
        with suppress(ConnectionError):
            await reader.read()
        met.append(writer)
        writer.close()

    port = int(street.endpoint.rpartition(":")[2])
    async with await asyncio.start_server(web_server, "127.0.0.1", port):
        first = street.dialler(FIRST)
        await keep_sending(lambda: first.send(message(1)), lambda: met)
    street.listen(street.endpoint)
    await keep_sending(lambda: first.send(message(1)), lambda: any(street.arrived()))


async def test_a_name_that_gets_no_answer_holds_up_no_other_link(street, monkeypatch):
    """Only the lookup is replaced, so libzmq itself would never find these names."""
    answering, addresses = threading.Event(), {"quick.invalid": "127.0.0.2"}

    def look_up(name, *_):
        if name == "slow.invalid":
            answering.wait()
        return [(0, 0, 0, "", (addresses.get(name, "127.0.0.1"), 0))]

    monkeypatch.setattr("socket.getaddrinfo", look_up)
    other = Street(street.stack)
    hub = street.hub(FIRST)
    first = hub.socket(zmq.PUB)
    for name, there in (("slow.invalid", other), ("quick.invalid", street)):
        hub.dial(first, Peer(there.endpoint.replace("127.0.0.1", name), OURS.public))
    await asyncio.sleep(0.1)
    addresses.clear()  # the name moves to where the neighbour is
    await keep_sending(lambda: first.send(message(1)), lambda: any(street.arrived()))
    assert not any(other.arrived())
    answering.set()
    await keep_sending(lambda: first.send(message(1)), lambda: any(other.arrived()))


async def test_a_taken_port_is_explained(street):
    with pytest.raises(RunError, match=r"cannot listen on .*in use"):
        street.listen(street.endpoint)


async def test_without_keys_no_socket_leaves_the_process(street):
    hub = street.hub(None)
    with pytest.raises(ValueError, match="needs keys"):
        hub.listen(hub.socket(zmq.SUB), ANY_PORT, (), Counter())
    with pytest.raises(ValueError, match="needs keys"):
        hub.dial(hub.socket(zmq.PUB), Peer(street.endpoint))
