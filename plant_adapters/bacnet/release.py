"""Giving points back for good, at the end of a run or after one was killed."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from plant_adapters.bacnet.control.sensing import Sample
from plant_adapters.bacnet.control.site import Safety, ZoneSetup
from plant_adapters.bacnet.control.writable import WritablePoint
from plant_adapters.bacnet.journal import Journal, JournalEntry, ZoneJournal, journal_name
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.network.client import Client
from plant_adapters.bacnet.network.directory import Directory
from plant_adapters.bacnet.network.requests import SilenceError
from plant_adapters.bacnet.network.routing import NetworkAccess
from plant_adapters.bacnet.polling import poll, send
from plant_adapters.interface import PlantError

PATIENCE_TIMEOUTS = 15
# The longest leaves room within the 90 s that systemd gives a service to stop.
PATIENCE_RANGE_S = (20.0, 45.0)
_PAUSE_S = 0.05  # before the second round; it doubles, to spare a device that will not let go
_LONGEST_PAUSE_S = 1.0
_LATE = "no answer in time"


@dataclass
class Released:
    """All is clear only if there are no `failures`, and no zones are `running`."""

    released: list[Point] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # points that are, or may be, still held
    running: list[str] = field(default_factory=list)  # zones that another process drives


def deadline(network: NetworkAccess) -> float:
    """The time on the loop's clock by which a release that starts now ends, whatever its size."""
    shortest_s, longest_s = PATIENCE_RANGE_S
    patience_s = min(max(shortest_s, PATIENCE_TIMEOUTS * network.timeout_s), longest_s)
    return asyncio.get_running_loop().time() + patience_s


async def release(devices: Directory, writables: Sequence[WritablePoint], end_s: float) -> Released:
    """Release the held `writables` in order, until each is seen to be free or it is `end_s`."""
    found: list[Point] = []
    pause_s = _PAUSE_S
    causes = {writable.point: _LATE for writable in writables}
    with suppress(TimeoutError):
        async with asyncio.timeout_at(end_s):
            while await release_round(devices, writables, causes, found):
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    held = [writable.point for writable in writables if writable.held]
    return Released(
        [point for point in found if point not in held],
        [f"{point} may still hold our value: {causes[point]}" for point in held],
    )


async def release_round(
    devices: Directory,
    writables: Sequence[WritablePoint],
    causes: dict[Point, str],
    found: list[Point],
) -> bool:
    """Look, and release what is still ours. True if another round is needed to be sure."""
    held = [writable for writable in writables if writable.held]
    samples = await poll(devices, (), [writable.point for writable in held])
    for writable in held:
        point, sample = writable.point, samples[writable.point]
        if sample.error:
            causes[point] = sample.error
        else:
            writable.see(sample)
            if writable.slotted and sample.slots is None:
                writable.held = False
            elif writable.held and writable.echo is not None and point not in found:
                found.append(point)
        # Our slot can be emptied even if it cannot be read, so long as the device says who it is.
        if writable.held and not sample.silent and (writable.slotted or not sample.error):
            with suppress(SilenceError):
                refusal = await send(devices, writable.set(None))
                causes[point] = refusal or sample.error or "it acknowledges and keeps the value"
    return any(writable.held for writable in writables)


async def release_site(
    network: NetworkAccess,
    journal: Journal,
    setups: Sequence[ZoneSetup],
    safety: Safety,
    own: Collection[str] | None = None,
) -> Released:
    """Release what the journals list, and account for every other point of the zones named `own`.

    A journal in the run's folder speaks for that run, so nothing else is written. Without one, the
    journal may be another user's or lost, so a site that writes has our slot emptied in each of
    these zones. By default they are all the site's.
    """
    mine = [setup for setup in setups if own is None or setup.name in own]
    zones = {journal_name(setup.controls[0]): setup for setup in mine}
    names = journal.names_of_run() | journal.names_of_site() | zones.keys()
    shared = {setup.heartbeat for setup in setups if own is not None and setup.name not in own}
    async with Client.beside(network) as client:
        site = _SiteRelease(Directory(client, network.instances), journal, safety, shared)
        outcomes = await asyncio.gather(*(site.zone(n, zones.get(n)) for n in sorted(names)))
    return Released(
        [point for outcome in outcomes for point in outcome.released],
        [failure for outcome in outcomes for failure in outcome.failures],
        [zone for outcome in outcomes for zone in outcome.running],
    )


