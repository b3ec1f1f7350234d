"""What release 0.1.0 stored can be reported on, evaluated, resumed and released."""

import asyncio
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from commands import MARL, run_marl
from site_helpers import free_ports

import marl
from marl import wiring
from marl.site.bundle import Bundle
from marl.site.host import Host
from marl.site.orders import Mode
from plant_adapters.bacnet.emulation.emulator import Emulator, Fault

STORED = Path(__file__).with_name("stored")
DEVICE_PORT, AGENT_PORT = 27811, 27400  # the first of each, when the files were written
PATIENCE_S = 120
RELEASE = "23b1049"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The working folder: a copy of the files, with paths and ports that suit this machine."""
    folder, first = tmp_path / "stored", free_ports(20)
    ports = {DEVICE_PORT + k: first + k for k in range(4)}
    ports |= {AGENT_PORT + k: first + 4 + k for k in range(13)}

    def moved(text):
        port = r"(?:(?<=127\.0\.0\.1[:_])|(?<=port = ))27\d{3}"
        return re.sub(port, lambda m: str(ports[int(m[0])]), text).replace("/srv/marl", str(folder))

    shutil.copytree(STORED, folder)
    for path in [*folder.rglob("*.json"), *folder.rglob("*.toml")]:
        path.write_text(moved(path.read_text()))
        path.rename(path.with_name(moved(path.name)))
    for key in folder.rglob("secret.key"):
        key.chmod(0o600)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user"))
    return first


@pytest.fixture
async def devices(stored, request):
    """The emulated thermostats of building.toml, with any faults that a test gives."""
    building = wiring.build_plant(marl.load("four-thermostats")).building
    building.start(0)
    faults = [Fault.parse(text, building.names) for text in getattr(request, "param", [])]
    with closing(Emulator(building, stored, faults)) as emulator:
        yield emulator.devices


def read(path):
    return json.loads(Path(path).read_text())


async def command(*arguments):
    """Off the loop, on which the devices must go on answering."""
    done = await asyncio.to_thread(run_marl, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def start(stack, *arguments, env=None):
    process = stack.enter_context(subprocess.Popen([*MARL, *arguments], env=env))
    stack.callback(process.terminate)
    return process


async def status_once(site, done):
    """The agents of `marl status --json`, as soon as `done` holds for each."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            asked = await asyncio.to_thread(run_marl, "status", site, "--json", "--timeout", 60)
            agents = json.loads(asked.stdout)["agents"]
            if len(agents) == 4 and all(map(done, agents)):
                return agents


@pytest.mark.parametrize(
    ("folder", "shown"),
    [
        ("local-q-batch", "40 plant steps"),
        ("zodpo", "400 plant steps"),
        ("live", "30 plant steps"),
        ("rehearsal", "141.2"),
        ("bacnet-site", "on 8 one-way links"),
    ],
)
def test_a_run_or_a_site_is_reported_on(stored, folder, shown):
    report = marl.make_report(folder)
    assert "4 agents" in report.facts[0]
    assert "learning" in report.figures
    assert shown in str(report.tiles)


@pytest.mark.parametrize(
    ("policy", "scenario", "cost"),
    [("local-q-batch", None, 310.761393), ("status.json", "four-zone", 141.32)],
)
def test_a_policy_evaluates_as_it_did(stored, policy, scenario, cost):
    assert marl.evaluate(policy, scenario).plain()["cost"] == pytest.approx(cost, rel=1e-4)


@pytest.mark.parametrize("name", ["local-q-actors", "local-q-batch", "zodpo"])
def test_a_run_resumes_to_the_policy_that_the_release_reached(stored, name):
    expected = read(f"extended/{name}.json")
    result = marl.run(out=name, resume=True, steps=expected["steps"])
    assert result.method == expected["method"]
    for agent, then in zip(result.agents, expected["agents"], strict=True):
        np.testing.assert_allclose(agent.gain, then["gain"], rtol=1e-7)
        np.testing.assert_allclose(agent.bias, then["bias"], rtol=1e-7)


def test_a_sweep_is_reported_on_and_extended(stored):
    assert len(marl.read_sweep("sweep").rows) == 4
    assert marl.make_report("sweep").figures
    vary = {"faults.loss": [0, 0.3]}
    found = marl.sweep("four-zone", vary, seeds=3, steps=100, workers=1, out="sweep")
    expected = csv.DictReader(Path("extended/sweep.csv").read_text().splitlines())
    costs = [float(row["cost_after"]) for row in expected]
    assert [row["cost_after"] for row in found.rows] == pytest.approx(costs)


def test_a_status_starts_a_run(stored):
    result = marl.run("four-zone", steps=0, overrides={"policy.start": "status.json"})
    for agent, then in zip(result.agents, read("status.json")["agents"], strict=True):
        np.testing.assert_allclose(agent.gain, then["gain"])


async def test_a_live_run_is_evaluated_and_resumes_with_what_it_had_learned(devices):
    before = read("live/result.json")
    assert marl.evaluate("live", "four-thermostats", steps=100).plain()["saving"] > 0
    await command("run", "--resume", "--out", "live", "--steps", 33)
    after = read("live/result.json")
    assert (after["steps"], after["method"]) == (33, "local-q")
    assert after["counters"]["updates"] >= before["counters"]["updates"] > 0
    for agent, then in zip(after["agents"], before["agents"], strict=True):
        np.testing.assert_allclose(agent["bias"], then["bias"], atol=0.2)


