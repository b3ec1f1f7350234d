"""Message rounds per second: the actors beside plain zmq.asyncio, and beside DISROPT over MPI.

    python benchmarks/message_rounds.py

In a round every agent on a ring sends four numbers to its neighbours and averages what it hears.
The actors validate every message and encrypt it with CURVE over TCP; neither peer encrypts.
DISROPT needs `pip install disropt mpi4py` and an MPI such as MPICH.
"""

import asyncio
import importlib.util
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time

import msgpack
import numpy as np
import zmq
import zmq.asyncio

from marl.core.learner import Learner
from marl.core.team import Team
from marl.runtime.actor import act
from marl.runtime.agent import Agent, Turn
from marl.runtime.inbox import Inbox
from marl.runtime.transport import Hub, Keys, NeighbourSockets, Peer
from marl.sim.actors import ActorsEngine
from marl.sim.faults import Faults
from marl.sim.job import Job
from plant_adapters.interface import Readings, ZoneSpec

WIDTH = 4
WARM_UP = 100
REPEATS = 5


def neighbours(agent, n):
    return sorted({(agent - 1) % n, (agent + 1) % n})


def ring(n):
    peers = np.array([neighbours(agent, n) for agent in range(n)])
    degree = peers.shape[1]
    weight = 1 / (degree + 1)
    zones = [ZoneSpec.of(f"zone-{agent}", ["y"], ["u"]) for agent in range(n)]
    starts = np.arange(n + 1) * degree
    return Team(zones, np.full(n, weight), starts, peers.ravel(), np.full(peers.size, weight))


def check_agreement(values, n):
    np.testing.assert_allclose(values, (n - 1) / 2, atol=1e-6)


def emit(block, state, tick, payload):
    payload[:] = state[0]


def advance(block, state, tick, readings, mail, arrived):
    value = state[0]
    for link in range(len(mail)):
        value += mail[link]
    value *= block.self_weight[0]


AVERAGING = Learner(
    width=WIDTH,
    init=lambda block: (np.full(WIDTH, float(block.ids[0])),),
    act=lambda *arguments: None,
    emit=emit,
    advance=advance,
    policy=lambda state: (np.zeros((1, 1, 1)), state[0][None, :1]),
    counters=lambda state: {},
    default_steps=0,
)


class IdlePlant:
    edges, dt_s = (), None

    def __init__(self, zones):
        self.zones = zones
        self.readings = Readings.blank(zones)

    def start(self, seed):
        return self.readings

    def step(self, inputs):
        return self.readings

    def close(self):
        pass


def actors_in_one_process(n, rounds):
    team = ring(n)
    engine = ActorsEngine(Job(IdlePlant(team.zones), team, AVERAGING, Faults(), 0), encrypted=True)
    engine.run_until(WARM_UP)
    start = time.perf_counter()
    engine.run_until(WARM_UP + rounds)
    elapsed = time.perf_counter() - start
    check_agreement(engine.snapshot().bias, n)
    engine.close()
    return rounds / elapsed


async def zmq_asyncio_ring(n, rounds):
    context = zmq.asyncio.Context()
    inboxes = [context.socket(zmq.PULL) for _ in range(n)]
    ports = [inbox.bind_to_random_port("tcp://127.0.0.1") for inbox in inboxes]
    outboxes = [[context.socket(zmq.PUSH) for _ in neighbours(agent, n)] for agent in range(n)]
    for agent in range(n):
        for outbox, peer in zip(outboxes[agent], neighbours(agent, n), strict=True):
            outbox.connect(f"tcp://127.0.0.1:{ports[peer]}")
    values = [np.full(WIDTH, float(agent)) for agent in range(n)]

    async def actor(agent, rounds):
        mail, value = {}, values[agent]
        for tick in range(rounds):
            data = msgpack.packb((tick, value.tobytes()))
            for outbox in outboxes[agent]:
                await outbox.send(data)
            while len(mail.get(tick, ())) < len(outboxes[agent]):
                sent, payload = msgpack.unpackb(await inboxes[agent].recv())
                mail.setdefault(sent, []).append(np.frombuffer(payload))
            for payload in mail.pop(tick):
                value += payload
            value *= 1 / (len(outboxes[agent]) + 1)

    await asyncio.gather(*(actor(agent, WARM_UP) for agent in range(n)))
    start = time.perf_counter()
    await asyncio.gather(*(actor(agent, rounds) for agent in range(n)))
    elapsed = time.perf_counter() - start
    check_agreement(values, n)
    context.destroy(linger=0)
    return rounds / elapsed


