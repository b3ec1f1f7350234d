"""`marl run` on a real plant: a site of one host, on a thread, behind the engines' interface."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from marl.core.team import padded
from marl.core.totals import Totals
from marl.runtime import checkpoint
from marl.runtime.clock import LATE_TICKS
from marl.runtime.loop_thread import LoopThread
from marl.scenario import Scenario
from marl.sim.job import Job, Snapshot
from marl.site.bundle import Bundle
from marl.site.host import Host
from marl.site.store import remove_agents
from marl.wiring import run_length
from plant_adapters.interface import LivePlant, Readings

_POLL_S = 0.1  # between looks for a request to stop, which a signal handler can only note


class HostEngine:
    """The agents step on their own from the first `run_until`, which only waits for them.

    They keep their state in `out` as on a site. The clock starts at the run's next step, so the
    time between a stop and `--resume` does not count.
    """

    def __init__(self, scenario: Scenario, job: Job, out: Path, *, resume: bool) -> None:
        assert isinstance(job.plant, LivePlant)
        with scenario.blaming():
            if scenario.run.engine != "actors":
                engine = scenario.run.engine
                raise ValueError(f"the {engine} engine only simulates; a live plant needs actors")
            if not job.plant.dt_s or job.plant.dt_s <= 0:
                raise ValueError("a live plant needs a positive dt_s")
        self._host = Host(Bundle.local(scenario, job.team), (), out, job.plant)
        self._job, self._plant, self._out, self._resume = job, job.plant, out, resume
        self._agents, self._clock = self._host.agents, self._host.clock
        self._clock.end_tick = run_length(scenario, job)
        lead_s = self._clock.lead_s()
        self._clock.now_s = lambda: time.monotonic() + lead_s  # no jump can cut the run short
        self._steps = 0
        self._stopping = False
        self._task: asyncio.Task[None] | None = None
        self._thread = LoopThread(self.stop, self._release)

    def run_until(self, steps: int) -> None:
        if steps > self._steps:
            self._thread.run(self._wait_until(steps))
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def snapshot(self) -> Snapshot:
        return self._thread.run(self._snapshot())

    def save(self) -> checkpoint.Arrays:
        return {"steps": np.array(self._steps)}

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> None:
        self._steps = int(saved["steps"].item())
        for agent in self._agents:
            if released := checkpoint.section(
                f"agent{agent.index}", saved
            ):  # 0.1.0 kept the agents here
                agent.restore(released)
                for name, total in agent.totals._asdict().items():
                    total[0] = saved[name][agent.index]
                agent.progress.steps, agent.progress.tick = self._steps, self._steps - 1
                agent.store.make()
                checkpoint.write(agent.store.checkpoint, *agent.checkpoint())
            agent.resume()
            # After a kill, an agent's checkpoint may be later than the run's.
            self._steps = max(self._steps, agent.progress.tick)

    def close(self) -> None:
        self._thread.close()

    async def _wait_until(self, steps: int) -> None:
        clock = self._clock
        if self._task is None:
            await self._host.open_zone(0)
            if not self._resume:  # an earlier run gives way only once the plant has opened
                remove_agents(self._out)
            clock.epoch_s = clock.now_s() - self._steps * clock.dt_s
            self._task = asyncio.create_task(self._host.run(resume=False))
            await asyncio.sleep(0)
        while not (self._task.done() or self._stopping or self._has_done(steps)):
            await asyncio.wait([self._task], timeout=min(_POLL_S, clock.dt_s / 10))
        if self._task.done():
            self._task.result()
        self._steps = max(self._steps, min(steps, math.floor(clock.ticks() + 1e-6)))

    async def _release(self) -> None:
        if self._task is None:
            await self._plant.aclose()
        elif self._task.cancel():
            with suppress(asyncio.CancelledError):
                await self._task

    def _has_done(self, steps: int) -> bool:
        """A zone that is behind is waited for only as long as its reading could still count."""
        late_ticks = self._clock.ticks() - steps
        all_read = all(agent.ended_tick >= steps - 1 for agent in self._agents)
        return late_ticks >= (0 if all_read else LATE_TICKS)

    async def _snapshot(self) -> Snapshot:
        agents = self._agents
        latest = zip(*(agent.readings for agent in agents), strict=True)
        observation, cost, applied, valid, time_s = (padded(part)[:, 0] for part in latest)
        return Snapshot.of(
            self._steps,
            self._job.learner,
            [agent.state for agent in agents],
            Readings(observation, cost, applied, valid > 0, time_s[:1]),
            Totals(*map(np.concatenate, zip(*(agent.totals for agent in agents), strict=True))),
            np.concatenate([agent.link_arrivals for agent in agents]),
        )