class _SiteRelease:
    def __init__(
        self, devices: Directory, journal: Journal, safety: Safety, shared: Collection[Point | None]
    ) -> None:
        """`shared` has the heartbeats that other hosts' zones use."""
        self._devices, self._journal, self._safety, self._shared = devices, journal, safety, shared
        self._of_run, self._end_s = journal.names_of_run(), deadline(devices.network)

    async def zone(self, name: str, setup: ZoneSetup | None) -> Released:
        """Release the zone with this journal file, which the site file may no longer list."""
        try:
            zone_journal = ZoneJournal(self._journal, name, create=False)
        except PlantError as error:
            if self._of_run and name not in self._of_run:
                return Released(running=[setup.name if setup else name])
            return Released(failures=[str(error)])
        with zone_journal:
            try:
                entry = zone_journal.read()
            except ValueError as error:
                outcome = await release(self._devices, self._slots(setup, ()), self._end_s)
                outcome.failures.append(str(error))
                return outcome
            return await self._release(zone_journal, entry, setup)

    async def _release(
        self, zone_journal: ZoneJournal, entry: JournalEntry, setup: ZoneSetup | None
    ) -> Released:
        devices = self._devices.recalling(entry.devices, firmly=bool(entry.held))
        sweeping = self._safety.write and not self._of_run
        slots = self._slots(setup, entry.held) if sweeping else []
        outcome = await release(devices, entry.held + slots, self._end_s)
        if not all(writable.held for writable in entry.held):
            with suppress(OSError):  # the next release then finds these points free
                await asyncio.to_thread(zone_journal.save, entry.held, entry.budgets, entry.devices)
        if not setup and outcome.failures:
            outcome.failures.append(f"if that device is gone for good, delete {zone_journal}")
        if setup:
            settled = {writable.point for writable in entry.held}
            settled |= {slot.point for slot in slots if slot.held or setup.command == "priority"}
            rest = [point for point in setup.controls if point not in settled]
            samples = await self._look(devices, rest)
            doubts = (self._doubt(setup, point, samples[point], entry) for point in rest)
            outcome.failures += filter(None, doubts)
        return outcome

    def _slots(
        self, setup: ZoneSetup | None, listed: Sequence[WritablePoint]
    ) -> list[WritablePoint]:
        """Claims on our slot in each of a zone's points, apart from those `listed`."""
        if setup is None:
            return []
        points = [] if setup.command == "relinquish-default" else setup.controls
        if setup.heartbeat and setup.heartbeat not in self._shared:
            points = [*points, setup.heartbeat]
        taken, priority = {(w.point, w.priority) for w in listed}, self._safety.priority
        return [WritablePoint.whole_slot(p, priority) for p in points if (p, priority) not in taken]

    async def _look(self, devices: Directory, points: Sequence[Point]) -> Mapping[Point, Sample]:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._end_s):
                return await poll(devices, (), points)
        return dict.fromkeys(points, Sample(error=_LATE))

    def _doubt(
        self, setup: ZoneSetup, point: Point, sample: Sample, entry: JournalEntry
    ) -> str | None:
        """Why a point that no journal lists is not known to be free, if it is not."""
        priority = self._safety.priority
        writable = WritablePoint(point, setup.command, priority, commandable=bool(sample.slots))
        value = writable.place(sample)
        if writable.slotted and value is not None:
            return (
                f"{point} holds {value:g} at priority {priority}, which no journal here lists; if "
                "no other host drives it, run marl release with write = true and without --out"
            )
        if entry.vouches:
            return None
        if sample.error:
            return f"{point} is in no journal, and cannot be checked: {sample.error}"
        if writable.slotted or value is None:
            return None
        return (
            f"{point} reads {value:g}, and no journal says whether that is ours or what it was "
            "before; give --out with the folder of the run or agent, or check it by hand"
        )
