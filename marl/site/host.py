"""The processes of a site: one that runs a host's agents, and one that serves a simulated plant."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from marl import wiring
from marl.errors import InputError, RunError
from marl.files import write_atomic
from marl.runtime import checkpoint
from marl.runtime.actor import act
from marl.runtime.clock import Clock, LiveSeat
from marl.runtime.interrupts import Interrupts
from marl.runtime.transport import Hub, Links, reserve_descriptors
from marl.site import metrics, systemd
from marl.site.bundle import METRICS_PORT, PLANT, Bundle
from marl.site.control import serve_status
from marl.site.member import Member
from marl.site.records import Records, include_plant_logs, log
from marl.site.rehearsal import PlantServer, RemoteSeat
from marl.site.report import Report
from plant_adapters.interface import LivePlant, PlantError, Resettable, Simulator

# A checkpoint follows new steps after this long or this many, and a new order at once.
_SAVE_AFTER_S, _SAVE_AFTER_STEPS = 60.0, 50
_SAVE_POLL_S = 0.5
_STUCK_S = 120.0  # beyond three steps, after which the watchdog is left to restart the process
_FLUSH_S = 0.1  # for last messages to leave, since sockets close without lingering

Work = Coroutine[Any, Any, None]


def run_agents(bundle: Bundle, names: Sequence[str], out: Path, metrics_at: str | None) -> None:
    """Run agents until a signal. `metrics_at` is an address to serve on, or None for no metrics."""
    _until_signal(Host(bundle, names, out).run(metrics_at))


def run_plant(bundle: Bundle, steps: int | None, step_s: float) -> None:
    """Serve the simulated plant for `steps` steps, or until a signal."""
    if bundle.site.holder != PLANT:
        real = "" if bundle.site.plant else ", and this site's plant is a real one"
        raise InputError(f"{bundle.folder}: not the {PLANT} bundle{real}")
    _until_signal(_serve_plant(bundle, steps, step_s))


class Host:
    """Some agents of one bundle. Cancelling `run` saves them and hands their zones back."""

    def __init__(
        self,
        bundle: Bundle,
        names: Sequence[str],
        out: Path,
        now_s: Callable[[], float] = time.time,
    ) -> None:
        self.members = [
            Member(bundle, index, Records(out, bundle.site.agent[index].name))
            for index in bundle.own_agents(names)
        ]
        self._bundle = bundle
        self._out = out
        self._now_s = now_s
        self._savers = [_Saver(member) for member in self.members]

    async def run(self, metrics_at: str | None = None) -> None:
        members, remote = self.members, self._bundle.site.plant is not None
        reserve_descriptors(sum(16 + 2 * len(member.post.peers) for member in members))
        async with AsyncExitStack() as stack:
            hub = Hub(self._bundle.keys, sockets=4 * len(members))
            stack.callback(hub.close)
            # Listening comes first: a second process for the same agent stops here, harmlessly.
            links = [self._connect(hub, member) for member in members]
            for member, saver in zip(members, self._savers, strict=True):
                serve_status(hub, member, saver.soon.set)
            if metrics_at:
                stack.enter_context(self._serving_metrics(metrics_at))
            for member, saver in zip(members, self._savers, strict=True):
                stack.callback(member.records.close)
                member.resume()
                stack.push_async_callback(saver.finish)
            actors = self._remote(hub, links, stack) if remote else self._live(stack)
            for member in members:
                member.records.event("info", "ready", f"listening on {member.post.own_endpoint()}")
            systemd.notify("READY=1")
            savers = [saver.run() for saver in self._savers]
            await _together([*actors, *savers, systemd.feed_watchdog(self._stepping)])

    def _connect(self, hub: Hub, member: Member) -> Links:
        inbox, posts = member.inbox, self._bundle.site.agent
        links = Links(
            hub,
            member.post.own_endpoint(),
            set(member.peer_keys),
            inbox,
            lambda data, key: inbox.receive(data, key, self._now_s()),
        )
        hearers = [post for post in posts if member.index in post.peers]
        for post in hearers:
            self._bundle.key_of(post, post.name)
        links.dial(post.peer() for post in hearers)
        member.send = links.send
        return links

    def _remote(self, hub: Hub, links: list[Links], stack: AsyncExitStack) -> list[Work]:
        async def actor(member: Member, seat: RemoteSeat) -> None:
            try:
                await seat.look()
                await act(member, seat)
            finally:
                seat.leave()

        stack.push_async_callback(asyncio.sleep, _FLUSH_S)
        seats = [RemoteSeat(hub, *own) for own in zip(self.members, links, strict=True)]
        return list(map(actor, self.members, seats))

    def _live(self, stack: AsyncExitStack) -> list[Work]:
        site, scenario = self._bundle.site, self._bundle.scenario
        plant = wiring.build_plant(scenario, self._out)
        shapes = [(zone.name, zone.observations, zone.inputs) for zone in self._bundle.team.zones]
        if not (
            isinstance(plant, LivePlant)
            and plant.dt_s is not None
            and plant.dt_s == site.dt_s
            and [(zone.name, zone.observations, zone.inputs) for zone in plant.zones] == shapes
        ):
            raise InputError(
                f"{scenario.source}: its zones or dt_s are not the site's; bundle again"
            )
        stack.push_async_callback(plant.aclose)
        clock = Clock(plant.dt_s, site.epoch_s, self._now_s)

        async def actor(member: Member) -> None:
            with scenario.blaming("plant"):
                zone = await plant.open(member.index)
            seat = LiveSeat(zone, clock, member.clock_jumped)
            await seat.look()
            await act(member, seat)

        return [actor(member) for member in self.members]

    def _stepping(self) -> bool:
        """An agent may wait for a simulated plant for good, but never for a real one."""
        site = self._bundle.site
        limit_s = 3 * (site.dt_s or 0) + _STUCK_S
        return bool(site.plant) or all(saver.idle_s() < limit_s for saver in self._savers)

    def _serving_metrics(self, address: str) -> AbstractContextManager[None]:
        loop = asyncio.get_running_loop()

        async def reports() -> list[Report]:
            return [member.report() for member in self.members]

        return metrics.serving(
            address,
            self.members[0].post.port + METRICS_PORT,
            lambda: asyncio.run_coroutine_threadsafe(reports(), loop).result(10),
        )


class _Saver:
    """Writes one member's checkpoints on a thread, so that no disk can hold up control."""

    def __init__(self, member: Member) -> None:
        self.soon = asyncio.Event()
        self._member = member
        self._writing: asyncio.Future[None] | None = None
        self._stepped = (0, time.monotonic())  # a count of steps, and when it was first seen

    def idle_s(self) -> float:
        if self._member.books.steps != self._stepped[0]:
            self._stepped = (self._member.books.steps, time.monotonic())
        return time.monotonic() - self._stepped[1]

    async def run(self) -> None:
        member = self._member
        steps, order, saved_s = member.books.steps, member.inbox.order, time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SAVE_POLL_S):
                    await self.soon.wait()
            self.soon.clear()
            enough = 1 if time.monotonic() - saved_s >= _SAVE_AFTER_S else _SAVE_AFTER_STEPS
            if member.books.steps - steps >= enough or member.inbox.order != order:
                steps, order, saved_s = member.books.steps, member.inbox.order, time.monotonic()
                await self._save()

    async def finish(self) -> None:
        if self._writing:
            await asyncio.wait([self._writing])
        self._member.status = "stopped"
        await self._save()
        self._member.records.event("info", "stopped", f"stopped at tick {self._member.books.tick}")

    async def _save(self) -> None:
        member, records = self._member, self._member.records
        arrays, meta = member.checkpoint()
        status = member.report().model_dump_json()

        def write() -> None:
            checkpoint.write(records.checkpoint, arrays, meta)
            with suppress(OSError):  # only a copy, for people and reports
                write_atomic(records.status, status)

        self._writing = asyncio.get_running_loop().run_in_executor(None, write)
        try:
            await asyncio.shield(self._writing)
        except RunError as error:
            if "checkpoint" not in member.trouble:
                records.event("error", "checkpoint_failed", f"{error}; control goes on")
            member.trouble["checkpoint"] = str(error)
        else:
            if member.trouble.pop("checkpoint", None):
                records.event("info", "checkpoint_saved", "checkpoints are being saved again")


