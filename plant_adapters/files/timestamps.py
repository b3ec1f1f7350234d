"""Dates and times in a table, as loggers and spreadsheets write them."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from plant_adapters.files.tables import Row, Table

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_STAMP = re.compile(
    r"(?i)(?P<a>\d{1,4}|[a-z]{3,9})[-/. ]+(?P<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?P<c>\d{1,4})"
    r"(?:[t, ]+(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|[a-z]{3,4}|[-+]\d\d(?::?\d\d)?)?)?"
)
# A spreadsheet's date that has lost its format: days since this one.
_SERIAL, _SERIAL_EPOCH = re.compile(r"\d{5}([.,]\d+)?"), datetime(1899, 12, 30)
# Where year, month and day stand among a date's three parts.
_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST = "abc", "cba", "cab"


def read_times(table: Table, columns: Sequence[str]) -> list[datetime]:
    """Each row's local time, from the `columns` read as one text. A time zone is left aside.

    Day and month come in the order that fits every row, and failing that, in the one that makes
    the rows follow on from each other. A file that fits both is refused.
    """
    stamps = [_match(table, row, columns) for row in table.rows]
    year_first = re.fullmatch(r"\d{4}", stamps[0]["a"])
    fits: list[list[datetime]] = []
    failures: list[int] = []
    for order in [_YEAR_FIRST] if year_first else [_DAY_FIRST, _MONTH_FIRST]:
        times: list[datetime] = []
        try:
            times.extend(_time(stamp, order) for stamp in stamps)
        except ValueError:
            failures.append(len(times))
        else:
            fits.append(times)
    if not fits:
        worst = max(failures)
        raise table.error(table.rows[worst], f"{stamps[worst][0]!r} is no date and time")
    if len(fits) == 2 and fits[0] != fits[1]:
        fits = [times for times in fits if _follow_on(times)]
        if len(fits) != 1:
            cause = f"{stamps[0][0]!r} may have day or month first; write dates as 2025-07-31"
            raise table.error(table.rows[0], cause)
    return fits[0]


def _match(table: Table, row: Row, columns: Sequence[str]) -> re.Match[str]:
    text = " ".join(" ".join(table.text(row, column) for column in columns).split())
    if _SERIAL.fullmatch(text):
        minutes = round(float(text.replace(",", ".")) * 24 * 60)
        text = (_SERIAL_EPOCH + timedelta(minutes=minutes)).isoformat()
    match = _STAMP.fullmatch(text)
    if match is None:
        raise table.error(row, f"{text[:40]!r} is not a time such as 2025-07-31 14:00")
    return match


def _time(stamp: re.Match[str], order: str) -> datetime:
    year, month, day = (stamp[part] for part in order)
    hour, minute, second = (int(stamp[part] or 0) for part in ("hour", "minute", "second"))
    if stamp["half"] and hour <= 12:
        hour = hour % 12 + 12 * (stamp["half"].lower() == "pm")
    if (hour, minute, second) > (24, 0, 0) or max(minute, second) > 59:
        raise ValueError("no time of day")
    midnight = datetime(
        int(year) + 2000 * (len(year) <= 2),
        int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1,
        int(day),
    )
    return midnight + timedelta(hours=hour, minutes=minute, seconds=second)


def _follow_on(times: Sequence[datetime]) -> bool:
    return all(later - earlier <= timedelta(days=1) for earlier, later in pairwise(sorted(times)))
