"""The client against awkward devices and networks, and against bacpypes3's own server."""

import asyncio
import math
import socket
import uuid
from contextlib import closing

import pytest
from bacpypes3 import apdu, comm
from bacpypes3.app import Application
from bacpypes3.ipv4.bvll import BVLLCodec
from bacpypes3.ipv4.service import BIPBBMD
from bacpypes3.local.analog import AnalogValueObjectCmd
from bacpypes3.local.device import DeviceObject
from bacpypes3.netservice import NetworkServiceAccessPoint, NetworkServiceElement
from bacpypes3.pdu import PDU, Address, IPv4Address
from bacpypes3.vlan import VirtualNetwork, VirtualNode
from udp_ports import free_port

from plant_adapters.bacnet.commissioning.discovery import discover
from plant_adapters.bacnet.names import Bind, Point
from plant_adapters.bacnet.network.client import Client
from plant_adapters.bacnet.network.codec import Ref, Refusal
from plant_adapters.bacnet.network.frames import endpoint_in
from plant_adapters.bacnet.network.link import UdpLink
from plant_adapters.bacnet.network.requests import SilenceError
from plant_adapters.bacnet.network.routing import NetworkAccess
from plant_adapters.bacnet.polling import poll

ANY = Bind("127.0.0.1", 0)
SETPOINT = Ref("analog-value,1", "present-value")
ROOM = Ref("analog-input,1", "present-value")


@pytest.fixture
async def client():
    async with Client(NetworkAccess(ANY)) as client:
        yield client


@pytest.fixture
async def behind_router():
    """A bacpypes3 device at 1002:12, and the address of the router and BBMD in front of it."""
    setpoint = AnalogValueObjectCmd(
        objectIdentifier=SETPOINT.object, objectName="Setpoint", presentValue=24, units=62
    )
    own = DeviceObject(objectIdentifier="device,12", objectName="Behind")
    device, bus = Application.from_object_list([own, setpoint]), str(uuid.uuid4())
    VirtualNetwork(bus)
    device.nsap.bind(VirtualNode(Address(12), bus), address=Address(12))
    port = free_port()
    station = IPv4Address(f"127.0.0.1/8:{port}")
    routing, bbmd, wire = NetworkServiceAccessPoint(), BIPBBMD(station), Wire(station, port)
    comm.bind(NetworkServiceElement(), routing)
    comm.bind(Deaf(), routing)
    comm.bind(bbmd, BVLLCodec(), wire)
    routing.bind(bbmd, net=1, address=station)
    routing.bind(VirtualNode(Address(1), bus), net=1002, address=Address(1))
    with closing(wire.link):
        yield wire.link.address, setpoint


class Wire(comm.Server):
    """UDP under bacpypes3's layers, whose own turns back whatever goes to 127.x on its port."""

    def __init__(self, station, port):
        super().__init__()
        self.station, self.tasks = station, []
        self.link = UdpLink(Bind("127.0.0.1", port, "127.255.255.255"), self.receive)

    def receive(self, data, sender):
        pdu = PDU(data, source=IPv4Address(sender), destination=self.station)
        self.tasks.append(asyncio.create_task(self.response(pdu)))

    async def indication(self, pdu):
        mac = pdu.pduDestination.addrAddr
        self.link.send(pdu.pduData, endpoint_in(mac) if mac else self.link.broadcast)


class Deaf(comm.Client):
    async def confirmation(self, pdu):
        """A router has no application of its own."""


@pytest.mark.parametrize("way", ["named", "bbmd", "broadcast"])
async def test_a_device_behind_a_router(behind_router, way):
    router, setpoint = behind_router
    network = {
        "named": NetworkAccess(ANY, routers={1002: router}),
        "bbmd": NetworkAccess(ANY, bbmd=router),
        "broadcast": NetworkAccess(Bind("127.0.0.2", int(router.split(":")[1]), "127.255.255.255")),
    }[way]
    point = Point("1002:12", SETPOINT.object)
    async with Client(network) as client:
        assert await client.write(point.address, SETPOINT, 24.5, 12) is None
        sample = (await poll(client, (), [point]))[point]
        assert (sample.value, sample.slots[11], sample.default) == (24.5, 24.5, 24)
        await client.write(point.address, SETPOINT, None, 12)
    assert setpoint.presentValue == 24


async def test_discovery_as_a_foreign_device(behind_router):
    (found,) = await discover(NetworkAccess(ANY, 1.0, bbmd=behind_router[0]), [])
    assert (found.address, found.number, found.name) == ("1002:12", 12, "Behind")
    assert [(point.name, value) for point, value in found.points] == [("Setpoint", 24)]


async def test_a_station_that_is_no_bbmd_is_named(room):
    with pytest.raises(SilenceError, match="has not accepted our registration"):
        await discover(NetworkAccess(ANY, 0.1, bbmd=room.device.address), [])


async def test_a_network_with_no_router_is_named(behind_router):
    async with Client(NetworkAccess(ANY, 0.05, bbmd=behind_router[0])) as client:
        with pytest.raises(SilenceError, match="network 7, for which no router answers"):
            await client.read("7:1", [SETPOINT])


