"""One run of EnergyPlus in a child process, stepped from here."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np

from plant_adapters.interface import Floats, PlantError

Variable = tuple[str, str]  # an output variable's name and key
Actuator = tuple[str, str, str]  # its component type, control type and key

_WORKER = [
    sys.executable,
    "-P",
    "-Wignore::SyntaxWarning",
    str(Path(__file__).with_name("worker.py")),
]
_PROBLEM = re.compile(r"\*\* +(?:Severe|Fatal) +\*\*(.*(?:\n *\*\* +~~~ +\*\*.*){0,2})")
_PROBLEMS_SHOWN = 3
_VERSION = re.compile(r"(?i)\bversion[,\s]+(\d+\.\d+)")


class Wiring(NamedTuple):
    """What to read and write at each step. `worker` says when each group is read."""

    before: Sequence[Variable]
    after: Sequence[Variable]
    averaged: Sequence[Variable]
    actuators: Sequence[Actuator]
    meters: Sequence[str] = ()


class Simulation:
    """EnergyPlus, waiting at the start of a step of the run period. Failures raise `PlantError`.

    `before`, `after`, `averaged` and `joules` are the latest values. `more` says if steps are left.
    """

    def __init__(self, source: Path, text: str, weather: Path, wiring: Wiring) -> None:
        """Size and warm up the model in `text`, whose relative paths start beside `source`."""
        self._source = source
        scratch = tempfile.TemporaryDirectory(prefix="marl-energyplus-")
        self._folder = Path(scratch.name)
        model = self._folder / "in.idf"
        model.write_text(text, encoding="utf-8")
        with (self._folder / "console.txt").open("wb") as console:
            # In a session of its own, Ctrl-C reaches only the parent, which then stops in order.
            self._process = subprocess.Popen(
                _WORKER,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=console,
                cwd=source.parent,
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _end, self._process, scratch)
        self._sink = cast(IO[bytes], self._process.stdin)
        self._rows = cast(IO[bytes], self._process.stdout)
        self._ends = np.cumsum([1, *map(len, wiring[:3]), len(wiring.meters)]).tolist()
        files = {"folder": scratch.name, "weather": str(weather.resolve()), "model": str(model)}
        self._trade(json.dumps(files | wiring._asdict()).encode() + b"\n")

    def step(self, actuators: Floats) -> None:
        """Run one zone timestep with these values. One that is not finite is left to the model."""
        self._trade(actuators.tobytes())

    def peak_people(self) -> dict[str, float]:
        """The most people that its schedules put in each zone that has any, by upper-case name."""
        peaks: dict[str, float] = {}
        header: list[str] = []
        for line in self._output("eplusout.eio").splitlines():
            cells = [cell.strip() for cell in line.split(",")]
            if cells[0] == "! <People Internal Gains Nominal>":
                header = cells
            elif cells[0] == "People Internal Gains Nominal":
                row = dict(zip(header, cells, strict=False))
                zone, most = row["Zone Name"], row["Maximum Number of People for All Day Types"]
                peaks[zone] = peaks.get(zone, 0.0) + float(most)
        return peaks

    def _trade(self, message: bytes) -> None:
        flag, before, after, averaged, end = self._ends
        with contextlib.suppress(OSError):  # a child that has died also sends no row
            self._sink.write(message)
            self._sink.flush()
        row = self._rows.read(8 * end)
        if len(row) < 8 * end:
            raise self._failure()
        values = np.frombuffer(row)
        self.more = bool(values[0])
        self.before, self.after = values[flag:before], values[before:after]
        self.averaged, self.joules = values[after:averaged], values[averaged:]

    def _failure(self) -> PlantError:
        status = self._process.wait()
        log = self._output("eplusout.err")
        causes = _problems(log) or self._output("console.txt").strip().splitlines()[-1:]
        ours, theirs = _VERSION.search(log), _VERSION.search(self._output("in.idf"))
        if ours and theirs and ours[1] != theirs[1]:
            causes.append(f"the model is for version {theirs[1]}, so convert it to {ours[1]}")
        self.close()
        cause = "; ".join(causes) or f"it ended with status {status} before the run period was over"
        return PlantError(f"EnergyPlus failed on {self._source}: {cause}")

    def _output(self, name: str) -> str:
        path = self._folder / name
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def epjson_as_idf(source: Path, text: str) -> str:
    """A model in epJSON as EnergyPlus itself converts it, or `ValueError`."""
    for quoted in re.findall(r'"(?:[^"\\]|\\.)*+"', text):
        if re.search("[,;!]", quoted):
            raise ValueError(f"{source}: {quoted[:80]} would be cut short as IDF; remove , ; and !")
    with tempfile.TemporaryDirectory(prefix="marl-energyplus-") as scratch:
        model, converted, log = (Path(scratch, n) for n in ("in.epJSON", "in.idf", "eplusout.err"))
        model.write_text(text, encoding="utf-8")
        command = [*_WORKER, "--convert-only", "-d", scratch, str(model)]
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(command, cwd=scratch, capture_output=True, timeout=120)
        if converted.exists():
            return converted.read_text(encoding="utf-8", errors="replace")
        causes = _problems(
            log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
        )
    raise ValueError(f"{source}: EnergyPlus cannot read it as epJSON: {'; '.join(causes)}")


def _problems(log: str) -> list[str]:
    found = _PROBLEM.findall(log)[:_PROBLEMS_SHOWN]
    return [" ".join(re.sub(r"\*\* +~~~ +\*\*", "", text).split()) for text in found]


def _end(process: "subprocess.Popen[bytes]", scratch: "tempfile.TemporaryDirectory[str]") -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # leaving closes the pipes, and waits
        pass
    scratch.cleanup()
