"""`marl report` and `marl figures` as whole processes, and the size of their pages.

python -m benchmarks.reports
"""

import tempfile
from pathlib import Path

from benchmarks.run_command import timed

RUN = ("run", "grid-1024", "--method", "zodpo", "--engine", "batch", "--steps", "2000")


def show(label, *command):
    with tempfile.TemporaryDirectory() as out:
        took = timed(*command, "--out", out)
        size_kb = (Path(out) / "report.html").stat().st_size / 1000
    print(f"{label:26}{took}, a page of {size_kb:.0f} kB")


def main():
    for side in (2, 32, 100):
        with tempfile.TemporaryDirectory() as run:
            keys = (f"plant.grid=[{side},{side}]", "learner.step_size=1e-11", "faults.loss=0.1")
            timed(*RUN, *(f"--set={key}" for key in keys), "--out", run)
            show(f"A report on {side * side:,} zones", "report", run)
    show("The talk's figures", "figures")


if __name__ == "__main__":
    main()
