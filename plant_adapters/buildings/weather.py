"""The outdoor temperature over time: from an EPW file, from a CSV file, or a plain daily swing.

Every error is a `ValueError` that names the file, and the line where there is one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Self

import numpy as np

from plant_adapters.buildings.weather_format import (
    Unit,
    WeatherFormat,
    completed,
    is_coded,
    read_weather_table,
    unit_in,
)
from plant_adapters.files import timestamps
from plant_adapters.files.tables import Row, Table, plain, read_rows
from plant_adapters.interface import Floats
from plant_adapters.units import DAY_S

_PLAUSIBLE_C = (-70.0, 60.0)
_LONGEST_GAP_S = DAY_S  # a shorter one is bridged by a straight line
_WARMEST_HOUR = 15
_WARMEST_HOURS = (11, 19)  # the mean day peaks within these on any local clock
_EPW_MONTH, _EPW_DAY, _EPW_HOUR, _EPW_DRY_BULB = 1, 2, 3, 6
_MISSING = re.compile(r"|na|nan|null|none|m|missing|\d+s")  # as `plain` has them; s is "suspect"
_MISSING_CODES = {99.9, 999.0, 999.9, 9999.0, -999.0, -9900.0, -9999.0}
_UNIT_IN_CELL = re.compile(r"(?i)(?<=\d) ?(°|º|deg)? ?[cfk]$")


@dataclass(frozen=True, eq=False)
class Weather:
    """Temperatures joined by straight lines, which start over after `period_s`."""

    times_s: Floats  # (k,) rising from 0 to period_s
    outdoor_c: Floats  # (k,)
    first: datetime | None = None  # the local time of the first temperature, if it has a date
    shift_s: float = 0.0  # where in `times_s` the run's time 0 lies
    # From which of `times_s` on the local clock is how far ahead of its first setting.
    clock_changes_s: tuple[tuple[float, float], ...] = ()

    @classmethod
    def repeating(cls, times_s: Floats, outdoor_c: Floats) -> Self:
        """Weather that starts over after whole days, and so keeps in step with a schedule."""
        times_s = times_s - times_s[0]
        period_s = np.ceil(times_s[-1] / DAY_S) * DAY_S
        if period_s > times_s[-1]:
            times_s, outdoor_c = np.append(times_s, period_s), np.append(outdoor_c, outdoor_c[0])
        return cls(times_s, outdoor_c)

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
                shift_s = days * DAY_S - lead_s
                ahead_s = [ahead for since, ahead in self.clock_changes_s if since <= shift_s]
                return replace(self, shift_s=shift_s - (ahead_s[-1] if ahead_s else 0.0))
        raise ValueError(f"the weather does not cover {day:%m-%d}")


def read_weather(path: Path, given: WeatherFormat | None = None) -> Weather:
    """The outdoor temperature in an EPW file, or in a table with a time and a temperature."""
    if path.suffix.lower() != ".epw":
        return _read_table(path, given or WeatherFormat())
    if given is not None:
        raise ValueError(f"{path}: an EPW file states its own format; leave out weather_format")
    return _read_epw(path)


def _read_epw(path: Path) -> Weather:
    table = read_rows(path)
    rows = [row for row in table.rows if row.cells[0].isdigit()]
    if len(rows) < 2:
        raise ValueError(f"{path}: not an EPW file: it has no rows of weather")
    table = replace(table, rows=rows, columns={"temperature": _EPW_DRY_BULB})
    clock = (None, _EPW_MONTH, _EPW_DAY, _EPW_HOUR, None)
    stamps = timestamps.in_one_year([timestamps.split_stamp(table, row, clock) for row in rows])
    per_hour, times = stamps.count(stamps[0]), []
    for place, (row, stamp) in enumerate(zip(rows, stamps, strict=True)):
        if not stamp.elapsed:
            raise table.error(row, "the hour should run from 1 to 24, and is 0")
        # Hour 1 is the one that ends at 01:00, and a temperature is that of its row's end.
        times.append(stamp.time + timedelta(hours=(place % per_hour + 1) / per_hour - 1))
    return _dated(table, times, WeatherFormat(unit="c"))


def _read_table(path: Path, given: WeatherFormat) -> Weather:
    table = read_weather_table(path, given)
    clock = table.columns.keys() - {"temperature"}
    # A row with no figure for its time holds units, below the header, or a total.
    rows = [row for row in table.rows if any(re.search(r"\d", table.text(row, c)) for c in clock)]
    # Notes may follow the table, as in the files of PVGIS.
    while rows and len(rows[-1].cells) == 1 and rows[-1].cells[0][0].isalpha():
        rows.pop()
    if len(rows) < 2:
        raise ValueError(f"{path}: needs at least two rows of weather below its header")
    form, table = completed(given, table, rows[0]), replace(table, rows=rows)
    stamps = _stamps(table, form)
    if stamps is not None:
        return _dated(table, [stamp.time for stamp in stamps], form)
    times_s = 3600 * np.array([table.number(row, "hour") for row in rows])
    return replace(_weather(table, times_s, form.unit), shift_s=-(times_s.min() % DAY_S))


def _stamps(table: Table, form: WeatherFormat) -> Sequence[timestamps.Stamp] | None:
    """Each row's date and time, or None if the table only counts hours."""
    has = table.columns.keys()
    dated = [c for c in ("time", "date") if timestamps.is_stamp(table.text(table.rows[0], c))]
    if dated or "date" in has:
        first = [*dated, "date"][0]
        is_whole = any(":" in table.text(row, first) for row in table.rows[:2])
        rest = ["time"] if first == "date" and "time" in has else ["hour", "minute"]
        clock = [first] if is_whole else [first, *rest]
    elif has >= {"month", "day", "hour"}:
        parts = [c if c in has else None for c in ("year", "month", "day", "hour", "minute")]
        split = [timestamps.split_stamp(table, row, parts) for row in table.rows]
        return timestamps.joined_years(split) if "year" in has else timestamps.in_one_year(split)
    elif "hour" in has:
        return None
    else:
        clock = ["time"]
    clock = [column for column in clock if column in has]
    return timestamps.joined_years(timestamps.read_stamps(table, clock, form.day_first))


