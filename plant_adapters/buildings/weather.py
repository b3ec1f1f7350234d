"""The outdoor temperature over time: from an EPW file, from a CSV file, or a plain daily swing.

Every error is a `ValueError` that names the file, and the line where there is one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Self

import numpy as np

from plant_adapters.files.tables import Row, Table, plain, read_rows, read_table
from plant_adapters.files.timestamps import read_times
from plant_adapters.interface import Floats
from plant_adapters.units import DAY_S

_PLAUSIBLE_C = (-70.0, 60.0)
_LONGEST_GAP_S = DAY_S  # a shorter one is bridged by a straight line
_WARMEST_HOUR = 15
_EPW_DRY_BULB = 6
_MISSING = {"", "na", "nan", "null", "none", "m", "missing"}  # as `plain` has them
_MISSING_CODES = {99.9, 999.0, 999.9, 9999.0, -999.0, -9999.0}
_COLUMNS = {
    "outdoor_c": (
        *("outdoor_f", "outdoor", "outdoor temperature", "outdoor air temperature", "oat"),
        *("outside temperature", "outside air temperature", "dry bulb", "dry bulb temperature"),
        *("temperature_c", "temperature_f", "temp_c", "temp_f", "temperature_2m"),
        *("air temperature", "temperature", "temp"),
    ),
    "time": ("timestamp", "datetime", "date time", "time of day"),
    "date": (),
    "hour": ("hours", "time_h"),
}
_FAHRENHEIT = re.compile(r"(?i)fahrenheit|(?<![a-z])((deg|temp|outdoor)\w*\s?)?f(?![a-z])")


@dataclass(frozen=True, eq=False)
class Weather:
    """Temperatures joined by straight lines, which start over after `period_s`."""

    times_s: Floats  # (k,) rising from 0 to period_s
    outdoor_c: Floats  # (k,)
    first: datetime | None = None  # the date of the first temperature, if the source gives one
    shift_s: float = 0.0  # where in `times_s` the run's time 0 lies

    @classmethod
    def repeating(cls, times_s: Floats, outdoor_c: Floats, first: datetime | None = None) -> Self:
        """Weather that starts over after whole days, and so keeps in step with a schedule."""
        times_s = times_s - times_s[0]
        period_s = np.ceil(times_s[-1] / DAY_S) * DAY_S
        if period_s > times_s[-1]:
            times_s, outdoor_c = np.append(times_s, period_s), np.append(outdoor_c, outdoor_c[0])
        return cls(times_s, outdoor_c, first)

    @classmethod
    def daily(cls, mean_c: float, swing_k: float) -> Self:
        """A sine of amplitude `swing_k` that is warmest in the afternoon."""
        hours = np.arange(0, 24, 0.25)
        wave = np.cos(2 * np.pi * (hours - _WARMEST_HOUR) / 24)
        return cls.repeating(3600 * hours, mean_c + swing_k * wave)

    def at(self, time_s: float) -> float:
        """The temperature in °C, `time_s` into the run."""
        within_s = (time_s + self.shift_s) % self.times_s[-1]
        after = self.times_s.searchsorted(within_s, "right")
        pair = slice(after - 1, after + 1)
        return float(np.interp(within_s, self.times_s[pair], self.outdoor_c[pair]))

    def starting(self, day: date) -> Self:
        """The same weather, from the first midnight that begins `day`, in any year."""
        if self.first is None:
            raise ValueError("the weather has no dates")
        lead_s = (self.first - self.first.replace(hour=0, minute=0, second=0)).total_seconds()
        for days in range(round(self.times_s[-1] / DAY_S)):
            then = self.first + timedelta(days)
            if (then.month, then.day) == (day.month, day.day):
                return replace(self, shift_s=days * DAY_S - lead_s)
        raise ValueError(f"the weather does not cover {day:%m-%d}")


def read_weather(path: Path) -> Weather:
    """The outdoor temperature in an EPW file, or in a table with a time and a temperature."""
    return _read_epw(path) if path.suffix.lower() == ".epw" else _read_csv(path)


def _read_epw(path: Path) -> Weather:
    table = read_rows(path)
    rows = [row for row in table.rows if row.cells[0].isdigit()]
    if len(rows) < 2:
        raise ValueError(f"{path}: not an EPW file: it has no rows of weather")
    stamps = [tuple(int(table.number(row, column)) for column in (1, 2, 3)) for row in rows]
    # A typical year takes each month from another year, so the year column is of no use.
    leap = any(stamp[:2] == (2, 29) for stamp in stamps)
    year, per_hour = 2000 if leap else 2001, stamps.count(stamps[0])
    times: list[datetime] = []
    for place, (row, (month, day, hour)) in enumerate(zip(rows, stamps, strict=True)):
        if place and month < stamps[place - 1][0]:
            year += 1
        try:
            midnight = datetime(year, month, day)
        except (ValueError, OverflowError) as error:
            raise table.error(row, f"month {month}, day {day} is no date") from error
        if not 1 <= hour <= 24:
            raise table.error(row, f"the hour should run from 1 to 24, and is {hour}")
        # Hour 1 is the one that ends at 01:00, and a temperature is that of its row's end.
        times.append(midnight + timedelta(hours=hour - 1 + (place % per_hour + 1) / per_hour))
    return _weather(table, rows, _seconds(times), _EPW_DRY_BULB, times[0]).starting(times[0])


def _read_csv(path: Path) -> Weather:
    table = read_table(path, _COLUMNS, required=["outdoor_c"])
    clock = [key for key in ("date", "time", "hour") if key in table.columns]
    if not clock:
        raise ValueError(f"{path}: has no column 'time' with dates, or 'hour' with hours elapsed")
    # A row with no figure for its time holds units, below the header, or a total.
    rows = [row for row in table.rows if any(re.search(r"\d", table.text(row, c)) for c in clock)]
    if len(rows) < 2:
        raise ValueError(f"{path}: needs at least two rows of weather below its header")
    labels = [table.text(row, "outdoor_c") for row in table.rows[: table.rows.index(rows[0])]]
    fahrenheit = any(map(_FAHRENHEIT.search, [table.header[table.columns["outdoor_c"]], *labels]))
    if clock == ["hour"]:
        times_s = 3600 * np.array([table.number(row, "hour") for row in rows])
        weather = _weather(table, rows, times_s, "outdoor_c", None, fahrenheit)
        return replace(weather, shift_s=-(times_s.min() % DAY_S))
    times = read_times(replace(table, rows=rows), clock)
    weather = _weather(table, rows, _seconds(times), "outdoor_c", min(times), fahrenheit)
    return weather.starting(min(times))


def _weather(
    table: Table,
    rows: Sequence[Row],
    times_s: Floats,
    column: str | int,
    first: datetime | None,
    fahrenheit: bool = False,
) -> Weather:
    """Rows in any order as weather. Missing temperatures are bridged, and repeats averaged."""
    values = np.array([_celsius(table, row, column, fahrenheit) for row in rows])
    known = np.flatnonzero(np.isfinite(values))
    known_s, earliest, group = np.unique(times_s[known], return_index=True, return_inverse=True)
    if len(known_s) < 2:
        raise ValueError(f"{table.path}: needs temperatures for at least two different times")
    counts = np.bincount(group)
    # The end of summer time repeats one hour, whereas a file full of repeats has lost its hours.
    if np.median(counts) > 1:
        again = np.flatnonzero(group == counts.argmax())[1]
        raise table.error(rows[known[again]], "repeats an earlier time, as most rows do")
    gaps_s = np.diff(known_s, prepend=times_s.min())
    if gaps_s.max() > _LONGEST_GAP_S:
        after = rows[known[earliest[gaps_s.argmax()]]]
        raise table.error(after, f"follows {gaps_s.max() / 3600:g} hours with no temperature")
    all_s = np.unique(times_s)
    means = np.bincount(group, values[known]) / counts
    return Weather.repeating(all_s, np.interp(all_s, known_s, means), first)


def _celsius(table: Table, row: Row, column: str | int, fahrenheit: bool) -> float:
    """A cell's temperature, or NaN where it is marked as missing."""
    if plain(table.text(row, column)) in _MISSING:
        return np.nan
    value = table.number(row, column)
    if value in _MISSING_CODES and not (fahrenheit and 0 < value < 100):
        return np.nan
    celsius = (value - 32) / 1.8 if fahrenheit else value
    if not _PLAUSIBLE_C[0] <= celsius <= _PLAUSIBLE_C[1]:
        advice = "" if fahrenheit else "; if it is in °F, name the column outdoor_f"
        raise table.error(row, f"{value:g} is no outdoor temperature{advice}")
    return celsius


def _seconds(times: Sequence[datetime]) -> Floats:
    return np.array([(time - times[0]).total_seconds() for time in times])
