"""`trend.csv`: a row for each zone and step, from a simulated building or a real one."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from plant_adapters.files.tables import csv_cell
from plant_adapters.files.text import printable

TREND_FILE, OLDER_TREND_FILE = "trend.csv", "trend.1.csv"
_EPOCH = datetime(1970, 1, 1)


class TrendRow(NamedTuple):
    """One zone's step, measured as it ends. What is not known is NaN, and an empty cell."""

    step: int
    zone: str
    time: float  # a `local_time_s`, written as a date and time
    temperature_c: float
    heating_setpoint_c: float  # in force during the step, as found or ours
    cooling_setpoint_c: float
    occupied: float
    outside_band_k: float
    outdoor_c: float
    effort: float
    electricity_kw: float  # the whole building's, in the rows of one zone alone
    gas_kw: float
    reason: str = ""  # why the zone was not ours, on site
    trial: str = ""  # which kind of day it was, during a trial


def append_trend(folder: Path, rows: Iterable[TrendRow], max_bytes: float = math.inf) -> None:
    """Add rows in one write, so that several agents can share the file. Raises `OSError`.

    A file that has reached half of `max_bytes` takes the place of the older one.
    """
    path, text = folder / TREND_FILE, io.StringIO()
    if path.exists() and path.stat().st_size >= max_bytes / 2:
        path.replace(folder / OLDER_TREND_FILE)
    with path.open("a+b") as file:
        writer = csv.writer(text, lineterminator="\n")
        if not file.tell():
            writer.writerow(TrendRow._fields)
        elif file.seek(-1, os.SEEK_END) and file.read(1) != b"\n":
            text.write("\n")  # a full disk or a power cut left half a row
        writer.writerows(map(_cells, rows))
        file.write(text.getvalue().encode())


def cut_trend(folder: Path, steps: int) -> None:
    """Drop the rows from step `steps` on, which a resumed run is about to repeat."""
    with suppress(FileNotFoundError), (folder / TREND_FILE).open("r+b") as file:
        kept = 0
        for line in file:
            step = line.partition(b",")[0]
            if not line.endswith(b"\n") or (step.isdigit() and int(step) >= steps):
                break
            kept += len(line)
        file.truncate(kept)


def remove_trend(folder: Path) -> None:
    for name in (TREND_FILE, OLDER_TREND_FILE):
        (folder / name).unlink(missing_ok=True)


class TrendError(ValueError):
    """A trend is no longer as it was written."""


def read_trend(folder: Path) -> Iterator[TrendRow]:
    """The rows that `append_trend` has kept, oldest first, without any that were cut short."""
    for path in (folder / OLDER_TREND_FILE, folder / TREND_FILE):
        with suppress(FileNotFoundError), path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                try:
                    if row := _row(next(csv.reader([line.strip("\0")]), []), number == 1):
                        yield row
                except (ValueError, TypeError, csv.Error) as error:
                    raise TrendError(
                        f"{path}, line {number}: is not as the agents wrote it ({error}). If it was"
                        " saved from a spreadsheet, put the original back, and work on a copy"
                    ) from error


def _row(cells: list[str], is_first: bool) -> TrendRow | None:
    """None for a header, which two agents may both have written, and for part of a row."""
    if ",".join(TrendRow._fields).startswith(",".join(cells).lower()):
        return None
    if is_first:
        raise ValueError("the header differs")
    if len(cells) < len(TrendRow._fields) or not cells[2]:
        return None
    step, zone, time, *numbers, reason, trial = cells
    time_s = (datetime.fromisoformat(time) - _EPOCH).total_seconds()
    values = (float(cell or "nan") for cell in numbers)
    return TrendRow._make([int(step), zone.removeprefix("'"), time_s, *values, reason, trial])


def _cells(row: TrendRow) -> list[object]:
    step, zone, time_s, *_, reason, trial = row
    time = _EPOCH + timedelta(seconds=round(time_s)) if math.isfinite(time_s) else ""
    numbers = (f"{x:.7g}" if math.isfinite(x) else "" for x in row[3:-2])
    return [step, csv_cell(printable(zone)), time, *numbers, reason, trial]