def _dated(table: Table, times: Sequence[datetime], form: WeatherFormat) -> Weather:
    """Weather from the first day's midnight on, by the building's clock."""
    stated = next((time.tzinfo for time in times if time.tzinfo), None)
    zone = form.time_zone or stated or form.local_time_zone
    times = timestamps.in_zone(times, zone or UTC)
    times_s = np.array([time.timestamp() for time in times])
    order = np.argsort(times_s, kind="stable")
    local = [times[k] for k in order]
    if local_zone := form.local_time_zone or form.time_zone:
        local = [time.astimezone(local_zone) for time in local]
    offsets_s = np.array([(time.utcoffset() or timedelta()).total_seconds() for time in local])
    changes = np.flatnonzero(np.diff(offsets_s)) + 1
    since_s, ahead_s = times_s[order[changes]] - times_s.min(), offsets_s[changes] - offsets_s[0]
    weather = replace(
        _weather(table, times_s - times_s.min(), form.unit),
        first=local[0].replace(tzinfo=None),
        clock_changes_s=tuple(zip(since_s.tolist(), ahead_s.tolist(), strict=True)),
    ).starting(local[0])
    if zone is not None and form.local_time_zone is None and not offsets_s.any():
        _check_local(table.path, weather)
    return weather


def _check_local(path: Path, weather: Weather) -> None:
    """Refuse times in UTC whose daily swing shows that the building's clock is another."""
    times_s = np.arange(0, weather.times_s[-1], 3600.0)
    if len(times_s) < 7 * 24:  # fewer days can peak at any hour
        return
    hourly_c = np.interp(times_s, weather.times_s, weather.outdoor_c)
    # The first harmonic of the hourly changes, which a change of season does not tilt.
    turn = np.exp(2j * np.pi * (times_s - weather.shift_s) / DAY_S)
    swing_k = 2 * np.mean(np.diff(hourly_c) * turn[:-1]) / (np.exp(-2j * np.pi / 24) - 1)
    hour = np.angle(swing_k) * 24 / (2 * np.pi) % 24
    if abs(swing_k) > 1 and not _WARMEST_HOURS[0] <= hour <= _WARMEST_HOURS[1]:
        raise ValueError(
            f"{path}: its times are in UTC, and its days are warmest at about {hour:.0f}:00; give"
            ' the building\'s zone, as in weather_format = { local_time_zone = "America/Chicago" }'
        )


def _weather(table: Table, times_s: Floats, unit: Unit | None) -> Weather:
    """Rows in any order as weather. Missing temperatures are bridged, and repeats averaged."""
    rows = table.rows
    values = np.array([_celsius(table, row, unit) for row in rows])
    known = np.flatnonzero(np.isfinite(values))
    known_s, earliest, group = np.unique(times_s[known], return_index=True, return_inverse=True)
    if len(known_s) < 2:
        raise ValueError(f"{table.path}: needs temperatures for at least two different times")
    if unit is None:
        _check_unit_is_clear(table)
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
    return Weather.repeating(all_s, np.interp(all_s, known_s, means))


def _check_unit_is_clear(table: Table) -> None:
    """NOAA gives this column in tenths of °C, or in whole °F, and says neither."""
    name = table.header[table.columns["temperature"]]
    has_tenths = any(re.search(r"\d[.,]\d", table.text(row, "temperature")) for row in table.rows)
    if plain(name) == "hourlydrybulbtemperature" and not has_tenths:
        raise ValueError(
            f"{table.path}: {name} holds whole numbers, as NOAA's files in °F do; state the unit,"
            ' as in weather_format = { unit = "F" }'
        )


def _celsius(table: Table, row: Row, unit: Unit | None) -> float:
    """A row's temperature, or NaN where it is marked as missing."""
    cell = table.text(row, "temperature")
    if _MISSING.fullmatch(plain(cell)):
        return np.nan
    if is_coded(cell):
        value = int(cell[:5]) / 10 if cell[-1] not in "2367" else 999.9  # flags of doubt or error
    elif suffix := _UNIT_IN_CELL.search(cell):
        value, unit = table.number(Row(row.line, [cell[: suffix.start()]]), 0), unit_in(suffix[0])
    else:
        value = table.number(row, "temperature")
    if value in _MISSING_CODES and not (unit == "f" and 0 < value < 100):
        return np.nan
    celsius = (value - 32) / 1.8 if unit == "f" else value - 273.15 if unit == "k" else value
    if not _PLAUSIBLE_C[0] <= celsius <= _PLAUSIBLE_C[1]:
        advice = "" if unit == "f" else '; if it is in °F, set weather_format = { unit = "F" }'
        raise table.error(row, f"{value:g} is no outdoor temperature{advice}")
    return celsius
