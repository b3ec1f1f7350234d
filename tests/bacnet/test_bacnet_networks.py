"""Unasked messages, slow trunks, BBMDs, and devices that cannot give long answers."""

import asyncio
import logging
import socket
from contextlib import closing
from unittest import mock

import pytest
from bacpypes3 import apdu, npdu
from bacpypes3.ipv4 import bvll
from bacpypes3.pdu import PDU, Address
from hypothesis import given, settings
from hypothesis import strategies as st
from udp_ports import free_port

from marl.scenario import load
from marl.wiring import build_plant
from plant_adapters.bacnet.commissioning.discovery import discover
from plant_adapters.bacnet.emulation.device import Device, Object
from plant_adapters.bacnet.emulation.emulator import POINTS, EmulatedThermostat
from plant_adapters.bacnet.emulation.trunk import Trunk
from plant_adapters.bacnet.names import Bind
from plant_adapters.bacnet.network import codec, frames
from plant_adapters.bacnet.network.client import Client
from plant_adapters.bacnet.network.codec import Ref
from plant_adapters.bacnet.network.frames import Frame, Station
from plant_adapters.bacnet.network.link import UdpLink
from plant_adapters.bacnet.network.routing import NetworkAccess
from plant_adapters.interface import UnavailableError

ANY = Bind("127.0.0.1", 0)
ROOM, SETPOINT = Ref("analog-input,1", "present-value"), Ref("analog-value,1", "present-value")
READ, READ_MULTIPLE = 12, 14


def stations(count):
    devices = [EmulatedThermostat(f"room {k}", 100 + k, None) for k in range(count)]
    for device in devices:
        celsius = {"temperature": 23, "outdoor": 9, "cooling_setpoint": 24, "heating_setpoint": 20}
        device.show(celsius, 40.0, True, ())
    return devices


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("address", ["7:12", "7:0x0a1b", "7:10.0.0.9:47808"])
def test_frames_agree_with_bacpypes3(address):
    station = Station.of(address)
    sent = Frame(b"hello", station, Station(9, b"\x05"), expects_reply=True)
    link = PDU(sent.encode())
    assert bvll.LPCI.decode(link).bvlciFunction == bvll.LPCI.originalUnicastNPDU
    theirs = npdu.NPDU.decode(link)
    assert (theirs.npduDADR, theirs.npduSADR) == (Address(address), Address("9:5"))
    back = frames.datagram(frames.UNICAST, bytes(theirs.encode().pduData))
    assert frames.frame_in(back, ("127.0.0.1", 1))[0] == sent and str(station) == address


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, 12), st.binary(max_size=24))
def test_any_datagram_is_a_frame_or_none(function, body):
    found = frames.frame_in(frames.datagram(function, b"\x01" + body), ("127.0.0.1", 1))
    assert found is None or body.endswith(found[0].payload)


def unasked_datagrams():
    """Every type of network-layer message and link function, about our network and others."""
    ours, nobody = (1002).to_bytes(2), bytes([127, 0, 0, 1, 0, 9])
    bodies = [b"", ours, ours + b"\x00", ours + b"\x01", b"\x01" + ours, b"\x00\x05\x01"]
    bodies += [b"\x01" + ours + b"\x01\x00", b"\x00\x30", b"\x00\x60", nobody, nobody + b"\xff" * 4]
    for body in bodies:
        for function in range(16):
            yield frames.datagram(function, body)
        for message in (*range(0x15), 0x80, 0xFF):
            for source in (None, Station(1002, b"\x01")):
                frame = Frame(body, source=source, message=message)
                yield frame.encode(frames.BROADCAST)
                yield frames.datagram(frames.FORWARDED, nobody + frame.encode()[4:])
    hello = stations(1)[0].respond(codec.who_is_request())
    for message in (hello, *(bytes([kind << 4, 1, 15, 0]) for kind in range(16))):
        yield Frame(message, source=Station(1002, b"\x01")).encode()


@pytest.mark.parametrize("way", ["named", "asked"])
async def test_no_unasked_message_cuts_off_a_routed_device(way):
    (device,), port = stations(1), free_port()
    with closing(Trunk([device], 115_200, speedup=1e3)) as trunk:
        access = NetworkAccess(ANY, 5.0, 0, routers={1002: trunk.router})
        if way == "asked":  # loopback's "broadcast" goes to the router alone
            access = NetworkAccess(Bind("127.0.0.2", port), 5.0, 0)
        async with Client(access) as client:
            client.routing.link.broadcast = frames.endpoint_of(trunk.router)
            assert await client.read("1002:1", [ROOM], device.number) == [[23]]
            with socket.socket(type=socket.SOCK_DGRAM) as other:
                for count, data in enumerate(unasked_datagrams()):
                    other.sendto(data, client.routing.link.endpoint)
                    if count % 20 == 0:
                        assert await client.read("1002:1", [ROOM], device.number) == [[23]]
            assert await client.write("1002:1", SETPOINT, 25.0, 12, device.number) is None
    assert device.points["cooling_setpoint"].present_value == 25


async def test_a_router_that_has_moved_is_asked_for_again():
    devices = stations(1)
    async with Client(NetworkAccess(ANY, 0.2, 0)) as client:
        for _ in range(2):
            with closing(Trunk(devices, 115_200, speedup=1e3)) as trunk:
                client.routing.link.broadcast = frames.endpoint_of(trunk.router)
                reads = [client.read("1002:1", [ROOM]) for _ in range(4)]
                answers = [(await asyncio.gather(r, return_exceptions=True))[0] for r in reads]
                assert answers[-1] == [[23]]