@pytest.mark.parametrize("devices", [["north:no-priority-array"]], indirect=True)
async def test_a_journal_is_released(devices):
    points = [device.points["cooling_setpoint"] for device in devices]
    found = [point.present_value for point in points]
    for point, page in zip(points, sorted(Path("killed/journal").glob("*.json")), strict=True):
        sent = read(page)["held"][0]["sent"]
        if point.slots:
            point.slots[12 - 1] = sent
        else:
            point.value = sent
    assert all(point.present_value != value for point, value in zip(points, found, strict=True))
    await command("release", "building.toml", "--out", "killed")
    assert [point.present_value for point in points] == pytest.approx(found)


async def test_a_rehearsal_goes_on_from_its_agents_state(stored):
    before = read("status.json")["agents"]
    with ExitStack() as stack:
        for host in ("one", "two"):
            start(stack, "agent", f"rehearsal/{host}")
        agents = await status_once("rehearsal", lambda agent: True)
        for key in ("name", "steps", "counters", "gain", "bias"):
            assert [agent[key] for agent in agents] == [agent[key] for agent in before]
        start(stack, "plant", "rehearsal/plant")
        most = max(agent["counters"]["updates"] for agent in before)
        await status_once("rehearsal", lambda agent: agent["counters"]["updates"] > most)


async def test_a_paused_site_stays_paused_until_its_operator_resumes_it(devices):
    before = {s["name"]: s for s in map(read, Path("bacnet-site").rglob("status.json"))}
    with ExitStack() as stack:
        for host in ("one", "two"):
            start(stack, "agent", f"bacnet-site/{host}")
        agents = await status_once("bacnet-site", lambda a: a["steps"] > before[a["name"]]["steps"])
        assert {agent["state"] for agent in agents} == {"paused"}
        assert all(agent["bias"] == before[agent["name"]]["bias"] for agent in agents)
        assert sum(device.writes for device in devices) == 0
        await command("resume", "bacnet-site", "--timeout", 60)
        await status_once("bacnet-site", lambda a: sum(device.writes for device in devices) > 0)
        await asyncio.to_thread(stack.close)  # while the devices can still answer the release


@pytest.fixture
def released_code(tmp_path):
    """An environment in which `python -m marl` is the release, from this repository's history."""
    line = ["git", "archive", RELEASE, "marl", "plant_adapters", "topologies"]
    if sys.version_info >= (3, 13) or not shutil.which("git"):
        pytest.skip("needs git, and a Python on which the release could speak BACnet")
    archive = subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", tmp_path / "release"], input=archive.stdout, check=True)
    return os.environ | {"PYTHONPATH": str(tmp_path / "release")}


async def test_a_site_is_upgraded_one_host_at_a_time(devices, released_code):
    site = "bacnet-site"

    def last_starts():
        logs = (path.read_text().splitlines() for path in Path(site).rglob("events.jsonl"))
        events = ([json.loads(line)["event"] for line in lines] for lines in logs)
        return {[e for e in own if e in ("resumed", "restarted")][-1] for own in events}

    async def upgrade(host):
        hosts[host].terminate()
        assert await asyncio.to_thread(hosts[host].wait) == 0
        hosts[host] = start(stack, "agent", f"{site}/{host}")

    with ExitStack() as stack:
        hosts = {h: start(stack, "agent", f"{site}/{h}", env=released_code) for h in ("one", "two")}
        await command("resume", site, "--timeout", 60)
        await status_once(site, lambda agent: agent["version"] == 1 and agent["state"] != "paused")

        await upgrade("one")
        await command("pause", site, "--timeout", 60)
        mixed = await status_once(site, lambda agent: agent["state"] == "paused")
        assert [agent["version"] for agent in mixed] == [2, 2, 1, 1]

        await upgrade("two")
        await status_once(site, lambda agent: (agent["version"], agent["state"]) == (2, "paused"))
        assert last_starts() == {"resumed"}

        await command("bundle", "building.toml", "hosts.toml", "--out", site)
        for host in hosts:
            await upgrade(host)
        agents = await status_once(site, lambda agent: agent["state"] == "paused")
        assert last_starts() == {"resumed"}
        for key in ("gain", "bias"):
            assert [agent[key] for agent in agents] == [agent[key] for agent in mixed]
        await command("resume", site, "east", "--timeout", 60)
        await status_once(site, lambda a: (a["state"] == "paused") == (a["name"] != "east"))
        await asyncio.to_thread(stack.close)


def test_a_damaged_checkpoint_of_the_release_may_have_held_a_pause(stored):
    state = Path("rehearsal/one/state/agent-zone-0")
    shutil.copy(state / "checkpoint", state / "checkpoint.previous")
    (state / "checkpoint").write_bytes(b"torn")
    host = Host(Bundle.read(Path("rehearsal/one")), (), state.parent)
    for recovery in host.recoveries:
        recovery.resume()
    assert [Mode.of(agent.progress.order) for agent in host.agents] == [Mode.PAUSED, Mode.LEARNING]
    for agent in host.agents:
        agent.store.close()
