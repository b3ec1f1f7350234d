"""Bundles on free ports, and a real plant that lives in a file beside its scenario."""

import random
import socket
import time
from contextlib import ExitStack

import tomli_w

from marl.scenario import load
from marl.site.bundle import Bundle
from marl.site.bundling import write_bundles

QUICK_ZODPO = {"method": "zodpo", "episode_steps": 4, "step_size": 0.002}
ROOMS = """
import numpy as np
from plant_adapters.interface import Readings, ZoneSpec


class Room:
    def __init__(self, log):
        self.log, self.heat = log, 0.0

    async def read(self):
        error = np.array([[1.0 + self.heat]])
        return Readings(error, error[0] ** 2, np.array([[self.heat]]), np.ones(1, bool))

    async def write(self, inputs):
        self.heat = 0.0 if inputs is None else float(inputs[0])
        with open(self.log, "a") as log:
            print(None if inputs is None else self.heat, file=log)

    async def close(self):
        await self.write(None)


class Rooms:
    def __init__(self, folder, names, dt_s):
        self.zones = [ZoneSpec.of(name, ["error"], ["heat"], low=-2, high=2) for name in names]
        self.edges = [(i, i + 1) for i in range(len(names) - 1)]
        self.folder, self.dt_s, self.rooms = folder, dt_s, []

    async def open(self, index):
        self.rooms.append(Room(f"{self.folder}/writes-{index}"))
        return self.rooms[-1]

    async def aclose(self):
        for room in self.rooms:
            await room.close()
"""


def free_ports(count):
    """The first of a free run, below the range from which outgoing connections take theirs."""
    while True:
        first = random.SystemRandom().randrange(10_000, 30_000)
        try:
            with ExitStack() as stack:
                for port in range(first, first + count):
                    stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
        except OSError:
            continue
        return first


def wait_for(done, patience_s=300):
    deadline = time.monotonic() + patience_s
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def write_toml(path, tables):
    path.write_text(tomli_w.dumps(tables))
    return path


def loopback_hosts(folder, n):
    """A hosts file with one agent on each of the hosts h0, h1, ..."""
    first = free_ports(3 * n + 1)
    here = {"address": "127.0.0.1"}
    hosts = [{"name": f"h{i}", "agents": [i], "port": first + 3 * i, **here} for i in range(n)]
    return write_toml(
        folder / "hosts.toml", {"host": hosts, "plant": {"port": first + 3 * n, **here}}
    )


def live_site(folder, names=("east", "middle", "west"), dt_s=0.05, **learner):
    """Bundle real rooms in a line, or bundle them again, and return a reader of the bundles."""
    (folder / "site_rooms.py").write_text(ROOMS)
    options = {"folder": str(folder), "names": list(names), "dt_s": dt_s}
    tables = {
        "plant": {"kind": "python", "factory": "site_rooms.py:Rooms", "options": options},
        "learner": learner if "method" in learner else QUICK_ZODPO | learner,
    }
    hosts = folder / "hosts.toml"
    if not hosts.exists():
        loopback_hosts(folder, len(names))
    write_bundles(load(write_toml(folder / "rooms.toml", tables)), hosts, folder / "site")
    return lambda holder: Bundle.read(folder / "site" / holder)
