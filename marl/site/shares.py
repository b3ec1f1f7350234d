"""What each host of a large site is told: of other hosts its neighbours alone, and of a real plant
its own zones. So the bundles together grow in step with the hosts."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marl.files import write_atomic
from marl.scenario.validation import spelled
from marl.site import roster
from marl.site.bundle import CONTACT_KEYS, AgentConfig, digest

Tables = dict[str, Any]


class Shares:
    """`agents` are the site's `[[agent]]` tables, and `earlier` those that it was bundled with."""

    def __init__(
        self, agents: Sequence[Tables], earlier: Sequence[AgentConfig], scenario: Tables
    ) -> None:
        self.roster = roster.pack(agents, CONTACT_KEYS)
        self._agents, self._scenario = agents, scenario
        self._common = {"roster": roster.checksum(self.roster)}
        self._zones_id = {"zones_id": digest(scenario["zone"])} if "zone" in scenario else {}
        names = dict.fromkeys(agent["name"] for agent in agents)
        own_bands = scenario.get("objective", {}).get("zones", {})
        self._bands = {spelled(name, names): keys for name, keys in own_bands.items()}
        self._own: dict[str, list[int]] = defaultdict(list)
        self._near: dict[str, set[int]] = defaultdict(set)
        for index, agent in enumerate(agents):
            self._own[agent["host"]].append(index)
            self._near[agent["host"]] |= {index, *agent["peers"]}
            for peer in agent["peers"]:
                self._near[agents[peer]["host"]].add(index)
        # A former neighbour may still run its old bundle, and orders must pass meanwhile.
        for config in earlier:
            for peer in config.peers:
                self._near[config.host].update(self._own[earlier[peer].host][:1])

    def site(self, host: str) -> Tables:
        """What stands for the `[[agent]]` tables in that host's `site.toml`."""
        near = {
            str(index): {k: v for k, v in self._agents[index].items() if k in CONTACT_KEYS}
            for index in sorted(self._near[host])
        }
        return self._common | self._zones_id | {"near": near}

    def scenario(self, host: str) -> Tables:
        """The scenario's tables that differ for that host. The first zone has the meters."""
        if not self._zones_id:
            return {}
        zones = [self._scenario["zone"][index] for index in sorted({0, *self._own[host]})]
        if not self._bands:
            return {"zone": zones}
        bands = {z["name"]: self._bands[z["name"]] for z in zones if z["name"] in self._bands}
        return {"zone": zones, "objective": self._scenario["objective"] | {"zones": bands}}


class Copies:
    """Writes files. If they may be `linked`, those with equal content are stored once."""

    def __init__(self, linked: bool) -> None:
        self._linked = linked
        self._first: dict[bytes | str, Path] = {}

    def write(self, path: Path, content: bytes | str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        first = self._first.setdefault(content, path) if self._linked else path
        if first == path or not _link(first, path):
            write_atomic(path, content)


def _link(first: Path, path: Path) -> bool:
    """False on a file system that has no hard links, or no more for this file."""
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        os.link(first, partial)
    except OSError:
        return False
    partial.replace(path)
    return True
