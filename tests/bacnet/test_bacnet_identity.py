"""Only the device that was meant is commanded, wherever it is."""

from contextlib import closing

import pytest
from bacpypes3.errors import ObjectError

from plant_adapters.bacnet.commissioning.survey import survey
from plant_adapters.bacnet.names import Bind
from plant_adapters.bacnet.network import frames
from plant_adapters.bacnet.network.link import UdpLink
from plant_adapters.bacnet.release import release_site
from plant_adapters.interface import PlantError

EMPTY = [None] * 16


class Subnet:
    """Addresses that can be given to any device, and a BBMD that broadcasts to them all."""

    def __init__(self):
        self.links, self.holders = {}, {}
        self.bbmd = UdpLink(Bind("127.0.0.1", 0), self.relay)

    def address(self, room):
        link = UdpLink(Bind("127.0.0.1", 0), lambda *got: self.deliver(link.address, *got))
        self.links[link.address], self.holders[link.address] = link, room
        return link.address

    def deliver(self, address, data, sender):
        room, message = self.holders[address], frames.frame_in(data, sender)[0].payload
        if room and (reply := room.device.respond(message)):
            self.links[address].send(frames.Frame(reply).encode(), sender)

    def relay(self, data, sender):
        if data[1] == frames.REGISTER:
            self.bbmd.send(frames.datagram(frames.RESULT, bytes(2)), sender)
        for address in self.links if data[1] == frames.DISTRIBUTE else ():
            self.deliver(address, frames.datagram(frames.BROADCAST, data[4:]), sender)

    def close(self):
        for link in (self.bbmd, *self.links.values()):
            link.close()


@pytest.fixture
async def subnet():
    with closing(Subnet()) as subnet:
        yield subnet


async def release(room, **keys):
    plant = room.build(**keys)
    return await release_site(plant.network, plant.journal, plant.setups, plant.safety)


async def test_another_device_than_the_site_file_names_is_never_written(room, caplog):
    await room.open("heartbeat", zone={"device": 500})
    assert not (await room.step(0.5)).valid[0] and room.written == []
    assert "is device 1, not 500" in caplog.text


@pytest.mark.parametrize("knows_wildcard", [True, False])
@pytest.mark.parametrize("when", ["before the write", "before the poll", "between runs"])
async def test_the_first_device_met_is_pinned(subnet, room, make_room, when, knows_wildcard):
    def old_firmware(name, properties=room.device.properties):
        if name == "device,4194303" and not knows_wildcard:
            raise ObjectError("unknown-object")
        return properties(name)

    room.device.properties = old_firmware
    stranger, keys = make_room(), {"zone": {"address": subnet.address(room)}, "timeout_s": 0.5}
    address = keys["zone"]["address"]
    await room.open(**keys)
    await room.step(0.5)
    subnet.holders[address] = stranger
    if when == "before the poll":
        await room.zone.read()
    elif when == "between runs":
        await room.kill()
        await room.open(**keys)
    assert not (await room.step(1.0)).valid[0] and stranger.written == []
    subnet.holders[address] = room
    await room.plant.aclose()
    assert room.cooling.slots == EMPTY


async def test_a_write_is_not_repeated_to_whoever_answers_after_a_silence(subnet, room, make_room):
    stranger, address = make_room(), subnet.address(room)
    await room.open(zone={"address": address}, timeout_s=0.3)

    def lose_the_address(*write):
        subnet.holders[address], room.device.loss = stranger, 1.0

    room.quirk = lose_the_address
    await room.step(0.5)
    assert len(room.written) == 1 and stranger.written == []
    subnet.holders[address], room.device.loss, room.quirk = room, 0.0, room.obey
    await room.plant.aclose()


@pytest.mark.parametrize("successor", [True, False])
async def test_a_device_that_has_moved_is_found(subnet, room, make_room, successor, caplog):
    old, stranger = subnet.address(room), make_room()
    keys = {"zone": {"address": old}, "bbmd": subnet.bbmd.address, "timeout_s": 0.3, "retries": 0}
    await room.open(**keys)
    await room.step(0.5)
    subnet.holders[old], new = stranger if successor else None, subnet.address(room)
    assert (await room.step(1.0)).valid[0] and room.cooling.present_value == 25
    assert f"moved from {old} to {new}" in caplog.text
    await room.kill()
    assert (await survey(room.build(**keys)))[0].devices == [f"device 1 at {new}, moved from {old}"]
    assert not (await release(room, **keys)).failures
    assert room.cooling.slots == EMPTY and stranger.written == []


async def test_two_devices_with_one_instance_are_both_left_alone(subnet, room, caplog):
    old, *_ = subnet.address(None), subnet.address(room), subnet.address(room)
    zone = {"address": old, "device": 1}
    await room.open(zone=zone, bbmd=subnet.bbmd.address, timeout_s=0.3, retries=0)
    await room.step(0.5)
    assert room.written == [] and "each claim to be device 1" in caplog.text


async def test_a_twin_that_the_site_uses_elsewhere_is_not_taken_for_ours(subnet, room):
    old, twin = subnet.address(None), subnet.address(room)
    zone = {"address": old, "device": 1, "outdoor": f"AI3 @ {twin}"}
    keys = {"bbmd": subnet.bbmd.address, "timeout_s": 0.3, "retries": 0}
    await room.open(zone=zone, feedforward=("outdoor_c",), **keys)
    assert not (await room.step(0.5)).valid[0] and room.written == []


async def test_a_value_left_at_an_old_address_is_never_taken_for_a_baseline(subnet, make_room):
    room = make_room(commandable=False)
    old, keys = subnet.address(room), {"command": "overwrite", "timeout_s": 0.3, "retries": 0}
    await room.open(zone={"address": old}, **keys)
    await room.step(0.5)
    await room.kill()
    subnet.holders[old], keys["zone"] = None, {"address": subnet.address(room), "device": 1}
    with pytest.raises(PlantError, match="at its old address; run marl release"):
        await room.open(**keys)
    assert (await release(room, **keys)).released and room.cooling.value == 24


async def test_a_replaced_device_is_driven_and_the_old_one_stays_on_record(subnet, room, make_room):
    address, new = subnet.address(room), make_room()
    keys = {"timeout_s": 0.3, "retries": 0, "bbmd": subnet.bbmd.address}
    await room.open(zone={"address": address}, **keys)
    await room.step(0.5)
    await room.kill()
    subnet.holders[address], keys["zone"] = new, {"address": address, "device": 2}
    await room.open(**keys)
    await room.step(1.0)
    assert new.cooling.present_value == 25
    await room.plant.aclose()
    subnet.address(room)
    assert not (await release(room, **keys)).failures and room.cooling.slots == EMPTY
