"""The BACnet adapter against its own emulator, in lockstep, as a `Simulator`.

Every reading and write crosses UDP, but a step ends as soon as its traffic has, so a run is as
quick as the machine allows and its result does not depend on the machine's load.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from typing import Any, TypeVar

import numpy as np

from plant_adapters.bacnet.emulator import Emulator
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.interface import Floats, Readings

T = TypeVar("T")

# Makes the adapter for devices at these addresses, on this clock.
Connect = Callable[[Sequence[str], Callable[[], float]], BacnetPlant]


class EmulatedSite:
    """`direct`'s building, reached only through the adapter that `connect` makes."""

    def __init__(self, direct: SetpointPlant, connect: Connect) -> None:
        self.zones, self.edges, self.dt_s = direct.zones, direct.edges, direct.dt_s
        self.meters = direct.meters
        self._building, self._connect = direct.building, connect
        self._running = False

    def start(self, seed: int) -> Readings:
        self.close()
        self._building.start(seed)
        # A loop and a thread of its own, since the caller's loop may be waiting for the step.
        self._loop, self._thread = asyncio.new_event_loop(), ThreadPoolExecutor(1)
        self._exits, self._running = AsyncExitStack(), True
        return self._run(self._start())

    def step(self, inputs: Floats) -> Readings:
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
        self._exits.callback(self.emulator.close)
        plant = self._connect(self.emulator.addresses, lambda: self._building.steps * self.dt_s)
        self._exits.push_async_callback(plant.aclose)
        self._handles = [await plant.open(index) for index in range(len(self.zones))]
        return await self._read()

    async def _step(self, inputs: Floats) -> Readings:
        pairs = zip(self._handles, inputs, strict=True)
        await asyncio.gather(*(zone.write(row) for zone, row in pairs))
        self.emulator.step()
        return await self._read()

    async def _read(self) -> Readings:
        rows = await asyncio.gather(*(zone.read() for zone in self._handles))
        joined = Readings._make(map(np.concatenate, zip(*rows, strict=True)))
        return joined._replace(local_time_s=rows[0].local_time_s)