async def test_read_multiple_rejected_is_asked_for_once(room, client):
    room.device.reads_multiple, services, answer = False, [], room.device.answer
    room.device.answer = lambda request: services.append(request.apduService) or answer(request)
    for _ in range(2):
        assert await client.read(room.device.address, [ROOM, SETPOINT]) == [[23], [24]]
    assert services == [14, 12, 12, 12, 12]


async def test_read_multiple_ignored(room):
    answer = room.device.answer
    room.device.answer = lambda request: answer(request) if request.apduService != 14 else None
    async with Client(NetworkAccess(ANY, 0.3, retries=1)) as client:
        assert await client.read(room.device.address, [ROOM, SETPOINT]) == [[23], [24]]


async def test_a_device_with_tiny_frames_and_no_segmentation(room, client):
    room.device.max_apdu = 30
    room.cooling.slots[7] = 21.0
    point = Point(room.device.address, SETPOINT.object)
    assert (await poll(client, (), [point]))[point].slots == tuple(room.cooling.slots)
    (found,) = await discover(NetworkAccess(ANY), [room.device.address])
    assert len(found.points) == 8 and not found.error


async def test_errors_come_back_as_refusals_and_never_as_values(room, client):
    address, missing = room.device.address, Ref("analog-input,99", "present-value")
    assert await client.read(address, [missing]) == [Refusal("unknown-object")]
    assert await client.read(address, [ROOM, missing]) == [[23], Refusal("unknown-object")]
    assert await client.write(address, ROOM, 1.0, 12) == Refusal("write-access-denied")
    room.device.answer = lambda request: apdu.AbortPDU(True, reason="other", context=request)
    assert (await client.write(address, SETPOINT, 1.0, 12)).reason == "other"


async def test_an_unreadable_priority_array_is_not_a_missing_one(room, client):
    plain = room.device.properties

    def short(name):
        return plain(name) | {"priority-array": plain(name)["priority-array"][:3]}

    room.device.properties, point = short, Point(room.device.address, SETPOINT.object)
    assert "priority array" in (await poll(client, (), [point]))[point].error


@pytest.mark.parametrize("value", [math.nan, math.inf])
async def test_what_is_not_finite_is_never_sent(room, client, value):
    with pytest.raises(ValueError, match="cannot be written"):
        await client.write(room.device.address, SETPOINT, value, 12)
    assert room.written == []


async def test_malformed_answers_and_stray_datagrams_are_survived(room, client):
    answer, address = room.device.answer, room.device.address

    def cut_short(request):
        reply = answer(request)
        del reply.pduData[-3:]
        return reply

    room.device.answer = cut_short
    with pytest.raises(SilenceError, match="malformed"):
        await client.read(address, [ROOM])
    room.device.answer = answer
    with socket.socket(type=socket.SOCK_DGRAM) as stray:
        for data in (b"", b"\x81", b"\x81\x0a\x00\x07\x01\x00\xff", b"hello"):
            for end in (address, client.routing.link.address):
                stray.sendto(data, ("127.0.0.1", int(end.split(":")[1])))
    assert await client.read(address, [ROOM]) == [[23]]


async def test_a_write_is_tried_as_often_as_asked_and_not_once_cancelled():
    with socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        mute.setblocking(False)
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        async with Client(NetworkAccess(ANY, 0.05, retries=2)) as client:
            with pytest.raises(SilenceError):
                await client.write(address, SETPOINT, 25.0, 12)
            writing = asyncio.create_task(client.write(address, SETPOINT, 25.0, 12))
            await asyncio.sleep(0)
            writing.cancel()
            await asyncio.sleep(0.3)
        for _ in range(3 + 1):
            mute.recv(100)
        with pytest.raises(BlockingIOError):
            mute.recv(100)


async def test_a_lost_read_is_repeated_without_waiting_for_the_timeout(room):
    answers = iter([lambda request: None, *[room.device.answer] * 2])
    room.device.answer = lambda request: next(answers)(request)
    async with Client(NetworkAccess(ANY, timeout_s=600, reread_s=0.01)) as client:
        assert await asyncio.wait_for(client.read(room.device.address, [ROOM]), 60) == [[23]]


async def test_a_dead_device_delays_no_other(make_room):
    dead, *alive = (make_room().device for _ in range(6))
    dead.loss = 1.0
    async with Client(NetworkAccess(ANY, timeout_s=60)) as client:
        stuck = [asyncio.create_task(client.read(dead.address, [ROOM])) for _ in range(300)]
        answers = await asyncio.gather(*(client.read(device.address, [ROOM]) for device in alive))
        assert answers == [[[23]]] * 5 and not any(task.done() for task in stuck)
        for task in stuck:
            task.cancel()


async def test_a_taken_port_is_refused_at_once_and_never_shared():
    own = Bind("127.0.0.1", free_port())
    async with Client(NetworkAccess(own)):
        with pytest.raises(ValueError, match="another program has that port"):
            Client(NetworkAccess(own))
        await Client.beside(NetworkAccess(own)).aclose()


async def test_another_loopback_address_on_our_own_port_is_not_ourselves(room):
    port = int(room.device.address.split(":")[1])
    async with Client(NetworkAccess(Bind("127.0.0.2", port))) as client:
        assert await client.read(room.device.address, [ROOM]) == [[23]]
