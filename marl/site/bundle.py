"""A bundle: the folder that tells one host, the operator or the plant all it needs of a site.

It holds `site.toml` (the resolved team, addresses and public keys), `secret.key` and, apart from
the operator's, `scenario.toml` with the files that it names.
"""

import hashlib
import ipaddress
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import zmq
from pydantic import BaseModel, ConfigDict, Field, model_validator

from marl.core.team import Team
from marl.errors import InputError
from marl.files import check_version, parse_toml
from marl.runtime.transport import Keys, Peer
from marl.scenario import Scenario, load
from marl.scenario.validation import spelled, suggestion, validated
from plant_adapters.interface import ZoneSpec

VERSION = 1
SITE_FILE, SECRET_FILE, SCENARIO_FILE = "site.toml", "secret.key", "scenario.toml"
OPERATOR, PLANT = "operator", "plant"
# An agent has three ports in a row. A process serves metrics on that of its first agent.
LINKS_PORT, STATUS_PORT, METRICS_PORT = range(3)
PORTS_PER_AGENT = 3
_MAX_BYTES = 64 * 2**20

Key = Annotated[str, Field(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}$")]
Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]+$")]
Port = Annotated[int, Field(ge=1, le=65_535 - METRICS_PORT)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Station(_Table):
    """Where an agent or the plant listens."""

    address: Address
    port: Port
    listen: Address | None = None  # the address to bind, if not `address`
    key: Key | None = None  # its host's public key, in the bundles of those who talk to it

    def peer(self, offset: int = 0) -> Peer:
        return Peer(_endpoint(self.address, self.port + offset), self.key)

    def own_endpoint(self, offset: int = 0) -> str:
        """What to bind. A name may resolve to loopback on its own host, so it binds everywhere."""
        address = self.listen or self.address
        if not _is_ip(address):
            address = "127.0.0.1" if address == "localhost" else "0.0.0.0"
        return _endpoint(address, self.port + offset)


class Post(Station):
    """One agent: its host, its row of the weights, and the fields of its `ZoneSpec`."""

    name: str
    host: str
    self_weight: float
    peers: list[int]
    weights: list[float]
    observations: list[str]
    inputs: list[str]
    gain: list[list[float]]
    bias: list[float]
    target: list[float]
    exogenous: list[bool]
    low: list[float]
    high: list[float]
    learns_bias: bool
    stationary: bool
    input_scale: float
    settle_steps: int
    extras: dict[str, Any] = Field({}, exclude=True)

    def zone(self) -> ZoneSpec:
        keys = {field.name: getattr(self, field.name) for field in fields(ZoneSpec)}
        extras = {name: np.array(x, np.float64) for name, x in keys.pop("extras").items()}
        return replace(ZoneSpec.of(**keys), extras=extras)


class Site(_Table):
    """The content of `site.toml`."""

    version: int = VERSION
    holder: str  # a host's name, `OPERATOR` or `PLANT`
    epoch_s: float = Field(allow_inf_nan=False)  # Unix time of tick 0
    dt_s: float | None = Field(None, gt=0, allow_inf_nan=False)
    operator_key: Key
    local_keys: list[str] = []  # keys of [plant] that differ from host to host
    plant: Station | None = None  # where a simulated plant is served; None for a real one
    agent: list[Post] = Field(min_length=1)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        for post in self.agent:
            known = all(0 <= peer < len(self.agent) for peer in post.peers)
            if not known or len(post.peers) != len(post.weights):
                raise ValueError(f"the links of agent {post.name!r} are damaged")
            post.zone()
        if self.plant is None and self.dt_s is None:
            raise ValueError("a real plant needs dt_s")
        return self


@dataclass(frozen=True)
class Bundle:
    """A bundle that has been read and checked."""

    folder: Path
    site: Site
    keys: Keys

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / SITE_FILE).is_file():
            inside = sorted(path.parent.name for path in folder.glob(f"*/{SITE_FILE}"))
            hint = (
                f"name one inside it: {', '.join(inside[:10])}" if inside else "see `marl bundle`"
            )
            raise InputError(f"{folder}: not a bundle, as it has no {SITE_FILE}; {hint}")
        return cls(folder, read_site(folder / SITE_FILE), read_keys(folder / SECRET_FILE))

    @cached_property
    def scenario(self) -> Scenario:
        return load(self.folder / SCENARIO_FILE)

    @cached_property
    def team(self) -> Team:
        posts = self.site.agent
        return Team(
            zones=[post.zone() for post in posts],
            self_weight=np.array([post.self_weight for post in posts]),
            link_start=np.cumsum([0, *(len(post.peers) for post in posts)]),
            link_peer=np.array([peer for post in posts for peer in post.peers], np.int64),
            link_weight=np.array([weight for post in posts for weight in post.weights]),
            dt_s=self.site.dt_s,
        )

    def own_agents(self, names: Sequence[str] = ()) -> list[int]:
        """The places of this host's agents, or of those among them that are named."""
        own = {p.name: i for i, p in enumerate(self.site.agent) if p.host == self.site.holder}
        if not own:
            raise InputError(f"{self.folder}: the {self.site.holder}'s bundle has no agents to run")
        for name in names:
            if spelled(name, own) not in own:
                raise InputError(f"{self.folder}: no agent {name!r} here; {suggestion(name, own)}")
        return sorted({own[spelled(name, own)] for name in names} or own.values())

    def key_of(self, station: Station, who: str) -> str:
        if station.key is None:
            raise InputError(f"{self.folder / SITE_FILE}: the key of {who} is missing")
        return station.key

    @cached_property
    def learning_id(self) -> int:
        """Changes whenever a learner's saved state would no longer mean the same."""
        posts = [p.model_dump(exclude={"host", *Station.model_fields}) for p in self.site.agent]
        learner = [self.scenario.method, self.scenario.settings.model_dump(mode="json")]
        return _digest(posts, learner, self.scenario.run.seed, self.site.epoch_s, self.site.dt_s)

    @cached_property
    def config_id(self) -> int:
        """The same on every host that may learn together."""
        tables = self.scenario.resolved()
        plant = {k: v for k, v in tables["plant"].items() if k not in self.site.local_keys}
        return _digest(
            version("marl-lqr"),
            self.learning_id,
            plant,
            [tables.get(k) for k in ("agent", "zone", "policy")],
        )


def read_toml(path: Path, newest: int) -> dict[str, Any]:
    """A TOML file of a format up to `newest`, or `InputError`."""
    content = parse_toml(path, str(path), _MAX_BYTES)
    if isinstance(found := content.get("version"), int):
        check_version(path, found, newest)
    return content


def read_site(path: Path) -> Site:
    content = read_toml(path, VERSION)
    try:
        return validated(Site, content, ())
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def read_keys(path: Path) -> Keys:
    """The pair that a secret key file stands for. Refuses a file that others can read."""
    try:
        if os.name == "posix" and path.stat().st_mode & 0o077:
            raise InputError(f"{path}: other users have access to this secret; `chmod 600` it")
        secret = path.read_bytes().strip()
        return Keys(zmq.curve_public(secret).decode(), secret.decode())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except InputError:
        raise
    except (ValueError, zmq.ZMQError) as error:
        raise InputError(f"{path}: not a secret key; copy it from the bundle again") from error


def _digest(*parts: object) -> int:
    text = json.dumps(parts, sort_keys=True)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


def _is_ip(address: str) -> bool:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return True


def _endpoint(address: str, port: int) -> str:
    return f"tcp://[{address}]:{port}" if ":" in address else f"tcp://{address}:{port}"
