"""A thermostat scenario served as BACnet devices on the wall clock, for `marl emulate`."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import tomli_w

from marl.cli.new_file import write_new
from marl.errors import InputError
from marl.runtime.interrupts import Interrupts
from marl.scenario import load
from marl.scenario.kinds import Context
from marl.scenario.kinds.emulated import site_keys
from marl.scenario.kinds.thermostat import Thermostat
from plant_adapters.bacnet.emulator import Emulator, Fault
from plant_adapters.bacnet.trunk import NETWORK
from plant_adapters.files.text import printable

_WATCH_S = 0.2  # between looks for a signal


class Emulation(NamedTuple):
    scenario: str
    port: int
    dt_s: float  # on the wall clock
    site: Path | None
    faults: list[str]
    loss: float
    units: str
    steps: int | None
    seed: int
    baud: int | None


async def serve(request: Emulation) -> None:
    scenario = load(request.scenario)
    kind = scenario.plant
    if not isinstance(kind, Thermostat):
        raise InputError(f'{scenario.source}: plant.kind: only "thermostat" can be emulated')
    with scenario.blaming("plant", type(kind).model_fields):
        plant = Thermostat.build(kind, Context(scenario.folder))
    building = plant.building
    building.start(request.seed)
    try:
        faults = [Fault.parse(text, building.names) for text in request.faults]
    except ValueError as error:
        raise InputError(f"--fault: {error}") from error
    try:
        emulator = Emulator(
            building, request.port, faults, request.loss, request.units, request.baud
        )
    except ValueError as error:
        raise InputError(str(error).replace("bind:", "--port:", 1)) from error
    with closing(emulator), Interrupts(patient=True) as interrupts:
        speedup = max(building.dt_s / request.dt_s, 1.0)
        if request.site:
            keys = site_keys(kind, plant, emulator.addresses)
            zones, timing = keys.pop("zone"), {"dt_s": request.dt_s, "speedup": speedup}
            for zone, device in zip(zones, emulator.devices, strict=True):
                zone["device"] = device.number
            if emulator.trunk:
                keys["routers"] = {str(NETWORK): emulator.trunk.router}
            tables = {"plant": {"kind": "bacnet", **timing, **keys}, "zone": zones}
            tables["network"] = {"edges": [list(map(int, wall)) for wall in building.edges]}
            write_new(request.site, tomli_w.dumps(tables))
        for name, address in zip(building.names, emulator.addresses, strict=True):
            print(f"{printable(name)}: {address}")
        if emulator.trunk:
            print(f"Their router is {emulator.trunk.router}.")
        print(f"Serving at {speedup:g} times real time. Ctrl-C stops.", flush=True)
        await _step(emulator, request, interrupts)
    writes = sum(device.writes for device in emulator.devices)
    print(f"Stopped after {building.steps} steps and {writes} writes.")


async def _step(emulator: Emulator, request: Emulation, interrupts: Interrupts) -> None:
    now_s = asyncio.get_running_loop().time
    due_s = now_s() + request.dt_s
    while not interrupts.received and emulator.building.steps != request.steps:
        await asyncio.sleep(min(due_s - now_s(), _WATCH_S))
        if now_s() >= due_s:
            emulator.step()
            # After a stall the rooms go on from where they were, instead of racing to catch up.
            due_s = max(due_s + request.dt_s, now_s())
