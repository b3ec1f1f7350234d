"""What a run leaves beside its result, so that it can be resumed or reported on later.

run.json holds the `Record`'s plain keys, history.npz its arrays, and history.csv the costs again.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from marl.errors import InputError
from marl.experiments.history import History
from marl.files import check_version, write_file
from marl.runtime.checkpoint import nested, section
from plant_adapters.interface import Floats, Ints

VERSION = 2
RECORD_FILE, HISTORY_FILE, CURVE_FILE = "run.json", "history.npz", "history.csv"
_MAX_EVENTS = 1000


@dataclass
class RunManifest:
    """The content of run.json."""

    name: str
    source: str | None  # the built-in name or the file's full path; None if made in Python
    folder: str  # against which the scenario's relative paths resolve
    overrides: dict[str, Any]  # the run's options, as dotted keys
    scenario: dict[str, Any]  # `Scenario.resolved`
    agents: list[str]
    dt_s: float | None
    planned_steps: int
    status: str = "running"  # or "finished", "interrupted" or "failed"
    events: list[dict[str, Any]] = field(default_factory=list)  # each has step, kind and text
    # The SHA-256 of the scenario's file and of those that it names. Format 1 has none.
    files: dict[str, str | None] | None = None

    def note(self, step: int, kind: str, text: str) -> None:
        """Add an event. Past the limit, the first half stays and the second half moves on."""
        self.events.append({"step": step, "kind": kind, "text": text[:500]})
        if len(self.events) > _MAX_EVENTS:
            del self.events[_MAX_EVENTS // 2]


@dataclass(frozen=True, eq=False)
class Record:
    """A run of N agents on E directed links. Counts run from step 0 to the history's end."""

    manifest: RunManifest
    history: History
    link_sender: Ints  # (E,)
    link_receiver: Ints  # (E,)
    link_weight: Floats  # (E,)
    link_arrivals: Ints  # (E,) messages that came in time, of one per step
    cost_sum: Floats  # (N,) over each zone's valid steps
    valid_steps: Ints  # (N,)
    counters: Mapping[str, Ints]  # (N,) each


_ARRAYS = [f.name for f in fields(Record) if f.name not in ("manifest", "history", "counters")]


def write_record(folder: Path, record: Record) -> None:
    history = record.history
    arrays: dict[str, Any] = {name: getattr(record, name) for name in _ARRAYS}
    arrays |= nested("history", history.arrays()) | nested("counters", record.counters)
    packed = io.BytesIO()
    np.savez(packed, version=VERSION, **arrays)
    write_file(folder / HISTORY_FILE, packed.getvalue())
    time_s = history.steps * (record.manifest.dt_s or np.nan)
    rows = np.column_stack([history.steps, time_s, history.measured_cost, history.exact_cost])
    lines = [",".join(f"{x:.12g}" if np.isfinite(x) else "" for x in row) for row in rows]
    header = "steps,building_time_s,measured_cost,exact_cost"
    write_file(folder / CURVE_FILE, "\n".join([header, *lines, ""]))
    write_file(folder / RECORD_FILE, json.dumps({"version": VERSION, **vars(record.manifest)}))


def read_manifest(folder: Path) -> RunManifest:
    """The run.json in a run's folder, or `InputError`."""
    path = folder / RECORD_FILE
    try:
        content = json.loads(path.read_bytes())
        check_version(path, content.pop("version"), VERSION)
        return RunManifest(**content)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{folder}: holds no run, for it has no {RECORD_FILE}") from error
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as the record of a run: {error}") from error


def read_record(run: str | os.PathLike[str]) -> Record:
    """All that a run recorded in its folder, finished or not, or `InputError`."""
    folder = Path(run)
    manifest = read_manifest(folder)
    try:
        with np.load(folder / HISTORY_FILE) as saved:
            arrays = dict(saved)
        history = History.from_arrays(section("history", arrays))
        counters: Any = section("counters", arrays)
        return Record(manifest, history, counters=counters, **{key: arrays[key] for key in _ARRAYS})
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{folder / HISTORY_FILE}: cannot be read: {error}") from error
