"""From a scenario and its hosts to one bundle for each host, the operator and the plant."""

import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w

from marl.errors import InputError
from marl.files import write_atomic
from marl.learners import DEFAULT_METHOD
from marl.runtime.transport import Keys
from marl.scenario import Scenario, load
from marl.scenario.loader import VERSION as SCENARIO_VERSION
from marl.sim.job import Job
from marl.site.bundle import (
    OPERATOR,
    PLANT,
    SCENARIO_FILE,
    SECRET_FILE,
    SITE_FILE,
    VERSION,
    AgentConfig,
    SiteConfig,
    read_keys,
    read_site,
    read_toml,
)
from marl.site.hosts import Layout, lay_out
from marl.site.orders import order_key_of
from marl.site.roster import ROSTER_FILE
from marl.site.shares import Copies, Shares
from marl.wiring import build_job
from plant_adapters.interface import Simulator

MAX_HOSTS = 1024
LISTED_HOSTS = 16  # up to which every bundle lists the whole site
FORMER_DEFAULT = "local-q"  # the method of a scenario that named none, in release 0.1.0
_NOTICE = "# Written by `marl bundle`. Change the scenario or the hosts file, and bundle again.\n"


@dataclass(frozen=True)
class Written:
    """What `write_bundles` did."""

    layout: Layout
    kept_keys: int  # from bundles that were already there
    former_hosts: list[str]  # that those had, and that the site no longer has
    kept_method: bool  # `FORMER_DEFAULT`, which those had


def write_bundles(scenario: Scenario, hosts: Path | None, out: Path) -> Written:
    """Write a folder for each holder under `out`. Earlier bundles keep their keys and epoch."""
    keeps_method = _takes_former_default(scenario, out)
    if keeps_method:
        scenario = load(scenario, {"learner.method": FORMER_DEFAULT})
    if scenario.settings.centralised:
        raise InputError(
            f"{scenario.source}: {scenario.method} is centralised, and no site can run it"
        )
    job = build_job(scenario, scenario.run.seed)
    names = [zone.name for zone in job.team.zones]
    layout = lay_out(hosts, names, simulated=isinstance(job.plant, Simulator))
    if len(layout.hosts) > MAX_HOSTS:
        raise InputError(f"{hosts or scenario.source}: a site has up to {MAX_HOSTS} hosts")
    own_keys = {host.name: host.plant for host in layout.hosts}
    holders = [OPERATOR, *own_keys, *([PLANT] if layout.plant else [])]
    tables = _scenario_tables(scenario, simulated=layout.plant is not None)
    try:
        earlier = _earlier_site(out)
        kept = {h: read_keys(p) for h in holders if (p := out / h / SECRET_FILE).exists()}
        keys = {holder: kept.get(holder) or Keys.generate() for holder in holders}
        agents = _agents(job, layout, keys, started=scenario.policy.start is not None)
        is_large = len(own_keys) > LISTED_HOSTS
        shares = Shares(agents, earlier.agent if earlier else [], tables) if is_large else None
        changes = {}
        for host, own in own_keys.items():
            changes[host] = shares.scenario(host) if shares else {}
            if own:
                _check_own_keys(scenario, changes[host], own, f"{hosts}: host {host}")
                changes[host] |= {"plant": tables["plant"] | own}
        site: dict[str, Any] = {
            "epoch_s": earlier.epoch_s if earlier else float(int(time.time())),
            "dt_s": job.plant.dt_s,
            "local_keys": sorted({key for keys in own_keys.values() for key in keys}),
            "operator_key": keys[OPERATOR].public,
            "order_key": order_key_of(keys[OPERATOR].secret),
        }
        if layout.plant:
            site["plant"] = layout.plant.model_dump(exclude_none=True) | {"key": keys[PLANT].public}
        copies, scenarios = Copies(linked=is_large), _Scenarios(tables, scenario.folder)
        for holder in holders:
            folder = out / holder
            folder.mkdir(0o700, parents=True, exist_ok=True)
            files = {} if holder == OPERATOR else scenarios.files(changes.get(holder, {}))
            team: dict[str, Any] = {"agent": agents}
            if shares and holder in own_keys:
                team, files = shares.site(holder), files | {ROSTER_FILE: shares.roster}
            text = _as_toml({"version": VERSION, "holder": holder} | site | team)
            write_atomic(folder / SITE_FILE, _NOTICE + text)
            write_atomic(folder / SECRET_FILE, keys[holder].secret + "\n", private=True)
            for name, content in files.items():
                copies.write(folder / name, content)
        write_atomic(out / ".gitignore", f"{SECRET_FILE}\nstate/\n")
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}") from error
    former = {config.host for config in earlier.agent} if earlier else set()
    return Written(layout, len(kept), sorted(former - set(holders)), keeps_method)


