"""Giving points back for good, at the end of a run or after one was killed."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from plant_adapters.bacnet.journal import Journal, ZoneJournal, journal_name
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.network.client import Client, NetworkAccess, SilenceError
from plant_adapters.bacnet.polling import poll, send
from plant_adapters.bacnet.site import Safety, ZoneSetup
from plant_adapters.bacnet.writable import WritablePoint
from plant_adapters.interface import PlantError

PATIENCE_S = 20.0  # or this many timeouts, if that is longer:
PATIENCE_TIMEOUTS = 15
_PAUSE_S = 0.05  # before the second round; it doubles, to spare a device that will not let go
_LONGEST_PAUSE_S = 1.0


@dataclass
class Released:
    released: list[Point] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


async def release(client: Client, writables: Sequence[WritablePoint]) -> Released:
    """Release the held `writables` in order, until each is seen to be free or patience runs out."""
    outcome, pause_s = Released(), _PAUSE_S
    causes = {writable.point: "no answer in time" for writable in writables}
    patience_s = max(PATIENCE_S, PATIENCE_TIMEOUTS * client.network.timeout_s)
    with suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            while await release_round(client, writables, causes, outcome.released):
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    outcome.failures = [
        f"{writable.point} may still hold our value: {causes[writable.point]}"
        for writable in writables
        if writable.held
    ]
    return outcome


async def release_round(
    client: Client, writables: Sequence[WritablePoint], causes: dict[Point, str], found: list[Point]
) -> bool:
    """Look, and release what is still ours. True if another round is needed to be sure."""
    held = [writable for writable in writables if writable.held]
    samples = await poll(client, (), [writable.point for writable in held])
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
        # Our slot can be emptied unseen, which works even if only the answers get lost.
        if writable.held and (writable.slotted or not sample.error):
            with suppress(SilenceError):
                refusal = await send(client, writable.set(None))
                causes[point] = refusal or sample.error or "it acknowledges and keeps the value"
    return any(writable.held for writable in writables)


async def release_site(
    network: NetworkAccess, journal: Journal, setups: Sequence[ZoneSetup], safety: Safety
) -> Released:
    """Release what the journal lists for this site.

    A journal in the run's folder speaks for that run, and other hosts' zones are left alone.
    Without one, the journal may be another user's or lost, so a site that writes also has our slot
    emptied in every zone.
    """
    zones = {journal_name(setup.controls[0]): setup for setup in setups}
    names = journal.names_of_run()
    sweeping = safety.write and not names
    names = names or journal.names_of_site(zones) | set(zones if sweeping else ())

    async def release_zone(name: str) -> Released:
        slots = _slots(zones[name], safety.priority) if name in zones else []
        try:
            with ZoneJournal(journal, name, create=False) as zone_journal:
                return await _release_listed(client, zone_journal, slots, sweeping)
        except PlantError as error:
            return Released(failures=[str(error)])

    async with Client.beside(network) as client:
        outcomes = await asyncio.gather(*map(release_zone, sorted(names)))
    return Released(
        [point for outcome in outcomes for point in outcome.released],
        [failure for outcome in outcomes for failure in outcome.failures],
    )


async def _release_listed(
    client: Client, zone_journal: ZoneJournal, slots: list[WritablePoint], sweeping: bool
) -> Released:
    try:
        entry = zone_journal.read()
    except ValueError as error:
        outcome = await release(client, slots)
        outcome.failures.append(str(error))
        return outcome
    listed = {(writable.point, writable.priority) for writable in entry.held}
    unlisted = [slot for slot in slots if sweeping and (slot.point, slot.priority) not in listed]
    outcome = await release(client, entry.held + unlisted)
    if listed:
        with suppress(OSError):  # the next release then finds these points free
            zone_journal.save(entry.held, entry.budgets)
    return outcome


def _slots(setup: ZoneSetup, priority: int) -> list[WritablePoint]:
    controls = [] if setup.command == "relinquish-default" else setup.controls
    return [
        WritablePoint.whole_slot(point, priority) for point in (*controls, setup.heartbeat) if point
    ]
