"""Plants as a user would write them, outside the package."""

import os
import signal
from pathlib import Path

import numpy as np

from plant_adapters.interface import Readings, ZoneSpec


class Tanks:
    """Two tanks that drain as the root of their level. `at_step` lets a test cut in."""

    edges, dt_s = ((0, 1),), 10

    def __init__(self, target=4.0, at_step=lambda step, plant: None):
        self.zones = [
            ZoneSpec.of(name, ["level"], ["flow"], target=target, low=-1, high=1.2) for name in "ab"
        ]
        self.target, self.at_step, self.closed = target, at_step, False

    def start(self, seed):
        self.level, self.steps = np.ones((2, 1)), 0
        return Readings.blank(self.zones)._replace(observation=self.level)

    def step(self, inputs):
        self.steps += 1
        cost = (self.level[:, 0] - self.target) ** 2
        self.level = np.maximum(self.level + 1 + inputs - np.sqrt(self.level), 0)
        self.at_step(self.steps, self)
        return Readings(self.level, cost, inputs, np.ones(2, bool))

    def close(self):
        self.closed = True


class Heater:
    """A live plant of one zone, which signals its own process and leaves word when released."""

    zones, edges, dt_s = (ZoneSpec.of("room", ["t"], ["u"], target=20),), (), 0.02

    def __init__(self, signal_name):
        self.signal, self.writes = getattr(signal, signal_name), 0

    async def open(self, index):
        return self

    async def read(self):
        return Readings.blank(self.zones)

    async def write(self, inputs):
        self.writes += 1
        if self.writes == 3:
            os.kill(os.getpid(), self.signal)

    async def close(self):
        pass

    async def aclose(self):
        # Impatience must not cut a release short.
        os.kill(os.getpid(), self.signal)
        Path("released").touch()


def killed_tanks():
    """Tanks whose process dies without warning, the first time that they reach step 50."""

    def at_step(step, plant):
        if step == 50 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return Tanks(at_step=at_step)
