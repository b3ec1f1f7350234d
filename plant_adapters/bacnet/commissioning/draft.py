"""A first site file from a list of points, whose roles are guessed from their names."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from plant_adapters.bacnet.commissioning.pointlists import ListedPoint
from plant_adapters.bacnet.network.client import NetworkAccess
from plant_adapters.bacnet.sensing import SCALES
from plant_adapters.files.text import printable

UNKNOWN = "FILL IN"
_MAX_ALTERNATIVES = 4

_SET = r"\b(set|sp\b|spt|stpt|soll)|sollwert"
_COOL = r"cool|\bclg\b|k(ü|ue|u)hl"
_HEAT = r"heat|\bhtg\b|heiz"
_OUTDOOR = r"outdoor|outside|\b(oa|oat|osa)\b|au(ß|ss)en"
_ROOM = r"room|zone|space|raum|\b(zn|znt|rm)\b"
_NOT_THE_SETPOINT = r"unocc|standby|limit|effective|\b(eff|min|max|output)\b|offset|night|nacht"
_NOT_THE_ROOM = rf"{_SET}|{_OUTDOOR}|supply|return|discharge|zuluft|abluft|humid|feuchte|co 2"
_READ, _WRITTEN = ("analog",), ("analog-value", "analog-output")


class _Role(NamedTuple):
    types: tuple[str, ...]  # how the object's type starts
    needs: tuple[str, ...]  # patterns, all of which its words or its units match
    never: str = "$^"
    optional: bool = False  # offered in a comment, for a person to switch on


_ROLES = {
    "temperature": _Role(_READ, (_ROOM, r"temp|\b(t|znt)\b|^degrees"), _NOT_THE_ROOM),
    "cooling_setpoint": _Role(_WRITTEN, (_COOL, _SET), _NOT_THE_SETPOINT),
    "heating_setpoint": _Role(_WRITTEN, (_HEAT, _SET), _NOT_THE_SETPOINT),
    "effort": _Role(
        _READ,
        (r"demand|anforderung|\bload\b|power|leistung|air ?flow|\bcfm\b",),
        rf"{_SET}|econom|response|\b(min|max)\b",
    ),
    "occupancy": _Role(("binary", "multi-state"), (r"\bocc|belegt|pr(ä|ae)senz",), "unocc", True),
    "outdoor": _Role(_READ, (_OUTDOOR,), rf"{_SET}|humid|feuchte|damper|flow", True),
    "enable": _Role(("binary",), ("enable|freigabe",), optional=True),
    "heartbeat": _Role((*_WRITTEN, "binary-value"), ("heart ?beat|watchdog",), optional=True),
}

_HEAD = """\
# A draft: the points were chosen by their names. Correct them, replace each "{unknown}",
# and then run marl check on this file.
[plant]
kind = "bacnet"
{bind}  # this host's own address
write = false  # shadow mode: reads, and logs what it would write
priority = 12  # a slot from 9 to 16 that nothing else uses
dt_s = 300
target_c = 22
effort_weight = 0.001  # suits an effort in per cent
max_offset_k = 1.0
"""


def draft_site(
    points: Sequence[ListedPoint], bind: str | None, network: NetworkAccess | None = None
) -> str:
    """The text of a site file in shadow mode, with a zone for each device that looks like one."""
    devices: dict[tuple[int | None, str | None], list[ListedPoint]] = defaultdict(list)
    for point in points:
        devices[point.device, point.address].append(point)
    guesses = {key: _guess(listed) for key, listed in devices.items()}
    rooms = {key: found for key, found in guesses.items() if _is_room(found)} or guesses
    zones = [_zone(number, address, found) for (number, address), found in rooms.items()]
    head = _HEAD.format(unknown=UNKNOWN, bind=_line("bind", bind or UNKNOWN))
    if network and network.bbmd:
        head += _line("bbmd", network.bbmd) + "\n"
    for number, router in network.routers.items() if network else ():
        head += _line(f"routers.{number}", router) + "\n"
    return "\n".join([head, *zones])


def _guess(points: Sequence[ListedPoint]) -> dict[str, list[ListedPoint]]:
    """The candidates for each role, in the order of the list."""
    found: dict[str, list[ListedPoint]] = {key: [] for key in _ROLES}
    for point in points:
        text = re.sub(
            r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|_", " ", f"{point.name} {point.description}"
        )
        words = f"{point.units or ''} {text.lower()}"
        for key, role in _ROLES.items():
            if (
                point.object.startswith(role.types)
                and all(re.search(pattern, words) for pattern in role.needs)
                and not re.search(role.never, words)
            ):
                found[key].append(point)
    return found


def _is_room(found: dict[str, list[ListedPoint]]) -> bool:
    return any(found[key] for key in ("temperature", "cooling_setpoint", "heating_setpoint"))


def _zone(number: int | None, address: str | None, found: dict[str, list[ListedPoint]]) -> str:
    name = "zone" if number is None else f"device-{number}"
    lines = ["[[zone]]", _line("name", name), _line("address", address or UNKNOWN)]
    needed = ["temperature", "effort"] + ([] if found["heating_setpoint"] else ["cooling_setpoint"])
    for key, role in _ROLES.items():
        candidates = found[key][: 1 + _MAX_ALTERNATIVES]
        if key == "effort" and (pair := _cooling_and_heating(candidates)):
            lines.append(_line(key, [point.object for point in pair], pair))
        elif candidates:
            choices = [_line(key, point.object, [point]) for point in candidates]
            lines += [("# " if k or role.optional else "") + line for k, line in enumerate(choices)]
        elif key in needed:
            lines.append(_line(key, UNKNOWN))
    if found["temperature"] and found["temperature"][0].units not in SCALES:
        lines.append('# units = "F"  # or "C", if the device does not say')
    return "\n".join(lines) + "\n"


def _cooling_and_heating(demands: Sequence[ListedPoint]) -> list[ListedPoint] | None:
    sides = [
        [point for point in demands if re.search(side, point.name.lower())]
        for side in (_COOL, _HEAT)
    ]
    return [sides[0][0], sides[1][0]] if all(sides) and sides[0][0] != sides[1][0] else None


def _line(key: str, value: str | list[str], points: Sequence[ListedPoint] = ()) -> str:
    """One key, with the points' names in a comment that no name can break out of."""
    names = printable(" + ".join(point.name for point in points))
    return f"{key} = {json.dumps(value)}" + (f"  # {names}" if points else "")
