"""A whole site in a `World`: real hosts, bundles, operator, BACnet adapter and journals.

It watches the wires, the devices and the disks for itself, and fails as soon as one of the site's
three promises is broken.
"""

import asyncio
import inspect
import json
import os
import shutil
import time
from collections import defaultdict, deque
from contextlib import closing, suppress
from typing import NamedTuple

import msgpack
import numpy as np
import pytest
from site_helpers import write_toml
from virtual_world import Machine, Process, World

from marl.core.learner import Learner, Method
from marl.scenario import load
from marl.site.bundle import Bundle
from marl.site.bundling import write_bundles
from marl.site.host import Host
from marl.site.operator import Operator
from marl.site.orders import MODES, Order
from plant_adapters.bacnet.emulation.emulator import POINTS, EmulatedThermostat
from plant_adapters.interface import PlantError

DT_S = 10.0
SLOT = 12
HOST_OF = {"extra": "a", "east": "a", "middle": "b", "west": "c"}  # in a line, in this order
SETPOINTS = ("cooling_setpoint", "heating_setpoint")
NOTICE_STEPS = 3  # that a zone may take to show a change
WRITE_S = 10.0  # that a write may take, with its retries, to a device that was silent


class _Count(NamedTuple):
    updates: np.ndarray
    bias: np.ndarray


class Restless(Method):
    """Wants a new setpoint at every step, so that a zone that is not held back gets a write."""

    def learner(self, team):
        def init(block):
            return _Count(np.zeros(1, int), np.array([team.zones[block.ids[0]].bias]))

        def act(block, state, tick, readings, inputs):
            inputs[:] = 0.3 + 0.3 * (tick % 2)

        def advance(block, state, tick, readings, mail, arrived):
            state.updates[:] += readings.valid
            state.bias[:] += 0.001 * readings.valid

        return Learner(
            width=1,
            init=init,
            act=act,
            emit=lambda *_: None,
            advance=advance,
            policy=lambda state: (np.zeros((1, state.bias.size, 1)), state.bias),
            counters=lambda state: {"updates": state.updates},
            default_steps=10,
            apply=act,
        )


class Running(NamedTuple):
    process: Process
    host: Host
    task: asyncio.Task


