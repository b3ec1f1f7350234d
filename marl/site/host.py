"""The processes of a site: one that runs a host's agents, and one that serves a simulated plant."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from marl import wiring
from marl.errors import InputError, RunError
from marl.runtime.actor import act
from marl.runtime.clock import Clock, WallClockDriver
from marl.runtime.interrupts import Interrupts
from marl.runtime.transport import Hub, NeighbourSockets, reserve_descriptors
from marl.site import metrics, systemd
from marl.site.agent import SiteAgent
from marl.site.bundle import METRICS_PORT, PLANT, Bundle
from marl.site.condition import STALLED_STEPS
from marl.site.control import ControlPorts
from marl.site.host_orders import HostOrders
from marl.site.recovery import Recovery
from marl.site.rehearsal import PlantServer, RehearsalDriver
from marl.site.status import AgentStatus
from marl.site.store import AgentStore, log, log_as_json
from plant_adapters.interface import (
    LivePlant,
    PlantError,
    Resettable,
    Simulator,
    UnavailableError,
    Zone,
)

_REOPEN_S = 2.0  # between tries to open a zone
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
        self, bundle: Bundle, names: Sequence[str], out: Path, plant: LivePlant | None = None
    ) -> None:
        site = bundle.site
        self.orders = HostOrders(out)
        self.agents = [
            SiteAgent(bundle, index, AgentStore(out, site.agent[index].name), self.orders)
            for index in bundle.own_agents(names)
        ]
        self.recoveries = [Recovery(agent) for agent in self.agents]
        self.clock = Clock(site.dt_s or 1.0, site.epoch_s)  # a simulated plant is its own
        self._bundle = bundle
        self._plant = None if site.plant else plant or _live_plant(bundle, out)
        self._places = {z.name: k for k, z in enumerate(self._plant.zones)} if self._plant else {}
        self._zones: dict[int, Zone] = {}

    async def run(self, metrics_at: str | None = None) -> None:
        """A host with keys resumes its agents and takes orders. Without, that is its caller's."""
        agents, work = self.agents, [systemd.feed_watchdog(self._stepping)]
        reserve_descriptors(sum(18 + 7 * len(agent.config.peers) for agent in agents))
        async with AsyncExitStack() as stack:
            stack.callback(lambda: [item.close() for item in work])  # if they never began
            hub = Hub(self._bundle.keys, sum(4 + len(agent.config.peers) for agent in agents))
            stack.callback(hub.close)
            # Listening comes first: a second process for the same agent stops here, harmlessly.
            links = [self._connect(hub, agent) for agent in agents]
            if hub.keys:
                work += [
                    ControlPorts(hub, self._bundle, agents, self.orders).run(),
                    self.orders.keep(),
                ]
                self.orders.load()
            if metrics_at:
                stack.enter_context(self._serving_metrics(metrics_at))
            for agent, recovery in zip(agents, self.recoveries, strict=True):
                agent.store.make()
                stack.callback(agent.store.close)
                if hub.keys:
                    recovery.resume()
                stack.push_async_callback(recovery.finish)
                work.append(recovery.run())
                agent.store.event("info", "ready", f"listening on {agent.config.own_endpoint()}")
            if self._plant:
                stack.push_async_callback(self._plant.aclose)
                work += map(self._control, agents)
            else:
                stack.push_async_callback(asyncio.sleep, _FLUSH_S)
                work += [_rehearse(hub, *own) for own in zip(agents, links, strict=True)]
            systemd.notify("READY=1")
            await _together(work)

    async def open_zone(self, agent: SiteAgent) -> Zone:
        """Connect to the real zone, unless that has been done.

        A service keeps trying while the cause can pass. A run has someone there to tell instead.
        """
        assert self._plant
        while agent.index not in self._zones:
            with self._bundle.scenario.blaming("plant"):
                try:
                    place = self._places[agent.config.name]
                    self._zones[agent.index] = await self._plant.open(place)
                except (UnavailableError, PlantError, OSError) as error:
                    if not self._bundle.keys:
                        raise
                    agent.condition.unavailable(f"cannot be opened yet: {error}")
                    await asyncio.sleep(_REOPEN_S)
        return self._zones[agent.index]

    def _connect(self, hub: Hub, agent: SiteAgent) -> NeighbourSockets:
        inbox, configs = agent.inbox, self._bundle.site.agent
        links = NeighbourSockets(
            hub,
            agent.config.own_endpoint(),
            set(agent.peer_keys),
            inbox,
            lambda data, key: inbox.receive(data, key, self.clock.now_s()),
        )
        hearers = [config for config in configs if agent.index in config.peers]
        for config in hearers:
            self._bundle.key_of(config, config.name)
        links.dial(config.peer() for config in hearers)
        agent.send = links.send
        return links

    async def _control(self, agent: SiteAgent) -> None:
        driver = WallClockDriver(await self.open_zone(agent), self.clock, agent.clock_jumped)
        agent.condition.attach(driver)
        await driver.look()
        agent.condition.update()
        await act(agent, driver)

    def _stepping(self) -> bool:
        """An agent may wait for a simulated plant for good, but never for a real one."""
        site = self._bundle.site
        limit_s = STALLED_STEPS * (site.dt_s or 0) + _STUCK_S
        return bool(site.plant) or all(a.condition.idle_s() < limit_s for a in self.agents)

    def _serving_metrics(self, address: str) -> AbstractContextManager[None]:
        loop = asyncio.get_running_loop()

        async def statuses() -> list[AgentStatus]:
            return [agent.status() for agent in self.agents]

        return metrics.serving(
            address,
            self.agents[0].config.port + METRICS_PORT,
            lambda: asyncio.run_coroutine_threadsafe(statuses(), loop).result(10),
        )


def _live_plant(bundle: Bundle, out: Path) -> LivePlant:
    plant = wiring.build_plant(bundle.scenario, out)
    built, bundled = (
        [(zone.name, zone.observations, zone.inputs) for zone in whole.zones]
        for whole in (plant, bundle.team)
    )
    if bundle.site.zones_id:
        bundled = [bundled[index] for index in sorted({0, *bundle.own_agents()})]
    if not isinstance(plant, LivePlant) or (built, plant.dt_s) != (bundled, bundle.team.dt_s):
        source = bundle.scenario.source
        raise InputError(f"{source}: its zones or dt_s are not the site's; bundle again")
    return plant


async def _rehearse(hub: Hub, agent: SiteAgent, links: NeighbourSockets) -> None:
    driver = RehearsalDriver(hub, agent, links)
    try:
        while agent.orders.asking:  # a simulated plant would run on without it meanwhile
            await asyncio.sleep(_FLUSH_S)
        await driver.look()
        await act(agent, driver)
    finally:
        driver.leave()


async def _serve_plant(bundle: Bundle, steps: int | None, step_s: float) -> None:
    plant = wiring.build_plant(bundle.scenario)
    if not isinstance(plant, Simulator):
        raise InputError(f"{bundle.scenario.source}: only a simulated plant can be served")
    reset_every = bundle.learner.reset_every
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

    log_as_json()
    with Interrupts(patient=True) as interrupts, np.errstate(all="ignore"):
        try:
            asyncio.run(main(interrupts))
        except PlantError as error:
            raise RunError(str(error)) from error
