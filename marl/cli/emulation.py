"""A simulated building served as BACnet devices on the wall clock, for `marl emulate`."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import tomli_w

from marl.cli.new_file import write_new
from marl.errors import InputError, RunError
from marl.runtime.interrupts import Interrupts
from marl.scenario import load
from marl.scenario.kinds import Context
from marl.scenario.kinds.emulated import site_keys
from marl.scenario.kinds.setpoints import SimulatedBuilding
from plant_adapters.bacnet.emulation.emulator import Emulator, Fault
from plant_adapters.bacnet.emulation.trunk import NETWORK
from plant_adapters.files.text import printable
from plant_adapters.interface import PlantError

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
    if not isinstance(kind, SimulatedBuilding):
        raise InputError(f'{scenario.source}: plant.kind: must be "thermostat" or "energyplus"')
    with scenario.blaming("plant", type(kind).model_fields):
        plant = kind.direct(Context(scenario.folder))
    building = plant.building
    try:
        building.start(request.seed)
    except PlantError as error:
        raise RunError(str(error)) from error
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
    with closing(building), closing(emulator), Interrupts(patient=True) as interrupts:
        speedup = max(building.dt_s / request.dt_s, 1.0)
        if request.site:
            keys = site_keys(kind, plant, emulator)
            zones, timing = keys.pop("zone"), {"dt_s": request.dt_s, "speedup": speedup}
            for zone, device in zip(zones, emulator.devices, strict=True):
                zone["device"] = device.number
            if emulator.trunk:
                keys["routers"] = {str(NETWORK): emulator.trunk.router}
            tables = {"objective": keys.pop("objective")} if kind.objective else {}
            tables |= {"plant": {"kind": "bacnet", **timing, **keys}, "zone": zones}
            tables["network"] = {"edges": [list(map(int, wall)) for wall in building.edges]}
            write_new(request.site, tomli_w.dumps(tables))
        for name, address in zip(building.names, emulator.addresses, strict=True):
            print(f"{printable(name)}: {address}")
        if emulator.trunk:
            print(f"Their router is {emulator.trunk.router}.")
        print(f"Serving at {speedup:g} times real time. Ctrl-C stops.", flush=True)
        await _step(emulator, request, interrupts, keeps_time=bool(kind.objective))
    writes = sum(device.writes for device in emulator.devices)
    print(f"Stopped after {building.steps} steps and {writes} writes.")


async def _step(
    emulator: Emulator, request: Emulation, interrupts: Interrupts, keeps_time: bool
) -> None:
    """Agents that learn the time of day need a building that `keeps_time`, even after a stall."""
    now_s = asyncio.get_running_loop().time
    due_s = now_s() + request.dt_s
    while not interrupts.received and emulator.building.steps != request.steps:
        if emulator.building.ended:
            return
        await asyncio.sleep(min(due_s - now_s(), _WATCH_S))
        if now_s() >= due_s:
            emulator.step()
            # Otherwise the rooms go on from where they were, instead of racing to catch up.
            due_s = max(due_s + request.dt_s, 0 if keeps_time else now_s())
