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
from marl.runtime.transport import Keys
from marl.scenario import Scenario, load
from marl.site.bundle import (
    OPERATOR,
    PLANT,
    SCENARIO_FILE,
    SECRET_FILE,
    SITE_FILE,
    VERSION,
    AgentConfig,
    read_keys,
    read_site,
)
from marl.site.hosts import Layout, lay_out
from marl.wiring import build_job
from plant_adapters.interface import Simulator

MAX_HOSTS = 1024  # every bundle lists the whole team, so their total size grows as the square
_NOTICE = "# Written by `marl bundle`. Change the scenario or the hosts file, and bundle again.\n"


@dataclass(frozen=True)
class Written:
    """What `write_bundles` did."""

    layout: Layout
    kept_keys: int  # from bundles that were already there


def write_bundles(scenario: Scenario, hosts: Path | None, out: Path) -> Written:
    """Write a folder for each holder under `out`. Earlier bundles keep their keys and epoch."""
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
        common = {
            "epoch_s": _epoch_s(out),
            "dt_s": job.plant.dt_s,
            "local_keys": sorted({key for keys in own_keys.values() for key in keys}),
        }
        kept = {h: read_keys(p) for h in holders if (p := out / h / SECRET_FILE).exists()}
        keys = {holder: kept.get(holder) or Keys.generate() for holder in holders}
        configs = [
            AgentConfig.keys_of(job.team, index) | {"host": host} | at.model_dump(exclude_none=True)
            for index, (host, at) in enumerate(zip(layout.host_of, layout.listeners, strict=True))
        ]
        for holder in holders:
            folder = out / holder
            folder.mkdir(0o700, parents=True, exist_ok=True)
            site = {"version": VERSION, "holder": holder, **common}
            _write_toml(folder / SITE_FILE, site | _known_to(holder, configs, layout, keys))
            write_atomic(folder / SECRET_FILE, keys[holder].secret + "\n", private=True)
            if holder != OPERATOR:
                own = tables | {"plant": tables["plant"] | own_keys.get(holder, {})}
                _write_toml(folder / SCENARIO_FILE, _with_files(own, scenario.folder, folder, {}))
        write_atomic(out / ".gitignore", f"{SECRET_FILE}\nstate/\n")
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}") from error
    return Written(layout, len(kept))


def _check_own_keys(scenario: Scenario, keys: dict[str, Any], who: str) -> None:
    try:
        if keys:
            load(scenario, {f"plant.{key}": value for key, value in keys.items()})
    except InputError as error:
        raise InputError(f"{who}: {error}") from error


def _epoch_s(out: Path) -> float:
    earlier = out / OPERATOR / SITE_FILE
    if earlier.exists():
        return read_site(earlier).epoch_s
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: holds other files and no {OPERATOR} bundle; choose a new folder")
    return float(int(time.time()))


def _known_to(
    holder: str, configs: list[dict[str, Any]], layout: Layout, keys: dict[str, Keys]
) -> dict[str, Any]:
    """The listeners of the site, with the public keys of those that `holder` talks to."""
    own = {index for index, config in enumerate(configs) if config["host"] == holder}
    heard = {peer for index in own for peer in configs[index]["peers"]}

    def talks_to(index: int) -> bool:
        return not own or index in own or index in heard or bool(own & set(configs[index]["peers"]))

    known: dict[str, Any] = {"operator_key": keys[OPERATOR].public}
    if layout.plant:
        known["plant"] = layout.plant.model_dump(exclude_none=True) | {"key": keys[PLANT].public}
    known["agent"] = [
        config | {"key": keys[config["host"]].public} if talks_to(index) else config
        for index, config in enumerate(configs)
    ]
    return known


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


def _write_toml(path: Path, tables: dict[str, Any]) -> None:
    given = {key: value for key, value in tables.items() if value is not None}
    write_atomic(path, _NOTICE + tomli_w.dumps(given))