class SimulatedSite:
    """Hosts a, b and c. Each has its own copy of its bundle, which may be out of date."""

    def __init__(self, world, folder, **plant):
        self.folder, self.plant = folder, {"mode": "cooling", **plant}
        self.zones = ["east", "middle", "west"]
        self.tables = {"learner": {"method": "simulated_site:Restless"}}
        self.machines = {name: Machine(name) for name in ("a", "b", "c", "operator")}
        self.running, self.broken = {}, []
        self.writes = dict.fromkeys(HOST_OF, 0)  # commands, and not releases
        self.devices, self.faults = {}, dict.fromkeys(HOST_OF)
        self._dying = {}
        self._given = {}  # the signed orders, as the operator sent them: by bytes, in sequence
        self._heard = defaultdict(dict)  # for each host, when it first heard each
        self._confirmed = defaultdict(set)  # for each zone
        self._silent_s = dict.fromkeys(HOST_OF, -1e9)  # when each device last began to answer
        self._seen = defaultdict(lambda: deque(maxlen=NOTICE_STEPS + 1))
        world.on_delivery = self._overhear
        for number, zone in enumerate(HOST_OF, start=1):
            self.devices[zone] = device = EmulatedThermostat(zone, number)
            device.write = self._watched(zone, device.write)
            self.set_fault(zone, None)
        self.bundle()

    def bundle(self):
        keys = ("temperature", "effort", "occupancy", "enable", *SETPOINTS)
        zones = [
            {"name": zone, "address": self.devices[zone].address, **{k: POINTS[k] for k in keys}}
            for zone in self.zones
        ]
        plant = {"kind": "bacnet", "bind": "127.0.0.1:0", "write": True, "dt_s": DT_S}
        plant |= {"speedup": 1000, "timeout_s": 1, "retries": 1, "stale_after_s": 1e12}
        tables = {"plant": plant | {"target_c": 22} | self.plant, "zone": zones, **self.tables}
        hosts = [
            {"name": name, "address": f"127.0.1.{k}", "agents": self.zones_of(name)}
            for k, name in enumerate("abc", start=1)
        ]
        scenario = load(write_toml(self.folder / "building.toml", tables))
        hosts_file = write_toml(self.folder / "hosts.toml", {"host": hosts})
        write_bundles(scenario, hosts_file, self.folder / "site")

    def zones_of(self, name):
        return [zone for zone in self.zones if HOST_OF[zone] == name]

    def state(self, name):
        return self.folder / name / "state"

    async def start(self, *names, new_bundle=True):
        for name in names:
            await self.stop(name)
            own = self.folder / name / "bundle"
            if new_bundle or not own.exists():
                shutil.copytree(self.folder / "site" / name, own, dirs_exist_ok=True)
            os.environ["XDG_STATE_HOME"] = str(self.folder / name / "user")
            process, host = (
                Process(self.machines[name]),
                Host(Bundle.read(own), (), self.state(name)),
            )
            host.clock.now_s = time.time
            self.running[name] = Running(process, host, process.start(host.run()))
            await asyncio.sleep(0)

    def kill(self, name):
        if running := self.running.pop(name, None):
            assert running.task.cancel(), running.task.exception()
            running.process.killed, self._dying[name] = True, running.task

    async def stop(self, name):
        if running := self.running.pop(name, None):
            assert running.task.cancel(), running.task.exception()
        if task := running.task if running else self._dying.pop(name, None):
            with suppress(asyncio.CancelledError, PlantError):  # a silent device keeps its value
                await task

    async def order(self, action, *zones, timeout_s=3.0, **keys):
        async def give():
            with closing(Operator(Bundle.read(self.folder / "site" / "operator"))) as operator:
                order = Order(action=action, zones=frozenset(zones), **keys)
                return await operator.give(order, timeout_s)

        before = len(self._given)
        delivery = await Process(self.machines["operator"]).start(give())
        for zone in delivery.confirmed if action == "pause" else ():
            assert len(self._given) > before
            self._confirmed[zone].add(list(self._given)[-1])
        return delivery

    def set_fault(self, zone, fault):
        if self.faults[zone] == "silent":
            self._silent_s[zone] = time.monotonic()
        self.faults[zone], self.devices[zone].loss = fault, float(fault == "silent")
        celsius = {"temperature": 23.0, "outdoor": 30.0}
        celsius |= {"cooling_setpoint": 24.0, "heating_setpoint": 20.0}
        self.devices[zone].show(celsius, 40.0, True, [fault])

    def agent(self, zone):
        running = self.running.get(HOST_OF[zone])
        return (
            next((a for a in running.host.agents if a.zone.name == zone), None) if running else None
        )

    def status(self, zone):
        return self.agent(zone).status()

    def events(self, zone):
        lines = (self.state(HOST_OF[zone]) / f"agent-{zone}" / "events.jsonl").read_text()
        return [(e["event"], e["message"]) for e in map(json.loads, lines.splitlines())]

    def commanded(self, zone):
        return [
            key for key in SETPOINTS if self.devices[zone].points[key].slots[SLOT - 1] is not None
        ]

    async def run(self, steps):
        """Let time pass, and return the zones that were written to meanwhile."""
        before = dict(self.writes)
        for _ in range(steps):
            await asyncio.sleep(DT_S)
            self._check_reasons()
            self.check()
        return {zone for zone, count in self.writes.items() if count > before[zone]}

    def check(self):
        for name, running in self.running.items():
            assert not running.task.done(), (name, running.task.exception())
        for zone in HOST_OF:
            for key in self.commanded(zone):
                assert self._is_journalled(zone, key), f"no journal holds the {key} of {zone}"
        assert not self.broken, self.broken[0]

    async def close(self):
        for name in "abc":
            await self.stop(name)
        for device in self.devices.values():
            device.close()

    def _overhear(self, sender, receiver, data):
        last = msgpack.unpackb(data)[-1]
        for signed in last if isinstance(last, list) else ():
            if sender.machine.name == "operator":
                self._given.setdefault(signed, json.loads(signed[64:]))
            self._heard[receiver.machine.name].setdefault(signed, time.monotonic())

    def _watched(self, zone, write):
        def watched(reference, value, priority):
            if value is not None:
                self.writes[zone] += 1
                self._check_not_paused(zone)
            write(reference, value, priority)

        return watched

    def _check_not_paused(self, zone):
        """Orders count in the sequence in which they were given, whatever their serials."""
        heard, now_s = self._heard[HOST_OF[zone]], time.monotonic()
        for signed, order in reversed(self._given.items()):
            concerns = order["action"] in MODES and zone in (order["zones"] or HOST_OF)
            is_confirmed = signed in self._confirmed[zone]
            if concerns and (signed in heard or is_confirmed):
                excused = not is_confirmed and now_s - WRITE_S < min(
                    heard[signed], self._silent_s[zone]
                )
                if order["action"] == "pause" and not excused:
                    self.broken.append(f"{zone} was written to at {now_s} s, after {order}")
                return

    def _is_journalled(self, zone, key):
        point = [self.devices[zone].address, POINTS[key]]
        files = (self.state(HOST_OF[zone]) / "journal").glob("*.json")
        return any(h["point"] == point for f in files for h in json.loads(f.read_text())["held"])

    def _check_reasons(self):
        for zone in HOST_OF:
            seen, agent, fault = self._seen[zone], self.agent(zone), self.faults[zone]
            seen.append((agent, fault, self.writes[zone]))
            if agent is None or seen.count(seen[-1]) <= NOTICE_STEPS:
                continue
            status = agent.status()
            assert status.reason and status.detail, f"{zone} is out of control and gives no reason"
            if fault in ("silent", "bad-sensor"):
                assert status.reason == "fault" and status.trouble, (zone, fault, status.reason)


def simulate(story, folder, **plant):
    """Run `story(site)`, an async function, on a site whose hosts have not started yet."""

    async def main():
        site = SimulatedSite(world, folder, **plant)
        try:
            await story(site)
            site.check()
        finally:
            await site.close()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder))
        world = World(patch)
        world.run(main())


def site_test(story):
    """Makes a test of an async function whose first argument is a `SimulatedSite`."""

    def test(tmp_path, **arguments):
        simulate(lambda site: story(site, **arguments), tmp_path)

    others = list(inspect.signature(story).parameters.values())[1:]
    folder = inspect.Parameter("tmp_path", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = inspect.Signature([folder, *others])
    return test
