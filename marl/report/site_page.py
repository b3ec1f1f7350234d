"""The page of a site or a live run, from its agents' state folders and any bundle beside them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marl.core.policy import AgentPolicy
from marl.experiments.history import History
from marl.experiments.record import RECORD_FILE, read_manifest
from marl.experiments.result import gap_of
from marl.experiments.scoring import Scorer
from marl.report.building import BuildingStory
from marl.report.page import Report
from marl.report.run_page import settings_section, status_notes
from marl.report.site_state import StoredAgent, read_agents, read_events, read_snapshots
from marl.report.story import Event, LinkLosses, Story, ratio
from marl.report.team_page import team_page
from marl.report.twin import Options, Twin
from marl.report.words import counted, listed
from marl.scenario.loader import VERSION
from marl.sim.job import Snapshot
from marl.site.bundle import SCENARIO_FILE, read_toml
from marl.site.status import AgentStatus
from marl.site.store import when

_MOST_TROUBLES = 8


def site_page(root: Path, options: Options) -> Report:
    agents = read_agents(root)
    run = read_manifest(root) if (root / RECORD_FILE).exists() else None  # of `marl run`
    steps = max(stored.status.tick for stored in agents) + 1
    tables, home = (run.scenario, Path(run.folder)) if run else _bundled(agents)
    twin = Twin(tables, home, steps, options)
    by_name = {stored.status.name: stored for stored in agents}
    peers = (link.peer for stored in agents for link in stored.status.links)
    missing = [name for name in dict.fromkeys([*twin.zones, *peers]) if name not in by_name]
    is_whole = by_name.keys() == twin.zones.keys()
    agents = [by_name[name] for name in twin.zones] if is_whole else agents
    statuses = [stored.status for stored in agents]
    snapshots, stride = read_snapshots(agents)
    history, costs = _scored(snapshots, twin.scorer() if is_whole else None)
    policies = [AgentPolicy.from_plain(status.model_dump()) for status in statuses]
    dt_s = statuses[0].dt_s
    story = Story(
        [status.name for status in statuses],
        dt_s,
        history,
        dict(enumerate(policies)),
        costs,
        links=_links(agents),
        zone_cost=ratio([s.cost_sum for s in statuses], [s.valid_steps for s in statuses]),
        zone_columns={
            "in_learning": [float(ratio(s.valid_steps, s.ticks)) for s in statuses],
            **{key: [s.counters.get(key, 0) for s in statuses] for key in ("updates", "skipped")},
            "host": [status.host for status in statuses],
            "state": [status.state for status in statuses],
            **_zone_columns(statuses),
        },
        events=[
            Event(when(entry.time_s), entry.level, f"{entry.agent}: {entry.message}")
            for entry in read_events(agents)
        ],
        targets=twin.targets(),
        replay=None if missing else twin.replay(policies, dt_s),
        building=BuildingStory.real(sorted({s.folder.parent for s in agents}), tables),
    )
    hosts = counted(len({status.host for status in statuses}), "host")
    latest = when(max(status.time_s for status in statuses))
    facts = [f"a site of {counted(len(agents), 'agent')} on {hosts}", f"as of {latest}"]
    notes = [*_notes(agents, missing, stride), *twin.notes]
    if 1.1 * story.steps < max(status.ticks for status in statuses):
        notes.append("The oldest history is gone, so times and costs count from what is left.")
    if run is None:
        return team_page(story, root.resolve().name, facts, notes)
    notes = [*status_notes(run, steps), *notes]
    return team_page(story, run.name, facts, notes, settings_section(run.scenario))


def _bundled(agents: Sequence[StoredAgent]) -> tuple[dict[str, Any], Path]:
    """The scenario and folder of the bundle in which an agent keeps its state by default."""
    for stored in agents:
        bundle = stored.folder.resolve().parent.parent
        if (bundle / SCENARIO_FILE).is_file():
            return read_toml(bundle / SCENARIO_FILE, VERSION), bundle
    return {}, Path.cwd()


def _scored(snapshots: Sequence[Snapshot], scorer: Scorer | None) -> tuple[History, dict[str, Any]]:
    exact = [scorer.on_the_way(snapshot) if scorer else None for snapshot in snapshots]
    history = History.begin(snapshots[0], exact[0])
    for snapshot, cost in zip(snapshots[1:], exact[1:], strict=True):
        history = history.extended(snapshot, cost)
    before, after = history.exact_cost[[0, -1]].tolist()
    if scorer is None or not np.isfinite(before + after):
        return history, {}
    optimum = scorer.optimum(snapshots[-1].steps)
    costs = {"cost_basis": "exact", "cost_before": before, "cost_after": after, "optimum": optimum}
    return history, costs | {"gap": gap_of(before, after, optimum)}


def _zone_columns(statuses: Sequence[AgentStatus]) -> dict[str, list[Any]]:
    """Why each zone is not ours, and its room as last seen, as far as the plant tells."""
    columns: dict[str, list[Any]] = {"reason": [status.reason for status in statuses]}
    if any(status.temperature_c is not None for status in statuses):
        for key in ("temperature_c", "heating_setpoint_c", "cooling_setpoint_c"):
            columns[key] = np.array([getattr(s, key) for s in statuses], np.float64).tolist()
        columns["hours_outside_band"] = [status.outside_band_s / 3600 for status in statuses]
    return columns


def _links(agents: Sequence[StoredAgent]) -> LinkLosses | None:
    places = {stored.status.name: place for place, stored in enumerate(agents)}
    rows = [
        (places[link.peer], receiver, 1 - ratio(link.arrivals, status.ticks), link.state)
        for receiver, (_, status) in enumerate(agents)
        for link in status.links
        if link.peer in places
    ]
    if not rows:
        return None
    sender, receiver, loss, state = zip(*rows, strict=True)
    return LinkLosses(np.array(sender), np.array(receiver), np.array(loss), state)


def _notes(agents: Sequence[StoredAgent], missing: Sequence[str], stride: int) -> list[str]:
    notes = [f"{status.name}: {trouble}" for _, status in agents for trouble in status.trouble]
    if len(notes) > _MOST_TROUBLES:
        notes[_MOST_TROUBLES:] = [f"{len(notes) - _MOST_TROUBLES:,} more: see marl status."]
    if missing:
        notes.append(
            f"There is no state folder here for {listed(missing)}, so costs and links are those of"
            " the others. Copy every host's state under one folder to see the whole site."
        )
    if stride > 1:
        notes.append(f"The histories are long, so the curves rest on about one step in {stride}.")
    return notes
