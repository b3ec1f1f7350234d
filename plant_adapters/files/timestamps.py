"""Dates and times in a table, as loggers, weather services and spreadsheets write them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import pairwise
from typing import NamedTuple

from plant_adapters.files.tables import Row, Table

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_STAMP = re.compile(
    r"(?i)(?P<a>\d{1,4}|[a-z]{3,9})[-/. ]+(?P<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?P<c>\d{1,4})"
    r"(?:[t, ]+(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|[a-z]{3,4})?"
    r" ?(?P<offset>[-+]\d\d?(?::?\d\d)?)?(?: [a-z]{3,4})?)?"
)
_UNPUNCTUATED = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[T: ]?(\d\d)(\d\d)?(\d\d)?(Z)?)?")
_UNIX = re.compile(r"(1[0-8]\d{8})(\d{3})?")  # seconds or milliseconds, from 2001 to 2030
# A spreadsheet's date that has lost its format: days since this one.
_SERIAL, _SERIAL_EPOCH = re.compile(r"\d{5}([.,]\d+)?"), datetime(1899, 12, 30)
# Where year, month and day stand among a date's three parts.
_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST = "abc", "cba", "cab"
_ZONE_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "bst": 1,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "est": -5,
    "edt": -4,
    "cst": -6,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
}
_DAY = timedelta(days=1)
_LEAP_YEAR = 2000


class Stamp(NamedTuple):
    """A time as written. Its day stands apart, because 24:00 belongs to the day that it ends."""

    midnight: datetime  # with a time zone, if the text states one
    elapsed: timedelta

    @property
    def time(self) -> datetime:
        return self.midnight + self.elapsed


def read_stamps(table: Table, columns: Sequence[str], day_first: bool | None) -> list[Stamp]:
    """Each row's time, from the `columns` read as one text.

    Unless told, day and month come in the order that fits every row, and failing that, in the one
    that makes the rows follow on from each other. A file that fits both is refused.
    """
    matches = [_match(table, row, columns) for row in table.rows]
    orders = {None: [_DAY_FIRST, _MONTH_FIRST], True: [_DAY_FIRST], False: [_MONTH_FIRST]}
    fits: list[list[Stamp]] = []
    failures: list[int] = []
    for order in [_YEAR_FIRST] if re.fullmatch(r"\d{4}", matches[0]["a"]) else orders[day_first]:
        stamps: list[Stamp] = []
        try:
            stamps.extend(_stamp(match, order) for match in matches)
        except (ValueError, OverflowError):
            failures.append(len(stamps))
        else:
            fits.append(stamps)
    if not fits:
        worst = max(failures)
        raise table.error(table.rows[worst], f"{matches[worst][0]!r} is no date and time")
    if len(fits) == 2 and fits[0] != fits[1]:
        fits = [stamps for stamps in fits if _follow_on(joined_years(stamps))]
        if len(fits) != 1:
            fix = "write dates as 2025-07-31, or set day_first in weather_format"
            raise table.error(
                table.rows[0], f"{matches[0][0]!r} may have day or month first; {fix}"
            )
    return fits[0]


def split_stamp(table: Table, row: Row, columns: Sequence[str | int | None]) -> Stamp:
    """A row's time, from its columns for year, month, day, hour and minute. Any may be None."""
    year, month, day, hour, minute = (
        default if column is None else table.number(row, column)
        for column, default in zip(columns, (_LEAP_YEAR, 1, 1, 0, 0), strict=True)
    )
    try:
        midnight = datetime(int(year) + 2000 * (year < 100), int(month), int(day))
    except (ValueError, OverflowError) as error:
        raise table.error(row, f"month {month:g}, day {day:g} is no date") from error
    if not (0 <= hour <= 24 and 0 <= minute <= 60):
        raise table.error(row, f"hour {hour:g}, minute {minute:g} is no time of day")
    return Stamp(midnight, timedelta(hours=hour, minutes=minute))


def is_stamp(text: str) -> bool:
    """Whether `text` gives a date, and not just a time of day."""
    return _STAMP.fullmatch(_punctuated(text)) is not None


