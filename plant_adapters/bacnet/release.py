"""Giving points back for good, at the end of a run or after one was killed."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from plant_adapters.bacnet.client import Client, Network, SilenceError
from plant_adapters.bacnet.journal import Journal, Page, page_name
from plant_adapters.bacnet.lever import Lever
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.polling import poll, send
from plant_adapters.bacnet.site import Safety, ZoneSetup
from plant_adapters.interface import PlantError

PATIENCE_S = 20.0  # or this many timeouts, if that is longer:
PATIENCE_TIMEOUTS = 15
_PAUSE_S = 0.05  # before the second round; it doubles, to spare a device that will not let go
_LONGEST_PAUSE_S = 1.0


@dataclass
class Outcome:
    released: list[Point] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


async def release(client: Client, levers: Sequence[Lever]) -> Outcome:
    """Release the held `levers` in order, until each is seen to be free or patience runs out."""
    outcome, pause_s = Outcome(), _PAUSE_S
    causes = {lever.point: "no answer in time" for lever in levers}
    patience_s = max(PATIENCE_S, PATIENCE_TIMEOUTS * client.network.timeout_s)
    with suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            while await release_round(client, levers, causes, outcome.released):
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    outcome.failures = [
        f"{lever.point} may still hold our value: {causes[lever.point]}"
        for lever in levers
        if lever.held
    ]
    return outcome


async def release_round(
    client: Client, levers: Sequence[Lever], causes: dict[Point, str], found: list[Point]
) -> bool:
    """Look, and release what is still ours. True if another round is needed to be sure."""
    held = [lever for lever in levers if lever.held]
    samples = await poll(client, (), [lever.point for lever in held])
    for lever in held:
        point, sample = lever.point, samples[lever.point]
        if sample.error:
            causes[point] = sample.error
        else:
            lever.see(sample)
            if lever.slotted and sample.slots is None:
                lever.held = False
            elif lever.held and lever.echo is not None and point not in found:
                found.append(point)
        # Our slot can be emptied unseen, which works even if only the answers get lost.
        if lever.held and (lever.slotted or not sample.error):
            with suppress(SilenceError):
                refusal = await send(client, lever.set(None))
                causes[point] = refusal or sample.error or "it acknowledges and keeps the value"
    return any(lever.held for lever in levers)


async def release_site(
    network: Network, journal: Journal, setups: Sequence[ZoneSetup], safety: Safety
) -> Outcome:
    """Release what the journal lists for this site.

    A journal in the run's folder speaks for that run, and other hosts' zones are left alone.
    Without one, the journal may be another user's or lost, so a site that writes also has our slot
    emptied in every zone.
    """
    zones = {page_name(setup.controls[0]): setup for setup in setups}
    names = journal.names_of_run()
    sweeping = safety.write and not names
    names = names or journal.names_of_site(zones) | set(zones if sweeping else ())

    async def release_page(name: str) -> Outcome:
        slots = _slots(zones[name], safety.priority) if name in zones else []
        try:
            with Page(journal, name, create=False) as page:
                return await _release_page(client, page, slots, sweeping)
        except PlantError as error:
            return Outcome(failures=[str(error)])

    async with Client.beside(network) as client:
        outcomes = await asyncio.gather(*map(release_page, sorted(names)))
    return Outcome(
        [point for outcome in outcomes for point in outcome.released],
        [failure for outcome in outcomes for failure in outcome.failures],
    )


async def _release_page(client: Client, page: Page, slots: list[Lever], sweeping: bool) -> Outcome:
    try:
        entry = page.read()
    except ValueError as error:
        outcome = await release(client, slots)
        outcome.failures.append(str(error))
        return outcome
    listed = {(lever.point, lever.priority) for lever in entry.held}
    unlisted = [slot for slot in slots if sweeping and (slot.point, slot.priority) not in listed]
    outcome = await release(client, entry.held + unlisted)
    if listed:
        with suppress(OSError):  # the next release then finds these points free
            page.save(entry.held, entry.budgets)
    return outcome


def _slots(setup: ZoneSetup, priority: int) -> list[Lever]:
    controls = [] if setup.command == "relinquish-default" else setup.controls
    return [Lever.whole_slot(point, priority) for point in (*controls, setup.heartbeat) if point]