class FreeDriver:
    """A step is over once the neighbour's message is in, as at a simulated plant on a site."""

    def __init__(self, agent, links, rounds):
        self.links = links
        self.readings = Readings.blank([agent.zone])
        self.rounds = rounds
        self.tick = -1

    async def begin(self):
        self.tick += 1
        if self.tick == WARM_UP:
            self.start = time.perf_counter()
        if self.tick == WARM_UP + self.rounds:
            raise EOFError
        return Turn(self.tick, self.readings)

    async def step(self, inputs):
        await self.links.stragglers(10.0)
        return self.readings


async def one_of_two(index, pipe, rounds):
    keys = Keys.generate()
    pipe.send(keys.public)
    other = pipe.recv()
    agent = Agent(index, ring(2), AVERAGING, 0, Inbox([1 - index], WIDTH, keys=[other]))
    hub = Hub(keys)
    links = NeighbourSockets(hub, "tcp://127.0.0.1:*", [other], agent.inbox, agent.inbox.receive)
    pipe.send(links.endpoint)
    links.dial([Peer(pipe.recv(), other)])
    agent.send = links.send
    while not pipe.poll() or not agent.inbox.dropped:  # until both directions are connected
        links.send(b"")
        await asyncio.sleep(0.01)
        if agent.inbox.dropped:
            pipe.send(None)
    agent.inbox.heard[0] = max(agent.inbox.heard[0], -1)
    driver = FreeDriver(agent, links, rounds)
    try:
        await act(agent, driver)
    except EOFError:
        elapsed = time.perf_counter() - driver.start
    await asyncio.sleep(0.1)
    hub.close()
    assert agent.link_arrivals[0] == WARM_UP + rounds
    check_agreement(agent.state[0], 2)
    return rounds / elapsed


def second_process(pipe, rounds):
    asyncio.run(one_of_two(1, pipe, rounds))


def actors_in_two_processes(rounds):
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    second = spawn.Process(target=second_process, args=(theirs, rounds), daemon=True)
    second.start()
    rate = asyncio.run(one_of_two(0, ours, rounds))
    second.join()
    return rate


def disropt_rank(rounds):
    from disropt.agents import Agent
    from disropt.algorithms import Consensus
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.Get_rank()
    agent = Agent(in_neighbors=[1 - rank], out_neighbors=[1 - rank], in_weights=[0.5, 0.5])
    consensus = Consensus(agent, np.full(WIDTH, float(rank)))
    consensus.run(WARM_UP)
    start = time.perf_counter()
    consensus.run(rounds)
    elapsed = time.perf_counter() - start
    check_agreement(consensus.get_result(), 2)
    if rank == 0:
        print(rounds / elapsed)


def disropt_in_two_processes(rounds):
    command = ["mpiexec", "-n", "2", sys.executable, __file__, "disropt-rank", str(rounds)]
    # Shared memory only: MPI opens no network interface.
    local = {"UCX_TLS": "self,sm", "HYDRA_IFACE": "lo", "OMPI_MCA_btl": "self,vader"}
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | local)
    return float(done.stdout.split()[-1])


def compare(title, ours, peer_name, theirs, target):
    rates = [(ours(), theirs()) for _ in range(REPEATS)]
    our_rate, their_rate = map(statistics.median, zip(*rates, strict=True))
    print(
        f"{title}: actors {our_rate:,.0f} rounds/s, {peer_name} {their_rate:,.0f}:"
        f" {our_rate / their_rate:.2f}x (target {target}x)"
    )


def main():
    compare(
        "20 actors in one process",
        lambda: actors_in_one_process(20, 1000),
        "zmq.asyncio",
        lambda: asyncio.run(zmq_asyncio_ring(20, 1000)),
        2,
    )
    if not (shutil.which("mpiexec") and importlib.util.find_spec("disropt")):
        sys.exit("the second comparison needs mpiexec, and `pip install disropt mpi4py`")
    compare(
        "2 processes",
        lambda: actors_in_two_processes(3000),
        "DISROPT",
        lambda: disropt_in_two_processes(3000),
        1.5,
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["disropt-rank"]:
        disropt_rank(int(sys.argv[2]))
    else:
        main()
