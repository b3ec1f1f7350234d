"""An EnergyPlus input file as a list of objects, and the edits that prepare it for a run."""

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, get_args

from plant_adapters.buildings.energyplus.simulation import epjson_as_idf
from plant_adapters.files.tables import read_text

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS = get_args(Weekday)

# What a run replaces, and reports that cost time and change no result.
_LEFT_OUT = re.compile(
    r"simulationcontrol$|runperiod$|timestep$|output(?!:diagnostics)|utilitycost:|lifecyclecost:"
)
_FIRST_COMFORT_MODEL = 20  # among the fields of People


class Fields(list[str]):
    """An object's class and then its fields. Those that the file leaves off read as ""."""

    def get(self, place: int) -> str:
        return self[place] if place < len(self) else ""

    def key(self, place: int) -> str:
        """A field as names are compared: in EnergyPlus, the case of ASCII letters is free."""
        return self.get(place).encode().upper().decode()


@dataclass(frozen=True)
class Period:
    """Whole days of a typical year. It may run on into the next."""

    first: date
    last: date
    weekday: int  # of the first day, where Monday is 0

    @property
    def days(self) -> int:
        return (self.last - self.first).days % 365 + 1

    def first_midnight_s(self) -> float:
        """As a `local_time_s`, in a year that has its weekday, and no leap day for two years."""
        days = (self.first.replace(year=year) for year in range(2001, 2029) if year % 4 in (1, 2))
        first = next(day for day in days if day.weekday() == self.weekday)
        return (first - date(1970, 1, 1)).total_seconds()

    def other(self, first: date, last: date) -> "Period":
        """Another period in the same calendar, which starts after this one's first day."""
        days_later = (first - self.first).days % 365
        return Period(first, last, (self.weekday + days_later) % 7)

    def extended(self, days: int) -> "Period":
        """The same period, begun `days` sooner."""
        return Period(self.first - timedelta(days), self.last, (self.weekday - days) % 7)


class Idf:
    """The objects of one IDF or epJSON file, with its HVAC templates expanded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        is_json = path.suffix.lower() == ".epjson" or text.lstrip()[:1] == "{"
        self._classes = _parse(epjson_as_idf(path, text) if is_json else text)
        if "zone" not in self._classes:
            raise ValueError(f"{path}: has no Zone objects; is it an EnergyPlus model?")
        if any(name.startswith("hvactemplate:") for name in self._classes):
            self._classes = _parse(self._expanded())

    def objects(self, *classes: str) -> Iterator[Fields]:
        for name in classes:
            yield from self._classes.get(name.lower(), ())

    def for_run(self, period: Period, steps_per_hour: int) -> str:
        """The model, set to size itself as it does and then run `period` alone, with no reports."""
        control = next(self.objects("SimulationControl"), Fields())
        stock = next(self.objects("RunPeriod"), Fields())
        days = [str(n) for day in (period.first, period.last) for n in (day.month, day.day, "")]
        objects: list[list[str]] = [
            ["SimulationControl", *map(control.get, (1, 2, 3)), "No", "Yes", *control[6:]],
            # The stock period's choices of holidays, summer time, rain and snow carry over.
            ["RunPeriod", "Learning", *days, WEEKDAYS[period.weekday], *stock[9:14]],
            ["Timestep", str(steps_per_hour)],
        ]
        # Comfort models are only reported, unless a thermostat or a program acts on them.
        reported_only = not any(
            self.objects("ZoneControl:Thermostat:ThermalComfort", "EnergyManagementSystem:Sensor")
        )
        for name, found in self._classes.items():
            if name == "people" and reported_only:
                objects += (fields[:_FIRST_COMFORT_MODEL] for fields in found)
            elif not _LEFT_OUT.match(name):
                objects += found
        return _text(objects)

    def _expanded(self) -> str:
        program = installation() / ("ExpandObjects.exe" if os.name == "nt" else "ExpandObjects")
        with tempfile.TemporaryDirectory(prefix="marl-energyplus-") as scratch:
            folder = Path(scratch)
            text = _text([fields for found in self._classes.values() for fields in found])
            (folder / "in.idf").write_text(text, encoding="utf-8")
            try:
                subprocess.run([program], cwd=folder, capture_output=True, check=True, timeout=120)
            except (OSError, subprocess.SubprocessError) as error:
                raise ValueError(f"{self.path}: cannot expand its templates: {error}") from error
            report = folder / "expandedidf.err"
            for line in read_text(report).splitlines() if report.exists() else ():
                # It always complains that it has no Energy+.idd to check ranges against.
                if line.strip() and not re.search(r"(?i)energy\+\.idd|warning", line):
                    raise ValueError(f"{self.path}: {line.strip()}")
            return read_text(folder / "expanded.idf")


def installation() -> Path:
    """The folder that holds EnergyPlus's programs, or `ValueError` if it is not installed."""
    spec = find_spec("pyenergyplus")
    if spec is None or spec.origin is None:
        raise ValueError('EnergyPlus is not installed; in a checkout: pip install ".[energyplus]"')
    return Path(spec.origin).parents[1]


def _parse(text: str) -> dict[str, list[Fields]]:
    """The objects of each class, by its name in lower case."""
    classes = defaultdict(list)
    for chunk in re.sub(r"![^\r\n]*", "", text).split(";"):
        if chunk.strip():
            fields = Fields(field.strip() for field in chunk.split(","))
            classes[fields[0].lower()].append(fields)
    return dict(classes)


def _text(objects: list[list[str]]) -> str:
    # One field a line, since the template expander cuts long lines short.
    return "".join(",\n  ".join(fields) + ";\n" for fields in objects)
