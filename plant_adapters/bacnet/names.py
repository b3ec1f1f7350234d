"""Addresses, objects and units, from the ways people write them to one spelling each."""

import re
import unicodedata
from functools import cache
from ipaddress import IPv4Address, IPv4Interface
from typing import NamedTuple

from bacpypes3.basetypes import EngineeringUnits
from bacpypes3.primitivedata import ObjectType

from plant_adapters.files.tables import plain

DEFAULT_PORT = 47808
MAX_INSTANCE = 2**22 - 1
SLOTS = 16  # of a priority array
OPERATOR_PRIORITY = 8  # a person's; those above it are for safety
_MAX_OBJECT_TYPE = 1023
_ROUTED = re.compile(r"(\d{1,5}):(.+)")

_TYPE_SPELLINGS = {
    "ai": "analog-input",
    "ao": "analog-output",
    "av": "analog-value",
    "bi": "binary-input",
    "bo": "binary-output",
    "bv": "binary-value",
    **dict.fromkeys(("mi", "msi"), "multi-state-input"),
    **dict.fromkeys(("mo", "mso"), "multi-state-output"),
    **dict.fromkeys(("mv", "msv"), "multi-state-value"),
}
_UNIT_SPELLINGS = {
    **dict.fromkeys(("c", "degc", "degreesc", "celsius"), "degrees-celsius"),
    **dict.fromkeys(("f", "degf", "degreesf", "fahrenheit"), "degrees-fahrenheit"),
    **dict.fromkeys(("k", "kelvin"), "degrees-kelvin"),
    **dict.fromkeys(("pct", "percentage"), "percent"),
    "deltaf": "delta-degrees-fahrenheit",
    **dict.fromkeys(("deltac", "deltak"), "delta-degrees-kelvin"),
    "percentrh": "percent-relative-humidity",
    "w": "watts",
    "kw": "kilowatts",
    "kwh": "kilowatt-hours",
    "pa": "pascals",
    "ppm": "parts-per-million",
    "cfm": "cubic-feet-per-minute",
    "ls": "liters-per-second",
    "m3h": "cubic-meters-per-hour",
}


class Point(NamedTuple):
    """An object in a device, such as "analog-input,3" at "10.0.0.7:47808"."""

    address: str
    object: str

    def __str__(self) -> str:
        return f"{self.object} at {self.address}"


class Bind(NamedTuple):
    """Our own end. Only an address with a prefix length has a broadcast address."""

    host: str
    port: int
    broadcast: str | None = None


def parse_bind(text: str) -> Bind:
    """From "10.0.0.5", "10.0.0.5:47809" or "10.0.0.5/24:47808"."""
    host, _, port = text.strip().partition(":")
    try:
        interface = IPv4Interface(host)
        number = _port(port, lowest=0)
    except ValueError:
        raise ValueError(
            f'{text!r} should be an IPv4 address of this host, such as "10.0.0.5:47808" or, to '
            'send broadcasts, "10.0.0.5/24:47808"'
        ) from None
    network = interface.network
    broadcast = str(network.broadcast_address) if network.prefixlen < 31 else None
    return Bind(str(interface.ip), number, broadcast)


def parse_host(text: str) -> str:
    """The "ip:port" of one station on BACnet/IP."""
    host, _, port = text.strip().partition(":")
    try:
        ip = IPv4Address(host)
        if not (ip.is_unspecified or ip.is_multicast or ip.is_reserved):
            return f"{ip}:{_port(port, lowest=1)}"
    except ValueError:
        pass
    raise ValueError(f'{text!r} should be one IPv4 address, such as "10.0.0.7" or "10.0.0.7:47809"')


def parse_address(text: str) -> str:
    """A device's "ip:port" or, behind a router, its "network:station"."""
    routed = _ROUTED.fullmatch(text.strip())
    if not routed:
        return parse_host(text)
    network, station = int(routed[1]), routed[2].lower()
    if "." in station:
        station = parse_host(station)
    elif re.fullmatch(r"[0-9]{1,3}", station) and int(station) < 255:
        station = str(int(station))
    elif not re.fullmatch(r"0x([0-9a-f]{2}){1,7}", station):
        network = 0
    if not 0 < network < 65535:
        raise ValueError(
            f"{text!r} should be a network from 1 to 65534 and a station, such as "
            '"1002:12" or "1002:0x0a1b"'
        )
    return f"{network}:{station}"


def network_of(address: str) -> int | None:
    """The number of the network behind a router, or None for a station on BACnet/IP."""
    routed = _ROUTED.fullmatch(address)
    return int(routed[1]) if routed else None


def object_name(kind: str, instance: int) -> str:
    """An object as "analog-input,3", given its type's name or number. A vendor's is a number."""
    key = plain(kind).removeprefix("object")
    if re.fullmatch(r"[0-9]{1,4}", kind.strip()) and int(key) <= _MAX_OBJECT_TYPE:
        name = str(ObjectType(int(key)))
    elif found := _TYPE_SPELLINGS.get(key) or _names(ObjectType).get(key):
        name = found
    else:
        raise ValueError(f"{kind[:40]!r} is not a BACnet object type")
    if not 0 <= instance <= MAX_INSTANCE:
        raise ValueError(f"instance {instance} is not between 0 and {MAX_INSTANCE}")
    return f"{name},{instance}"


def parse_point(text: str, address: str | None) -> Point:
    """From "analog-input,3" or "AI3" in the device at `address`, or "AI3 @ 10.0.0.9"."""
    name, _, elsewhere = text.partition("@")
    parts = re.fullmatch(r"([A-Za-z_ -]*[A-Za-z]|[0-9]+(?=[,:]))[,: -]*([0-9]{1,9})", name.strip())
    if not parts:
        raise ValueError(f'{text!r} should be an object such as "analog-input,3"')
    if elsewhere:
        address = parse_address(elsewhere)
    if address is None:
        raise ValueError(f'{text!r} needs its device, as in "{name.strip()} @ 10.0.0.9"')
    return Point(address, object_name(parts[1], int(parts[2])))


def unit_name(units: str | int) -> str | None:
    """The standard name of a unit's name, symbol or number; None for no or unknown units."""
    if isinstance(units, int):
        units = str(EngineeringUnits(units)) if 0 <= units < 2**16 else ""
    units = unicodedata.normalize("NFKC", units.replace("º", ""))
    key = plain(units.replace("%", "percent").replace("Δ", "delta"))
    name = _UNIT_SPELLINGS.get(key) or _names(EngineeringUnits).get(key)
    return None if name == "no-units" else name


@cache
def _names(enumeration: type[ObjectType]) -> dict[str, str]:
    members = (key for key, value in vars(enumeration).items() if type(value) is int)
    names = (str(enumeration(key)) for key in members if not key.startswith("_"))
    return {plain(name): name for name in names}


def _port(text: str, lowest: int) -> int:
    port = int(text) if text else DEFAULT_PORT
    if not lowest <= port < 2**16:
        raise ValueError(text)
    return port
