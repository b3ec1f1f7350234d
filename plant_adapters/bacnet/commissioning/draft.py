"""A first site file from a list of points. A wrong guess is worse than none."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from plant_adapters.bacnet.commissioning.pointlists import ListedPoint
from plant_adapters.bacnet.commissioning.roles import Guess, guess
from plant_adapters.bacnet.control.sensing import SCALES
from plant_adapters.bacnet.names import MAX_INSTANCE
from plant_adapters.bacnet.network.routing import NetworkAccess
from plant_adapters.files.text import printable

UNKNOWN = "FILL IN"
_MAX_CANDIDATES = 8  # that are shown for one key
_MAX_NAME = 40  # characters of a zone's name that come from the list
_SETPOINTS = ("cooling_setpoint", "heating_setpoint")
_OFFERED = ("outdoor", "enable", "heartbeat")  # in comments, for a person to switch on
_SIDES = {"cooling", "heating"}

_HEAD = """\
# A draft: the points were chosen by their names. Correct them, replace each "{unknown}",
# and then run marl check on this file. Candidates stand in comments.
[plant]
kind = "bacnet"
{bind}  # this host's own address
write = false  # shadow mode: reads, and logs what it would write
priority = 12  # a slot from 9 to 16 that nothing else uses
dt_s = 300
# timezone = "Europe/Berlin"  # the building's; by default, each host's
# electricity_meter = "analog-input,1 @ 10.0.0.9"  # the building's kW or kWh
"""
_OBJECTIVE = """\
[objective]  # until it has a band, no setpoint moves
# comfort_c = [21, 24]  # while a room is occupied
# setback_c = [15.6, 26.7]  # while it is empty, in zones that have a heartbeat
# electricity_per_kwh = 0.12
# demand_per_kw = 15
"""

Label = tuple[str, ...]


class _Box(NamedTuple):
    """One zone's share of a device."""

    device: ListedPoint  # any of its points
    label: Label  # none if the device has no other box
    guesses: list[Guess]  # clear only if they are clearly this box's


def draft_site(
    points: Sequence[ListedPoint], bind: str | None, network: NetworkAccess | None = None
) -> str:
    """The text of a site file in shadow mode, with a zone for each box that looks like one."""
    devices = defaultdict(list)
    for point in points:
        devices[point.device, point.address, point.controller].append(point)
    boxes = [box for listed in devices.values() for box in _boxes(listed)]
    boxes = [box for box in boxes if any(map(_is_of_a_room, box.guesses))] or boxes
    head = _HEAD.format(unknown=UNKNOWN, bind=_line("bind", bind or UNKNOWN))
    if network and network.bbmd:
        head += _line("bbmd", network.bbmd) + "\n"
    for number, router in network.routers.items() if network else ():
        head += _line(f"routers.{number}", router) + "\n"
    return "\n".join([head, _OBJECTIVE, *map(_zone, _names(boxes), boxes)])


def _boxes(points: Sequence[ListedPoint]) -> list[_Box]:
    labelled: dict[Label, list[Guess]] = defaultdict(list)
    for found in filter(None, map(guess, points)):
        labelled[found.label].append(found)
    boxes = {label: list(labelled[label]) for label in _box_labels(labelled)}
    if len(boxes) < 2:
        own = {(), *(boxes or _lone_label(labelled))}
        every = (one for guesses in labelled.values() for one in guesses)
        return [_Box(points[0], (), [one if one.label in own else _unsure(one) for one in every])]
    for label, guesses in labelled.items():
        if label not in boxes and (owner := _owner(label, boxes)):
            boxes[owner] += map(_unsure, guesses)
    shared = [] if () in boxes else labelled.get((), [])[: 4 * _MAX_CANDIDATES]
    return [_Box(points[0], label, [*own, *map(_unsure, shared)]) for label, own in boxes.items()]


def _box_labels(labelled: dict[Label, list[Guess]]) -> list[Label]:
    """Those that a room temperature and a setpoint share, and others numbered like them."""
    labels = {label for label, guesses in labelled.items() if _is_box(guesses)}
    if () in labels:  # beside plain names, "Remote" marks a second reading and not a second room
        labels = {label for label in labels if not label or _is_numbered(label)}
    # "VAV 1 Remote" is likewise part of "VAV 1", and "VAV 1 A" is not.
    labels = {one for one in labels if not (_owner(one, labels) and _ends_in_word(one))}
    shapes = {_shape(label) for label in labels if _is_numbered(label)}
    return [
        label
        for label, guesses in labelled.items()
        if label in labels or (_shape(label) in shapes and _has(guesses, "temperature"))
    ]


def _owner(label: Label, boxes: Container[Label]) -> Label | None:
    """The box with the longest label that this one begins with."""
    return next((label[:k] for k in range(len(label) - 1, 0, -1) if label[:k] in boxes), None)


def _ends_in_word(label: Label) -> bool:
    return len(label[-1]) > 1 and label[-1].isalpha()


def _is_box(guesses: Sequence[Guess]) -> bool:
    label = guesses[0].label
    is_name = not label or _is_numbered(label) or all(one.leading for one in guesses)
    sides = [one for one in guesses if one.clear or (_is_numbered(label) and _is_of_a_room(one))]
    return is_name and _has(guesses, "temperature") and _has(sides, *_SETPOINTS)


