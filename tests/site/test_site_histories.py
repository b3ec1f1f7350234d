"""A whole site keeps three promises through random histories, which `SimulatedSite` checks.

1. No write follows a pause that the host has confirmed or heard.
2. No point stays commanded unless a journal holds it.
3. Every zone that is out of control shows why.

MARL_HISTORIES=1000 runs the full set, which takes some minutes.
"""

import asyncio
import json
import os
import random
from functools import partial

import pytest
from simulated_site import DT_S, HOST_OF, simulate

from marl.site import control

HISTORIES = int(os.environ.get("MARL_HISTORIES", "20"))
EVENTS = 10
SKEWS_S = (0, 0.2 * DT_S, 3 * DT_S, -3 * DT_S, 86_400, -86_400, 3e8, -3e8)
DISKS = ("free", "full", "no inodes")
FAULTS = (None, None, "silent", "bad-sensor", "override", "unoccupied", "disabled")


class History:
    """Each method is something that may befall a site."""

    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)

    def pick(self, choices):
        return self.random.choice(list(choices))

    async def kill(self):
        self.site.kill(self.pick("abc"))

    async def stop(self):
        await self.site.stop(self.pick("abc"))

    async def start(self):
        name = self.pick([name for name in "abc" if name not in self.site.running] or "abc")
        await self.site.start(name, new_bundle=self.random.random() < 0.5)

    async def crash_and_damage(self):
        name = self.pick("abc")
        self.site.kill(name)
        await self.site.stop(name)
        state = self.site.state(name)
        newest = [path.with_suffix("") for path in state.glob("*/checkpoint.previous")]
        if files := sorted(filter(os.path.exists, [*newest, *state.glob("orders/*.order")])):
            path = self.pick(files)
            path.write_bytes(path.read_bytes()[: self.pick([0, 40, -1])])
        await self.site.start(name, new_bundle=False)

    async def crash_after_an_order(self):
        """The worst moment: before any checkpoint, and with nobody to ask afterwards."""
        name = self.pick("abc")
        machine = self.site.machines[name]
        machine.disk = self.pick(DISKS)
        await self.order()
        self.site.kill(name)
        await self.site.stop(name)
        machine.disk, machine.side = "free", 2
        await self.site.start(name)
        await self.site.run(3)

    async def fill_disk(self):
        self.site.machines[self.pick("abc")].disk = self.pick(DISKS)

    async def skew_clock(self):
        self.pick(self.site.machines.values()).skew_s = self.pick(SKEWS_S)

    async def partition(self):
        healed = self.random.random() < 0.4
        for machine in self.site.machines.values():
            machine.side = 0 if healed else self.pick([0, 1])

    async def order(self):
        action = self.pick(["pause", "pause", "pause", "resume", "resume", "freeze", "revert"])
        zones = self.random.sample(self.site.zones, self.pick([0, 0, 1, 2]))
        await self.site.order(action, *zones, timeout_s=self.pick([0.2, 1]))

    async def change(self):
        site, what = self.site, self.pick(["mode", "zones", "start"])
        site.tables.pop("policy", None)
        if what == "mode":
            site.plant["mode"] = self.pick(["cooling", "heating", "both"])
        elif what == "zones":
            site.zones = list(HOST_OF)["extra" in site.zones :]
        else:
            m, bias = 1 + (site.plant["mode"] == "both"), self.random.random()
            agents = [{"name": z, "gain": [[0]] * m, "bias": [bias] * m} for z in site.zones]
            (site.folder / "start.json").write_text(json.dumps({"agents": agents}))
            site.tables["policy"] = {"start": "start.json"}
        site.bundle()

    async def break_device(self):
        self.site.set_fault(self.pick(self.site.zones), self.pick(FAULTS))


async def live_through(seed, site):
    history = History(site, seed)
    events = [getattr(history, name) for name in vars(History) if name[0] != "_" and name != "pick"]
    events += [history.order] * 3 + [history.start] * 2
    await site.start(*"abc")
    await site.run(2)
    for _ in range(EVENTS):
        event = history.pick(events)
        print(event.__name__)
        await event()
        site.check()
        await asyncio.sleep(history.pick([0, 0.003, 0.5, 4]))
        await site.run(history.pick([0, 0, 0, 1, 1, 2, 4]))
    await site.run(4)

    # Staying paused for good would keep the promises too. So once all is mended, all must work.
    for machine in site.machines.values():
        machine.skew_s, machine.disk, machine.side = 0, "free", 0
    for zone in HOST_OF:
        site.set_fault(zone, None)
    await site.start(*"abc")
    assert (await site.order("resume", timeout_s=10)).confirmed == site.zones
    assert await site.run(3) == set(site.zones)
    for name in "abc":
        await site.stop(name)
    assert not any(map(site.commanded, site.zones))


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_a_site_keeps_its_promises(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(control, "SILENT_TICKS", 1)  # or a lone host would only ever be asking
    simulate(partial(live_through, seed), tmp_path)
