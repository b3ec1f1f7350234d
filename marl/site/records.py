"""An agent's state folder, and the structured log. Neither can stop control, or fill a disk."""

import logging
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from pydantic_core import to_json

from marl.errors import InputError

# Each log is its file and a few older ones. At five minutes a step, history holds over a year.
HISTORY_BYTES, HISTORY_FILES = 8 * 2**20, 5
EVENT_BYTES, EVENT_FILES = 2**20, 2


def json_line(record: Mapping[str, Any]) -> bytes:
    return to_json(record, inf_nan_mode="null") + b"\n"


def log(level: str, event: str, message: str, **fields: Any) -> dict[str, Any]:
    """Write one line of JSON to standard error, and return what it says."""
    record = {"time_s": round(time.time(), 3), "level": level, "event": event, **fields}
    record["message"] = message
    with suppress(OSError):
        print(json_line(record).decode(), end="", file=sys.stderr, flush=True)
    return record


def include_plant_logs() -> None:
    """Have what plant adapters log come out in the same form."""

    class Structured(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            log(record.levelname.lower(), "plant", record.getMessage())

    logger = logging.getLogger("plant_adapters")
    logger.handlers = [Structured()]
    logger.setLevel(logging.INFO)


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

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _open(self) -> IO[bytes]:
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


class Records:
    """The folder of one agent, named so that no zone's name can lead out of `root`."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.folder = root / f"agent-{quote(name, safe='')}"
        self.checkpoint = self.folder / "checkpoint"
        self.status = self.folder / "status.json"
        self.history = BoundedLog(self.folder / "history.jsonl", HISTORY_BYTES, HISTORY_FILES)
        self.events = BoundedLog(self.folder / "events.jsonl", EVENT_BYTES, EVENT_FILES)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.folder}: cannot be made: {error.strerror}") from error

    def event(self, level: str, event: str, message: str, **fields: Any) -> None:
        self.events.append(log(level, event, message, agent=self.name, **fields))

    def close(self) -> None:
        self.history.close()
        self.events.close()
