"""One step, and a stop, on an emulated MS/TP trunk of 127 stations at 38,400 baud, in real time.

    python -m benchmarks.bacnet_trunk

Each zone reads seven points, and then moves one setpoint. The last case stops with the router gone.
"""

import asyncio
import logging
import os
import tempfile
import time
from contextlib import closing

import numpy as np

from marl.scenario import load
from marl.wiring import build_plant
from plant_adapters.bacnet.emulation.emulator import POINTS, Emulator, Fault
from plant_adapters.interface import PlantError

STATIONS, BAUD = 127, 38_400


async def timed(work):
    began = time.monotonic()
    results = await asyncio.gather(*work, return_exceptions=True)
    return time.monotonic() - began, results


async def measure(dead, router_fails=False):
    scenario = load({"plant": {"kind": "thermostat", "grid": [1, STATIONS]}})
    building = build_plant(scenario).building
    faults = [Fault(name, "silent", range(1)) for name in building.names[:dead]]
    points = {key: name for key, name in POINTS.items() if key != "heartbeat"}
    with closing(Emulator(building, faults=faults, baud=BAUD)) as emulator:
        trunk = emulator.trunk
        keys = {"kind": "bacnet", "bind": "127.0.0.1:0", "write": True, "mode": "cooling"}
        tables = {
            "plant": keys | {"routers": {"1002": trunk.router}},
            "zone": [{"name": at, "address": at, **points} for at in emulator.addresses],
        }
        plant = build_plant(load(tables))
        zones = [await plant.open(k) for k in range(STATIONS)]
        read_s, readings = await timed(zone.read() for zone in zones)
        write_s, _ = await timed(zone.write(np.array([0.5])) for zone in zones)
        if router_fails:
            trunk.close()
        stop_s, (end,) = await timed([plant.aclose()])
    read = sum(np.isfinite(row.observation[0, 0]) for row in readings)
    left = str(end).count("may still hold") if isinstance(end, PlantError) else 0
    print(
        f"{dead:>3} dead: {read} read in {read_s:.0f} s, written in {write_s:.0f} s, "
        f"{trunk.dropped} frames dropped; stopped in {stop_s:.0f} s, {left} left in the journal"
    )


async def main():
    for case in ((0,), (20,), (0, True)):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_STATE_HOME"] = folder
            await measure(*case)
    print("Targets: all read within 300 s, and stopped within 90 s.")


if __name__ == "__main__":
    logging.disable()
    asyncio.run(main())
