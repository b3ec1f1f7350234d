"""Ticks on the wall clock, and a real zone that steps with them."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from marl.runtime.agent import Turn, spoiled
from plant_adapters.interface import Floats, Readings, Reporting, Zone, ZoneStatus

LATE_TICKS = 0.75  # an input or a reading this far behind no longer belongs to its step


@dataclass
class Clock:
    """Tick k runs from `epoch_s + k * dt_s`, on clocks that every host keeps for itself."""

    dt_s: float
    epoch_s: float
    now_s: Callable[[], float] = time.time
    end_tick: float = math.inf  # no step begins at this tick, or a later one

    def ticks(self) -> float:
        """The current tick, and how far into it we are."""
        return (self.now_s() - self.epoch_s) / self.dt_s

    def lead_s(self) -> float:
        """How far this clock is ahead of one that never jumps."""
        return self.now_s() - time.monotonic()


class WallClockDriver:
    """Drives a real zone. A slow zone skips ticks, and delays nothing but itself.

    A step teaches nothing if its input or its reading came late, or the clock jumped meanwhile.
    Control goes back to the plant after an invalid reading, unless the zone's `guards_itself`
    is true, and whenever an input is not finite.
    """

    def __init__(
        self, zone: Zone, clock: Clock, on_jump: Callable[[float], None] = lambda seconds: None
    ) -> None:
        self.zone = zone
        self.clock = clock
        self.commanding = False  # inputs are on their way to the zone
        self.inputs: Floats | None = None  # that the agent gave in the latest step
        self.after_write: ZoneStatus | None = None  # a write's failure may be over by the next read
        self._status = zone.status if isinstance(zone, Reporting) else lambda: None
        self._on_jump = on_jump
        self._recalled = asyncio.Event()
        self._next: int | None = None
        self._tick = 0
        self._lead_s = clock.lead_s()

    async def look(self) -> None:
        """Read the zone. This must come before the first `begin`."""
        self.readings = sound(await self.zone.read())
        if np.isnan(self.readings.local_time_s[0]):  # the host's time zone is the building's
            local_time_s = np.array([time.time() + time.localtime().tm_gmtoff])
            self.readings = self.readings._replace(local_time_s=local_time_s)

    async def begin(self) -> Turn:
        self._tick = math.floor(self.clock.ticks())
        if self._next is not None and self._tick == self._next - 1:
            self._tick = self._next  # a sleep can end a hair early
        if self._tick >= self.clock.end_tick:
            await asyncio.Event().wait()
        return Turn(self._tick, self.readings, self.clock.now_s())

    async def step(self, inputs: Floats | None) -> Readings:
        into_tick = self.clock.ticks() - self._tick
        # The step's end is fixed on a steady clock, so that no jump can prolong an input.
        end_s = time.monotonic() + min(max(1 - into_tick, 0), 2) * self.clock.dt_s
        self._recalled.clear()
        self.inputs, self.commanding = inputs, inputs is not None
        await self.zone.write(self._safe(inputs))
        self.commanding = False
        self.after_write = self._status()
        if inputs is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(end_s - time.monotonic()):
                    await self._recalled.wait()
            if self._recalled.is_set():
                self.inputs = None
                await self.zone.write(None)
        await asyncio.sleep(end_s - time.monotonic())
        await self.look()
        punctual = max(into_tick, (time.monotonic() - end_s) / self.clock.dt_s) < LATE_TICKS
        jumped = self._jumped()
        self._next = None if jumped else self._tick + 1
        return self.readings if punctual and not jumped else spoiled(self.readings)

    def hand_back(self) -> None:
        """Give the zone back now, for the rest of this step."""
        self._recalled.set()

    def _safe(self, inputs: Floats | None) -> Floats | None:
        trusted = self.readings.valid[0] or getattr(self.zone, "guards_itself", False)
        return inputs.copy() if trusted and inputs is not None and finite(inputs) else None

    def _jumped(self) -> bool:
        before, self._lead_s = self._lead_s, self.clock.lead_s()
        jump_s = self._lead_s - before
        if abs(jump_s) <= max(self.clock.dt_s / 4, 0.05):
            return False
        self._on_jump(jump_s)
        return True


def finite(*arrays: Floats) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def sound(readings: Readings) -> Readings:
    """One zone's `readings`, not valid if any of them is not a number, whatever the zone says."""
    numbers = readings.observation, readings.cost, readings.applied
    return readings if finite(*numbers) else spoiled(readings)