def _lone_label(labelled: dict[Label, list[Guess]]) -> list[Label]:
    """The number of a device's only room, as in "Room 12 temperature" or "VAV12 room temp"."""
    rooms = [one for guesses in labelled.values() for one in guesses if one.key == "temperature"]
    label = rooms[0].label if len(rooms) == 1 else ()
    is_name = _is_numbered(label) and (rooms[0].leading or len(label) == 1)
    return [label] if is_name else []


def _has(guesses: Sequence[Guess], *keys: str) -> bool:
    return any(one.key in keys for one in guesses)


def _is_numbered(label: Label) -> bool:
    return any(map(str.isdecimal, label))


def _shape(label: Label) -> Label:
    return tuple("#" if word.isdecimal() else word for word in label)


def _unsure(one: Guess) -> Guess:
    return one._replace(clear=False)


def _is_of_a_room(one: Guess) -> bool:
    return one.key in ("temperature", *_SETPOINTS) and bool(one.meanings & {"room", *_SIDES})


def _names(boxes: Sequence[_Box]) -> list[str]:
    """A name of its own for each box."""
    labels, names = Counter(box.label for box in boxes), []
    seen: Counter[str] = Counter()
    for point, label, _ in boxes:
        device = "-".join(re.findall(r"[^\W_]+", point.controller))[-_MAX_NAME:]
        device = device or ("zone" if point.device is None else f"device-{point.device}")
        name = "-".join(label)[-_MAX_NAME:].lstrip("-")
        if not name or name[0].isdecimal() or labels[label] > 1:
            name = f"{device}-{name}".rstrip("-")
        seen[name.casefold()] += 1
        names.append(name if seen[name.casefold()] == 1 else f"{name}_{seen[name.casefold()]}")
    return names


def _zone(name: str, box: _Box) -> str:
    found: dict[str, list[Guess]] = defaultdict(list)
    for one in sorted(box.guesses, key=lambda one: not one.clear):
        found[one.key].append(one)
    lines = ["[[zone]]", _line("name", name), _line("address", box.device.address or UNKNOWN)]
    if box.device.device not in (None, MAX_INSTANCE):
        lines.append(f"device = {box.device.device}")
    room = _only([one for one in found["temperature"] if one.clear])
    lines += _choice("temperature", room, found["temperature"])
    for key in [key for key in _SETPOINTS if found[key]] or _SETPOINTS[:1]:
        clear = [one for one in found[key] if one.clear]
        # Beside an occupied setpoint, a plain one is what the device works out from it.
        occupied = [one for one in clear if one.meanings & {"occupied", "day"}]
        lines += _choice(key, _only(occupied or clear), found[key])
    lines += _choice("effort", _effort(found["effort"]), found["effort"])
    lines += _occupancy(found["occupancy"])
    lines += [line for key in _OFFERED for line in _candidates(key, found[key])]
    if room and room[0].point.units not in SCALES:
        lines.append('# units = "F"  # or "C", if the device does not say')
    return "\n".join(lines) + "\n"


def _only(guesses: list[Guess]) -> list[Guess]:
    return guesses if len(guesses) == 1 else []


def _effort(guesses: Sequence[Guess]) -> list[Guess]:
    """The cooling and the heating demand together, or else the one clear candidate."""
    clear = [one for one in guesses if one.clear]
    demands = [one for one in clear if one.meanings & {"demand", "loop"}]
    pair = [[one for one in demands if one.meanings & _SIDES == {side}] for side in sorted(_SIDES)]
    match pair:
        case [[cooling], [heating]] if cooling.point.units == heating.point.units:
            return [cooling, heating]
    return _only(clear)


def _occupancy(guesses: list[Guess]) -> list[str]:
    """A lone occupancy point is taken, unless its notes leave in doubt which state is occupied."""
    if len(guesses) != 1 or not guesses[0].clear:
        return _candidates("occupancy", guesses)
    point, lines = guesses[0].point, _choice("occupancy", guesses, [])
    states = re.findall(r"\b(\d{1,3})\s*[=:]\s*([^\W\d_]+)", point.notes)
    occupied = [int(n) for n, text in states if re.match("(?i)occ|belegt|anwesend", text)]
    if occupied:
        return [*lines, f"occupied_values = {occupied}"]
    if point.object.startswith("binary"):
        return lines
    if states:
        return _candidates("occupancy", guesses)
    return [*lines, "# occupied_values = [1]  # the default; check the device's list of states"]


def _choice(key: str, chosen: Sequence[Guess], guesses: Sequence[Guess]) -> list[str]:
    points = [one.point for one in chosen]
    objects = [point.object for point in points] or [UNKNOWN]
    line = _line(key, objects if len(objects) > 1 else objects[0], points)
    return [line, *_candidates(key, [one for one in guesses if one not in chosen])]


def _candidates(key: str, guesses: Sequence[Guess]) -> list[str]:
    lines = ["# " + _line(key, one.point.object, [one.point]) for one in guesses[:_MAX_CANDIDATES]]
    more = len(guesses) - len(lines)
    return [*lines, f"# and {more} more; see marl points or marl discover"] if more else lines


def _line(key: str, value: str | list[str], points: Sequence[ListedPoint] = ()) -> str:
    """One key, with the points' names in a comment that no name can break out of."""
    names = printable(" + ".join(point.name for point in points))
    return f"{key} = {json.dumps(value, ensure_ascii=False)}" + (f"  # {names}" if points else "")
