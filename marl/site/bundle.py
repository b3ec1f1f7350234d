"""A bundle: the folder that tells one host, the operator or the plant all it needs of a site.

It holds `site.toml` (the resolved team, addresses and public keys), `secret.key` and, apart from
the operator's, `scenario.toml` with the files that it names. A host of a large site has only its
neighbours' addresses and keys there, and the team in a `roster`.
"""

import hashlib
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

from marl.core.learner import Learner
from marl.core.team import Team
from marl.errors import InputError
from marl.files import check_version, parse_toml
from marl.runtime.dialling import Peer, is_ip
from marl.runtime.transport import Keys
from marl.scenario import Scenario, load
from marl.scenario.validation import spelled, suggestion, validated
from marl.sim.faults import Faults
from marl.sim.quantiser import with_quantiser
from marl.sim.schedule import FaultSchedule
from marl.site import roster
from marl.wiring import build_learner
from plant_adapters.interface import ZoneSpec

VERSION = 2
SITE_FILE, SECRET_FILE, SCENARIO_FILE = "site.toml", "secret.key", "scenario.toml"
OPERATOR, PLANT, LOCAL = "operator", "plant", "local"
# An agent has three ports in a row. A process serves metrics on that of its first agent.
LINKS_PORT, STATUS_PORT, METRICS_PORT = range(3)
PORTS_PER_AGENT = 3
# The keys of an agent that say what its samples mean.
_SIGNALS = {"name", "observations", "inputs", "target", "exogenous", "low", "high", "learns_bias"}
_MAX_BYTES = 64 * 2**20

