"""From a scenario and its hosts to one bundle for each host, the operator and the plant."""

import os
import shutil
import time
from dataclasses import dataclass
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
from marl.wiring import build_job
from plant_adapters.interface import Simulator

MAX_HOSTS = 1024  # every bundle lists the whole team, so their total size grows as the square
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
    for host in layout.hosts:
        _check_own_keys(scenario, host.plant, f"{hosts}: host {host.name}")
    own_keys = {host.name: host.plant for host in layout.hosts}
    holders = [OPERATOR, *own_keys, *([PLANT] if layout.plant else [])]
    tables = _scenario_tables(scenario, simulated=layout.plant is not None)
    try:
        earlier = _earlier_site(out)
        kept = {h: read_keys(p) for h in holders if (p := out / h / SECRET_FILE).exists()}
        keys = {holder: kept.get(holder) or Keys.generate() for holder in holders}
        site: dict[str, Any] = {
            "epoch_s": earlier.epoch_s if earlier else float(int(time.time())),
            "dt_s": job.plant.dt_s,
            "local_keys": sorted({key for keys in own_keys.values() for key in keys}),
            "operator_key": keys[OPERATOR].public,
            "order_key": order_key_of(keys[OPERATOR].secret),
            "agent": _agents(job, layout, keys, started=scenario.policy.start is not None),
        }
        if layout.plant:
            site["plant"] = layout.plant.model_dump(exclude_none=True) | {"key": keys[PLANT].public}
        site_text = _as_toml(site)
        for holder in holders:
            folder = out / holder
            folder.mkdir(0o700, parents=True, exist_ok=True)
            head = _NOTICE + _as_toml({"version": VERSION, "holder": holder})
            write_atomic(folder / SITE_FILE, head + site_text)
            write_atomic(folder / SECRET_FILE, keys[holder].secret + "\n", private=True)
            if holder != OPERATOR:
                own = tables | {"plant": tables["plant"] | own_keys.get(holder, {})}
                text = _as_toml(_with_files(own, scenario.folder, folder, {}))
                write_atomic(folder / SCENARIO_FILE, _NOTICE + text)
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


def _check_own_keys(scenario: Scenario, keys: dict[str, Any], who: str) -> None:
    try:
        if keys:
            load(scenario, {f"plant.{key}": value for key, value in keys.items()})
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


def _with_files(value: Any, source: Path, folder: Path, copied: dict[Path, str]) -> Any:
    """`value`, with every "FILE" or "FILE:NAME" in it pointing at a copy inside the bundle."""
    if isinstance(value, dict):
        return {key: _with_files(item, source, folder, copied) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_files(item, source, folder, copied) for item in value]
    if not isinstance(value, str):
        return value
    stem, colon, name = value.rpartition(":")
    forms = [(value, ""), *([(stem, f":{name}"), (f"{stem}.py", f":{name}")] if colon else [])]
    for file, rest in forms:
        path = source / file
        if path.suffix and os.path.isfile(path):
            if path not in copied:
                copied[path] = f"files/{len(copied)}/{path.name}"
                (folder / copied[path]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / copied[path])
            return copied[path] + rest
    return value


def _as_toml(tables: dict[str, Any]) -> str:
    return tomli_w.dumps({key: value for key, value in tables.items() if value is not None})
