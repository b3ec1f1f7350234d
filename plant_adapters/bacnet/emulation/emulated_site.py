"""The BACnet adapter against its own emulator, in lockstep, as a `Simulator`.

Every reading and write crosses UDP, but a step ends as soon as its traffic has, so a run is as
quick as the machine allows and its result does not depend on the machine's load.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from typing import Any, TypeVar

import numpy as np

from plant_adapters.bacnet.emulation.emulator import Emulator
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.interface import Floats, PlantError, Readings

T = TypeVar("T")

# Makes the adapter for the devices of this emulator, on this clock.
Connect = Callable[[Emulator, Callable[[], float]], BacnetPlant]


class EmulatedSite:
    """`direct`'s building, reached only through the adapter that `connect` makes."""

    def __init__(self, direct: SetpointPlant, connect: Connect) -> None:
        self.zones, self.edges, self.dt_s = direct.zones, direct.edges, direct.dt_s
        self.meters, self.record = direct.meters, direct.record
        self._building, self._connect = direct.building, connect
        self._running = False

    def start(self, seed: int) -> Readings:
        self.close()
        self._building.start(seed)
        self.record.clear()
        # A loop and a thread of its own, since the caller's loop may be waiting for the step.
        self._loop, self._thread = asyncio.new_event_loop(), ThreadPoolExecutor(1)
        self._exits, self._running = AsyncExitStack(), True
        return self._run(self._start())

    def step(self, inputs: Floats) -> Readings:
        if self._building.ended:
            raise PlantError("the building's period is over")
        return self._run(self._step(inputs))

    def close(self) -> None:
        if self._running:
            self._running = False
            with self._thread, closing(self._loop):
                self._run(self._exits.aclose())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._thread.submit(self._loop.run_until_complete, work).result()

    async def _start(self) -> Readings:
        self.emulator = Emulator(self._building)
        self._exits.callback(self._building.close)
        self._exits.callback(self.emulator.close)
        plant = self._connect(self.emulator, lambda: self._building.now.local_time_s)
        self._exits.push_async_callback(plant.aclose)
        # A zone that lacks a setpoint has one input fewer on BACnet.
        pairs = zip(self.zones, plant.zones, strict=True)
        self._sides = [np.isin(ours.inputs, theirs.inputs) for ours, theirs in pairs]
        self._handles = [await plant.open(index) for index in range(len(self.zones))]
        return await self._read()

    async def _step(self, inputs: Floats) -> Readings:
        pairs = zip(zip(self._handles, self._sides, strict=True), inputs, strict=True)
        await asyncio.gather(*(zone.write(row[sides]) for (zone, sides), row in pairs))
        setpoints_c = self.emulator.step()
        self.record.add(self._building.now, *setpoints_c)
        return await self._read()

    async def _read(self) -> Readings:
        rows = await asyncio.gather(*(zone.read() for zone in self._handles))
        for k, (row, sides) in enumerate(zip(rows, self._sides, strict=True)):
            rows[k] = row._replace(applied=np.zeros((1, len(sides))))
            rows[k].applied[:, sides] = row.applied
        joined = Readings._make(map(np.concatenate, zip(*rows, strict=True)))
        return joined._replace(local_time_s=rows[0].local_time_s)
