"""A simulated plant served to remote agents, and the driver of a zone. The plant is the clock.

An agent says "these are my inputs for tick t", and is sent its readings once t is over. It may
say so any number of times, so either side can restart.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import zmq

from marl.core.policy import affine
from marl.errors import InputError, RunError
from marl.runtime import wire
from marl.runtime.agent import Turn, row_of, spoiled
from marl.runtime.clock import finite, sound
from marl.runtime.transport import Hub, NeighbourSockets, sender_key
from marl.site.agent import SiteAgent
from marl.site.bundle import Bundle
from marl.site.store import log
from plant_adapters.interface import Floats, Readings, Simulator

_REQUEST = (int, int, bytes)  # the zone, the tick, and inputs, or none to hand control back
_ANSWER = (int, bool, bytes)  # the tick now, whether valid, and cost, observation, applied and time
_RESEND_S = 0.25
_ABSENT_S = 1.0  # the plant stops waiting for an agent that has taken this long
_GRACE_S = 0.05  # for neighbours' messages, once the readings are in


class PlantServer:
    """Steps once every agent that is there has acted. An absent one's last input stays in force."""

    def __init__(self, hub: Hub, bundle: Bundle, plant: Simulator) -> None:
        listener, configs = bundle.site.plant, bundle.site.agent
        assert listener
        if [zone.name for zone in plant.zones] != [config.name for config in configs]:
            raise InputError(f"{bundle.folder}: the scenario's zones are not the site's")
        self.steps = 0
        self.dropped: Counter[str] = Counter()  # requests, by reason
        self._hub = hub
        self._plant = plant
        self._own_controls = affine(plant.zones)
        self._keys = [bundle.key_of(config, config.name) for config in configs]
        self._tick = 0
        self._skipped = False  # ticks were, so the next readings follow from no agent's last
        self._readings = plant.start(bundle.scenario.run.seed)
        self._inputs: list[Floats | None] = [None] * len(configs)
        self._present: set[int] = set()
        self._waiting: dict[int, bytes] = {}  # the return address of each zone that has acted
        self._acted = asyncio.Event()
        self._socket = hub.socket(zmq.ROUTER, 2**20)
        hub.listen(self._socket, listener.own_endpoint(), set(self._keys), self.dropped)
        hub.watch(self._socket, self._request)

    async def run(self, steps: int | None, step_s: float) -> None:
        """Take `steps` steps, or go on for good, each at least `step_s` long."""
        while steps is None or self.steps < steps:
            due_s = time.monotonic() + step_s
            await self._await_agents()
            await asyncio.sleep(due_s - time.monotonic())
            self._step()

    async def _await_agents(self) -> None:
        while not self._waiting:
            await self._acted.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ABSENT_S):
                while not self._present <= self._waiting.keys():
                    await self._acted.wait()
        for zone in self._present - self._waiting.keys():
            self._present.remove(zone)
            self._tell("warning", "absent", zone)

    def _step(self) -> None:
        seen = self._readings._replace(observation=np.nan_to_num(self._readings.observation))
        inputs = self._own_controls(self._tick, seen)
        for row, given in zip(inputs, self._inputs, strict=True):
            if given is not None:
                row[: len(given)] = given
        self._readings = readings = self._plant.step(inputs)
        if not finite(readings.observation[readings.valid], readings.cost[readings.valid]):
            raise RunError(f"the plant diverged at step {self.steps}")
        self.steps += 1
        self._tick += 1
        for index, address in self._waiting.items():
            self._answer(index, address)
        self._waiting.clear()
        self._skipped = False

    def _request(self, frames: list[zmq.Frame]) -> None:
        try:
            index, tick, data = wire.unpack(frames[1].bytes if len(frames) == 2 else b"", _REQUEST)
            if not (0 <= index < len(self._keys) and sender_key(frames[1]) == self._keys[index]):
                raise wire.Rejected("impostor")
            fits = len(data) in (0, 8 * len(self._plant.zones[index].inputs))
            if not fits or tick >= wire.MAX_TICK:
                raise wire.Rejected("malformed")
        except wire.Rejected as rejected:
            self.dropped[rejected.args[0]] += 1
            return
        address, inputs = frames[0].bytes, np.frombuffer(data, "<f8")
        self._inputs[index] = inputs if data and finite(inputs) else None
        if index not in self._present:
            self._present.add(index)
            self._tell("info", "present", index)
        if tick < self._tick:
            self._answer(index, address)
            return
        self._skipped |= tick > self._tick
        self._tick = tick
        self._waiting[index] = address
        self._acted.set()
        self._acted.clear()

    def _answer(self, index: int, address: bytes) -> None:
        row = row_of(self._readings, index, self._plant.zones[index])
        parts = row.cost, row.observation[0], row.applied[0], row.local_time_s
        numbers = np.concatenate(parts, dtype="<f8")
        valid = bool(row.valid[0]) and not self._skipped
        self._hub.send(self._socket, address, wire.pack(self._tick, valid, numbers.tobytes()))

    def _tell(self, level: str, what: str, index: int) -> None:
        name = self._plant.zones[index].name
        log(level, f"agent_{what}", f"{name} is {what} at tick {self._tick}", agent=name)


class RehearsalDriver:
    """Drives an agent's zone in a `PlantServer`."""

    def __init__(self, hub: Hub, agent: SiteAgent, links: NeighbourSockets) -> None:
        listener = agent.bundle.site.plant
        assert listener
        agent.bundle.key_of(listener, "the plant")
        self._hub = hub
        self._agent = agent
        self._links = links
        self._tick = agent.progress.tick
        self._readings = Readings.blank([agent.zone])
        self._answered = asyncio.Event()
        self._socket = hub.socket(zmq.DEALER, 2**20)
        hub.dial(self._socket, listener.peer())
        hub.watch(self._socket, self._take)

    async def look(self) -> None:
        """Join the plant. This must come before the first `begin`."""
        await self._exchange(None)

    async def begin(self) -> Turn:
        return Turn(self._tick, self._readings, time.time())

    async def step(self, inputs: Floats | None) -> Readings:
        tick = self._tick
        await self._exchange(inputs)
        await self._links.stragglers(_GRACE_S)
        return self._readings if self._tick == tick + 1 else spoiled(self._readings)

    def leave(self) -> None:
        """Hand the zone back."""
        self._hub.send(self._socket, wire.pack(self._agent.index, -1, b""))

    async def _exchange(self, inputs: Floats | None) -> None:
        tick = self._tick
        data = b"" if inputs is None else inputs.astype("<f8").tobytes()
        while self._tick == tick:
            self._answered.clear()
            sent = self._hub.send(self._socket, wire.pack(self._agent.index, tick, data))
            if not sent:
                self._agent.activity = "waiting for the plant"
            with suppress(TimeoutError):
                async with asyncio.timeout(_RESEND_S if sent else _GRACE_S):
                    await self._answered.wait()

    def _take(self, frames: list[zmq.Frame]) -> None:
        zone = self._agent.zone
        p = len(zone.observations)
        with suppress(wire.Rejected):
            tick, valid, data = wire.unpack(frames[0].bytes, _ANSWER)
            if self._tick < tick <= wire.MAX_TICK and len(data) == 8 * (2 + p + len(zone.inputs)):
                row = np.frombuffer(data, "<f8")[None].copy()
                seen, applied = row[:, 1 : 1 + p], row[:, 1 + p : -1]
                readings = Readings(seen, row[:, 0], applied, np.array([valid]), row[:, -1])
                self._tick, self._readings = tick, sound(readings)
                self._answered.set()
