"""Whole `marl` processes against rusty-bacnet, a stack that shares no code with ours."""

import asyncio
import random
import signal
import sys

import pytest
from udp_ports import free_port

from plant_adapters.bacnet.commissioning.discovery import discover
from plant_adapters.bacnet.names import Bind
from plant_adapters.bacnet.network.routing import NetworkAccess

rusty = pytest.importorskip("rusty_bacnet", reason="it has no wheel for this Python")

VALUE, ARRAY = rusty.PropertyIdentifier.PRESENT_VALUE, rusty.PropertyIdentifier.PRIORITY_ARRAY
OTHERS = {14: 24.0, 16: 26.0}  # a schedule and a fallback, beneath our slot

SITE = """
[plant]
kind = "bacnet"
dt_s = 0.05
bind = "127.0.0.1:0"
write = true
priority = 12
target_c = 22
effort_weight = 0.001
max_offset_k = 1.0
{keys}

[[zone]]
name = "east"
address = "{address}"
temperature = "analog-input,1"
cooling_setpoint = "analog-value,{setpoint}"
effort = "analog-input,2"
"""

# `marl`, with a learner that raises once the file "fail" appears.
MARL = """
import dataclasses, os
from marl.cli import main
from marl.learners import DEFAULT_METHOD, method_class

method = method_class(DEFAULT_METHOD)
usual = method.learner

def learner(self, team):
    made = usual(self, team)
    def act(*arguments):
        if os.path.exists("fail"):
            raise ZeroDivisionError("the learner broke")
        made.act(*arguments)
    return dataclasses.replace(made, act=act)

method.learner = learner
main()
"""


class Relay(asyncio.DatagramProtocol):
    """Stands for the device, and loses a share of the datagrams each way."""

    def __init__(self, device, loss):
        self.device, self.loss, self.chance, self.lost = device, loss, random.Random(1), 0

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, sender):
        if sender != self.device:
            self.client = sender
        if self.chance.random() < self.loss:
            self.lost += 1
        else:
            self.transport.sendto(data, self.client if sender == self.device else self.device)


class Bench:
    def __init__(self, server, folder):
        self.server, self.folder, self.processes, self.transports = server, folder, [], []

    async def site(self, loss=0.0, setpoint=1, keys=""):
        host, port = (await self.server.local_address()).split(":")
        transport, self.relay = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: Relay((host, int(port)), loss), local_addr=("127.0.0.1", 0)
        )
        self.transports.append(transport)
        address = "{}:{}".format(*transport.get_extra_info("sockname"))
        keys += "timeout_s = 0.1" if loss else ""
        text = SITE.format(address=address, setpoint=setpoint, keys=keys)
        (self.folder / "site.toml").write_text(text)

    async def marl(self, *arguments):
        command = [sys.executable, "-c", MARL, *arguments]
        with (self.folder / "log").open("a") as log:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=self.folder, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process

    async def status(self, process):
        return await asyncio.wait_for(process.wait(), 120)

    async def slots(self):
        found = [await self.server.read_property(analog_value(1), ARRAY, k) for k in range(1, 17)]
        return {k: slot.value for k, slot in enumerate(found, 1) if slot.value is not None}

    async def value(self, instance):
        return (await self.server.read_property(analog_value(instance), VALUE)).value

    async def until_moved(self, process, instance=1):
        while await self.value(instance) == 24:
            assert process.returncode is None, (self.folder / "log").read_text()
            await asyncio.sleep(0.005)
        assert 23 <= await self.value(instance) <= 25

    async def kill_while_moved(self, process, instance=1):
        """A zero offset is a release, so stop the process until it is caught holding a value."""
        while True:
            await self.until_moved(process, instance)
            process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(0.1)
            if await self.value(instance) != 24:
                process.kill()
                return await self.status(process)
            process.send_signal(signal.SIGCONT)


def analog_value(instance):
    return rusty.ObjectIdentifier(rusty.ObjectType.ANALOG_VALUE, instance)


@pytest.fixture
async def bench(tmp_path):
    port = free_port()
    server = rusty.BACnetServer(
        77,
        "Rusty",
        interface="127.0.0.1",
        port=port,
        broadcast_address="127.255.255.255",
        share_port_by_address=True,
    )
    server.add_analog_input(1, "Room temperature", 62, 23.0)
    server.add_analog_input(2, "Demand", 98, 40.0)
    server.add_analog_value(1, "Cooling setpoint", 62)
    server.add_analog_value(2, "Plain setpoint", 62, present_value_access="writable")
    await server.start()
    for instance, priority, value in [*((1, *slot) for slot in OTHERS.items()), (2, None, 24.0)]:
        real = rusty.PropertyValue.real(value)
        await server.write_property_local(
            analog_value(instance), VALUE, real, priority, source_object=None
        )
    bench = Bench(server, tmp_path)
    yield bench
    for process in bench.processes:
        if process.returncode is None:
            process.kill()
            await process.wait()
    for transport in bench.transports:
        transport.close()
    await server.stop()


@pytest.mark.parametrize("loss", [0.0, 0.25])
@pytest.mark.parametrize("end", ["normal", "sigterm", "exception", "kill"])
async def test_our_slot_is_empty_and_the_others_untouched_after_every_end(bench, end, loss):
    # A run of a few steps, most of which went unanswered, would rightly end as a failure.
    await bench.site(loss, keys="retries = 8\n" if end == "normal" else "")
    steps = "40" if end == "normal" else "100000"
    run = await bench.marl("run", "site.toml", "--steps", steps, "--out", "out")
    await bench.until_moved(run)
    if end == "kill":
        await bench.kill_while_moved(run)
        assert 12 in await bench.slots()
        run = await bench.marl("release", "site.toml", *(["--out", "out"] if loss else []))
    elif end == "sigterm":
        run.terminate()
    elif end == "exception":
        (bench.folder / "fail").touch()
    status = await bench.status(run)
    log = (bench.folder / "log").read_text()
    assert status == {"sigterm": 128 + signal.SIGTERM, "exception": 1}.get(end, 0), log
    assert ("the learner broke" in log) == (end == "exception")
    assert await bench.slots() == OTHERS
    assert bench.relay.lost or not loss


async def test_a_point_without_an_array_is_restored_after_a_kill(bench):
    await bench.site(setpoint=2, keys='command = "overwrite"')
    await bench.kill_while_moved(await bench.marl("run", "site.toml"), 2)
    assert await bench.status(await bench.marl("release", "site.toml")) == 0
    assert await bench.value(2) == 24


async def test_discovery_by_broadcast_and_by_address(bench):
    address = await bench.server.local_address()
    on_its_port = Bind("127.0.0.2", int(address.split(":")[1]), "127.255.255.255")
    for own, addresses in ((on_its_port, []), (Bind("127.0.0.1", 0), [address])):
        (found,) = await discover(NetworkAccess(own, 1.0), addresses)
        assert (found.address, found.number, found.name) == (address, 77, "Rusty")
        listed = {point.object: (point.units, value) for point, value in found.points}
        assert listed["analog-input,2"] == ("percent", 40) and len(listed) == 4