def joined_years(stamps: Sequence[Stamp]) -> Sequence[Stamp]:
    """`stamps`, moved into one year if that closes their gaps.

    A typical year takes each month from another year, and many files leave out 29 February.
    """
    if _follow_on(stamps):
        return stamps
    for (earlier, elapsed), (later, _) in pairwise(stamps):
        if earlier.year != later.year and earlier.month == later.month and elapsed:
            return stamps
    joined = in_one_year(stamps)
    return joined if _follow_on(joined) else stamps


def in_one_year(stamps: Sequence[Stamp]) -> list[Stamp]:
    """`stamps` in a year of their own, and the next once December ends, whatever years they had."""
    new_years = [0]
    for earlier, later in pairwise(stamp.midnight.month for stamp in stamps):
        new_years.append(new_years[-1] + (earlier == 12 and later == 1))
    leap_days = (
        passed
        for passed, (midnight, elapsed) in zip(new_years, stamps, strict=True)
        if (midnight.month, midnight.day) == (2, 29) and elapsed
    )
    first = _LEAP_YEAR - next(leap_days, -1)
    return [
        Stamp(midnight.replace(first + passed, day=1) + (midnight.day - 1) * _DAY, elapsed)
        for passed, (midnight, elapsed) in zip(new_years, stamps, strict=True)
    ]


def in_zone(times: Sequence[datetime], zone: tzinfo) -> list[datetime]:
    """`times`, with `zone` for those that have none. An hour that comes twice is taken in order."""
    backwards = times[0].replace(tzinfo=None) > times[-1].replace(tzinfo=None)
    seen: set[datetime] = set()
    placed = []
    for time in times:
        fold = (time in seen) != backwards
        placed.append(time if time.tzinfo else time.replace(tzinfo=zone, fold=fold))
        seen.add(time)
    return placed


def _match(table: Table, row: Row, columns: Sequence[str]) -> re.Match[str]:
    cells = [table.text(row, column) for column in columns]
    text = " ".join(" ".join([_punctuated(cells[0]), ":".join(_two_digits(cells[1:]))]).split())
    match = _STAMP.fullmatch(text)
    if match is None:
        raise table.error(row, f"{text[:40]!r} is not a time such as 2025-07-31 14:00")
    return match


def _two_digits(cells: Sequence[str]) -> list[str]:
    return [cell.zfill(2) if cell.isdecimal() else cell for cell in cells]


def _punctuated(text: str) -> str:
    """A date that is written as one number, in the usual form. Other text stays as it is."""
    if _SERIAL.fullmatch(text):
        minutes = round(float(text.replace(",", ".")) * 24 * 60)
        return (_SERIAL_EPOCH + timedelta(minutes=minutes)).isoformat().removesuffix("T00:00:00")
    if match := _UNIX.fullmatch(text):
        return datetime.fromtimestamp(int(match[1]), UTC).isoformat()
    if match := _UNPUNCTUATED.fullmatch(text):
        clock = ":".join(filter(None, match.groups()[3:6]))
        return f"{match[1]}-{match[2]}-{match[3]} {clock}{match[7] or ''}".strip()
    return text


def _stamp(match: re.Match[str], order: str) -> Stamp:
    year, month, day = (match[part] for part in order)
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    if (hour, minute, second) > (24, 0, 0) or max(minute, second) > 59:
        raise ValueError("no time of day")
    century = 0 if len(year) > 2 else 1900 if int(year) >= 69 else 2000  # as POSIX has it
    midnight = datetime(
        century + int(year),
        int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1,
        int(day),
        tzinfo=_zone(match),
    )
    return Stamp(midnight, timedelta(hours=hour, minutes=minute, seconds=second))


def _zone(match: re.Match[str]) -> tzinfo | None:
    if match["offset"]:
        sign, digits = int(match["offset"][0] + "1"), match["offset"][1:].replace(":", "")
        hours, minutes = (digits, "0") if len(digits) <= 2 else (digits[:-2], digits[-2:])
        return timezone(sign * timedelta(hours=int(hours), minutes=int(minutes)))
    known = _ZONE_HOURS.get((match["zone"] or "").lower())
    return None if known is None else timezone(timedelta(hours=known))


def _follow_on(stamps: Sequence[Stamp]) -> bool:
    times = sorted(stamp.time.replace(tzinfo=None) for stamp in stamps)
    return all(later - earlier <= _DAY for earlier, later in pairwise(times))
