"""CPU seconds of each command and of the Python API, on 20 zones and on ten times as many.

    python -m benchmarks.commands [runs] [buildings] [bacnet] [site] [python]

A command's time includes starting Python. All traffic stays on loopback.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict
from contextlib import chdir, contextmanager
from pathlib import Path

import tomli_w

import marl
from benchmarks.run_command import usage_of

SIZES = {20: [4, 5], 200: [10, 20]}
PORT = 21_000


def write(name, tables):
    Path(name).write_text(tomli_w.dumps(tables))


def rooms(grid):
    return marl.load("grid-1024", {"plant.grid": grid, "run.engine": None}).tables


def thermostats(grid):
    plant = {"kind": "thermostat", "grid": grid, "outdoor_c": 2, "occupied_hours": [8, 18]}
    return {"plant": plant, "objective": {"comfort_c": [20, 25], "setback_c": [16, 28]}}


def timed(*lines):
    for line in lines:
        yield f"marl {line}", usage_of(*line.split())[1]


@contextmanager
def serving(line, ready):
    """A command that runs meanwhile, from when the file `ready` exists."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "marl", *line.split()], **quiet) as process:
        try:
            while not list(Path().glob(ready)) and process.poll() is None:
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def runs(grid):
    write("rooms.toml", rooms(grid))
    yield from timed(
        "init new.toml",
        "schema",
        "run rooms.toml --steps 100 --out actors",
        "run rooms.toml --steps 100 --out batch --engine batch",
        "evaluate batch",
        "report batch",
        "sweep rooms.toml --steps 50 --seeds 2 --workers 1 --out sweep",
        "report sweep",
    )


def buildings(grid):
    write("office.toml", thermostats(grid))
    yield from timed(
        "check office.toml",
        "run office.toml --steps 1000 --out office --engine batch",
        "report office",
    )


def bacnet(grid):
    write("office.toml", thermostats(grid))
    kinds = "Zone Temp,analogInput", "Cooling Setpoint,analogValue", "Occupancy,binaryInput"
    rows = [f"VAV-{k} {kind},{k}" for k in range(grid[0] * grid[1]) for kind in kinds]
    Path("list.csv").write_text("\n".join(["Point Name,BACnet Object Type,Index", *rows]))
    yield from timed("points list.csv --site draft.toml")
    with serving("emulate office.toml --port 0 --dt-s 2 --site live.toml", "live.toml"):
        addresses = [z["address"] for z in tomllib.loads(Path("live.toml").read_text())["zone"]]
        yield "marl discover", usage_of("discover", "--bind", "127.0.0.1:0", *addresses)[1]
        yield from timed("check live.toml", "run live.toml --steps 5 --out live")
        yield from timed("release live.toml")


def site(grid):
    write("rooms.toml", rooms(grid))
    host = {"name": "all", "agents": list(range(grid[0] * grid[1])), "port": PORT + 1}
    here = {"address": "127.0.0.1"}
    write("hosts.toml", {"host": [host | here], "plant": {"port": PORT} | here})
    yield from timed("bundle rooms.toml --out apart", "bundle rooms.toml hosts.toml --out site")
    with (
        serving("plant site/plant --step-s 1", "site"),
        serving("agent site/all --metrics off", "site/all/state/*/history.jsonl"),
    ):
        orders = "pause site", "resume site", "freeze site", "revert site --to none"
        yield from timed("status site --once", *orders)
    yield from timed("report site")


def python(grid):
    calls = {
        "marl.load": lambda _: marl.load(rooms(grid)),
        "marl.run": lambda scenario: marl.run(scenario, steps=100, engine="batch"),
        "marl.evaluate": lambda result: (marl.evaluate(result, rooms(grid)), result)[1],
        "marl.make_report": lambda result: marl.make_report(result).save(Path("report")),
        "marl.sweep": lambda _: marl.sweep(rooms(grid), steps=50, seeds=2, workers=1),
    }
    value = None
    for name, call in calls.items():
        began = time.process_time()
        value = call(value)
        yield name, time.process_time() - began


def main():
    parts = {part.__name__: part for part in (runs, buildings, bacnet, site, python)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    print(" " * 70 + "".join(f"{zones:>8}" for zones in SIZES))
    for name in parser.parse_args().parts:
        times = defaultdict(list)
        for grid in SIZES.values():
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for label, cpu_s in parts[name](grid):
                    times[label].append(cpu_s)
        for label, row in times.items():
            print(f"{label:70}" + "".join(f"{cpu_s:8.2f}" for cpu_s in row), flush=True)


if __name__ == "__main__":
    main()
