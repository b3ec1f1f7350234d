"""A simulated plant that steps as soon as every actor has acted and the network has settled."""

import asyncio
from typing import Protocol

import numpy as np

from marl.core.screen import withhold
from marl.core.totals import Totals, add_step
from marl.runtime.actor import act
from marl.runtime.agent import Agent, Turn, row_of
from marl.runtime.checkpoint import Arrays, nested, section
from marl.runtime.loop_thread import LoopThread
from marl.sim.faults import Faults
from marl.sim.job import Job, Snapshot
from marl.sim.quantiser import with_quantiser
from marl.sim.schedule import FaultSchedule, TickFaults
from plant_adapters.interface import Floats, Readings, Resumable, Simulator


class Carrier(Protocol):
    """Carries the agents' messages, having set each agent's `send`."""

    has_faults: bool  # False leaves it to each receiver to discard or hold back its messages

    async def open(self, agents: list[Agent]) -> None: ...

    def settle(self, tick: int, faults: TickFaults) -> None:
        """Return once all that can arrive during `tick` has, every agent having sent."""

    def close(self) -> None: ...


class LockstepEngine:
    """No deadline is measured on a real clock here, so the machine's load changes no result."""

    def __init__(self, job: Job, network: Carrier) -> None:
        assert isinstance(job.plant, Simulator)
        self.job, self.plant, self.network = job, job.plant, network
        learner = with_quantiser(job.screened_learner, job.faults)
        self.agents = [Agent(i, job.team, learner, job.seed) for i in range(len(job.team.zones))]
        self.readings = Readings.blank(job.team.zones)
        self.inputs = np.zeros_like(self.readings.applied)
        self.steps = 0
        self.totals = Totals.zeros(len(self.agents))
        self.schedule = FaultSchedule(job.faults, job.team, job.seed, job.learner.max_age_ticks)
        self.faulty, self.faults = job.faults != Faults(), self.schedule.at(0)
        self.going = self._stopping = False
        self._failure: Exception | None = None
        self._actors: list[asyncio.Task[None]] = []
        self._thread = LoopThread(self.stop, self._release)
        self._thread.run(self._open())

    def run_until(self, steps: int) -> None:
        try:
            self._thread.run(self._step_until(steps))
        finally:
            self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def snapshot(self) -> Snapshot:
        states = [agent.state for agent in self.agents]
        arrivals = np.concatenate([agent.link_arrivals for agent in self.agents])
        rejected = np.concatenate([agent.screen.rejected for agent in self.agents])
        sums = self.totals, arrivals, rejected
        return Snapshot.of(self.steps, self.job.learner, states, self.readings, *sums)

    def save(self) -> Arrays:
        saved: Arrays = {name: array.copy() for name, array in self.totals._asdict().items()}
        saved["steps"] = np.array(self.steps)
        for agent in self.agents:
            saved |= nested(f"agent{agent.index}", agent.save())
        return saved | nested(
            "plant", self.plant.save() if isinstance(self.plant, Resumable) else {}
        )

    def restore(self, saved: Arrays) -> None:
        """A plant that is not `Resumable` starts again, under the agents as they were."""
        for agent in self.agents:
            agent.restore(section(f"agent{agent.index}", saved))
        self.steps = int(saved["steps"].item())
        for name, array in self.totals._asdict().items():
            array[:] = saved[name]
        if isinstance(self.plant, Resumable):
            self.readings.take(self.plant.restore(section("plant", saved)))

    def close(self) -> None:
        self._thread.close()

    async def _open(self) -> None:
        await self.network.open(self.agents)
        self.readings.take(self.plant.start(self.job.seed))
        self.cue = asyncio.get_running_loop().create_future()
        self._actors = [asyncio.create_task(self._actor(agent)) for agent in self.agents]
        await asyncio.sleep(0)

    async def _actor(self, agent: Agent) -> None:
        try:
            await act(agent, _LockstepDriver(self, agent.index))
        except Exception as error:
            self._failure = self._failure or error

    async def _step_until(self, steps: int) -> None:
        await self._let_actors_run(steps)
        while self.going:
            self.network.settle(self.steps, self.faults)
            self.readings.take(self.plant.step(self.inputs))  # of which each driver has a view
            self.steps += 1
            await self._let_actors_run(steps)
            for agent in self.agents:
                if agent.screen.doubted[0]:
                    withhold(agent.screen, row_of(self.readings, agent.index, agent.zone))
            add_step(self.totals, self.readings)

    async def _let_actors_run(self, steps: int) -> None:
        """Have each actor finish its tick and, unless the run pauses here, begin the next."""
        self.going = self.steps < steps and not self._stopping
        if self.faulty:
            self.faults = self.schedule.at(self.steps)
        cue, self.cue = self.cue, self.cue.get_loop().create_future()
        cue.set_result(None)
        await asyncio.sleep(0)  # the loop is first come, first served: every actor runs before us
        if self._failure:
            raise self._failure

    async def _release(self) -> None:
        for actor in self._actors:
            actor.cancel()
        await asyncio.gather(*self._actors, return_exceptions=True)
        self.network.close()
        self.plant.close()


class _LockstepDriver:
    def __init__(self, engine: LockstepEngine, index: int) -> None:
        zone = engine.job.team.zones[index]
        self._engine, self._index = engine, index
        self._inputs = engine.inputs[index, : len(zone.inputs)]
        self._readings = row_of(engine.readings, index, zone)
        self._links = engine.job.team.links(index)
        self._dt_s = engine.plant.dt_s or 1.0

    async def begin(self) -> Turn:
        engine, index = self._engine, self._index
        while not engine.going:
            await engine.cue
        turn = Turn(engine.steps, self._readings, engine.steps * self._dt_s)
        if not engine.faulty:
            return turn
        lag = None if engine.network.has_faults else engine.faults.lag[self._links]
        return Turn(turn.tick, turn.readings, turn.now_s, not engine.faults.down[index], lag)

    async def step(self, inputs: Floats | None) -> Readings:
        self._inputs[:] = inputs
        await self._engine.cue
        return self._readings
