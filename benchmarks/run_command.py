"""`marl run` as a whole process: how long it takes, how it grows, and the published result.

    python -m benchmarks.run_command [--engine actors] [--seeds 11]

The engine applies to the published result alone, which takes minutes on actors.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def usage_of(*arguments: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MB of one `marl` command."""
    began = time.perf_counter()
    line = [sys.executable, "-m", "marl", *arguments]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall_s = time.perf_counter() - began
    if status:
        sys.exit(f"marl {' '.join(arguments)} failed")
    return wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def timed(*arguments: str) -> str:
    wall_s, cpu_s, peak_mb = usage_of(*arguments)
    return f"{wall_s:6.2f} s wall {cpu_s:6.2f} s CPU {peak_mb:5.0f} MB"


def run(*arguments: str) -> tuple[dict, str]:
    """The result of one `marl run`, and what its process took."""
    with tempfile.TemporaryDirectory() as out:
        took = timed("run", *arguments, "--out", out)
        return json.loads((Path(out) / "result.json").read_bytes()), took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="batch")
    parser.add_argument("--seeds", type=int, default=11)
    options = parser.parse_args()

    published = ("four-zone-zodpo", "--engine", "batch")
    run(*published)  # fills the compile cache
    cases = {"four-zone, the bare command": (), "four-zone-zodpo on batch": published}
    for side in (32, 100):
        cases[f"{side * side:,} zones, 2,000 steps of zodpo on batch"] = (
            *("grid-1024", "--method", "zodpo", "--engine", "batch", "--steps", "2000"),
            *("--set", f"plant.grid=[{side},{side}]", "--set", "learner.step_size=0"),
        )
    for label, arguments in cases.items():
        print(f"{label:45}{run(*arguments)[1]}")

    costs = [
        run("four-zone-zodpo", "--engine", options.engine, "--seed", str(seed))[0]["cost_after"]
        for seed in range(options.seeds)
    ]
    print(
        f"\nFinal cost of four-zone-zodpo on {options.engine}, {options.seeds} seeds:"
        f" median {statistics.median(costs):.2f}, from {min(costs):.2f} to {max(costs):.2f}"
        "\nThe authors' code, 11 seeds: median 5.92, from 4.92 to 8.25"
    )


if __name__ == "__main__":
    main()
