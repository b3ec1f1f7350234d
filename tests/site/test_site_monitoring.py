"""A dead site says so: to `marl run`, to `marl status`, and to a real Prometheus."""

import json
import re
import shutil
import socket
import subprocess
import tomllib
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress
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


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_prometheus_raises_each_alert_and_answers_each_panel(start):
    tables = emulate(start, "north:bad-sensor", "east:override")
    ports = bundle(tables, ["north", "east"], ["west", "south"])
    Path("site/h0/state/agent-east/history.jsonl").mkdir(parents=True)  # so it cannot be written
    hosts = [start(*MARL, "agent", f"site/h{k}") for k in range(2)]

    # The shipped files, with this site's addresses, no waits, and a band that any room leaves.
    config = (MONITORING / "prometheus.yml").read_text().replace("1m", "250ms")
    for address, port in zip(("10.0.0.11:7402", "10.0.0.12:7402"), ports, strict=True):
        config = config.replace(address, f"127.0.0.1:{port + 2}")
    Path("prometheus.yml").write_text(config)
    rules = (MONITORING / "alerts.yml").read_text()
    quick = re.sub(r"for: \w+", "for: 1s", rules).replace("kelvin > 1", "kelvin >= 0")
    Path("alerts.yml").write_text(quick)
    web = f"127.0.0.1:{free_ports(1)}"
    start("prometheus", "--config.file=prometheus.yml", f"--web.listen-address={web}")

    def query(expression):
        url = f"http://{web}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with suppress(OSError), DIRECT.open(url) as answer:
            return json.load(answer)["data"]["result"]
        return []

    def firing():
        labels = (row["metric"] for row in query('ALERTS{alertstate="firing"}'))
        return {(row["alertname"], row.get("agent")) for row in labels}

    expected = {("MarlZoneFault", "north"), ("MarlTrouble", "east"), ("MarlZoneForgotten", "east")}
    wait_for(lambda: {a for a in firing() if a[0] != "MarlRoomOutsideBand"} == expected)
    status = run_marl("status", "site", "--once", "--timeout", 60)
    assert status.returncode == 1 and "trouble in 'north', 'east'" in status.stderr
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            wait_for(lambda target=target: query(target["expr"].replace("$zone", ".*")))

    hosts[1].kill()
    every_alert = set(re.findall(r"alert: (\w+)", rules))
    wait_for(lambda: {name for name, _ in firing()} == every_alert)
