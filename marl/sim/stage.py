"""What the engines of real actors share: a whole team in one process, on a loop of its own."""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from marl.core.totals import Totals
from marl.runtime.agent import Agent, Turn
from marl.runtime.checkpoint import Arrays, nested, section
from marl.sim.faults import Faults
from marl.sim.job import Job, Snapshot
from marl.sim.schedule import FaultSchedule, TickFaults
from plant_adapters.interface import Bools, Readings

T = TypeVar("T")


class Carrier(Protocol):
    """Carries the agents' messages, having set each agent's `send`."""

    async def open(self, agents: list[Agent]) -> None: ...

    def audible(self, faults: TickFaults, agent: int) -> Bools | None:
        """Which of an agent's links work this tick, unless the network itself sees to that."""

    def settle(self, tick: int, faults: TickFaults) -> None:
        """Return once all that can arrive during `tick` has, every agent having sent."""

    def close(self) -> None: ...


class Stage:
    """A team's actors around one plant. Subclasses say when a step is over."""

    def __init__(self, job: Job, network: Carrier) -> None:
        self.job = job
        self.network = network
        self.schedule = FaultSchedule(job.faults, job.team, job.seed)
        self.faulty = job.faults != Faults()
        n = len(job.team.zones)
        self.agents = [Agent(index, job.team, job.learner, job.seed) for index in range(n)]
        self.readings = Readings.blank(job.team.zones)
        self.steps = 0
        self.totals = Totals.zeros(n)
        self.stopping = False
        self.failure: BaseException | None = None
        self._actors: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        await self.network.open(self.agents)

    async def run_until(self, steps: int) -> None:
        raise NotImplementedError

    def notify(self) -> None:
        """Called on the loop after `stopping` or `failure` was set."""

    def with_faults(self, turn: Turn, index: int, faults: TickFaults) -> Turn:
        """Agent `index`'s turn, given what befalls it and its links."""
        audible = self.network.audible(faults, index)
        return Turn(turn.tick, turn.readings, turn.now_s, not faults.down[index], audible)

    def spawn(self, actor: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start an actor, whose failure becomes the run's."""

        async def guarded() -> None:
            try:
                await actor()
            except Exception as error:
                self.failure = self.failure or error
                self.notify()

        self._actors.append(asyncio.create_task(guarded()))

    async def close(self) -> None:
        for actor in self._actors:
            actor.cancel()
        await asyncio.gather(*self._actors, return_exceptions=True)
        self.network.close()

    def snapshot(self) -> Snapshot:
        states = [agent.state for agent in self.agents]
        arrivals = np.concatenate([agent.link_arrivals for agent in self.agents])
        return Snapshot.of(
            self.steps, self.job.learner, states, self.readings, self.totals, arrivals
        )

    def save(self) -> Arrays:
        saved: Arrays = {name: array.copy() for name, array in self.totals._asdict().items()}
        saved["steps"] = np.array(self.steps)
        for agent in self.agents:
            saved |= nested(f"agent{agent.index}", agent.save())
        return saved

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> None:
        for agent in self.agents:
            agent.restore(section(f"agent{agent.index}", saved))
        self.steps = int(saved["steps"].item())
        for name, array in self.totals._asdict().items():
            array[:] = saved[name]


class StageEngine:
    """The `Engine` for a stage. Its loop has a thread, so callers may be in a loop themselves."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._loop = asyncio.SelectorEventLoop()  # Windows' default loop has no add_reader
        self._thread = threading.Thread(target=self._loop.run_forever, name="actors", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        self._or_close(stage.open())

    def run_until(self, steps: int) -> None:
        try:
            self._or_close(self._stage.run_until(steps))
        finally:
            self._stage.stopping = False

    def stop(self) -> None:
        self._stage.stopping = True
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._stage.notify)

    def snapshot(self) -> Snapshot:
        return self._between_turns(self._stage.snapshot)

    def save(self) -> Arrays:
        return self._between_turns(self._stage.save)

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> None:
        self._between_turns(lambda: self._stage.restore(saved))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        atexit.unregister(self.close)
        try:
            self._finish(self._stage.close())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _or_close(self, work: Coroutine[Any, Any, None]) -> None:
        """A failed run lets go of its plant at once, whatever its caller does next."""
        try:
            self._finish(work)
        except Exception:
            self.close()
            raise

    def _between_turns(self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        return function() if self._loop.is_closed() else self._finish(call())

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the loop. Ctrl-C asks it to stop, and is raised once it has."""
        # The task inherits this state. A run that diverges is told so once, by its caller.
        with np.errstate(all="ignore"):
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except KeyboardInterrupt:
            self.stop()
            future.result()
            raise
