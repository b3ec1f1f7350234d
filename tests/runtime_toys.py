"""A learner and plants that are simple enough to predict."""

import asyncio
from typing import NamedTuple

import numpy as np

from marl.core.consensus import mix
from marl.core.learner import Learner
from marl.core.team import Team
from marl.sim.faults import Faults
from marl.sim.job import Job
from plant_adapters.interface import Readings, ZoneSpec


class Sums(NamedTuple):
    mass: np.ndarray
    sent: np.ndarray
    seen: np.ndarray
    valid: np.ndarray


def _init(block):
    mass = np.column_stack([block.ids, np.ones(len(block.ids))])
    return Sums(mass, np.zeros_like(mass), np.zeros((len(block.link_peer), 2)), np.zeros(1, int))


def _act(block, state, tick, readings, inputs):
    inputs[:] = readings.observation


def _emit(block, state, tick, payload):
    payload[:] = state.sent + state.mass


def _advance(block, state, tick, readings, mail, arrived):
    mix(block, state.mass, state.sent, state.seen, mail, arrived)
    state.valid[:] += readings.valid


# Its input is its observation, and its bias is its estimate of the mean of all agents' ids.
AVERAGING = Learner(
    width=2,
    init=_init,
    act=_act,
    emit=_emit,
    advance=_advance,
    policy=lambda state: (np.zeros((1, 1, 1)), state.mass[:, :1] / state.mass[:, 1:]),
    counters=lambda state: {"updates": state.valid},
    default_steps=10,
)


def zones(n):
    return [ZoneSpec.of(f"zone-{i}", ["y"], ["u"]) for i in range(n)]


def team(n, edges=None):
    """A line by default, with equal weights on all links."""
    edges = [(i, i + 1) for i in range(n - 1)] if edges is None else edges
    peers = [[] for _ in range(n)]
    for a, b in edges:
        peers[a].append(b)
        peers[b].append(a)
    degree = np.array([len(row) for row in peers])
    weight = 1 / (degree.max() + 1)
    flat = np.array([peer for row in peers for peer in sorted(row)], np.int64)
    starts = np.cumsum([0, *degree])
    return Team(zones(n), 1 - weight * degree, starts, flat, np.full(len(flat), weight))


def toy_job(plant, edges=None, learner=AVERAGING, seed=0, **faults):
    return Job(plant, team(len(plant.zones), edges), learner, Faults(**faults), seed)


class Idle:
    """A simulator in which nothing happens, apart from `on_step`."""

    edges, dt_s = (), 300.0

    def __init__(self, n, on_step=lambda step: None):
        self.zones, self.on_step = zones(n), on_step
        self.steps, self.closed = 0, False

    def start(self, seed):
        self.readings = Readings.blank(self.zones)
        return self.readings

    def step(self, inputs):
        self.steps += 1
        self.on_step(self.steps)
        return self.readings

    def close(self):
        self.closed = True


class Room:
    """A real zone, whose reading a test sets."""

    def __init__(self):
        self.value, self.valid, self.delay_s, self.error = 1.0, True, 0.0, None
        self.writes = []

    async def read(self):
        await asyncio.sleep(self.delay_s)
        if self.error:
            raise self.error
        return Readings(
            np.array([[self.value]]), np.ones(1), np.ones((1, 1)), np.array([self.valid])
        )

    async def write(self, inputs):
        self.writes.append(None if inputs is None else float(inputs[0]))

    async def close(self):
        pass


class House:
    """A live plant of `Room`s."""

    edges = ()

    def __init__(self, n, dt_s=0.02):
        self.zones, self.dt_s = zones(n), dt_s
        self.rooms = [Room() for _ in range(n)]
        self.closed = 0

    async def open(self, index):
        return self.rooms[index]

    async def aclose(self):
        self.closed += 1