async def _serve_plant(bundle: Bundle, steps: int | None, step_s: float) -> None:
    plant = wiring.build_plant(bundle.scenario)
    if not isinstance(plant, Simulator):
        raise InputError(f"{bundle.scenario.source}: only a simulated plant can be served")
    reset_every = bundle.scenario.settings.learner(bundle.team).reset_every
    if reset_every and isinstance(plant, Resettable):
        plant.reset_every(reset_every)
    reserve_descriptors(len(plant.zones))
    async with AsyncExitStack() as stack:
        stack.callback(plant.close)
        hub = Hub(bundle.keys)
        stack.callback(hub.close)
        server = PlantServer(hub, bundle, plant)
        stack.callback(
            lambda: log(
                "info", "stopped", f"stopped after {server.steps} steps", dropped=server.dropped
            )
        )
        log("info", "ready", f"serving {len(plant.zones)} zones")
        await server.run(steps, step_s)
        await asyncio.sleep(_FLUSH_S)


async def _together(work: Iterable[Work]) -> None:
    """Run all until cancelled, or until one fails, which is then the failure of all."""
    try:
        async with asyncio.TaskGroup() as group:
            for item in work:
                group.create_task(item)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def _until_signal(work: Work) -> None:
    """The first signal cancels `work`. Later ones do not, so that it can release the plant."""

    async def main(interrupts: Interrupts) -> None:
        task, loop = asyncio.create_task(work), asyncio.get_running_loop()

        def stop() -> None:
            if not task.cancelling():
                task.cancel()

        def on_signal() -> None:
            with suppress(RuntimeError):  # the loop has already closed
                loop.call_soon_threadsafe(stop)

        interrupts.on_signal = on_signal
        if interrupts.received:
            stop()
        with suppress(asyncio.CancelledError):
            await task

    include_plant_logs()
    with Interrupts(patient=True) as interrupts, np.errstate(all="ignore"):
        try:
            asyncio.run(main(interrupts))
        except PlantError as error:
            raise RunError(str(error)) from error
