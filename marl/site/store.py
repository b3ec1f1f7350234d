"""An agent's state folder, and the structured log. Neither can stop control, or fill a disk."""

import errno
import hashlib
import json
import logging
import math
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from pydantic_core import to_json

from marl.errors import InputError
from plant_adapters.buildings.trend import remove_trend
from plant_adapters.units import DAY_S

# Each log is its file and a few older ones. At five minutes a step, history holds over a year.
HISTORY_BYTES, HISTORY_FILES = 8 * 2**20, 5
EVENT_BYTES, EVENT_FILES = 2**20, 2
POLICY_BYTES, POLICY_FILES = 2 * 2**20, 2
_NAME_BYTES = 255  # of a file, on the usual file systems
AGENT_EVENTS = "agent-*/events.jsonl"  # every agent that has started has one


def json_line(record: Mapping[str, Any]) -> bytes:
    return to_json(record, inf_nan_mode="null") + b"\n"


def log(level: str, event: str, message: str, **fields: Any) -> dict[str, Any]:
    """Tell of an event through `logging`, and return it as a line of events.jsonl."""
    entry = _entry(level, event, message, **fields)
    text = f"{fields['agent']}: {message}" if "agent" in fields else message
    logging.getLogger(__package__).log(getattr(logging, level.upper()), text, extra={"json": entry})
    return entry


def log_as_json() -> None:
    """Write the site's events, and what plant adapters log, to standard error as lines of JSON."""

    class JsonLines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            plain = _entry(record.levelname.lower(), "plant", record.getMessage())
            with suppress(OSError):
                line = json_line(getattr(record, "json", plain)).decode()
                print(line, end="", file=sys.stderr, flush=True)

    for logger in map(logging.getLogger, (__package__, "plant_adapters")):
        logger.handlers = [JsonLines()]
        logger.setLevel(logging.INFO)


def _entry(level: str, event: str, message: str, **fields: Any) -> dict[str, Any]:
    time_s = round(time.time(), 3)
    return {"time_s": time_s, "level": level, "event": event, **fields, "message": message}


def remove_agents(root: Path) -> None:
    """Remove the agents' folders in `root` and their trend, and nothing else."""
    remove_trend(root)
    for events in root.glob(AGENT_EVENTS):
        shutil.rmtree(events.parent)


class BoundedLog:
    """Lines of JSON in NAME.jsonl, which moves on to NAME.1.jsonl and so on as it fills."""

    def __init__(self, path: Path, max_bytes: int, files: int) -> None:
        self.error: str | None = None  # why the last line was lost
        self._paths = [path, *(path.with_suffix(f".{k}.jsonl") for k in range(1, files))]
        self._max_bytes = max_bytes
        self._file: IO[bytes] | None = None

    def append(self, record: Mapping[str, Any]) -> None:
        try:
            self._file = self._file or self._open()
            self._file.write(json_line(record))
            if self._file.tell() >= self._max_bytes:
                self._rotate()
            self.error = None
        except OSError as error:
            self.error = f"{self._paths[0]}: {error.strerror}"
            self.close()

    def read(self) -> Iterator[Any]:
        """Every line that is whole, from the oldest."""
        for path in reversed(self._paths):
            with suppress(OSError), path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):
                        yield json.loads(line)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _open(self) -> IO[bytes]:
        self._paths[0].parent.mkdir(exist_ok=True)
        file = self._paths[0].open("a+b", buffering=0)
        if file.tell():
            file.seek(-1, 2)
            if file.read(1) != b"\n":  # cut short by a crash: do not let it spoil the next line
                file.write(b"\n")
        return file

    def _rotate(self) -> None:
        self.close()
        for older, newer in zip(self._paths[:0:-1], self._paths[-2::-1], strict=True):
            with suppress(FileNotFoundError):
                newer.replace(older)


class AgentStore:
    """The folder of one agent, named so that no zone's name can lead out of `root`."""

    def __init__(self, root: Path, name: str) -> None:
        self.name, self.root = name, root
        self.folder = root / _folder_name(name)
        self.checkpoint = self.folder / "checkpoint"
        self.status = self.folder / "status.json"
        self.history = BoundedLog(self.folder / "history.jsonl", HISTORY_BYTES, HISTORY_FILES)
        self.events = BoundedLog(self.folder / "events.jsonl", EVENT_BYTES, EVENT_FILES)
        self.policies = BoundedLog(self.folder / "policies.jsonl", POLICY_BYTES, POLICY_FILES)
        self._logs = [self.history, self.events, self.policies]
        self._policy_kept_s = -math.inf

    def make(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # which pass, and show as trouble
                raise InputError(f"{self.folder}: cannot be made: {error.strerror}") from error

    def event(self, level: str, event: str, message: str, **fields: Any) -> None:
        self.events.append(log(level, event, message, agent=self.name, **fields))

    def keep_policy(self, policy: Mapping[str, Any]) -> None:
        """Note the agent's policy of now, for `policy_at`."""
        self.policies.append({"time_s": time.time(), "policy": policy})
        self._policy_kept_s = time.monotonic()

    def keep_policy_daily(self, policy: Mapping[str, Any]) -> None:
        if self.policies.error or time.monotonic() - self._policy_kept_s >= DAY_S:
            self.keep_policy(policy)

    def policy_at(self, time_s: float) -> tuple[dict[str, Any], str]:
        """The last policy noted by then, and which that is in words, or `ValueError`."""
        earlier = [line for line in self.policies.read() if line["time_s"] <= time_s]
        if not earlier:
            raise ValueError(f"it has kept none from before {when(time_s)}")
        return earlier[-1]["policy"], f"the policy of {when(earlier[-1]['time_s'])}"

    def errors(self) -> list[str]:
        """Why lines are being lost, if they are."""
        return [log.error for log in self._logs if log.error][:1]

    def close(self) -> None:
        for bounded in self._logs:
            bounded.close()


def when(time_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(time_s))


def _folder_name(name: str) -> str:
    """A name that would be too long is cut, and ends in its hash, behind a sign that none has."""
    whole = f"agent-{quote(name, safe='')}"
    if len(whole) <= _NAME_BYTES:
        return whole
    return f"{whole[:100]}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"
