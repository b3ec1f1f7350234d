"""Four agents and a plant as separate processes, through loss, a partition and a `kill -9`."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from site_helpers import live_site, loopback_hosts, wait_for, write_toml

from marl import analysis, wiring
from marl.scenario import load

MARL = str(Path(sysconfig.get_path("scripts")) / "marl")
PATIENCE_S = 600
PARTITION_AT, PARTITION_STEPS, KILL_AT, END_AT = 200, 100, 400, 1300


class Loopback:
    """One machine. The scenario's own `[faults]` stand in for a bad network."""

    faults = {  # noqa: RUF012
        "loss": 0.2,
        "partition": [
            {"groups": [[0, 1]], "start": PARTITION_AT, "end": PARTITION_AT + PARTITION_STEPS}
        ],
    }

    def hosts(self, folder):
        return loopback_hosts(folder, 4)

    def inside(self, holder):
        return []

    def partition(self, cut):
        pass


class Namespaces:
    """A network namespace for each machine, joined by a bridge in one more.

    Each machine drops a fifth of the packets that reach it, those to and from the plant included.
    """

    faults = {}  # noqa: RUF012
    machines = ("h0", "h1", "h2", "h3", "plant", "operator")

    def __init__(self, stack):
        self.prefix = f"marl-test-{os.getpid()}"
        for name in ("switch", *self.machines):
            subprocess.run(["ip", "netns", "add", f"{self.prefix}-{name}"], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", f"{self.prefix}-{name}"])
        self.ip("switch", "link add name wires up type bridge")
        for name in self.machines:
            there = f"{self.prefix}-{name}"
            # A message fits in one packet, or TCP could not carry one every few milliseconds.
            wire = f"type veth peer eth0 mtu 65000 netns {there}"
            self.ip("switch", f"link add name {name} mtu 65000 up master wires {wire}")
            self.ip(name, f"address add {self.address(name)}/32 dev eth0")
            self.ip(name, "link set eth0 up")
            self.ip(name, "link set lo up")
            # Steps take milliseconds here and not minutes, so TCP retries on that scale too.
            self.ip(name, "route add 10.77.0.0/24 dev eth0 rto_min 1ms quickack 1")
        for name in self.machines:
            self.nft(name, "add table inet bad")
            self.nft(name, "add chain inet bad loss { type filter hook input priority 0; }")
            self.nft(name, "add chain inet bad cut { type filter hook input priority 1; }")
            self.nft(
                name, "add rule inet bad loss iif eth0 numgen random mod 100 < 20 counter drop"
            )

    def address(self, name):
        return f"10.77.0.{self.machines.index(name) + 1}"

    def inside(self, holder):
        return ["ip", "netns", "exec", f"{self.prefix}-{holder}"]

    def ip(self, name, command):
        subprocess.run(["ip", "-n", f"{self.prefix}-{name}", *command.split()], check=True)

    def nft(self, name, command):
        return subprocess.check_output([*self.inside(name), "nft", command], text=True)

    def hosts(self, folder):
        hosts = [
            {"name": f"h{i}", "address": self.address(f"h{i}"), "agents": [i]} for i in range(4)
        ]
        tables = {"host": hosts, "plant": {"address": self.address("plant")}}
        return write_toml(folder / "hosts.toml", tables)

    def partition(self, cut):
        for side, others in ((("h0", "h1"), ("h2", "h3")), (("h2", "h3"), ("h0", "h1"))):
            senders = ", ".join(map(self.address, others))
            rule = f"add rule inet bad cut ip saddr {{ {senders} }} drop"
            for name in side:
                self.nft(name, rule if cut else "flush chain inet bad cut")


def why_no_namespaces():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need root on Linux"
    if not (shutil.which("ip") and shutil.which("nft")):
        return "needs iproute2 and nftables"
    if subprocess.run(["unshare", "--net", "--mount", "nft", "add table inet probe"]).returncode:
        return "this system allows no network namespaces, or no nftables in them"
    return None


class Site:
    """The processes of a bundled site."""

    def __init__(self, folder, network, stack):
        self.folder, self.network, self.stack = folder / "site", network, stack
        self.processes = {}

    def start(self, command, holder, *options):
        line = [*self.network.inside(holder), MARL, command, self.folder / holder, *options]
        log = self.stack.enter_context((self.folder / f"{holder}.log").open("a"))
        process = self.processes[holder] = subprocess.Popen(line, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)

    def operate(self, command, *options):
        line = [*self.network.inside("operator"), MARL, command, self.folder / "operator", *options]
        return subprocess.check_output([*line, "--timeout", str(PATIENCE_S)], text=True)

    def lines(self, holder, file):
        for process in self.processes.values():
            assert process.poll() in (None, 0), (self.folder / f"{holder}.log").read_text()
        paths = list((self.folder / holder).glob(f"state/*/{file}.jsonl"))
        return paths[0].read_bytes().splitlines()[:-1] if paths else []

    def tick(self):
        rows = self.lines("h0", "history")
        return json.loads(rows[-1])["tick"] if rows else 0

    def events(self, holder):
        return [json.loads(row) for row in (self.folder / f"{holder}.log").read_text().splitlines()]

    def link_to(self, holder, peer):
        states = [e["event"] for e in self.events(holder) if e.get("peer") == peer]
        return states[-1] if states else None


def rehearse(folder, network, stack):
    tables = load("four-zone").tables | {"faults": network.faults}
    scenario = write_toml(folder / "scenario.toml", tables)
    bundling = [MARL, "bundle", scenario, network.hosts(folder), "--out", folder / "site"]
    subprocess.run(bundling, check=True)
    site = Site(folder, network, stack)
    for holder in ("h2", "h0", "h3", "h1"):
        site.start("agent", holder)
    wait_for(lambda: all(site.events(f"h{i}") for i in range(4)))
    site.start("plant", "plant", "--step-s", "0.002")

    wait_for(lambda: site.tick() >= PARTITION_AT)
    network.partition(True)
    wait_for(lambda: site.tick() >= PARTITION_AT + PARTITION_STEPS)
    wait_for(lambda: "link_silent" in [event["event"] for event in site.events("h0")])
    network.partition(False)
    wait_for(lambda: site.tick() >= KILL_AT and site.link_to("h0", "zone-2") == "link_up")

    wait_for(lambda: list((site.folder / "h3").glob("state/*/checkpoint")))
    site.processes["h3"].kill()
    site.processes["h3"].wait()
    site.start("agent", "h3")
    wait_for(lambda: "resumed" in [event["event"] for event in site.events("h3")])
    wait_for(lambda: site.link_to("h3", "zone-1") == "link_up")
    end = site.tick() + END_AT - KILL_AT
    wait_for(lambda: site.tick() >= end)

    assert "4 of 4 agents are frozen" in site.operate("freeze")
    agents = json.loads(site.operate("status", "--json"))["agents"]
    for process in site.processes.values():
        process.terminate()
    assert [process.wait() for process in site.processes.values()] == [0] * 5
    model = wiring.build_plant(load("four-zone")).model
    policy = ([np.array(agent[part]) for agent in agents] for part in ("gain", "bias"))
    gap = analysis.cost(model, *policy) / analysis.best_decentralised(model).cost - 1
    print(f"gap to the optimum: {gap:.2%} after {site.tick()} steps")
    assert gap < 0.05


def test_a_site_on_loopback_ends_near_the_optimum(tmp_path):
    with ExitStack() as stack:
        rehearse(tmp_path, Loopback(), stack)


def test_a_site_in_namespaces_ends_near_the_optimum(tmp_path):
    if reason := why_no_namespaces():
        pytest.skip(reason)
    with ExitStack() as stack:
        network = Namespaces(stack)
        rehearse(tmp_path, network, stack)
        assert "counter packets 0 " not in network.nft("h0", "list chain inet bad loss")


def test_an_agent_process_loads_nothing_heavy_and_releases_its_zone_on_sigterm(tmp_path):
    live_site(tmp_path, ["east"])
    writes = tmp_path / "writes-0"
    line = [sys.executable, "-X", "importtime", MARL, "agent", tmp_path / "site" / "h0"]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(line, stderr=log) as agent:
        try:
            wait_for(lambda: writes.exists() or agent.poll() is not None)
        finally:
            agent.terminate()
    rows = (tmp_path / "log").read_text().splitlines()
    loaded = {row.rpartition("|")[2].strip() for row in rows}
    assert agent.returncode == 0, rows[-10:]
    assert "zmq" in loaded
    assert not loaded & {"scipy", "networkx", "numba", "matplotlib"}
    assert writes.read_text().split()[-1] == "None"
