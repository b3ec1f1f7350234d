"""One poll of 50 emulated thermostats over UDP, alone and beside a dead one.

    python benchmarks/bacnet_polling.py

The devices run in a process of their own. Every client reads the same 14 properties of each, with
all devices asked at once. marl's poll also checks the readings and works out the cost; the peers
only read. "CPU" is the client's.
"""

import asyncio
import multiprocessing
import socket
import statistics
import time

import rusty_bacnet as rusty
from bacpypes3.apdu import ErrorRejectAbortNack
from bacpypes3.app import Application
from bacpypes3.ipv4.link import NormalLinkLayer
from bacpypes3.local.device import DeviceObject
from bacpypes3.pdu import Address, IPv4Address

from marl.scenario import load
from marl.wiring import build_plant
from plant_adapters.bacnet.emulation.emulator import POINTS, Emulator, Fault

DEVICES, ROUNDS, TIMEOUT_S = 50, 15, 3.0
SENSOR = ["present-value", "status-flags", "out-of-service", "units"]
READ = {
    "temperature": SENSOR,
    "effort": SENSOR,
    "cooling_setpoint": [*SENSOR, "priority-array", "relinquish-default"],
}


def serve(pipe):
    async def main():
        scenario = load({"plant": {"kind": "thermostat", "grid": [1, DEVICES + 1]}})
        building = build_plant(scenario).building
        pipe.send(
            Emulator(building, faults=[Fault(building.names[0], "silent", range(1))]).addresses
        )
        await asyncio.Event().wait()

    asyncio.run(main())


async def marl_reader(addresses):
    points = {key: POINTS[key] for key in READ}
    zones = [{"name": address, "address": address, **points} for address in addresses]
    keys = {"kind": "bacnet", "bind": "127.0.0.1:0", "timeout_s": TIMEOUT_S, "retries": 0}
    plant = build_plant(load({"plant": keys, "zone": zones}))
    handles = {address: await plant.open(k) for k, address in enumerate(addresses)}

    async def read(address):
        return (await handles[address].read()).observation[0, 0] > 0

    return read


async def bacpypes3_reader(addresses):
    end = socket.socket(type=socket.SOCK_DGRAM)
    end.bind(("127.0.0.1", 0))
    timing = {"numberOfApduRetries": 0, "apduTimeout": int(1000 * TIMEOUT_S)}
    own = DeviceObject(objectIdentifier="device,1", objectName="peer", **timing)
    app, station = Application.from_object_list([own]), IPv4Address(end.getsockname())
    app.nsap.bind(NormalLinkLayer(station, bind_socket=end), address=station)
    flat = [item for key, names in READ.items() for item in (POINTS[key], names)]

    async def read(address):
        try:
            return len(await app.read_property_multiple(Address(address), list(flat))) == 14
        except ErrorRejectAbortNack:
            return False

    return read


async def rusty_reader(addresses):
    def constant(kind, name):
        return getattr(kind, name.upper().replace("-", "_"))

    client = rusty.BACnetClient("127.0.0.1", 0, "127.255.255.255", int(1000 * TIMEOUT_S))
    await client.__aenter__()
    specs = []
    for key, names in READ.items():
        kind, instance = POINTS[key].split(",")
        name = rusty.ObjectIdentifier(constant(rusty.ObjectType, kind), int(instance))
        specs.append((name, [(constant(rusty.PropertyIdentifier, key), None) for key in names]))

    async def read(address):
        try:
            return len(await client.read_property_multiple(address, specs)) == 3
        except rusty.BacnetError:
            return False

    return read


async def timed(read, alive):
    wall, cpu = time.perf_counter(), time.process_time()
    assert all(await asyncio.gather(*map(read, alive)))
    return time.perf_counter() - wall, time.process_time() - cpu


async def compare(dead, *alive):
    print(f"{'client':<22}{'first poll':>12}{'later':>10}{'CPU':>10}{'beside a dead one':>20}")
    readers = {"marl": marl_reader, "bacpypes3": bacpypes3_reader, "rusty-bacnet": rusty_reader}
    for name, reader in readers.items():
        read = await reader([dead, *alive])
        first, _ = await timed(read, alive)
        walls, cpus = zip(*[await timed(read, alive) for _ in range(ROUNDS)], strict=True)
        waiting, beside = [], []
        for _ in range(3):
            waiting.append(asyncio.create_task(read(dead)))
            beside.append((await timed(read, alive))[0])
        assert not any(await asyncio.gather(*waiting))
        later, cpu, beside = (1000 * statistics.median(x) for x in (walls, cpus, beside))
        print(f"{name:<22}{1000 * first:>9.0f} ms{later:>7.0f} ms{cpu:>7.0f} ms{beside:>17.0f} ms")
    print("Target: under 2,000 ms, and no slower beside a dead device.")


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    devices = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    devices.start()
    theirs.close()
    try:
        asyncio.run(compare(*ours.recv()))
    finally:
        devices.terminate()
