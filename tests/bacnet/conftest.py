"""One zone against an emulated thermostat, over UDP on loopback, on a clock that tests turn."""

from dataclasses import replace

import numpy as np
import pytest

from marl.scenario.kinds import Context
from marl.scenario.kinds.bacnet import Bacnet
from plant_adapters.bacnet.emulation.emulator import POINTS, EmulatedThermostat


@pytest.fixture(autouse=True)
def user_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user"))


class Room:
    """At 23 °C and 40% demand, with setpoints of 24 and 20 °C."""

    def __init__(self, folder, device):
        self.folder, self.device, self.points = folder, device, device.points
        self.now_s = 1e9
        self.plants = []
        self.written = []  # (object, property, value, priority)
        self.quirk = lambda ref, value, priority: self.obey(ref, value, priority)
        self.obey, device.write = device.write, self._write
        self.show()

    def _write(self, ref, value, priority):
        self.written.append((ref.object, ref.property, value, priority))
        self.quirk(ref, value, priority)

    def show(self, *faults, temperature=23.0, cooling=24.0, heating=20.0, outdoor=30.0):
        celsius = {"temperature": temperature, "outdoor": outdoor}
        celsius |= {"cooling_setpoint": cooling, "heating_setpoint": heating}
        self.device.show(celsius, 40.0, True, faults)

    @property
    def cooling(self):
        return self.points["cooling_setpoint"]

    @property
    def heating(self):
        return self.points["heating_setpoint"]

    def build(self, *points, zone=(), feedforward=(), out="out", **keys):
        named = {key: POINTS[key] for key in ("temperature", "effort", "cooling_setpoint", *points)}
        zone = {"name": "east", "address": self.device.address, **named, **dict(zone)}
        keys = {"bind": "127.0.0.1:0", "write": True, "stale_after_s": 1e12, **keys}
        kind, context = Bacnet(**keys, zone=[zone]), Context(self.folder, None, feedforward)
        context = replace(context, out=out and self.folder / out)
        return kind.connect(context, kind.build(context).journal, lambda: self.now_s)

    async def open(self, *points, **keys):
        self.plant = self.build(*points, **keys)
        self.plants.append(self.plant)
        self.zone = await self.plant.open(0)
        return await self.zone.read()

    async def step(self, *inputs):
        await self.zone.write(np.array(inputs, float) if inputs else None)
        self.now_s += 300
        return await self.zone.read()

    async def kill(self):
        """Lose the process, as far as the devices and the journal can tell."""
        self.plants.remove(self.plant)
        self.zone._journal.close()
        await self.plant._devices.client.aclose()


@pytest.fixture
async def make_room(tmp_path):
    rooms = []

    def make(**options):
        rooms.append(Room(tmp_path, EmulatedThermostat("east", len(rooms) + 1, **options)))
        return rooms[-1]

    yield make
    for room in rooms:
        room.device.loss, room.quirk = 0.0, room.obey
        for plant in room.plants:
            await plant.aclose()
        room.device.close()


@pytest.fixture
async def room(make_room):
    return make_room()
