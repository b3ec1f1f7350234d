"""What the operator's commands do."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.live import Live

from marl.site import table
from marl.site.bundle import OPERATOR, SITE_FILE, Bundle
from marl.site.control import Operator
from marl.site.status import Mode

_REFRESH_S = 1.0
_FILE_WIDTH = 200  # of a table that goes to no terminal


def show_status(folder: Path, timeout_s: float, *, once: bool, as_json: bool) -> list[str]:
    """Print the site's state, live on a terminal, and return the agents that gave no answer."""
    console = Console()

    async def ask() -> table.Statuses:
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
        return []
    if as_json:
        print(json.dumps(table.as_json(statuses)))
    else:
        Console(width=None if console.is_terminal else _FILE_WIDTH).print(table.as_table(statuses))
    return _silent(statuses)


def give_order(folder: Path, mode: Mode, timeout_s: float) -> tuple[list[str], list[str]]:
    """Order `mode`, and return the agents that confirmed it and those that did not."""

    async def command() -> table.Statuses:
        with closing(Operator(_bundle(folder))) as operator:
            return await operator.command(mode, timeout_s)

    statuses = asyncio.run(command())
    return [name for name, status in statuses.items() if status], _silent(statuses)


def _bundle(folder: Path) -> Bundle:
    """The folder of all the bundles stands for the operator's."""
    return Bundle.read(folder / OPERATOR if (folder / OPERATOR / SITE_FILE).exists() else folder)


def _silent(statuses: table.Statuses) -> list[str]:
    return [name for name, status in statuses.items() if status is None]
