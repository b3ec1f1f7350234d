"""Point lists: VOLTTRON's registry, Niagara's exports, and EDE (engineering data exchange)."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from plant_adapters.bacnet.names import MAX_INSTANCE, object_name, parse_point, unit_name
from plant_adapters.files.tables import Row, Table, plain, read_table

# Each column under its name in EDE, and then as VOLTTRON and others spell it.
_COLUMNS = {
    "object-name": ["Volttron Point Name", "Point Name", "Reference Point Name", "keyname", "name"],
    "object-type": ["BACnet Object Type", "type"],
    "object-instance": ["Index", "instance", "object instance number", "Inst Number", "Inst Num"],
    "device-obj-instance": [
        "device-object-instance",
        "device-instance",
        "device-id",
        "device",
        "Device Name",
        "Station Name",
    ],
    "unit-code": ["Units", "unit"],
    "description": ["Reference Point Name", "Point Name"],
    "property": ["Property ID"],
    "notes": ["note", "comment", "comments"],
    # Niagara gives type and instance in one cell, units after a value, and devices by their names.
    "object-id": ["Object Identifier", "BACnet Object ID"],
    "out": ["value"],
    "path": ["Slot Path", "ord"],
}
# The columns that make a list. "Point Name" is a description, which serves for a missing name.
_LAYOUTS = [
    (name, *identity)
    for name in ("object-name", "description")
    for identity in (["object-type", "object-instance"], ["object-id"])
]
_STATUS = re.compile(r"[-+]?[\d.,]+\s*([^{@]*)")  # as in "71.5 °F {ok} @ 16"


@dataclass(frozen=True)
class ListedPoint:
    """One object of a device. Whether it can be commanded is left out: lists often get it wrong."""

    name: str
    object: str
    units: str | None
    device: int | None = None
    description: str = ""
    address: str | None = None
    notes: str = ""
    controller: str = ""  # its device's name, in a list that does not number them


def read_points(path: Path) -> list[ListedPoint]:
    """Each object in the file once, or `ValueError` naming the file and the line."""
    table = _table(path)
    found: dict[tuple[int | None, str, str], ListedPoint] = {}
    by_value: set[tuple[int | None, str, str]] = set()
    repeats = 0
    for row in table.rows:
        kind = "object-id" if "object-id" in table.columns else "object-type"
        if not (table.text(row, kind) or table.text(row, "object-instance").removeprefix("-1")):
            continue  # a heading or a folder between groups of points, or a footer
        point = _listed(table, row)
        key = point.device, point.controller, point.object
        # A registry may list several properties of an object. Its present value names it.
        is_value = plain(table.text(row, "property")) in ("", "presentvalue")
        if key not in found or (is_value and key not in by_value):
            found[key] = point
        if is_value:
            repeats += key in by_value and "object-id" in table.columns
            by_value.add(key)
    if repeats > max(len(found) / 4, 1):  # a point may have two proxies, but seldom do many
        raise ValueError(
            f"{path}: lists many objects twice, so it seems to cover several devices; add a "
            "column Slot Path or Device, or export one device at a time"
        )
    if not found:
        raise ValueError(f"{path}: has a header and no points")
    return list(found.values())


def _table(path: Path) -> Table:
    try:
        return read_table(path, _COLUMNS, _LAYOUTS[0])
    except ValueError:
        for required in _LAYOUTS[1:]:
            with suppress(ValueError):
                return read_table(path, _COLUMNS, required)
        raise


def _listed(table: Table, row: Row) -> ListedPoint:
    name, device = _object(table, row), table.text(row, "device-obj-instance")
    label, description, notes, path = (
        " ".join(unicodedata.normalize("NFC", _unescaped(table, row, column)).split())
        for column in ("object-name", "description", "notes", "path")
    )
    number, controller, folders = None, "", ""
    if "object-id" in table.columns and re.search(r"[^\W\d]", device):
        if numbered := re.fullmatch(r"(?i)device[:, ]([0-9]{1,7})", device):
            number = int(numbered[1])
        else:
            controller = _unescaped(table, row, "device-obj-instance")
    elif device:
        number = _whole(table, row, "device-obj-instance")
    owner, inside, below = path.rpartition("/BacnetNetwork/")[2].partition("/points")
    if inside:
        controller, folders = controller or owner, below.removesuffix(label).strip("/")
    label = f"{folders}/{label}" if folders else label or description or name
    return ListedPoint(
        label, name, _units(table, row), number, description, None, notes, controller
    )


def _object(table: Table, row: Row) -> str:
    kind, identifier = table.text(row, "object-type"), table.text(row, "object-id")
    column = "object-instance" if "object-instance" in table.columns else "object-id"
    try:
        return parse_point(identifier, "").object
    except ValueError as error:
        if not kind or (table.text(row, "object-instance") == "-1" and identifier):
            raise table.error(row, str(error) if identifier else "has no object type") from error
    if kind[:1].isdigit():
        kind = str(_whole(table, row, "object-type"))
    instance = _whole(table, row, column)
    try:
        return object_name(kind, instance)
    except ValueError as error:
        raise table.error(row, str(error)) from error


def _units(table: Table, row: Row) -> str | None:
    units = table.text(row, "unit-code")
    if units.replace(".", "").replace(",", "").isdecimal():
        return unit_name(_whole(table, row, "unit-code"))
    status = _STATUS.match(table.text(row, "out"))
    return unit_name(units or (status[1] if status else ""))


def _unescaped(table: Table, row: Row, column: str) -> str:
    """A cell, in which Niagara writes a space as $20 and a hyphen as $2d."""
    text = table.text(row, column)
    if "object-id" not in table.columns:
        return text
    return re.sub(r"\$([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), text)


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
