"""The product on machines that lack something: the large libraries, numba's wheels, or fcntl."""

import json
import os
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
from commands import MARL, run_marl
from packaging.requirements import Requirement
from site_helpers import free_ports, write_toml

ROOT = Path(__file__).parents[2]
WHOLE, SMALL = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT, ROOT / "deploy" / "agent")
)
MODULES = {"beautifulsoup4": "bs4"}


def marl_without(*modules):
    """The command line of a `marl` that cannot find these modules."""
    script = f"""
import sys

class Hide:
    def find_spec(self, name, path=None, target=None):
        if name in {modules}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Hide())
for name in {modules}:
    sys.modules.pop(name, None)
from marl.cli import main
main()
"""
    return [sys.executable, "-c", script]


@pytest.fixture
def small_marl():
    """The real small install where CI has made one, and otherwise this one with less in sight."""
    if installed := os.environ.get("MARL_SMALL_INSTALL"):
        return [Path(installed) / "bin" / "marl"]
    left_out = set(WHOLE["dependencies"]) - set(SMALL["dependencies"])
    return marl_without(*(MODULES.get(r.name, r.name) for r in map(Requirement, left_out)))


def run(line, *arguments, cwd=None):
    line = [*line, *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True, timeout=300)


def test_the_small_install_is_the_same_release_with_fewer_libraries():
    assert set(SMALL["dependencies"]) < set(WHOLE["dependencies"])
    for key in ("name", "version", "requires-python", "scripts"):
        assert SMALL[key] == WHOLE[key]


@pytest.mark.parametrize(
    ("platform", "machine", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("linux", "armv7l", False),
        ("darwin", "x86_64", False),
    ],
)
def test_numba_is_required_only_where_it_has_a_wheel(platform, machine, has_wheel):
    there = {"sys_platform": platform, "platform_machine": machine, "python_version": "3.12"}
    required = map(Requirement, WHOLE["dependencies"])
    names = {r.name for r in required if r.marker is None or r.marker.evaluate(there)}
    assert names & {"numba", "llvmlite"} == ({"numba"} if has_wheel else set())


def test_the_small_install_controls_thermostats_takes_orders_and_releases(tmp_path, small_marl):
    site, host = tmp_path / "site.toml", tmp_path / "site" / "north"
    emulate = [*MARL, "emulate", "--port", "0", "--dt-s", "0.2", "--site", site]

    def steps():
        status = run(small_marl, "status", tmp_path / "site" / "operator", "--json")
        assert agent.poll() is None, (tmp_path / "log").read_text()
        agents = json.loads(status.stdout or "{}").get("agents", [])
        return min(report["steps"] for report in agents) if len(agents) == 4 else 0

    with ExitStack() as stack:
        emulator = stack.enter_context(subprocess.Popen(emulate, stdout=subprocess.PIPE, text=True))
        stack.callback(emulator.terminate)
        assert all(emulator.stdout.readline() for _ in range(5))
        tables = tomllib.loads(site.read_text())
        tables["plant"]["write"] = True
        north = {"name": "north", "address": "127.0.0.1", "port": free_ports(12)}
        hosts = write_toml(tmp_path / "hosts.toml", {"host": [north | {"agents": [0, 1, 2, 3]}]})
        bundled = run_marl("bundle", write_toml(site, tables), hosts, "--out", tmp_path / "site")
        assert bundled.returncode == 0, bundled.stderr

        log = stack.enter_context((tmp_path / "log").open("w"))
        agent = stack.enter_context(subprocess.Popen([*small_marl, "agent", host], stderr=log))
        stack.callback(agent.kill)
        deadline = time.monotonic() + 300
        while steps() < 25:
            assert time.monotonic() < deadline
            time.sleep(1)
        order = run(small_marl, "freeze", tmp_path / "site" / "operator", "--timeout", 60)
        assert order.returncode == 0, order.stderr
        agent.kill()
        agent.wait()
        released = run(small_marl, "release", host / "scenario.toml", "--out", host / "state")
        assert released.returncode == 0, released.stderr
        emulator.terminate()
        assert " 0 writes" not in emulator.stdout.read()


def test_the_small_install_says_what_a_simulation_lacks(tmp_path, small_marl):
    done = run(small_marl, "run", cwd=tmp_path)
    assert done.returncode == 2
    assert "the small install for zone controllers leaves out" in done.stderr


def test_commands_that_touch_no_device_need_no_fcntl(tmp_path):
    (tmp_path / "points.csv").write_text("object-name,object-type,object-instance\nRoom T,0,3\n")
    for command in (
        "schema",
        "points points.csv",
        "run four-thermostats --steps 30 --out rooms",
        "evaluate rooms --steps 30",
        "report rooms",
        "bundle four-zone",
    ):
        done = run(marl_without("fcntl"), *command.split(), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
