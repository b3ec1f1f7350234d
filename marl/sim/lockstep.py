"""A simulated plant that steps as soon as every actor has acted and the network has settled."""

import asyncio
from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from marl.core.totals import add_step
from marl.runtime.actor import act
from marl.runtime.agent import Turn, row_of
from marl.runtime.checkpoint import Arrays, nested, section
from marl.sim.job import Job
from marl.sim.stage import Carrier, Stage
from plant_adapters.interface import Floats, Readings, Resumable, Simulator


class Lockstep(Stage):
    """No deadline is measured on a real clock here, so the machine's load changes no result."""

    def __init__(self, job: Job, plant: Simulator, network: Carrier) -> None:
        super().__init__(job, network)
        self.plant = plant
        self.inputs = np.zeros_like(self.readings.applied)
        self.faults = self.schedule.at(0)
        self.going = False

    async def open(self) -> None:
        await super().open()
        self.readings.take(self.plant.start(self.job.seed))
        self.cue = asyncio.get_running_loop().create_future()
        for agent in self.agents:
            self.spawn(partial(act, agent, _Seat(self, agent.index)))
        await asyncio.sleep(0)

    async def run_until(self, steps: int) -> None:
        await self._let_actors_run(steps)
        while self.going:
            self.network.settle(self.steps, self.faults)
            self.readings.take(self.plant.step(self.inputs))  # of which each seat has a view
            add_step(self.totals, self.readings)
            self.steps += 1
            await self._let_actors_run(steps)

    async def _let_actors_run(self, steps: int) -> None:
        """Have each actor finish its tick and, unless the run pauses here, begin the next."""
        self.going = self.steps < steps and not self.stopping
        if self.faulty:
            self.faults = self.schedule.at(self.steps)
        cue, self.cue = self.cue, self.cue.get_loop().create_future()
        cue.set_result(None)
        await asyncio.sleep(0)  # the loop is first come, first served: every actor runs before us
        if self.failure:
            raise self.failure

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self.plant.close()

    def save(self) -> Arrays:
        plant = self.plant.save() if isinstance(self.plant, Resumable) else {}
        return super().save() | nested("plant", plant)

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> None:
        """A plant that is not `Resumable` starts again, under the agents as they were."""
        super().restore(saved)
        if isinstance(self.plant, Resumable):
            self.readings.take(self.plant.restore(section("plant", saved)))


class _Seat:
    def __init__(self, stage: Lockstep, index: int) -> None:
        zone = stage.job.team.zones[index]
        self._stage = stage
        self._index = index
        self._inputs = stage.inputs[index, : len(zone.inputs)]
        self._readings = row_of(stage.readings, index, zone)
        self._dt_s = stage.plant.dt_s or 1.0

    async def begin(self) -> Turn:
        stage = self._stage
        while not stage.going:
            await stage.cue
        turn = Turn(stage.steps, self._readings, stage.steps * self._dt_s)
        return stage.with_faults(turn, self._index, stage.faults) if stage.faulty else turn

    async def step(self, inputs: Floats | None) -> Readings:
        self._inputs[:] = inputs
        await self._stage.cue
        return self._readings
