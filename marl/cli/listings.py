"""What the BACnet commands print, as lines of plain text."""

import math
from collections.abc import Sequence
from typing import Any

from plant_adapters.bacnet.commissioning.discovery import FoundDevice
from plant_adapters.bacnet.commissioning.pointlists import ListedPoint
from plant_adapters.bacnet.commissioning.survey import Finding, ZoneSurvey
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.buildings import prospects
from plant_adapters.files.text import printable
from plant_adapters.units import DAY_S

_WIDEST_COLUMN = 48  # a longer cell juts out, so that one name cannot widen every row
_OFFICE_HOURS = 50  # a week


def point_table(points: Sequence[ListedPoint]) -> list[str]:
    rows = [("device", "object", "units", "name")]
    rows += [(p.controller or _text(p.device), p.object, _text(p.units), p.name) for p in points]
    numbered = any(point.device is not None or point.controller for point in points)
    return _aligned([row if numbered else row[1:] for row in rows])


def device_tables(devices: Sequence[FoundDevice]) -> list[str]:
    lines = []
    for device in devices:
        title = f"device {device.number} at {device.address}: {device.name}"
        rows = [("", p.object, _text(value), _text(p.units), p.name) for p, value in device.points]
        lines += [printable(device.error or title), *_aligned(rows)]
    return lines


def device_records(devices: Sequence[FoundDevice]) -> list[dict[str, Any]]:
    def record(point: ListedPoint, value: float | None) -> dict[str, Any]:
        finite = value if value is not None and math.isfinite(value) else None
        return {"name": point.name, "object": point.object, "units": point.units, "value": finite}

    return [
        {**vars(device), "points": [record(*pair) for pair in device.points]} for device in devices
    ]


def check_report(plant: BacnetPlant, zones: Sequence[ZoneSurvey], steps: int) -> list[str]:
    lines = []
    for zone in zones:
        lines.append(printable(f"{zone.name}: {'not ready' if zone.problems else 'ready'}"))
        lines += [f"  {note}" for note in zone.devices]
        lines += _aligned([_finding(found, zone.findings[0]) for found in zone.findings])
        lines += [f"  ! {problem}" for problem in zone.problems]
    safety, ready = plant.safety, sum(not zone.problems for zone in zones)
    days = steps * plant.dt_s * safety.speedup / DAY_S
    estimate = f"Learning takes about {steps:,} steps: {days:.1f} days of building time."
    if any(setup.occupancy for setup in plant.setups):
        estimate += (
            f" Only occupied time counts: at {_OFFICE_HOURS} hours a week, allow "
            f"{days * 7 * 24 / _OFFICE_HOURS:.0f} days."
        )
    if expected := [zone.prospect for zone in zones if zone.prospect]:
        sentences = prospects.in_words([zone.name for zone in zones], expected)
        if not plant.setups[0].electricity:
            sentences.append("There is no electricity_meter, so the zones' effort stands in.")
        estimate = "\n".join(map(printable, sentences))
    writing = (
        f"A run writes at priority {safety.priority}, at most {safety.max_writes_per_day} times a "
        "day to each point."
        if safety.write
        else "A run is in shadow mode, and learns nothing, until write = true."
    )
    return [*lines, "", f"{ready} of {len(zones)} zones ready. {writing}", estimate]


def _finding(found: Finding, first: Finding) -> tuple[str, ...]:
    point, sample = found.point, found.sample
    name = point.object if point.address == first.point.address else str(point)
    if sample.error:
        return "", found.key, name, "-", "-", sample.error
    notes = [sample.flag] if sample.flag else []
    if found.writable:
        notes.append("commandable" if sample.slots else "not commandable")
        slots = enumerate(sample.slots or (), start=1)
        notes += [f"priority {slot} holds {value:g}" for slot, value in slots if value is not None]
        notes += [] if sample.default is None else [f"default {sample.default:g}"]
    notes += [f'"{found.name}"'] if found.name else []
    return "", found.key, name, _text(sample.value), _text(sample.units), ", ".join(notes)


def _text(value: float | str | None) -> str:
    return "-" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [min(max(map(len, cells)), _WIDEST_COLUMN) for cells in zip(*rows, strict=True)]
    return [printable("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows]
