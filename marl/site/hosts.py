"""The hosts file: which machine runs which agents, and where each listens."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictInt, StrictStr

from marl.errors import InputError
from marl.scenario.kinds import Table
from marl.scenario.validation import KeyProblem, Place, spelled, suggestion, validated
from marl.site.bundle import OPERATOR, PLANT, PORTS_PER_AGENT, Address, Listener, read_toml

VERSION = 1
FIRST_PORT = 7400
_LOOPBACK = "127.0.0.1"


def _reachable(address: str) -> str:
    address = address.strip().strip("[]")
    try:
        is_unspecified = ipaddress.ip_address(address).is_unspecified
    except ValueError:
        if re.fullmatch(r"(?![\d.]+$)\w[\w.-]{0,252}", address, re.ASCII):
            return address
        raise ValueError(f"{address!r} is no IP address or name; a port goes in `port`") from None
    if is_unspecified:
        raise ValueError("must be where the others reach this host; `listen` may be this")
    return address


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w. -]{0,63}", name) or name.lower() in (OPERATOR, PLANT):
        raise ValueError(
            f"names a folder: use letters, digits and hyphens, and not {OPERATOR!r} or {PLANT!r}"
        )
    return name


class Machine(Table):
    address: Annotated[str, AfterValidator(_reachable)]
    port: int | None = Field(None, ge=1, le=65_535)
    listen: Address | None = None


class HostEntry(Machine):
    name: Annotated[str, AfterValidator(_folder_name)]
    agents: list[StrictInt | StrictStr] = Field(min_length=1)
    plant: dict[str, Any] = Field({})  # keys of the scenario's [plant] that are this host's own


class HostsFile(Table):
    version: int = VERSION
    host: list[HostEntry] = Field(min_length=1)
    plant: Machine | None = None  # the machine that serves a simulated plant


@dataclass(frozen=True)
class Layout:
    """A hosts file, resolved against a team."""

    hosts: list[HostEntry]
    host_of: list[str]  # for each agent
    listeners: list[Listener]  # for each agent, without keys
    plant: Listener | None


def lay_out(path: Path | None, names: Sequence[str], *, simulated: bool) -> Layout:
    """Place the agents as the file says. With none, each is a host of its own on this machine."""
    alone = [{"name": f"host-{i}", "address": _LOOPBACK, "agents": [i]} for i in range(len(names))]
    tables = {"host": alone} if path is None else read_toml(path, VERSION)
    try:
        return _layout(validated(HostsFile, tables, ()), names, simulated)
    except ValueError as error:
        raise InputError(f"{path or 'hosts'}: {error}") from error


def _layout(file: HostsFile, names: Sequence[str], simulated: bool) -> Layout:
    ports: defaultdict[str, set[int]] = defaultdict(set)
    index_of = {name: index for index, name in enumerate(names)}
    placed: dict[int, tuple[str, Listener]] = {}
    folders = set()
    for k, host in enumerate(file.host):
        if host.name.lower() in folders:
            raise KeyProblem(("host", k, "name"), f"two hosts are named {host.name!r}")
        folders.add(host.name.lower())
        first = _take_ports(ports, host, PORTS_PER_AGENT * len(host.agents), ("host", k))
        for j, agent in enumerate(host.agents):
            index = _index(agent, index_of, ("host", k, "agents"))
            if index in placed:
                cause = f"{names[index]!r} is already on {placed[index][0]}"
                raise KeyProblem(("host", k, "agents"), cause)
            placed[index] = host.name, _listener(host, first + PORTS_PER_AGENT * j)
    if homeless := [name for index, name in enumerate(names) if index not in placed]:
        raise ValueError(f"no host runs {', '.join(map(repr, homeless[:10]))}")
    plant = None
    if simulated:
        machine = file.plant or _plant_beside(file.host)
        plant = _listener(machine, _take_ports(ports, machine, 1, ("plant",)))
    host_of, listeners = zip(*(placed[index] for index in range(len(names))), strict=True)
    return Layout(file.host, list(host_of), list(listeners), plant)


def _plant_beside(hosts: Sequence[HostEntry]) -> Machine:
    if not all(host.address.startswith("127.") or host.address == "localhost" for host in hosts):
        raise KeyProblem(("plant",), "is missing: give the address that serves the simulated plant")
    return Machine(address=_LOOPBACK, port=None)


def _index(agent: int | str, index_of: dict[str, int], place: Place) -> int:
    if isinstance(agent, int):
        if not 0 <= agent < len(index_of):
            raise KeyProblem(place, f"no agent {agent}; indices run from 0 to {len(index_of) - 1}")
        return agent
    name = spelled(agent, index_of)
    if name not in index_of:
        raise KeyProblem(place, f"no agent {agent!r}; {suggestion(agent, index_of)}")
    return index_of[name]


def _listener(machine: Machine, port: int) -> Listener:
    return Listener(address=machine.address, port=port, listen=machine.listen)


def _take_ports(ports: defaultdict[str, set[int]], machine: Machine, count: int, at: Place) -> int:
    """The first of a run of ports, now noted in `ports`, so that hosts may share an address."""
    taken = ports[machine.address]
    first = machine.port or max(taken, default=FIRST_PORT - 1) + 1
    wanted = range(first, first + count)
    if not taken.isdisjoint(wanted) or wanted.stop + PORTS_PER_AGENT > 65_536:
        raise KeyProblem(
            (*at, "port"),
            f"needs ports {first} to {wanted[-1]} at {machine.address}, which are not all free",
        )
    taken.update(wanted)
    return first
