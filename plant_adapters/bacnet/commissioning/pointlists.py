"""Point lists: VOLTTRON's registry files, and EDE (engineering data exchange) files."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from plant_adapters.bacnet.names import MAX_INSTANCE, object_name, unit_name
from plant_adapters.files.tables import Row, Table, plain, read_table

# Each column under its name in EDE, and then as VOLTTRON and others spell it.
_COLUMNS = {
    "object-name": ["Volttron Point Name", "Point Name", "Reference Point Name", "keyname", "name"],
    "object-type": ["BACnet Object Type", "type"],
    "object-instance": ["Index", "instance", "object instance number"],
    "device-obj-instance": ["device-object-instance", "device-instance", "device-id", "device"],
    "unit-code": ["Units", "unit"],
    "description": ["Reference Point Name", "Point Name"],
    "property": [],
}
_REQUIRED = ("object-name", "object-type", "object-instance")


@dataclass(frozen=True)
class ListedPoint:
    """One object of a device. Whether it can be commanded is left out: lists often get it wrong."""

    name: str
    object: str
    units: str | None
    device: int | None = None
    description: str = ""
    address: str | None = None


def read_points(path: Path) -> list[ListedPoint]:
    """Each object in the file once, or `ValueError` naming the file and the line."""
    table = read_table(path, _COLUMNS, _REQUIRED)
    found: dict[tuple[int | None, str], ListedPoint] = {}
    by_value: set[tuple[int | None, str]] = set()
    for row in table.rows:
        if not (table.text(row, "object-type") or table.text(row, "object-instance")):
            continue  # a heading between groups of points, or a footer
        point = _listed(table, row)
        key = point.device, point.object
        # A registry may list several properties of an object. Its present value names it.
        is_value = plain(table.text(row, "property")) in ("", "presentvalue")
        if key not in found or (is_value and key not in by_value):
            found[key] = point
        if is_value:
            by_value.add(key)
    if not found:
        raise ValueError(f"{path}: has a header and no points")
    return list(found.values())


def _listed(table: Table, row: Row) -> ListedPoint:
    kind, units = table.text(row, "object-type"), table.text(row, "unit-code")
    if kind[:1].isdigit():
        kind = str(_whole(table, row, "object-type"))
    instance = _whole(table, row, "object-instance")
    try:
        name = object_name(kind, instance)
    except ValueError as error:
        raise table.error(row, str(error)) from error
    has_device = table.text(row, "device-obj-instance")
    is_code = units.replace(".", "").replace(",", "").isdecimal()
    label, description = (
        " ".join(unicodedata.normalize("NFC", table.text(row, column)).split())
        for column in ("object-name", "description")
    )
    return ListedPoint(
        label or description or name,
        name,
        unit_name(_whole(table, row, "unit-code") if is_code else units),
        _whole(table, row, "device-obj-instance") if has_device else None,
        description,
    )


def _whole(table: Table, row: Row, column: str) -> int:
    cell = table.text(row, column)
    # These columns hold no fractions, so 1,234 and 1.234 can only be thousands.
    grouped = re.fullmatch(r"[1-9][0-9]{0,2}([.,][0-9]{3}){1,2}", cell)
    number = float(re.sub("[.,]", "", cell)) if grouped else table.number(row, column)
    if not (number.is_integer() and 0 <= number <= MAX_INSTANCE):
        raise table.error(
            row, f"{column} should be a whole number from 0 to {MAX_INSTANCE}, not {cell[:40]!r}"
        )
    return int(number)
