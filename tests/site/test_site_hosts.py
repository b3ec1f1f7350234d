"""Hosts and an operator in one process, with real sockets and a real clock."""

import asyncio
import errno
import json
import os
import socket
import urllib.request
from contextlib import AsyncExitStack, closing, suppress

import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from site_helpers import live_site

from marl.errors import InputError, RunError
from marl.runtime import wire
from marl.runtime.transport import Hub, Keys
from marl.scenario.start import with_policy
from marl.site import control, recovery, table
from marl.site.bundle import METRICS_PORT, STATUS_PORT
from marl.site.host import Host
from marl.site.operator import Operator
from marl.site.orders import Order, SignedOrder

NAMES = ("[red]east", 'mid"dle\x1b[2J')
PATIENCE_S = 60
PAUSE = Order(action="pause")


async def until(done, meanwhile=lambda: None):
    async with asyncio.timeout(PATIENCE_S):
        while not done():
            meanwhile()
            await asyncio.sleep(0.01)


class Pair:
    """Two hosts, each with one real room."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.read = live_site(folder, NAMES)
        self.tasks = {}

    def start(self, index, metrics_at=None):
        host = Host(self.read(f"h{index}"), (), self.folder / f"state-{index}")
        self.tasks[index] = asyncio.create_task(host.run(metrics_at))
        self.stack.push_async_callback(self.stop, index)
        return host.agents[0]

    async def stop(self, index):
        if task := self.tasks.pop(index, None):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def operator(self, bundle=None):
        return self.stack.enter_context(closing(Operator(bundle or self.read("operator"))))

    def last_write(self, index):
        return (self.folder / f"writes-{index}").read_text().split()[-1]


@pytest.fixture
async def pair(tmp_path, monkeypatch):
    monkeypatch.setattr(control, "_LEAST_ASKING_S", 0.0)
    async with AsyncExitStack() as stack:
        yield Pair(tmp_path, stack)


async def test_control_starts_alone_learning_starts_together_and_a_stop_keeps_it(pair):
    first = pair.start(0)
    await until(lambda: first.activity == "cut off" and pair.last_write(0) == "0.0")
    pair.start(1)
    await until(lambda: first.counters()["updates"] > 0)
    await pair.stop(0)
    assert pair.last_write(0) == "None"
    assert json.loads(first.store.status.read_text())["bias"] == first.policy()[1].tolist()
    again = pair.start(0)
    await until(lambda: again.counters()["updates"] > first.counters()["updates"])
    assert again.progress.steps > first.progress.steps


async def test_an_order_reaches_an_agent_that_was_down_before_it_writes(pair, monkeypatch):
    first, operator = pair.start(0), pair.operator()
    while not (delivery := await operator.give(PAUSE, 0.3)).confirmed:
        pass
    assert delivery == ([NAMES[0]], {NAMES[1]: "no answer"}, True)
    monkeypatch.setattr(control, "_LEAST_ASKING_S", PATIENCE_S)
    second = pair.start(1)
    await until(lambda: first.activity == second.activity == "paused" and second.progress.steps > 3)
    assert set((pair.folder / "writes-1").read_text().split()) == {"None"}
    assert (await operator.give(Order(action="resume"), PATIENCE_S)).confirmed == list(NAMES)
    await until(lambda: second.activity == "learning")


async def test_a_host_may_relay_an_order_but_can_give_or_alter_none(pair):
    agent, own = pair.start(0), pair.operator(pair.read("h0"))
    assert list(await own.ask(PATIENCE_S)) == [NAMES[0]]
    with pytest.raises(InputError, match="only the operator"):
        await own.give(PAUSE, 1)
    keys, dropped = pair.read("h1").keys, agent.inbox.dropped
    hub = pair.stack.enter_context(closing(Hub(keys)))
    neighbour = hub.socket(zmq.DEALER)
    hub.dial(neighbour, agent.config.peer(STATUS_PORT))

    def relay(*orders):
        return lambda: hub.send(neighbour, wire.pack(b"", True, orders))

    pause = Order(action="pause", serial=7)
    genuine = SignedOrder.sign(pause, pair.read("operator").keys.secret).data
    altered = genuine.replace(b'"serial":7', b'"serial":8')
    forged = SignedOrder.sign(pause, keys.secret).data, SignedOrder.unsigned(pause).data, altered
    await until(lambda: dropped["forged"] >= 3 and dropped["malformed"], relay(*forged, 5))
    await until(
        lambda: dropped["impostor"], lambda: hub.send(neighbour, wire.pack(1, pause.number))
    )
    assert not agent.orders.book.standing
    await until(lambda: agent.activity == "paused", relay(genuine))


async def test_strangers_and_impostors_change_nothing(pair):
    agent = pair.start(0)
    sockets = {}
    # An unlisted key as the neighbour, and the neighbour's key as someone else.
    for sender, keys in ((1, Keys.generate()), (0, pair.read("h1").keys)):
        hub = pair.stack.enter_context(closing(Hub(keys)))
        sockets[sender] = hub.socket(zmq.PUB)
        hub.dial(sockets[sender], agent.config.peer())

    def forge():
        inbox, payload = agent.inbox, bytes(8 * agent.learner.width)
        for sender, sock in sockets.items():
            sock.send(wire.pack(inbox.config, sender, inbox.tick, 0.0, 5, payload))

    dropped = agent.inbox.dropped
    await until(lambda: dropped["unlisted_key"] and dropped["impostor"] > 20, forge)
    assert (agent.link_arrivals.tolist(), agent.progress.order) == ([0], 0)
    assert agent.counters()["updates"] == 0


async def test_status_and_metrics_show_the_site_with_names_as_text(pair):
    agent = pair.start(0, metrics_at="127.0.0.1")
    pair.start(1)
    await until(lambda: agent.counters()["updates"] > 0)
    reports = await pair.operator().ask(PATIENCE_S)
    console = Console(width=200, record=True)
    console.print(table.as_table({**reports, "absent": None}))
    shown = console.export_text()
    assert "[red]east" in shown and "no answer" in shown and "\x1b" not in shown
    started = with_policy(agent.bundle.team.zones, table.as_json(reports)["agents"])
    assert started[0].bias.tolist() == reports[NAMES[0]].bias

    url = f"http://127.0.0.1:{agent.config.port + METRICS_PORT}/metrics"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = await asyncio.to_thread(lambda: direct.open(url).read().decode())
    samples = {s.name: s for family in text_string_to_metric_families(text) for s in family.samples}
    assert samples["marl_link_up"].labels == {"agent": NAMES[0], "peer": NAMES[1]}
    assert samples["marl_steps_total"].value >= reports[NAMES[0]].steps


async def test_a_full_disk_is_reported_and_a_plant_with_no_journal_stays_in_control(
    pair, monkeypatch
):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(recovery, "_SAVE_AFTER_STEPS", 2)
    agent = pair.start(0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        await until(lambda: agent.trouble and agent.activity == "cut off")
        steps = agent.progress.steps
        await until(lambda: agent.progress.steps > steps + 2)
        assert "No space left" in agent.status().trouble[0]
        assert pair.last_write(0) != "None"
    await until(lambda: not agent.trouble)


async def test_a_second_process_for_the_same_agent_stops_before_it_touches_anything(pair):
    agent = pair.start(0)
    await until(lambda: agent.progress.steps > 0)
    with pytest.raises(RunError, match="cannot listen"):
        await Host(pair.read("h0"), (), pair.folder / "state-0").run()
    assert [event["event"] for event in agent.store.events.read()] == ["ready"]


async def test_systemd_is_told_ready_and_then_alive(pair, monkeypatch):
    name = f"marl-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + name)
        manager.setblocking(False)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + name)
        monkeypatch.setenv("WATCHDOG_USEC", "30000")
        pair.start(0)
        async with asyncio.timeout(PATIENCE_S):
            told = [await asyncio.get_running_loop().sock_recv(manager, 100) for _ in range(3)]
    assert told == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