@pytest.mark.parametrize("dead", [0, 12])
async def test_a_full_trunk_at_38400_baud_is_read_within_a_step(dead):
    devices = stations(127)
    for device in devices[:dead]:
        device.loss = 1.0
    points = {key: name for key, name in POINTS.items() if key != "heartbeat"}
    with closing(Trunk(devices, 38_400, speedup=50)) as trunk:
        zones = [{"name": address, "address": address, **points} for address in trunk.addresses]
        keys = {"kind": "bacnet", "bind": "127.0.0.1:0", "routers": {"1002": trunk.router}}
        plant = build_plant(load({"plant": keys | {"timeout_s": 0.5}, "zone": zones}))
        try:
            handles = [await plant.open(k) for k in range(127)]
            readings = await asyncio.gather(*(zone.read() for zone in handles))
        finally:
            await plant.aclose()
    assert [r.observation[0, 0] == 23 for r in readings] == [False] * dead + [True] * (127 - dead)
    assert trunk.dropped == 0 and trunk.busy_s < 300


async def test_the_emulated_router_drops_what_it_cannot_queue():
    with closing(Trunk(stations(20), 38_400)) as trunk, closing(UdpLink(ANY, print)) as link:
        for address in trunk.addresses:
            frame = Frame(codec.who_is_request(1), Station.of(address))
            link.send(frame.encode(), frames.endpoint_of(trunk.router))
        await until(lambda: trunk.dropped)
        assert trunk.dropped == 20 - 8


async def test_a_lack_of_read_multiple_is_not_believed_for_good(room):
    answer, services = room.device.answer, []

    def congested(request):
        services.append(request.apduService)
        return None if len(services) < 4 and services[-1] == READ_MULTIPLE else answer(request)

    room.device.answer = congested
    async with Client(NetworkAccess(ANY, 0.3, 0)) as client:
        for _ in range(12):
            assert await client.read(room.device.address, [ROOM, SETPOINT]) == [[23], [24]]
    assert services[3:7] == [READ] * 4 and services[-2:] == [READ_MULTIPLE] * 2


def drop(request, reply):
    return None


def refuse(request, reply):
    error = apdu.ErrorPDU(context=request)
    error.put_data(bytes([0x91, 5, 0x91, 123]))
    return error


def cut_anywhere(request, reply):
    del reply.pduData[200:]
    return reply


def cut_neatly(request, reply):
    """A list that is well formed, and shorter than its length says."""
    if request.apduService == READ_MULTIPLE:
        return refuse(request, reply)
    reply.pduData[8 + 5 * 30 :] = b"\x3f"
    return reply


@pytest.mark.parametrize("quirk", [drop, refuse, cut_anywhere, cut_neatly])
async def test_discovery_copes_with_answers_that_are_too_long(quirk):
    objects = {f"analog-value,{k}": Object(f"Wing C, fan coil 7, setting {k}") for k in range(60)}
    with closing(Device("Small", 5, objects)) as device:
        answer, device.max_apdu = device.answer, 9999

        def limited(request):
            reply = answer(request)
            return quirk(request, reply) if len(reply.pduData) > 200 else reply

        device.answer = limited
        (found,) = await discover(NetworkAccess(ANY, 0.25, 1), [device.address])
    assert {point.object: point.name for point, _ in found.points} == {
        name: point.name for name, point in objects.items()
    }


@pytest.mark.parametrize(
    ("head", "encoding"),
    [
        (b"\0", "utf-8"),
        (b"\0", "latin-1"),
        (b"\1\3\x52", "cp850"),
        (b"\1\4\xe4", "cp1252"),
        (b"\3", "utf-32-be"),
        (b"\4", "utf-16-be"),
        (b"\5", "latin-1"),
    ],
)
def test_a_name_is_read_in_its_character_set(head, encoding):
    ref, text = Ref("analog-input,1", "object-name"), head + "Büro Süd".encode(encoding)
    body = codec.read_request(ref) + b"\x3e\x75" + bytes([len(text)]) + text + b"\x3f"
    assert codec.read_answer(ref, body) == ["Büro Süd"]


@pytest.mark.parametrize("trouble", [[0x30], [None, None, None]])
async def test_registration_outlasts_a_refusal_or_an_outage(trouble, caplog):
    results = [0, *trouble, 0, 0]

    def serve(data, sender):
        if data[1] == frames.REGISTER and results and (code := results.pop(0)) is not None:
            bbmd.send(frames.datagram(frames.RESULT, code.to_bytes(2)), sender)

    caplog.set_level(logging.INFO)
    hurry = mock.patch.multiple("plant_adapters.bacnet.network.bbmd", RENEW_S=0.02, RETRY_S=0.01)
    with hurry, closing(UdpLink(ANY, serve)) as bbmd:
        async with Client(NetworkAccess(ANY, 0.3, bbmd=bbmd.address)):
            await until(lambda: not results)
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


async def test_a_port_that_is_taken_for_now_is_told_from_bad_input(room):
    plant = room.build(bind=f"127.0.0.1:{(port := free_port())}")
    with closing(UdpLink(Bind("127.0.0.1", port), print)), pytest.raises(UnavailableError):
        await plant.open(0)
    assert (await (await plant.open(0)).read()).observation[0, 0] == 23
    await plant.aclose()