Key = Annotated[str, Field(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}$")]
Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]+$")]
Port = Annotated[int, Field(ge=1, le=65_535 - METRICS_PORT)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Listener(_Table):
    """Where an agent or the plant listens."""

    address: Address  # empty in a local bundle, whose sockets stay within the process
    port: Port
    listen: Address | None = None  # the address to bind, if not `address`
    key: Key | None = None  # its host's public key; format 1 had only the neighbours'

    def peer(self, offset: int = 0) -> Peer:
        return Peer(_endpoint(self.address, self.port + offset), self.key)

    def own_endpoint(self, offset: int = 0) -> str:
        """What to bind. A name may resolve to loopback on its own host, so it binds everywhere."""
        address = self.listen or self.address
        if address and not is_ip(address):
            address = "127.0.0.1" if address == "localhost" else "0.0.0.0"
        return _endpoint(address, self.port + offset)


CONTACT_KEYS = {"host", *Listener.model_fields}
_FAR = {"host": "", "address": "unlisted", "port": 1}  # an agent that a host never has to reach


class AgentConfig(Listener):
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
    extras: dict[str, Any] = {}
    found: dict[str, Any] | None = None  # the plant's own gain and bias, if it starts from others

    @staticmethod
    def keys_of(team: Team, index: int) -> dict[str, Any]:
        """The keys that follow from the team, as plain data."""
        zone, links = team.zones[index], team.links(index)
        return {
            **{f.name: np.asarray(getattr(zone, f.name)).tolist() for f in fields(ZoneSpec)},
            "extras": {name: array.tolist() for name, array in zone.extras.items()},
            "self_weight": float(team.self_weight[index]),
            "peers": team.link_peer[links].tolist(),
            "weights": team.link_weight[links].tolist(),
        }

    def as_found(self) -> dict[str, Any]:
        """The plant's own policy, as an agent of a result.json."""
        return {"name": self.name, **(self.found or {"gain": self.gain, "bias": self.bias})}

    def start_id(self) -> int | None:
        """Tells one `[policy] start` from another. None if there is none."""
        if self.found is None:
            return None
        # An observation with no gain may come and go.
        columns = zip(self.observations, zip(*self.gain, strict=True), strict=False)
        gains = {name: column for name, column in columns if any(column)}
        return digest(gains, self.bias, self.extras)

    def zone(self) -> ZoneSpec:
        keys = {field.name: getattr(self, field.name) for field in fields(ZoneSpec)}
        keys["gain"] = np.reshape(self.gain, (len(self.inputs), len(self.observations)))
        extras = {name: np.array(x, np.float64) for name, x in keys.pop("extras").items()}
        return replace(ZoneSpec.of(**keys), extras=extras)


class SiteConfig(_Table):
    """The content of `site.toml`."""

    version: int = VERSION
    holder: str  # a host's name, `OPERATOR` or `PLANT`
    epoch_s: float = Field(allow_inf_nan=False)  # Unix time of tick 0
    dt_s: float | None = Field(None, gt=0, allow_inf_nan=False)
    operator_key: Key
    order_key: str | None = Field(None, pattern="^[0-9a-f]{64}$")  # checks orders; not in format 1
    local_keys: list[str] = []  # keys of [plant] that differ from host to host
    zones_id: int | None = None  # stands for all `[[zone]]` tables, where a host has only its own
    plant: Listener | None = None  # where a simulated plant is served; None for a real one
    agent: list[AgentConfig] = Field(min_length=1)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        for config in self.agent:
            known = all(0 <= peer < len(self.agent) for peer in config.peers)
            if not known or len(config.peers) != len(config.weights):
                raise ValueError(f"the links of agent {config.name!r} are damaged")
            config.zone()
        if self.plant is None and self.dt_s is None:
            raise ValueError("a real plant needs dt_s")
        return self


class _Near(_Table):
    near: dict[int, dict[str, Any]]  # the `CONTACT_KEYS` of some agents, by their places


@dataclass(frozen=True)
class Bundle:
    """A bundle that has been read and checked."""

    folder: Path
    site: SiteConfig
    keys: Keys | None  # None in a local bundle

    @classmethod
    def local(cls, scenario: Scenario, team: Team) -> Self:
        """A site of one host that exists only in this process, as `marl run` needs."""
        agents = [
            AgentConfig.model_construct(
                host=LOCAL, address="", port=i, **AgentConfig.keys_of(team, i)
            )
            for i in range(len(team.zones))
        ]
        site = SiteConfig.model_construct(
            holder=LOCAL, epoch_s=0.0, dt_s=team.dt_s, operator_key="", agent=agents
        )
        bundle = cls(scenario.folder, site, None)
        vars(bundle).update(scenario=scenario, team=team)
        return bundle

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
    def learner(self) -> Learner[Any]:
        return with_quantiser(build_learner(self.scenario, self.team), self.scenario.faults)

    @cached_property
    def faults(self) -> FaultSchedule | None:
        """The scenario's injected faults, if it has any."""
        if self.scenario.faults == Faults():
            return None
        with self.scenario.blaming("faults"):
            seed, max_age_ticks = self.scenario.run.seed, self.learner.max_age_ticks
            return FaultSchedule(self.scenario.faults, self.team, seed, max_age_ticks)

    @cached_property
    def team(self) -> Team:
        configs = self.site.agent
        return Team(
            zones=[config.zone() for config in configs],
            self_weight=np.array([config.self_weight for config in configs]),
            link_start=np.cumsum([0, *(len(config.peers) for config in configs)]),
            link_peer=np.array([peer for config in configs for peer in config.peers], np.int64),
            link_weight=np.array([weight for config in configs for weight in config.weights]),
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

    def key_of(self, listener: Listener, who: str) -> str:
        if listener.key is None and self.keys:
            raise InputError(f"{self.folder / SITE_FILE}: the key of {who} is missing")
        return listener.key or ""

    def learning_id(self, index: int) -> int:
        """Changes whenever one agent's saved state would no longer mean the same."""
        others = (
            self.learner.members(index) if self.learner.members else self.site.agent[index].peers
        )
        zones = [self.site.agent[i].model_dump(include=_SIGNALS) for i in (index, *others)]
        return digest(zones, self._method, self.site.epoch_s, self.site.dt_s)

    @cached_property
    def site_id(self) -> int:
        """The whole team and its method. Checkpoints of format 1 have it for a `learning_id`."""
        left_out = {"extras", "found", *CONTACT_KEYS}
        configs = [config.model_dump(exclude=left_out) for config in self.site.agent]
        seed, site = self.scenario.run.seed, self.site
        return digest(configs, self._method, seed, site.epoch_s, site.dt_s)

    @cached_property
    def _method(self) -> list[Any]:
        return [self.scenario.method, self.scenario.settings.model_dump()]

    @cached_property
    def config_id(self) -> int:
        """The same on every host that may learn together."""
        tables = self.scenario.resolved()
        plant = {k: v for k, v in tables["plant"].items() if k not in self.site.local_keys}
        return digest(
            version("marl-lqr"),
            self.site_id,
            plant,
            [tables.get("agent"), self.site.zones_id or tables.get("zone"), tables.get("policy")],
        )


def read_toml(path: Path, newest: int) -> dict[str, Any]:
    """A TOML file of a format up to `newest`, or `InputError`."""
    content = parse_toml(path, str(path), _MAX_BYTES)
    if isinstance(found := content.get("version"), int):
        check_version(path, found, newest)
    return content


def read_site(path: Path) -> SiteConfig:
    content = read_toml(path, VERSION)
    try:
        if "roster" in content:
            team = roster.unpack(path.with_name(roster.ROSTER_FILE), content.pop("roster"))
            near = validated(_Near, {"near": content.pop("near", {})}, ()).near
            content["agent"] = [keys | near.get(i, _FAR) for i, keys in enumerate(team)]
        return validated(SiteConfig, content, ())
    except InputError:
        raise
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


def digest(*parts: object) -> int:
    text = json.dumps(parts, sort_keys=True, default=lambda value: type(value).__name__)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


def _endpoint(address: str, port: int) -> str:
    if not address:
        return f"inproc://agent-{port}"
    return f"tcp://[{address}]:{port}" if ":" in address else f"tcp://{address}:{port}"
