"""A site's reports as a table for people, and as JSON for programs."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from marl.site.report import VERSION, LinkReport, Report
from plant_adapters.files.text import printable

Reports = Mapping[str, Report | None]


def as_json(reports: Reports) -> dict[str, Any]:
    """In the shape of a `result.json`, so that it can start or be evaluated like one."""
    agents = [report.model_dump(mode="json") for report in reports.values() if report]
    return {
        "version": VERSION,
        "steps": max((agent["steps"] for agent in agents), default=0),
        "agents": agents,
        "unreachable": [name for name, report in reports.items() if not report],
    }


def as_table(reports: Reports) -> Group:
    table = Table("Zone", "Host", "State", box=None, pad_edge=False)
    for heading in ("Steps", "Updates", "Skipped", "Cost"):
        table.add_column(heading, justify="right")
    table.add_column("Links (loss)")
    notes = []
    for name, report in reports.items():
        if report is None:
            table.add_row(_text(name), "", _text("no answer", "red"))
            continue
        table.add_row(
            _text(name),
            _text(report.host),
            _text(report.state, "green" if report.state == "learning" else "yellow"),
            f"{report.steps:,}",
            f"{report.counters.get('updates', 0):,}",
            f"{report.counters.get('skipped', 0):,}",
            "" if report.recent_cost is None else f"{report.recent_cost:.4g}",
            Text(", ").join(map(_link, report.links)),
        )
        notes += [_text(f"{name}: {trouble}", "red") for trouble in report.trouble]
        if report.dropped:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in report.dropped.items())
            notes.append(_text(f"{name}: dropped {counts}", "dim"))
    return Group(table, *notes)


def _link(link: LinkReport) -> Text:
    if link.state == "up":
        return _text(f"{link.peer} {link.loss:.0%}")
    return _text(f"{link.peer} {link.state}", "red")


def _text(words: str, style: str = "") -> Text:
    """Names are users' text: no markup, and no control characters for the terminal."""
    return Text(printable(words), style)
