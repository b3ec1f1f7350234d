"""The page of one run: finished, interrupted, failed or still going."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marl.core.policy import AgentPolicy
from marl.errors import InputError
from marl.experiments.history import History
from marl.experiments.record import HISTORY_FILE, RECORD_FILE, Record, RunManifest, read_record
from marl.experiments.result import Result
from marl.experiments.stored_run import StoredRun
from marl.learners import marked
from marl.report.building import BuildingStory
from marl.report.page import Grid, Report, Section
from marl.report.story import Event, LinkLosses, Story, ratio
from marl.report.team_page import team_page
from marl.report.twin import Options, Twin
from marl.report.words import counted, named, span
from marl.scenario.start import RESULT_FILE, read_result
from plant_adapters.interface import ZoneSpec


def run_page(folder: Path, options: Options) -> Report:
    record = read_record(folder)
    manifest, history = record.manifest, record.history
    if len(manifest.agents) != history.team_size:
        raise InputError(f"{folder}: its {RECORD_FILE} and {HISTORY_FILE} are of different runs")
    steps = int(history.steps[-1])
    twin = _twin(folder, steps, options)
    result = _result(folder, manifest, steps)
    policies = result.get("agents") or _traced_policies(history, manifest.agents, twin.zones)
    can_replay = len(policies) == len(manifest.agents) and steps and manifest.status != "failed"
    is_evaluated = bool(result.get("evaluation"))
    story = Story(
        manifest.agents,
        manifest.dt_s,
        history,
        policies,
        costs=result,
        links=LinkLosses(
            record.link_sender, record.link_receiver, 1 - ratio(record.link_arrivals, steps)
        ),
        zone_cost=ratio(record.cost_sum, record.valid_steps),
        zone_columns=_zone_columns(record, steps),
        events=[_event(event, manifest.dt_s) for event in manifest.events],
        changes=[event["step"] for event in manifest.events if event["kind"] == "plant"],
        targets=twin.targets(),
        replay=twin.replay(policies.values(), manifest.dt_s, is_evaluated=is_evaluated)
        if can_replay
        else None,
        building=BuildingStory.simulated(result.get("bills", ()), folder),
    )
    status = result.get("status", manifest.status)
    run, method = manifest.scenario["run"], manifest.scenario["learner"]["method"]
    facts = _facts(len(manifest.agents), method, run["engine"], run["seed"], status)
    notes = [*status_notes(manifest, steps), *_result_notes(result, folder), *twin.notes]
    return team_page(story, manifest.name, facts, notes, settings_section(manifest.scenario))


def result_page(result: Result, options: Options) -> Report:
    """The page of a run that was not saved, and so has no record of links or events."""
    dt_s = result.building_time_s / result.steps if result.building_time_s else None
    twin = Twin({}, Path.cwd(), result.steps, options)
    story = Story(
        [agent.name for agent in result.agents],
        dt_s,
        result.history,
        dict(enumerate(result.agents)),
        costs=vars(result) | {"gap": result.gap},
        replay=twin.replay(result.agents, dt_s),
        building=BuildingStory.simulated(result.bills, None),
    )
    facts = _facts(len(result.agents), result.method, result.engine, result.seed, result.status)
    note = "This run was not saved. With out=, its report also shows links, events and a replay."
    return team_page(story, result.scenario, facts, [*result.warnings(), *result.notes, note])


def _twin(folder: Path, steps: int, options: Options) -> Twin:
    """A plant whose files have changed is not the run's, and is not shown."""
    stored = StoredRun(folder)
    tables, home = stored.manifest.scenario, Path(stored.manifest.folder)
    try:
        stored.check_files({name: keys for name, keys in tables.items() if name != "policy"})
    except InputError as error:
        twin = Twin({}, home, steps, options)
        twin.notes.append(f"The plant is not rebuilt. {error}.")
        return twin
    return Twin(tables, home, steps, options)


def _facts(agents: int, method: str, engine: str, seed: int, status: str) -> list[str]:
    return [counted(agents, "agent"), marked(method), f"{engine} engine", f"seed {seed}", status]


def _result(folder: Path, manifest: RunManifest, steps: int) -> dict[str, Any]:
    """result.json with its policies by place, unless there is none or the run has gone on."""
    if manifest.status in ("running", "failed") or not (folder / RESULT_FILE).exists():
        return {}
    try:
        result = read_result(folder)
    except ValueError as error:
        raise InputError(str(error)) from error
    if [agent["name"] for agent in result["agents"]] != manifest.agents:
        raise InputError(f"{folder / RESULT_FILE}: its agents are not those of the run beside it")
    try:
        policies = dict(enumerate(map(AgentPolicy.from_plain, result["agents"])))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / RESULT_FILE}: a policy is damaged: {error}") from error
    return result | {"agents": policies} if result.get("steps") == steps else {}


def _traced_policies(
    history: History, names: Sequence[str], zones: Mapping[str, ZoneSpec]
) -> dict[int, AgentPolicy]:
    """The latest policies of the agents that the history follows, if their zones are known."""
    policies = {}
    for place, gain, bias in zip(history.traced, history.gain[-1], history.bias[-1], strict=True):
        if zone := zones.get(names[place]):
            policies[int(place)] = AgentPolicy.of(zone, gain, bias, {})
    return policies


def _zone_columns(record: Record, steps: int) -> dict[str, list[Any]]:
    counters = {name: counts.tolist() for name, counts in record.counters.items() if counts.any()}
    if np.all(record.valid_steps == steps):
        return counters
    return {"in_learning": ratio(record.valid_steps, steps).tolist(), **counters}


def _event(event: Mapping[str, Any], dt_s: float | None) -> Event:
    time = f" ({span(event['step'], dt_s)})" if dt_s else ""
    return Event(f"step {event['step']:,}{time}", event["kind"], event["text"])


def status_notes(manifest: RunManifest, steps: int) -> list[str]:
    done = f"{steps:,} of its {manifest.planned_steps:,} steps"
    if manifest.status == "failed":
        causes = [event["text"] for event in manifest.events if event["kind"] == "failed"]
        return [f"This run failed after {done}: {cause}" for cause in causes[-1:]]
    if manifest.status == "interrupted":
        return [f"This run was interrupted after {done}. It goes on with marl run --resume."]
    if manifest.status == "running":
        return [f"This run is still going, or was killed. It last saved after {done}."]
    return []


def _result_notes(result: Mapping[str, Any], folder: Path) -> list[str]:
    """The run's own notes. --optimum is an option of the run, so say how to give it now."""
    notes = [*result.get("warnings", []), *result.get("notes", [])]
    others = [note for note in notes if "--optimum" not in note]
    if len(others) < len(notes) and result["status"] == "finished":
        command = f"marl run --resume --optimum --out {shlex.quote(str(folder))}"
        others.append(f"The optimum takes a while at this size. To add it: {command}")
    return others


def settings_section(scenario: Mapping[str, Any]) -> Section:
    rows = []
    for table, keys in scenario.items():
        if isinstance(keys, list):
            rows.append([table, counted(len(keys), "table")])
        elif isinstance(keys, dict):
            rows += [
                [f"{table}.{key}", named(json.dumps(value, ensure_ascii=False), 100)]
                for key, value in keys.items()
                if value not in ([], {})
            ]
    return Section("Settings", grids=[Grid(["Key", "Value"], "ll", rows)], folded=True)
