"""Which columns of a weather table hold the time and the outdoor temperature, and in what units.

A scenario can name them. Otherwise a header must leave no doubt, since an indoor column reads just
as well as the outdoor one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, timedelta, timezone, tzinfo
from functools import partial
from pathlib import Path
from typing import Literal, cast

from plant_adapters.files.tables import Row, Table, plain, read_below_header

Unit = Literal["c", "f", "k"]

# These match names as `plain` has them: lower case, with no spaces or punctuation.
_UNIT = r"(in)?(deg|degrees?|o|º)?(c|f|k|celsius|fahrenheit|kelvin)"
_TEMPERATURE = r"temperature|temp|tmp|oat|drybulb|tdry|t2m"
_OUTDOOR = r"outdoors?|outside|external|exterior|oat?|out"
_STATION = r"drybulb|tdry|t?2m"
_WHOLE_NAME = re.compile(
    rf"({_TEMPERATURE}|{_OUTDOOR}|{_STATION}|air|hourly|site|t){{1,6}}({_UNIT})?"
)
_INDOOR = r"indoor|inside|intern|interior|room|zone|space|supply|return|setp|co2"
# A column beside which a bare "Temperature" may well be indoors, and those that stations add.
_RIVAL = re.compile(rf"temp|out|ext|amb|oat|^t(a|e|i|in)$|{_INDOOR}")
_NO_RIVAL = re.compile(
    r"dew|wet|apparent|feel|soil|ground|sky|min|max|flag|quality|unit|timezone|ozone"
)
_CLOCK_NAMES = {
    "time": r"(local|utc)?(timestamp|datetime|timeofday|time|dt|valid)(local|utc|gmt|lst)?",
    "date": r"(local|utc)?date(local|utc)?",
    "year": r"year|yr|yyyy",
    "month": r"month|mo",
    "day": r"day|dy",
    "hour": r"hours?|hr|timeh",
    "minute": r"minutes?|mn",
}
# A unit in words, after a sign of degrees, in brackets, or as a letter that ends the name.
_UNIT_SIGN = re.compile(
    r"(?i)(f)ahrenheit|(c)elsius|(k)elvin|(?:°|º|deg(?:rees?)?)[ _.]?([cfk])(?![a-z])"
    r"|[(\[]o?([cfk])[)\]]|(?:(?<![a-z])|temp|temperature|tmp|outdoor|oat|bulb)([cfk])$"
)
_FAHRENHEIT_IN_TITLE = re.compile(r"(?i)fahrenheit|(°|º|deg\w*) ?f\b")


@dataclass(frozen=True)
class WeatherFormat:
    """What a scenario says of its weather table. None leaves it to the table itself."""

    temperature: str | None = None  # this and the next seven are names of columns
    time: str | None = None
    date: str | None = None
    year: str | None = None
    month: str | None = None
    day: str | None = None
    hour: str | None = None
    minute: str | None = None
    unit: Unit | None = None
    day_first: bool | None = None
    time_zone: tzinfo | None = None  # of the times that state none
    local_time_zone: tzinfo | None = None  # the building's


def read_weather_table(path: Path, given: WeatherFormat) -> Table:
    """The rows below the header. Its columns are "temperature" and some of `_CLOCK_NAMES`."""
    headers: list[list[str]] = []
    table = read_below_header(path, partial(_columns, given, headers))
    if table is None:
        raise ValueError(f"{path}: {_not_found(given, max(headers, key=_likeness, default=[]))}")
    if given.temperature is None:
        _check_unrivalled(table)
    return table


def completed(given: WeatherFormat, table: Table, first: Row) -> WeatherFormat:
    """`given`, with what the table says of the rest. `first` is its first row of weather."""
    clock = " ".join(table.header[k] for role, k in table.columns.items() if role in _CLOCK_NAMES)
    order = re.search(r"(?i)(dd\W?mm|mm\W?dd)\W?yy", clock)
    stated = re.search(r"(?i)(?<![a-z])(utc|gmt)(?![a-z]) ?([-+]\d\d?)?:?([0-5]\d)?", clock)
    zone = _zone_above(table, "timezone")
    if stated:
        hours = float(stated[2] or 0)
        zone = _zone(hours + (-1 if hours < 0 else 1) * int(stated[3] or 0) / 60)
    elif is_coded(table.text(first, "temperature")):
        zone = UTC
    by_header = order and order[1].lower().startswith("d")
    return replace(
        given,
        unit=given.unit or _unit(table, first),
        day_first=by_header if given.day_first is None else given.day_first,
        time_zone=given.time_zone or zone,
        local_time_zone=given.local_time_zone or _zone_above(table, "localtimezone"),
    )


def is_coded(cell: str) -> bool:
    """Whether a cell is in NOAA's global hourly code: tenths of a degree, and a quality flag."""
    return re.fullmatch(r"[-+]\d{4},\w", cell) is not None


def unit_in(text: str) -> Unit | None:
    sign = _UNIT_SIGN.search(text) or _UNIT_SIGN.search(_before_brackets(text))
    return cast(Unit, sign[sign.lastindex or 0].lower()) if sign else None


def _columns(given: WeatherFormat, tried: list[list[str]], cells: list[str]) -> dict[str, int]:
    """The place of each column, if `cells` are the header."""
    if not re.search(r"[^\W\d]", "".join(cells)):  # a row of numbers
        return {}
    tried.append(cells)
    named = {role: name for role in _CLOCK_NAMES if (name := getattr(given, role)) is not None}
    found = {role: _named(name, cells) for role, name in named.items()} or _clock(cells)
    found["temperature"] = (
        _temperatures(cells) if given.temperature is None else _named(given.temperature, cells)
    )
    if not all(found.values()) or not found.keys() & {"time", "date", "hour"}:
        return {}
    return {role: places[0] for role, places in found.items()}


