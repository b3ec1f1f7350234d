"""`marl points` and `marl discover`: from a point list or the network to a draft site file."""

import json
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

from marl.errors import InputError, RunError

if TYPE_CHECKING:
    from plant_adapters.bacnet.commissioning.pointlists import ListedPoint
    from plant_adapters.bacnet.network.routing import NetworkAccess

T = TypeVar("T")

AsJson = Annotated[bool, Option("--json", help="Print a JSON list instead of a table.")]
Draft = Annotated[Path | None, Option(help="Write a draft site file here.")]


def points(
    file: Annotated[Path, Argument(help="A VOLTTRON registry, a Niagara export or an EDE file.")],
    as_json: AsJson = False,
    site: Draft = None,
    address: Annotated[
        list[str] | None,
        Option(metavar="[DEVICE=]ADDRESS", help="For the draft: where a listed device is."),
    ] = None,
    bind: Annotated[str | None, Option(help="For the draft: this host's own address.")] = None,
) -> None:
    """List the BACnet objects in a point list, and draft a site file from it."""
    from marl.cli import listings
    from plant_adapters.bacnet.commissioning.pointlists import read_points
    from plant_adapters.bacnet.names import parse_bind

    if bind:
        _parsed("--bind", parse_bind, bind)
    try:
        listed = _placed(read_points(file), address or [])
    except ValueError as error:
        raise InputError(str(error)) from error
    _write_draft(site, listed, bind)
    if as_json:
        print(json.dumps([vars(point) for point in listed], indent=1))
    else:
        print("\n".join(listings.point_table(listed)))


def discover(
    bind: Annotated[
        str, Option(help="This host's own address, as 10.0.0.5 or, to broadcast, 10.0.0.5/24.")
    ],
    addresses: Annotated[
        list[str] | None, Argument(help="Devices to ask.  [default: all, by broadcast]")
    ] = None,
    bbmd: Annotated[str | None, Option(help="Broadcast through this BBMD.")] = None,
    router: Annotated[str | None, Option(help="The router to addresses such as 1002:12.")] = None,
    wait_s: Annotated[float, Option(help="How long to wait for an answer.")] = 3.0,
    as_json: AsJson = False,
    site: Draft = None,
) -> None:
    """List BACnet devices and their points, and draft a site file. Nothing is written to them."""
    import asyncio

    from marl.cli import listings
    from plant_adapters.bacnet import names
    from plant_adapters.bacnet.commissioning import discovery
    from plant_adapters.bacnet.network.requests import SilenceError
    from plant_adapters.bacnet.network.routing import NetworkAccess

    if not 0 < wait_s <= 60:
        raise InputError("--wait-s: must be above 0 and at most 60")
    own = _parsed("--bind", names.parse_bind, bind)
    asked = [_parsed("address", names.parse_address, text) for text in addresses or ()]
    if not (asked or bbmd or own.broadcast):
        raise InputError("name the devices to ask, or give --bind a prefix length, or give --bbmd")
    via = _parsed("--router", names.parse_host, router) if router else None
    routers = {number: via for number in map(names.network_of, asked) if number and via}
    relay = _parsed("--bbmd", names.parse_host, bbmd) if bbmd else None
    network = NetworkAccess(own, wait_s, bbmd=relay, routers=routers)
    try:
        devices = asyncio.run(discovery.discover(network, asked))
    except ValueError as error:
        raise InputError(f"--{error}") from error
    except SilenceError as error:
        raise RunError(str(error)) from error
    if as_json:
        print(json.dumps(listings.device_records(devices), indent=1))
    elif devices:
        print("\n".join(listings.device_tables(devices)))
    if all(device.error for device in devices):
        raise RunError("no device listed its points")
    _write_draft(site, [point for device in devices for point, _ in device.points], bind, network)


def _parsed(option: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from error


def _placed(listed: list["ListedPoint"], places: list[str]) -> list["ListedPoint"]:
    """The points, each with the address that `places` gives its device."""
    from dataclasses import replace

    from marl.scenario.validation import suggestion
    from plant_adapters.bacnet.names import parse_address

    def device_of(point: "ListedPoint") -> str:
        return point.controller if point.device is None and point.controller else str(point.device)

    devices, addresses = set(map(device_of, listed)), {}
    for place in places:
        device, _, address = (part.strip() for part in place.rpartition("="))
        device = device or (next(iter(devices)) if len(devices) == 1 else "")
        if device not in devices:
            advice = (
                "the list numbers no devices, so give the address alone"
                if devices == {"None"}
                else f"write DEVICE=ADDRESS; {suggestion('', sorted(devices))}"
            )
            raise InputError(f"--address {place}: {advice}")
        addresses[device] = _parsed("--address", parse_address, address)
    return [replace(point, address=addresses.get(device_of(point))) for point in listed]


def _write_draft(
    site: Path | None,
    listed: Sequence["ListedPoint"],
    bind: str | None,
    network: "NetworkAccess | None" = None,
) -> None:
    from marl.cli.new_file import write_new
    from plant_adapters.bacnet.commissioning.draft import draft_site

    if site:
        write_new(site, draft_site(listed, bind, network))
        print(f"Wrote {site}. Edit it, then: marl check {shlex.quote(str(site))}", file=sys.stderr)
