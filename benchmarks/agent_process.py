"""One agent process: start-up, memory over many steps, and kills at random moments.

    python benchmarks/agent_process.py [--steps 20000] [--kills 20]

The agent is `marl agent` under the default method, with its neighbour and `marl plant` in
processes of their own. The full check is `--steps 1000000 --kills 100`. Linux only.
"""

import argparse
import json
import random
import re
import socket
import statistics
import subprocess
import sysconfig
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from marl.runtime import checkpoint
from marl.scenario import load
from marl.site.bundling import write_bundles

MARL = Path(sysconfig.get_path("scripts")) / "marl"
TWO_ZONES = {"plant.zones": 2, "plant.walls": [[0, 1]], "plant.heat_gain_kw": [1, 3]}


def bundle(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = 10_000 + probe.getsockname()[1] % 20_000
    hosts = folder / "hosts.toml"
    hosts.write_text(
        f'[[host]]\nname = "a"\naddress = "127.0.0.1"\nagents = [0]\nport = {port}\n'
        '[[host]]\nname = "b"\naddress = "127.0.0.1"\nagents = [1]\n'
    )
    write_bundles(load("four-zone", TWO_ZONES), hosts, folder / "site")
    return folder / "site"


def start(stack, *arguments, stderr=subprocess.DEVNULL):
    process = stack.enter_context(subprocess.Popen([MARL, *arguments], stderr=stderr))
    stack.callback(process.kill)
    return process


def start_agent(stack, site):
    """The process once it says that it is ready, and the events that it told until then."""
    agent, events = start(stack, "agent", site / "a", stderr=subprocess.PIPE), []
    while "ready" not in events:
        events.append(json.loads(agent.stderr.readline())["event"])
    return agent, events


def resident_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 / 1e6


def saved_steps(site):
    saved = checkpoint.read(site / "a/state/agent-zone-0/checkpoint")
    return saved.meta["progress"]["steps"] if saved else 0


def time_start_up(site):
    seconds = []
    for _ in range(7):
        with ExitStack() as stack:
            began = time.perf_counter()
            start_agent(stack, site)
            seconds.append(time.perf_counter() - began)
    print(f"ready in {statistics.median(seconds):.2f} s, median of 7 (target: at most 1 s)")


def watch_memory(site, steps):
    with ExitStack() as stack:
        agent, sizes = start(stack, "agent", site / "a"), []
        for share in (0.1, 1):
            while saved_steps(site) < share * steps:
                assert agent.poll() is None
                time.sleep(0.5)
            sizes.append(resident_mb(agent))
    on_disk = sum(path.stat().st_size for path in (site / "a/state").glob("*/*")) / 1e6
    print(
        f"resident: {sizes[0]:.1f} MB after {steps // 10:,} steps and {sizes[1]:.1f} MB after"
        f" {steps:,} (target: at most 80 MB, not growing); {on_disk:.0f} MB on disk"
    )


def kill_repeatedly(site, kills):
    moments, steps, unreadable = random.Random(0), [saved_steps(site)], 0
    for _ in range(kills):
        with ExitStack() as stack:
            _, events = start_agent(stack, site)
            time.sleep(moments.uniform(0, 1.5))
        unreadable += "resumed" not in events or "checkpoint_damaged" in events
        steps.append(saved_steps(site))
    assert steps == sorted(steps)
    print(
        f"{kills} kills: {unreadable} unreadable checkpoints (target: 0),"
        f" {steps[-1] - steps[0]:,} steps saved between them"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        site = bundle(Path(folder))
        time_start_up(site)
        start(stack, "agent", site / "b")
        start(stack, "plant", site / "plant", "--step-s", "0")
        watch_memory(site, options.steps)
        kill_repeatedly(site, options.kills)


if __name__ == "__main__":
    main()
