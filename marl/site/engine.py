"""`marl run` on a real plant: a site of one host, on a thread, behind the engines' interface."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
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
from marl.site.agent import SiteAgent
from marl.site.bundle import Bundle
from marl.site.condition import STALLED_STEPS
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
        for agent, recovery in zip(self._agents, self._host.recoveries, strict=True):
            if released := checkpoint.section(
                f"agent{agent.index}", saved
            ):  # 0.1.0 kept the agents here
                agent.restore(released)
                for name, total in agent.totals._asdict().items():
                    total[0] = saved[name][agent.index]
                agent.progress.steps, agent.progress.tick = self._steps, self._steps - 1
                agent.sound_policy = agent.plain_policy()
                agent.store.make()
                checkpoint.write(agent.store.checkpoint, *recovery.content())
            recovery.resume()
            # After a kill, an agent's checkpoint may be later than the run's.
            self._steps = max(self._steps, agent.progress.tick)

    def close(self) -> None:
        self._thread.close()

    async def _wait_until(self, steps: int) -> None:
        clock = self._clock
        if self._task is None:
            await self._host.open_zone(self._agents[0])
            if not self._resume:  # an earlier run gives way only once the plant has opened
                remove_agents(self._out)
            clock.epoch_s = clock.now_s() - self._steps * clock.dt_s
            self._task = asyncio.create_task(self._host.run())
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
        snapshot = Snapshot.of(
            self._steps,
            self._job.learner,
            [agent.state for agent in agents],
            Readings(observation, cost, applied, valid > 0, time_s[:1]),
            Totals(*map(np.concatenate, zip(*(agent.totals for agent in agents), strict=True))),
            np.concatenate([agent.link_arrivals for agent in agents]),
            np.concatenate([agent.screen.rejected for agent in agents]),
        )
        return replace(snapshot, troubles=list(filter(None, map(_lasting_fault, agents))))


def _lasting_fault(agent: SiteAgent) -> str | None:
    """One lost reading does not fail a run, even if it is the last."""
    condition, progress, (reason, detail) = agent.condition, agent.progress, agent.reason()
    lasts = condition.is_stalled() or condition.fault_steps >= min(STALLED_STEPS, progress.steps)
    if reason == "fault" and lasts:
        return f"{agent.zone.name} has a fault: {detail}"
    if (
        condition.driver
        and condition.idle_s() > STALLED_STEPS * condition.driver.clock.dt_s
        and agent.ended_tick < 0
    ):
        return f"{agent.zone.name} has a fault: it has not finished a step"
    if 2 * progress.fault_steps > progress.steps:
        return (
            f"{agent.zone.name} had a fault in {progress.fault_steps:,} of {progress.steps:,} steps"
        )
    return None
