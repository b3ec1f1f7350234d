"""A site's statuses as a table for people, and as JSON for programs."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from marl.scenario.start import RESULT_VERSION
from marl.site.status import AgentStatus, LinkStatus
from plant_adapters.files.text import printable

Statuses = Mapping[str, AgentStatus | None]


def as_json(statuses: Statuses) -> dict[str, Any]:
    """In the shape of a `result.json`, so that it can start or be evaluated like one."""
    agents = [status.model_dump(mode="json") for status in statuses.values() if status]
    return {
        "version": RESULT_VERSION,
        "steps": max((agent["steps"] for agent in agents), default=0),
        "agents": agents,
        "unreachable": [name for name, status in statuses.items() if not status],
    }


def as_table(statuses: Statuses) -> Group:
    has_rooms = any(status and status.temperature_c is not None for status in statuses.values())
    table = Table("Zone", "Host", "State", "Reason", box=None, pad_edge=False)
    rooms = ("Room °C", "Heat to", "Cool to", "Outside band") if has_rooms else ()
    for heading in (*rooms, "Steps", "Updates", "Skipped", "Cost"):
        table.add_column(heading, justify="right")
    table.add_column("Links (loss)")
    notes = []
    for name, status in statuses.items():
        if status is None:
            table.add_row(_text(name), "", _text("no answer", "red"))
            continue
        table.add_row(
            _text(name),
            _text(status.host),
            _text(status.state, "green" if status.state == "learning" else "yellow"),
            _text(status.reason, "red" if status.reason == "fault" else "yellow"),
            *(_room(status) if has_rooms else ()),
            f"{status.steps:,}",
            f"{status.counters.get('updates', 0):,}",
            f"{status.counters.get('skipped', 0):,}",
            "" if status.recent_cost is None else f"{status.recent_cost:.4g}",
            Text(", ").join(map(_link, status.links)),
        )
        notes += [_text(f"{name}: {trouble}", "red") for trouble in status.trouble]
        if status.reason == "override":
            notes.append(_text(f"{name}: {status.detail}", "yellow"))
        if status.dropped:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in status.dropped.items())
            notes.append(_text(f"{name}: dropped {counts}", "dim"))
    return Group(table, *notes)


def _room(status: AgentStatus) -> list[str]:
    celsius = status.temperature_c, status.heating_setpoint_c, status.cooling_setpoint_c
    hours = f"{status.outside_band_s / 3600:,.1f} h"
    return [*("" if value is None else f"{value:.1f}" for value in celsius), hours]


def _link(link: LinkStatus) -> Text:
    if link.state == "up":
        return _text(f"{link.peer} {link.loss:.0%}")
    return _text(f"{link.peer} {link.state}", "red")


def _text(words: str, style: str = "") -> Text:
    """Names are users' text: no markup, and no control characters for the terminal."""
    return Text(printable(words), style)
