"""A real plant, driven from one process: a step every `dt_s`, each zone at its own pace."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from functools import partial

from marl.core.totals import add_step
from marl.errors import InputError
from marl.runtime.actor import act
from marl.runtime.agent import Turn
from marl.runtime.clock import LATE_TICKS, Clock, LiveSeat
from marl.sim.job import Job
from marl.sim.stage import Carrier, Stage
from plant_adapters.interface import Floats, LivePlant, Readings, Zone


class Live(Stage):
    """The clock starts with the first zone that answers, and stands still between runs."""

    def __init__(self, job: Job, plant: LivePlant, network: Carrier) -> None:
        super().__init__(job, network)
        if not plant.dt_s or plant.dt_s <= 0:
            raise InputError("a live plant needs a positive dt_s")
        self.plant = plant
        self.clock = Clock(plant.dt_s, 0.0, time.monotonic)
        self.limit = 0  # no actor begins this tick, or a later one
        self.seats: list[_Seat] = []
        self.readings.valid[:] = False
        self.resumed = asyncio.Event()
        self._changed = asyncio.Event()

    async def run_until(self, steps: int) -> None:
        if steps <= self.steps:
            return
        if not self._actors:
            for index in range(len(self.agents)):
                self.spawn(partial(self._actor, index))
        await self._until(lambda: bool(self.seats) or self._interrupted())
        if self.seats:
            await self._run_clock(steps)
        if self.failure:
            raise self.failure

    async def _run_clock(self, steps: int) -> None:
        resume_at = max(self.limit, self.steps)
        if not self.limit or self.clock.ticks() > resume_at + LATE_TICKS / 2:
            self.clock.epoch_s = self.clock.now_s() - resume_at * self.clock.dt_s
        self.limit = steps
        self.resumed.set()
        self.resumed.clear()
        await self._until(self._interrupted, steps)
        await self._until(lambda: self._interrupted() or self._all_read(), steps + LATE_TICKS)
        self.steps = min(steps, max(self.steps, math.floor(self.clock.ticks() + 1e-6)))
        self.limit = min(steps, self.steps + 1)

    def _interrupted(self) -> bool:
        return self.stopping or self.failure is not None

    def _all_read(self) -> bool:
        """A zone that was already behind is not waited for, since the others would be too."""
        return all(seat.parked or not seat.punctual for seat in self.seats)

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _until(self, done: Callable[[], bool], tick: float | None = None) -> None:
        """Wait until `done`, or at most until the clock shows `tick`."""
        timeout_s = None if tick is None else (tick - self.clock.ticks()) * self.clock.dt_s
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not done():
                    await self._changed.wait()

    async def _actor(self, index: int) -> None:
        try:
            zone = await self.plant.open(index)
        except ValueError as error:
            raise InputError(str(error)) from error
        seat = _Seat(self, index, zone)
        await seat.look()
        self.seats.append(seat)
        self.notify()
        await act(self.agents[index], seat)

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            await self.plant.aclose()


class _Seat(LiveSeat):
    def __init__(self, stage: Live, index: int, zone: Zone) -> None:
        super().__init__(zone, stage.clock)
        self.parked = False
        self._stage = stage
        self._index = index

    async def begin(self) -> Turn:
        stage = self._stage
        while not 0 <= (turn := await super().begin()).tick < stage.limit:
            self.parked = True
            stage.notify()
            await stage.resumed.wait()
        self.parked = False
        return stage.with_faults(turn, self._index, stage.schedule.at(turn.tick))

    async def step(self, inputs: Floats | None) -> Readings:
        readings = await super().step(inputs)
        stage, index = self._stage, self._index
        stage.readings.observation[index, : readings.observation.size] = readings.observation[0]
        stage.readings.applied[index, : readings.applied.size] = readings.applied[0]
        stage.readings.cost[index] = readings.cost[0]
        stage.readings.valid[index] = readings.valid[0]
        add_step(stage.totals.row(index), readings)
        return readings
