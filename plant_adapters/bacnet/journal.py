"""What a process holds in the devices, on disk before it is written, for `marl release`.

Each zone has one small file. It is kept in the run's folder and in the user's state folder, so
that it is found whether or not the run's folder is named, and by the next run too.
"""

import json
import os
import re
import time
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from plant_adapters.bacnet.budget import WriteBudget
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.writable import WritablePoint
from plant_adapters.interface import PlantError

VERSION = 1
_MAX_BYTES = 2**16

# Replaces a file's content durably, and all at once.
Writer = Callable[[Path, str], None]


class JournalEntry(BaseModel):
    version: int = VERSION
    site: str = ""  # the folder of the site file
    saved_s: float = 0.0
    held: list[WritablePoint] = []
    budgets: dict[str, WriteBudget] = {}  # by object, so that the daily cap outlasts a restart


def user_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "marl", "journal")


def journal_name(point: Point) -> str:
    """The file of the zone whose first control is `point`."""
    return re.sub(r"[^\w.-]", "_", f"{point.address}_{point.object}") + ".json"


@dataclass(frozen=True)
class Journal:
    """Where the copies go. The first folder must be writable, and the other need not be."""

    site: str
    write: Writer
    run_folder: Path | None = None
    user_folder: Path | None = None

    @property
    def folders(self) -> list[Path]:
        given = (folder.resolve() for folder in (self.run_folder, self.user_folder) if folder)
        return list(dict.fromkeys(given))

    def names_of_run(self) -> set[str]:
        return {path.name for path in _files(self.run_folder)}

    def names_of_site(self, zones: Container[str]) -> set[str]:
        """The user's files for these zones, and for any that the site file no longer lists."""
        names = set()
        for path in _files(self.user_folder):
            with suppress(ValueError):
                if path.name in zones or _read(path).site == self.site:
                    names.add(path.name)
        return names

    def read(self, name: str) -> JournalEntry:
        """The newest copy that holds anything. `ValueError` if only an unreadable one might."""
        entries, errors = [], []
        for path in (folder / name for folder in self.folders):
            try:
                if os.path.exists(path):
                    entries.append(_read(path))
            except ValueError as error:
                errors.append(error)
        if errors and not any(entry.held for entry in entries):
            raise errors[0]
        return max(
            entries, key=lambda entry: (bool(entry.held), entry.saved_s), default=JournalEntry()
        )


class ZoneJournal(ExitStack):
    """The sole right to one zone's file, which ends with the process however that dies."""

    def __init__(self, journal: Journal, name: str, create: bool = True) -> None:
        import fcntl  # Windows lacks it, and needs no lock to draft or check a site

        super().__init__()
        self._journal, self._name = journal, name
        self._saved: list[WritablePoint] | None = None
        for folder in journal.folders:
            try:
                if create:
                    folder.mkdir(parents=True, exist_ok=True)
                lock = os.open((folder / name).with_suffix(".lock"), os.O_CREAT, 0o644)
                self.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise PlantError(
                    f"a running process drives the zone of {folder / name}; stop it first"
                ) from None
            except OSError:
                continue  # `save` says so, if this folder matters

    def read(self) -> JournalEntry:
        return self._journal.read(self._name)

    def is_behind(self, writables: Iterable[WritablePoint]) -> bool:
        held = [writable for writable in writables if writable.held]
        return bool(self._journal.folders) and held != self._saved

    def save(self, writables: Iterable[WritablePoint], budgets: dict[str, WriteBudget]) -> None:
        """Record those of `writables` that are held. `OSError` says that the first copy failed."""
        journal, held = self._journal, [writable for writable in writables if writable.held]
        entry = JournalEntry(site=journal.site, saved_s=time.time(), held=held, budgets=budgets)
        for index, folder in enumerate(journal.folders):
            try:
                journal.write(folder / self._name, entry.model_dump_json(indent=1))
            except OSError:
                if index == 0:
                    raise
        self._saved = deepcopy(held)


def _files(folder: Path | None) -> list[Path]:
    return list(folder.glob("*.json")) if folder and os.path.isdir(folder) else []


def _read(path: Path) -> JournalEntry:
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES)
        version = json.loads(text)["version"]
        if version <= VERSION:
            return JournalEntry.model_validate_json(text)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{path}: this journal is damaged or unreadable; run marl release, check any "
            "overwritten setpoints by hand, and delete the file"
        ) from error
    raise ValueError(f"{path}: journal version {version} is newer than {VERSION}; upgrade marl-lqr")