def _named(name: str, cells: Sequence[str]) -> list[int]:
    """The places of a column that a scenario names: exactly, or failing that, more loosely."""
    for form in (str.strip, plain, _short_name):
        wanted = plain(name) if form is _short_name else form(name)
        if places := [k for k, cell in enumerate(cells) if form(cell) == wanted]:
            return places if len(places) == 1 else []
    return []


def _clock(cells: Sequence[str]) -> dict[str, list[int]]:
    short = list(map(_short_name, cells))
    places = {
        role: [k for k, name in enumerate(short) if re.fullmatch(names, name)]
        for role, names in _CLOCK_NAMES.items()
    }
    return {role: found for role, found in places.items() if found}


def _before_brackets(cell: str) -> str:
    return re.split(r"[(\[{,]", cell)[0].strip()


def _short_name(cell: str) -> str:
    return plain(_before_brackets(cell))


def _certainty(cell: str) -> int:
    """How surely a column is the outdoor temperature: from 0, not at all, to 4, our own name."""
    name, short = plain(cell[:200]), _short_name(cell[:200])
    if not _is_temperature(name):
        if re.search(_INDOOR, name) or short in ("outdoor", "outside"):
            return 0
        name = short
    if not _is_temperature(name) or "%" in cell:
        return 0
    if name in ("outdoorc", "outdoorf"):
        return 4
    return 3 if re.search(_OUTDOOR, name) else 2 if re.search(_STATION, name) else 1


def _is_temperature(name: str) -> bool:
    telling = re.search(rf"{_TEMPERATURE}|^t(out|oa)|^(outdoor|outside)({_UNIT})?$", name)
    return bool(telling and _WHOLE_NAME.fullmatch(name))


def _temperatures(cells: Sequence[str]) -> list[int]:
    """The places of the likeliest columns."""
    certainties = [_certainty(cell) for cell in cells]
    best = max(certainties, default=0)
    return [k for k, certainty in enumerate(certainties) if certainty == best > 0]


def _check_unrivalled(table: Table) -> None:
    chosen = table.header[table.columns["temperature"]]
    rivals = [table.header[k] for k in _temperatures(table.header)[1:]]
    if _certainty(chosen) <= 2:
        others = (cell for cell in table.header if not _certainty(cell))
        rivals += [c for c in others if _RIVAL.search(plain(c)) and not _NO_RIVAL.search(plain(c))]
    if _certainty(chosen) == 2:  # a station's dry bulb is in doubt only beside an outdoor column
        rivals = [c for c in rivals if _certainty(c) or re.search("outdoor|outside", plain(c))]

    def quantity(cell: str) -> str:
        return re.sub(f"{_UNIT}$", "", plain(cell))

    # The same temperature in another unit is no rival.
    rivals = [c for c in rivals if quantity(c) != quantity(chosen) or unit_in(c) == unit_in(chosen)]
    if rivals:
        raise ValueError(
            f"{table.path}: beside {rivals[0][:60]!r}, it is not clear that {chosen[:60]!r} is the"
            ' outdoor temperature; name the column, as in weather_format = { temperature = "…" }'
        )


def _likeness(cells: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like a header."""
    words = [cell for cell in cells if re.search(r"[^\W\d]{2}", cell)]
    return len(_clock(cells)) + bool(_temperatures(cells)), min(len(words), 2)


def _not_found(given: WeatherFormat, header: Sequence[str]) -> str:
    listed = ", ".join(repr(cell[:40]) for cell in header[:30]) + ", …" * (len(header) > 30)
    among = f" among {listed}" if header else ""
    for role in ("temperature", *_CLOCK_NAMES):
        if (name := getattr(given, role)) is not None and not _named(name, header):
            return f"found no single column {name!r}{among}"
    if given.temperature is None and not _temperatures(header):
        missing, key = "the outdoor temperature", "temperature"
    else:
        missing, key = "dates and times, or hours elapsed", "time"
    return (
        f"found no header with a column for {missing}{among};"
        f' name it, as in weather_format = {{ {key} = "…" }}'
    )


def _unit(table: Table, first: Row) -> Unit | None:
    """The unit in the header, a row of units, a column of units or a title, in that order."""
    place = table.columns["temperature"]
    labels = [table.header[place]]
    labels += [table.text(row, place) for row in table.rows[: table.rows.index(first)]]
    labels += [
        table.text(first, k) for k, c in enumerate(table.header) if plain(c) in ("unit", "units")
    ]
    labels += ["F" for row in table.above if any(_FAHRENHEIT_IN_TITLE.search(c) for c in row.cells)]
    return next(filter(None, map(unit_in, labels)), None)


def _zone_above(table: Table, name: str) -> tzinfo | None:
    """A zone from the two rows of station data that NSRDB and Open-Meteo put above the header."""
    if len(table.above) < 2:
        return None
    names, values = (row.cells for row in table.above[-2:])
    station = dict(zip(map(plain, names), values, strict=False))
    hours, seconds = station.get(name, ""), station.get("utcoffsetseconds", "")
    if re.fullmatch(r"[-+]?\d\d?([.,]\d+)?", hours):
        return _zone(float(hours.replace(",", ".")))
    is_given = name == "timezone" and re.fullmatch(r"-?\d{1,5}", seconds)
    return _zone(int(seconds) / 3600) if is_given else None


def _zone(hours: float) -> tzinfo | None:
    return timezone(timedelta(hours=hours)) if abs(hours) < 24 else None