def _takes_former_default(scenario: Scenario, out: Path) -> bool:
    """Whether only a change of the default method would cost the site what it has learned."""
    named = any(key.lower() == "method" for key in scenario.tables.get("learner", {}))
    earlier = next(out.glob(f"*/{SCENARIO_FILE}"), None)
    if named or earlier is None or scenario.method != DEFAULT_METHOD:
        return False
    method = read_toml(earlier, SCENARIO_VERSION).get("learner", {}).get("method")
    return bool(method == FORMER_DEFAULT != DEFAULT_METHOD)


def _check_own_keys(
    scenario: Scenario, share: dict[str, Any], keys: dict[str, Any], who: str
) -> None:
    try:
        load(scenario, share | {f"plant.{key}": value for key, value in keys.items()})
    except InputError as error:
        raise InputError(f"{who}: {error}") from error


def _earlier_site(out: Path) -> SiteConfig | None:
    earlier = out / OPERATOR / SITE_FILE
    if earlier.exists():
        return read_site(earlier)
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: holds other files and no {OPERATOR} bundle; choose a new folder")
    return None


def _agents(job: Job, layout: Layout, keys: dict[str, Keys], *, started: bool) -> list[Any]:
    """The `[[agent]]` tables. `started` says that the team has a `[policy] start`."""
    return [
        AgentConfig.keys_of(job.team, index)
        | listener.model_dump(exclude_none=True)
        | {"host": host, "key": keys[host].public}
        | ({"found": {"gain": zone.gain.tolist(), "bias": zone.bias.tolist()}} if started else {})
        for index, (zone, host, listener) in enumerate(
            zip(job.plant.zones, layout.host_of, layout.listeners, strict=True)
        )
    ]


def _scenario_tables(scenario: Scenario, *, simulated: bool) -> dict[str, Any]:
    """The graph and the starting policy go in `site.toml`, and a real site has real faults."""
    tables = scenario.resolved()
    del tables["network"], tables["faults"]
    if simulated:  # only the keys that were set, since a link's others follow the network's
        tables["faults"] = scenario.faults.model_dump(exclude_unset=True, exclude_none=True)
    tables["policy"].pop("start", None)
    tables["run"] = {"seed": scenario.run.seed}
    return tables


class _Scenarios:
    """The scenario as a bundle holds it: with copies of the files that it names."""

    def __init__(self, tables: dict[str, Any], source: Path) -> None:
        self._tables, self._source, self._read = tables, source, cache(Path.read_bytes)
        self._usual: dict[str, bytes | str] = {}

    def files(self, changes: dict[str, Any]) -> dict[str, bytes | str]:
        """Their contents by name, for the scenario with some tables replaced."""
        if self._usual and not changes:
            return self._usual
        copied: dict[Path, str] = {}
        text = _as_toml(self._with_files(self._tables | changes, copied))
        files: dict[str, bytes | str] = {name: self._read(path) for path, name in copied.items()}
        files[SCENARIO_FILE] = _NOTICE + text
        if not changes:
            self._usual = files
        return files

    def _with_files(self, value: Any, copied: dict[Path, str]) -> Any:
        """`value`, with every "FILE" or "FILE:NAME" in it pointing at a copy inside the bundle."""
        if isinstance(value, dict):
            return {key: self._with_files(item, copied) for key, item in value.items()}
        if isinstance(value, list):
            return [self._with_files(item, copied) for item in value]
        if not isinstance(value, str):
            return value
        stem, colon, name = value.rpartition(":")
        named = [(stem, f":{name}"), (f"{stem}.py", f":{name}")] if colon else []
        for file, rest in [(value, ""), *named]:
            path = self._source / file
            if path.suffix and os.path.isfile(path):
                return copied.setdefault(path, f"files/{len(copied)}/{path.name}") + rest
        return value


def _as_toml(tables: dict[str, Any]) -> str:
    return tomli_w.dumps({key: value for key, value in tables.items() if value is not None})
