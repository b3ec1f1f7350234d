"""Reading the state folders of a site's agents, which may be running as they are read."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from marl.errors import InputError
from marl.experiments.history import POINTS
from marl.files import check_version
from marl.sim.job import Snapshot
from marl.site.status import VERSION, AgentStatus
from plant_adapters.interface import Floats, Readings

_STATUS_FILE = "status.json"
_DEEPEST = 3  # folders between the one named and an agent's
_PARSED_BYTES = 2**25  # of all histories; past this, evenly spaced lines stand for the rest
_LONGEST_LINE = 2**23
_MOST_EVENTS = 100_000

Line = TypeVar("Line", bound=BaseModel)


class StoredAgent(NamedTuple):
    folder: Path
    status: AgentStatus


class Entry(BaseModel):
    """A line of events.jsonl."""

    time_s: float
    level: str
    agent: str
    message: str


class _Step(BaseModel):
    """A line of history.jsonl."""

    tick: int
    cost: float | None
    observation: list[float | None]
    applied: list[float | None]
    gain: list[list[float]]
    bias: list[float]


class _Versioned(BaseModel):
    version: int


def status_files(root: Path) -> list[Path]:
    """Those under `root`, or in it."""
    patterns = [f"{'*/' * depth}agent-*/{_STATUS_FILE}" for depth in range(_DEEPEST + 1)]
    return [path for pattern in (_STATUS_FILE, *patterns) for path in sorted(root.glob(pattern))]


def read_agents(root: Path) -> list[StoredAgent]:
    """Every agent, in the order of names. Of two folders for one agent, the newer counts."""
    agents = sorted(map(_stored, status_files(root)), key=lambda stored: stored.status.time_s)
    latest = {stored.status.name: stored for stored in agents}
    return [latest[name] for name in sorted(latest, key=_naturally)]


def read_events(agents: Sequence[StoredAgent]) -> list[Entry]:
    """The latest of each agent, in the order of time."""
    share = _MOST_EVENTS // len(agents) + 1
    logs = (deque(_lines(_log_files(stored, "events")), share) for stored in agents)
    entries = [entry for lines in logs for entry in _parsed(lines, Entry)]
    return sorted(entries, key=lambda entry: entry.time_s)


def read_snapshots(agents: Sequence[StoredAgent]) -> tuple[list[Snapshot], int]:
    """The site at evenly spaced steps from its oldest line, and one in how many lines was read."""
    logs = [_log_files(stored, "history") for stored in agents]
    size = sum(path.stat().st_size for files in logs for path in files if path.exists())
    stride = (size // _PARSED_BYTES + 1) | 1  # odd, so as not to keep in step with paired probes
    m = max(len(stored.status.inputs) for stored in agents)
    p = max(len(stored.status.observations) for stored in agents)
    tables = [
        _table(stored.status, _parsed(_lines(files, stride), _Step), m, p)
        for stored, files in zip(agents, logs, strict=True)
    ]
    begun = [table for table, stored in zip(tables, agents, strict=True) if stored.status.ticks]
    first = min((table[0, 0] for table in begun), default=0)
    steps = max((table[-1, 0] + 1 - first for table in begun), default=0)
    # Each point needs lines of every agent, or it would be the cost of some zones only.
    points = POINTS if stride == 1 else int(np.clip(steps // (5 * stride), 1, POINTS))
    ends = np.unique(np.linspace(0, steps, points + 1).round())
    seen = np.stack([_at(table, ends + first) for table in tables], axis=1)
    return [_snapshot(int(end), rows, m, p) for end, rows in zip(ends, seen, strict=True)], stride


def _stored(path: Path) -> StoredAgent:
    try:
        content = path.read_bytes()
        check_version(path, _Versioned.model_validate_json(content).version, VERSION)
        return StoredAgent(path.parent, AgentStatus.model_validate_json(content))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"][:1]), problem["msg"]])
        raise InputError(f"{path}: damaged, or not the status of an agent: {cause}") from error


def _naturally(name: str) -> list[Any]:
    """A key that puts zone-2 before zone-10."""
    return [part.zfill(20) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]


def _log_files(stored: StoredAgent, name: str) -> list[Path]:
    """From the oldest, which has the highest number, to the one being written."""
    older = sorted(stored.folder.glob(f"{name}.?.jsonl"), reverse=True)
    return [*older, stored.folder / f"{name}.jsonl"]


def _lines(files: Sequence[Path], stride: int = 1) -> Iterator[bytes]:
    """About one line in `stride`. The others are not even read."""
    for path in files:
        try:
            with path.open("rb") as file:
                while line := file.readline(_LONGEST_LINE):
                    yield line
                    if stride > 1:
                        file.seek(int((stride - 1.5) * len(line)), os.SEEK_CUR)
                        file.readline(_LONGEST_LINE)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def _parsed(lines: Iterable[bytes], model: type[Line]) -> Iterator[Line]:
    for line in lines:
        with suppress(ValidationError):  # torn by a crash, or being written just now
            yield model.model_validate_json(line)


def _table(status: AgentStatus, steps: Iterator[_Step], m: int, p: int) -> Floats:
    """A row per step, by tick: tick, cost, observation (p), applied (m), bias (m) and gain (m·p).

    The last row is the status, which has no cost. Steps from before a change of shape are left out.
    """
    own_m, own_p = len(status.inputs), len(status.observations)

    def row(step: Any, cost: float | None, applied: Sequence[float | None]) -> list[float | None]:
        wide, tall = [0.0] * (p - own_p), [0.0] * (m - own_m)
        gain = [x for gains in step.gain for x in (*gains, *wide)] + tall * p
        signals = [*step.observation, *wide, *applied, *tall]
        return [step.tick, cost, *signals, *step.bias, *tall, *gain]

    rows = [
        row(step, step.cost, step.applied)
        for step in steps
        if (len(step.applied), len(step.observation)) == (own_m, own_p)
    ]
    if not rows or status.tick > rows[-1][0]:  # type: ignore[operator]
        rows.append(row(status, None, [None] * own_m))
    table = np.array(rows, np.float64)
    return table[np.argsort(table[:, 0], kind="stable")]


def _at(table: Floats, ticks: Floats) -> Floats:
    """For each of `ticks`: the cost and valid steps before it, and the rest of the last row."""
    counts = np.searchsorted(table[:, 0], ticks)
    valid = np.isfinite(table[:, 1])
    sums = np.cumsum([np.r_[0, np.where(valid, table[:, 1], 0)], np.r_[0, valid]], axis=1)
    last = np.maximum(counts - 1, 0)
    is_fresh = valid[last] & (np.diff(counts, prepend=0) > 0)
    return np.column_stack([*sums[:, counts], is_fresh, table[last, 2:]])


def _snapshot(steps: int, rows: Floats, m: int, p: int) -> Snapshot:
    cost_sum, valid_steps, is_fresh = rows[:, :3].T
    observation, applied, bias, gain = np.split(rows[:, 3:], np.cumsum([p, m, m]), axis=1)
    readings = Readings(observation, np.zeros(len(rows)), applied, is_fresh > 0)
    counts, no_links = valid_steps.astype(np.int64), np.zeros(0, np.int64)
    gain = gain.reshape(len(rows), m, p)
    return Snapshot(steps, gain, bias, readings, cost_sum, counts, no_links, {}, {})
