"""What the operator's commands do."""

import asyncio
import json
import os
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live

from marl.errors import InputError
from marl.scenario.start import read_result, with_policy
from marl.scenario.validation import spelled, suggestion
from marl.site import table
from marl.site.bundle import OPERATOR, SITE_FILE, Bundle
from marl.site.operator import Delivery, Operator, Statuses
from marl.site.orders import Order

_REFRESH_S = 1.0
_FILE_WIDTH = 200  # of a table that goes to no terminal


def show_status(folder: Path, timeout_s: float, *, once: bool, as_json: bool) -> Statuses:
    """Print the site's state, live on a terminal, and return it."""
    console = Console()

    async def ask() -> Statuses:
        with closing(Operator(_bundle(folder))) as operator:
            if once or as_json or not console.is_terminal:
                return await operator.ask(timeout_s)
            with Live(console=console, auto_refresh=False) as live:
                while True:
                    live.update(table.as_table(await operator.ask(timeout_s)), refresh=True)
                    await asyncio.sleep(_REFRESH_S)

    try:
        statuses = asyncio.run(ask())
    except KeyboardInterrupt:
        return {}
    if as_json:
        print(json.dumps(table.as_json(statuses)))
    else:
        Console(width=None if console.is_terminal else _FILE_WIDTH).print(table.as_table(statuses))
    return statuses


def give_order(
    folder: Path, action: str, zones: Sequence[str], timeout_s: float, to: str | None = None
) -> Delivery:
    """Order `action` for these zones, or with none for the whole site. A revert goes `to` there."""
    bundle = _bundle(folder)
    known = dict.fromkeys(config.name for config in bundle.site.agent)
    names = [spelled(zone, known) for zone in zones]
    for zone, name in zip(zones, names, strict=True):
        if name not in known:
            raise InputError(f"{bundle.folder}: no zone {zone!r}; {suggestion(zone, known)}")
    keys = {}
    if to is not None:
        names = names or list(known)  # so that it does not befall a zone that is added later
        keys = _destination(bundle, names, to)

    async def give() -> Delivery:
        with closing(Operator(bundle)) as operator:
            order = Order(action=action, zones=frozenset(names), **keys)
            return await operator.give(order, timeout_s)

    return asyncio.run(give())


def _destination(bundle: Bundle, names: Sequence[str], to: str) -> dict[str, Any]:
    """The keys of a revert to "none", a file of policies or a time."""
    if to.strip().lower() == "none":
        return {}
    try:
        if not os.path.exists(to):
            return {"policies_of_s": _past_time_s(to)}
        agents, wanted = read_result(Path(to))["agents"], set(names)
        with_policy([zone for zone in bundle.team.zones if zone.name in wanted], agents)
    except ValueError as error:
        raise InputError(f"--to {to}: {error}") from error
    kept = ("name", "observations", "inputs", "gain", "bias", "extras")
    return {
        "policies": {
            str(agent["name"]): {key: agent[key] for key in kept if key in agent}
            for agent in agents
            if str(agent["name"]) in wanted
        }
    }


def _past_time_s(text: str) -> float:
    try:
        time_s = datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            'no such file; give a result.json, a time such as "2030-01-31 08:00", or none'
        ) from None
    if not 0 <= time_s <= time.time():
        raise ValueError("that time is not between 1970 and now")
    return time_s


def _bundle(folder: Path) -> Bundle:
    """The folder of all the bundles stands for the operator's."""
    return Bundle.read(folder / OPERATOR if (folder / OPERATOR / SITE_FILE).exists() else folder)
