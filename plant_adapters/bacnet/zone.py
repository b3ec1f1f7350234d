"""One BACnet zone: polls its points, and carries out what its `ZoneSupervisor` decides."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from plant_adapters.bacnet.control.sensing import Sample
from plant_adapters.bacnet.control.site import Safety, ZoneSetup
from plant_adapters.bacnet.control.supervisor import Move, ZoneSupervisor
from plant_adapters.bacnet.control.writable import WritablePoint, Write
from plant_adapters.bacnet.journal import Journal, JournalEntry, ZoneJournal, journal_name
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.network.directory import Directory
from plant_adapters.bacnet.network.requests import SilenceError
from plant_adapters.bacnet.polling import poll, send
from plant_adapters.bacnet.release import deadline, release, release_round
from plant_adapters.interface import Floats, PlantError, Readings, ZoneStatus

T = TypeVar("T")

log = logging.getLogger(__package__)

GRACE_S = 10.0  # on closing: for the operation under way, and again for the last journal entry


class BacnetZone:
    """A `Zone`. Its operations run one at a time and to their end, even if a caller gives up, so
    that no write can overtake a release."""

    guards_itself = True  # it ignores inputs while the zone is not ours

    def __init__(
        self,
        devices: Directory,
        journal: Journal,
        setup: ZoneSetup,
        safety: Safety,
        dt_s: float,
        clock: Callable[[], float],
    ) -> None:
        self._devices, self._setup, self._safety, self._clock = devices, setup, safety, clock
        self._supervisor = ZoneSupervisor(setup, safety, dt_s)
        self._running: asyncio.Task[Any] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._pulse = Sample(error="not read yet")
        self._heartbeat: list[WritablePoint] = []  # its claim, from the first beat
        self._leftovers: list[WritablePoint] = []  # a killed run's
        self._said: dict[str, str | None] = {}
        name = journal_name(setup.controls[0])
        self._journal = self._open(journal, name) if safety.write else None
        if not safety.write:
            entry = journal.read(name)
            devices.recalling(entry.devices)
            if entry.held:
                log.warning("%s: an earlier run left a value; run marl release", setup.name)

    async def read(self) -> Readings:
        return await self._in_turn(self._read)

    async def write(self, inputs: Floats | None) -> None:
        wanted = None if inputs is None else inputs.copy()
        await self._in_turn(lambda: self._write(wanted))

    def status(self) -> ZoneStatus:
        return self._supervisor.status()

    async def close(self) -> None:
        """Release everything. `PlantError` lists what could not be seen to be free."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    def _open(self, journal: Journal, name: str) -> ZoneJournal:
        page = ZoneJournal(journal, name)
        try:
            entry = page.read()
            self._devices.recalling(entry.devices)
            self._leftovers = self._still_ours(page, entry)
            self._supervisor.budgets |= entry.budgets
            page.save(self._leftovers, self._supervisor.budgets, self._instances())
        except OSError as error:
            page.close()
            raise PlantError(f"cannot keep a journal in {journal.folders[0]}: {error}") from error
        except ValueError:
            page.close()
            raise
        return page

    def _still_ours(self, page: ZoneJournal, entry: JournalEntry) -> list[WritablePoint]:
        """What an earlier run left, unless the site file has since put another device there."""
        for address in {writable.point.address for writable in entry.held} & entry.devices.keys():
            if (old := entry.devices[address]) != self._devices.instances[address]:
                page.set_aside(entry, old)
                log.warning(
                    "%s: device %d may hold a value; run marl release", self._setup.name, old
                )
                return []
        return entry.held

    def _instances(self) -> dict[str, int]:
        """The device at each address that the zone uses or holds, as far as it is known."""
        points = [*self._setup.sensors, *(writable.point for writable in self._writables())]
        points += filter(None, [self._setup.heartbeat])
        known = self._devices.instances
        return {at: number for at, _ in points if (number := known.get(at)) is not None}

    async def _in_turn(self, operation: Callable[[], Coroutine[Any, Any, T]]) -> T:
        while self._running and not self._running.done():
            await asyncio.wait([self._running])
        if self._closing:
            raise PlantError(f"zone {self._setup.name} is closed")
        self._running = task = asyncio.create_task(operation())
        await asyncio.wait([task])
        if task.cancelled():
            raise PlantError(f"zone {self._setup.name} is closed")
        return task.result()

    async def _read(self) -> Readings:
        setup, supervisor = self._setup, self._supervisor
        for _ in range(2):  # one round to release, and one to see that it worked
            if self._leftovers and not await release_round(self._devices, self._leftovers, {}, []):
                log.info("%s: released what an earlier run left", setup.name)
                self._leftovers = []
        controls = [*setup.controls, *filter(None, [setup.heartbeat])]
        samples = await poll(self._devices, setup.sensors, controls)
        if setup.heartbeat:
            self._pulse = samples[setup.heartbeat]
        if self._leftovers:  # its value must not pass for a baseline
            samples |= dict.fromkeys(setup.controls, Sample(error="held by an earlier run"))
        readings = supervisor.see(samples, self._clock())
        await self._carry_out(supervisor.retreat())
        return readings

    async def _write(self, inputs: Floats | None) -> None:
        if self._setup.heartbeat:
            self._supervisor.heartbeat(
                not self._safety.write or await self._beat(self._setup.heartbeat)
            )
        moves = self._supervisor.plan(inputs, self._clock())
        if not self._safety.write:
            for writable, value in moves:
                self._say(writable.point.object, _rehearsal(writable, value), logging.INFO)
            return
        await self._carry_out(moves)
        await self._carry_out(self._supervisor.retreat())

    async def _carry_out(self, moves: list[Move]) -> None:
        """Make the moves, as far as the first that fails, and read the result back."""
        supervisor, answered = self._supervisor, bool(moves)
        for move in moves:
            write = supervisor.start(move)
            refusal = await self._record() if move.value is not None else None
            try:
                refusal = refusal or await send(self._devices, write)
            except SilenceError:
                answered = False
            if refusal or not answered:
                supervisor.failed(refusal, self._clock())
                break
        if answered:
            supervisor.confirm(await poll(self._devices, (), self._setup.controls), self._clock())
        await self._record()
        self._report()

    async def _beat(self, point: Point) -> bool:
        """Flip the heartbeat, even while the zone is not ours: its enable point may wait for it."""
        pulse = self._pulse
        failure, priority = pulse.error, self._safety.priority if pulse.slots else None
        if priority and not failure:
            self._heartbeat = [WritablePoint.whole_slot(point, priority)]
            failure = await self._record()
        rest = float(point.object.startswith("multi-state"))  # states count from 1
        write = Write(point, "present-value", rest + (pulse.value == rest), priority)
        with suppress(SilenceError):
            failure = failure or await send(self._devices, write)
            self._say("heartbeat", failure and f"no heartbeat: {failure}", logging.WARNING)
            return not failure
        return False

    async def _close(self) -> None:
        if self._running:
            await asyncio.wait([self._running], timeout=GRACE_S if self._journal else 0)
            self._running.cancel()  # which ends its requests at once
            await asyncio.wait([self._running])
        if self._journal is None:
            return
        with self._journal:
            devices = self._devices
            outcome = await release(devices, self._writables(), deadline(devices.network))
            with suppress(TimeoutError):  # the journal then lists more than is held
                await asyncio.wait_for(self._record(), GRACE_S)
        if outcome.failures:
            raise PlantError(f"{'; '.join(outcome.failures)}; run marl release")

    def _writables(self) -> list[WritablePoint]:
        return [*self._leftovers, *self._supervisor.release_order(), *self._heartbeat]

    async def _record(self) -> str | None:
        """Bring the journal up to date, or say why it cannot be."""
        writables, budgets, instances = (
            self._writables(),
            self._supervisor.budgets,
            self._instances(),
        )
        try:
            if self._journal and self._journal.is_behind(writables, instances):
                # A memory card can take long enough to make other zones' requests time out.
                await asyncio.to_thread(self._journal.save, writables, budgets, instances)
        except OSError as error:
            return f"the journal cannot be written: {error.strerror}"
        return None

    def _report(self) -> None:
        problem = "; ".join(self._supervisor.problems)
        if problem:
            level = logging.INFO if problem == "unoccupied" else logging.WARNING
            self._say("control", f"left to its thermostat: {problem}", level)
        elif "control" in self._said:
            self._say("control", "available again", logging.INFO)

    def _say(self, topic: str, news: str | None, level: int) -> None:
        """Log what differs from the last word on the topic."""
        if news and news != self._said.get(topic):
            log.log(level, "%s: %s", self._setup.name, news)
        self._said[topic] = news


def _rehearsal(writable: WritablePoint, value: float | None) -> str:
    if value is None:
        return f"shadow mode: would leave {writable.point.object} at {writable.baseline:g}"
    return f"shadow mode: would write {value:g} to {writable.point.object}"
