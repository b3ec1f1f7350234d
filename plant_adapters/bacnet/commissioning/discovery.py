"""Finding devices and their objects. Nothing is written."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from plant_adapters.bacnet.commissioning.pointlists import ListedPoint
from plant_adapters.bacnet.names import MAX_INSTANCE, parse_point
from plant_adapters.bacnet.network.client import Client
from plant_adapters.bacnet.network.codec import Ref, Refusal
from plant_adapters.bacnet.network.directory import identify
from plant_adapters.bacnet.network.requests import SilenceError
from plant_adapters.bacnet.network.routing import NetworkAccess
from plant_adapters.bacnet.polling import single, units_in

_DEVICES_AT_ONCE = 8  # many share one slow bus behind a router
_DETAILS = ("object-name", "units", "present-value")
_POINT_TYPES = ("analog", "large-analog", "binary", "multi-state")


@dataclass
class FoundDevice:
    """A device, with its analog, binary and multi-state objects and their present values."""

    address: str
    number: int | None
    name: str = ""
    points: list[tuple[ListedPoint, float | None]] = field(default_factory=list)
    error: str | None = None


async def discover(network: NetworkAccess, addresses: Sequence[str]) -> list[FoundDevice]:
    """The devices at `addresses` or, with none, all that answer a broadcast."""
    turns = asyncio.Semaphore(_DEVICES_AT_ONCE)

    async def describe(address: str) -> FoundDevice:
        found = FoundDevice(address, heard.get(address))
        async with turns:
            try:
                await _fill(client, found)
            except SilenceError as error:
                found.error = str(error)
        return found

    async with Client(network) as client:
        heard = {} if addresses else await client.who_is([])
        wanted = dict.fromkeys(addresses) or sorted(heard, key=heard.__getitem__)
        return await asyncio.gather(*map(describe, wanted))


async def _fill(client: Client, found: FoundDevice) -> None:
    address = found.address
    if found.number is None:
        found.number = await identify(client, address)
    device = f"device,{MAX_INSTANCE if found.number is None else found.number}"
    title, objects = [
        (await client.read(address, [Ref(device, key)]))[0]
        for key in ("object-name", "object-list")
    ]
    found.name = single(title, str) or ""
    if isinstance(objects, Refusal):
        found.error = f"{address} does not list its objects ({objects.reason})"
        return
    names = [name for name in objects if isinstance(name, str) and _is_point(name)]
    refs = [Ref(name, key) for name in names for key in _DETAILS]
    answers = iter(await client.read(address, refs))
    for name, label, units, value in zip(names, answers, answers, answers, strict=True):
        listed = ListedPoint(
            single(label, str) or name, name, units_in(units), found.number, "", address
        )
        found.points.append((listed, single(value, float)))


def _is_point(name: str) -> bool:
    try:
        return name.startswith(_POINT_TYPES) and parse_point(name, "").object == name
    except ValueError:
        return False
