"""The shipped unit, unchanged, under a real systemd in namespaces of its own."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from site_helpers import wait_for, write_toml

from marl.scenario import load
from marl.site.bundling import write_bundles

ROOT = Path(__file__).parents[2]
USER_ID = 61_234
LATE_ADDRESS = "10.77.0.5"
NAMESPACES = ["--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup"]
LAUNCHER = f"""#!/bin/sh
export PYTHONHOME=/opt/python LD_LIBRARY_PATH=/opt/python/lib PYTHONPATH=/opt/source:/opt/packages
exec /opt/python/bin/python3.{sys.version_info.minor} -m marl "$@"
"""


def own_control_group(stack):
    """A new and empty group, so that this systemd sees no process but its own."""
    tools = ("/lib/systemd/systemd", "unshare", "nsenter", "ip", "findmnt")
    if sys.platform != "linux" or os.geteuid() or not all(map(shutil.which, tools)):
        pytest.skip("needs root on Linux, with systemd and iproute2")
    mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True)
    try:
        subprocess.run(["unshare", *NAMESPACES, "--fork", "true"], check=True)
        ours = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
        group = Path(mounts.stdout.decode().split()[0], ours, f"marl-test-{os.getpid()}")
        group.mkdir()
    except (OSError, IndexError, subprocess.CalledProcessError):
        pytest.skip("this system allows no namespaces or control groups of our own")

    def is_removed():
        with suppress(OSError):
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        return not group.exists()

    stack.callback(wait_for, is_removed)
    return group


def lay_out(work):
    """What docs/deployment.md installs, and the few targets that any unit counts on."""
    for folder in ("units", "bin", "etc/marl"):
        (work / folder).mkdir(parents=True)
    shutil.copy(ROOT / "deploy" / "marl-agent.service", work / "units")
    (work / "units" / "sysinit.target").write_text("[Unit]\nDefaultDependencies=no\n")
    (work / "bin" / "marl").write_text(LAUNCHER)
    (work / "bin" / "marl").chmod(0o755)
    (work / "etc" / "passwd").write_text(f"root:x:0:0::/:\nmarl:x:{USER_ID}:{USER_ID}::/:\n")
    (work / "etc" / "group").write_text(f"root:x:0:\nmarl:x:{USER_ID}:\n")
    work.chmod(0o755)


@pytest.fixture
def machine(tmp_path):
    """The start of a command line that runs on the machine, whose /opt/marl is `tmp_path`."""
    with ExitStack() as stack:
        group = own_control_group(stack)
        lay_out(tmp_path)
        script = Path(__file__).with_name("boot_systemd.sh")
        paths = [tmp_path, sys.base_prefix, sysconfig.get_path("purelib"), ROOT]
        boot = ["unshare", *NAMESPACES, "--fork", "--kill-child", "sh", script, *paths]
        joined = ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh", *boot]
        outer = stack.enter_context(subprocess.Popen(joined, stdin=subprocess.DEVNULL))
        stack.callback(outer.kill)

        def init():
            if outer.poll() is not None:
                pytest.skip("systemd cannot start in namespaces here")
            members = group / "init.scope" / "cgroup.procs"
            found = set(members.read_text().split()) - {str(outer.pid)} if members.exists() else ()
            return [pid for pid in found if Path(f"/proc/{pid}/root/run/systemd/private").exists()]

        wait_for(init)
        yield ["nsenter", "--target", min(init(), key=int), *NAMESPACES]


def test_the_unit_waits_for_its_address_and_releases_after_a_kill_and_a_stop(machine, tmp_path):
    def run(*line):
        return subprocess.run([*machine, *line], capture_output=True, text=True).stdout

    def unit(key):
        return run("systemctl", "show", "--value", "-p", key, "marl-agent").strip()

    def reasons():
        text = run("/opt/marl/bin/marl", "status", "/opt/marl/site", "--json", "--timeout", "60")
        return {agent["reason"] for agent in json.loads(text)["agents"]}

    def is_commanded():
        return "priority 12 holds" in run("/opt/marl/bin/marl", "check", "/opt/marl/building.toml")

    emulate = ["/opt/marl/bin/marl", "emulate", "--dt-s", "1", "--site", "/opt/marl/building.toml"]
    run("sh", "-c", f"{' '.join(emulate)} > /dev/null 2>&1 &")  # which ends with the namespaces
    wait_for((tmp_path / "building.toml").exists)
    tables = tomllib.loads((tmp_path / "building.toml").read_text())
    agents = [{"name": zone["name"], "gain": [[0]], "bias": [0.5]} for zone in tables["zone"]]
    (tmp_path / "start.json").write_text(json.dumps({"agents": agents}))
    host = {"name": "h", "address": "127.0.0.1", "agents": [0, 1, 2, 3]}
    hosts = {"host": [host | {"plant": {"bind": f"{LATE_ADDRESS}:0"}}]}
    scenario = load(tmp_path / "building.toml", {"policy.start": "start.json"})
    write_bundles(scenario, write_toml(tmp_path / "hosts.toml", hosts), tmp_path / "site")
    for file in (tmp_path / "site" / "h").iterdir():
        os.chown(shutil.copy(file, tmp_path / "etc" / "marl"), USER_ID, USER_ID)

    run("systemctl", "start", "marl-agent")
    assert (unit("ActiveState"), reasons()) == ("active", {"fault"})
    run("ip", "address", "add", f"{LATE_ADDRESS}/32", "dev", "lo")
    wait_for(is_commanded)
    assert unit("NRestarts") == "0"

    first = unit("MainPID")
    run("systemctl", "kill", "--signal", "KILL", "marl-agent")
    wait_for(lambda: unit("MainPID") not in (first, "0") and is_commanded())
    assert unit("NRestarts") == "1"

    run("systemctl", "kill", "--signal", "KILL", "marl-agent")
    run("systemctl", "stop", "marl-agent")  # so only ExecStopPost can have released them
    assert not is_commanded()

    run("systemctl", "start", "marl-agent")
    wait_for(is_commanded)
    run("systemctl", "stop", "marl-agent")
    assert (unit("Result"), is_commanded()) == ("success", False)
