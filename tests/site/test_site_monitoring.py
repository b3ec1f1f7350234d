"""A dead site says so: to `marl run`, to `marl status`, and to a real Prometheus."""

import json
import socket
import subprocess
import tomllib
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
from commands import MARL, run_marl
from site_helpers import free_ports, wait_for, write_toml

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a process in the test's folder, which is ended with the test."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user"))
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(*line):
            process = stack.enter_context(subprocess.Popen(list(map(str, line))))
            stack.callback(process.kill)
            return process

        yield start


def emulate(start, *faults):
    """The tables of a site file for four thermostats with these faults."""
    options = [word for fault in faults for word in ("--fault", fault)]
    start(*MARL, "emulate", "--port", 0, "--dt-s", 0.25, "--site", "building.toml", *options)
    wait_for(Path("building.toml").exists)
    return tomllib.loads(Path("building.toml").read_text())


def bundle(tables, *hosts):
    """Bundle for hosts h0, h1, ... with these agents, and return each one's first port."""
    first = free_ports(12 * len(hosts))
    ports = range(first, first + 12 * len(hosts), 12)
    entries = [
        {"name": f"h{k}", "address": "127.0.0.1", "agents": agents, "port": ports[k]}
        for k, agents in enumerate(hosts)
    ]
    files = (
        write_toml(Path("building.toml"), tables),
        write_toml(Path("hosts.toml"), {"host": entries}),
    )
    assert run_marl("bundle", *files).returncode == 0
    return ports


def test_a_run_with_a_dead_sensor_keeps_its_result_and_exits_with_1(start):
    emulate(start, "north:bad-sensor")
    done = run_marl("run", "building.toml", "--steps", 8, "--out", "run")
    assert done.returncode == 1
    result = json.loads(Path("run/result.json").read_text())
    assert (result["status"], len(result["troubles"])) == ("faulty", 1)
    assert "FAULT: north has a fault" in done.stdout


def test_a_bacnet_port_that_is_free_only_later_is_waited_for(start):
    tables = emulate(start)

    def reasons():
        asked = run_marl("status", "site", "--json", "--timeout", 60)
        return asked.returncode, {agent["reason"] for agent in json.loads(asked.stdout)["agents"]}

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", 0))
        tables["plant"]["bind"] = f"127.0.0.1:{holder.getsockname()[1]}"
        bundle(tables, [0, 1, 2, 3])
        agent = start(*MARL, "agent", "site/h0", "--metrics", "off")
        assert reasons() == (1, {"fault"})
    wait_for(lambda: reasons() == (0, {""}))
    assert agent.poll() is None
