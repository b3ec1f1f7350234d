"""What a process holds in the devices, on disk before it is written, for `marl release`.

Each zone has one small file. It is kept in the run's folder and in the user's state folder, so
that it is found whether or not the run's folder is named, and by the next run too.
"""

import json
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from plant_adapters.bacnet.control.budget import WriteBudget
from plant_adapters.bacnet.control.writable import WritablePoint
from plant_adapters.bacnet.names import Point
from plant_adapters.interface import PlantError

VERSION = 2  # version 1 had no devices, and reads as it is
_MAX_BYTES = 2**16

# Replaces a file's content durably, and all at once.
Writer = Callable[[Path, str], None]


class JournalEntry(BaseModel):
    version: int = VERSION
    site: str = ""  # the folder of the site file
    saved_s: float = 0.0
    held: list[WritablePoint] = []
    budgets: dict[str, WriteBudget] = {}  # by object, so that the daily cap outlasts a restart
    devices: dict[str, int] = {}  # the instance at each of the zone's addresses
    # Whether a run of this site wrote it, so that a point which it does not list was left free.
    vouches: bool = Field(default=False, exclude=True)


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

    def names_of_site(self) -> set[str]:
        """The user's files for this site, whether or not its file still lists their zones."""
        names = set()
        for path in _files(self.user_folder):
            with suppress(ValueError):
                if _read(path).site == self.site:
                    names.add(path.name)
        return names

    def held_objects(self) -> dict[tuple[int, str], set[str]]:
        """The site's files that hold each object, by its device's instance and its name."""
        holders = defaultdict(set)
        for name in self.names_of_run() | self.names_of_site():
            with suppress(ValueError):
                entry = self.read(name)
                for address, held in (writable.point for writable in entry.held):
                    if address in entry.devices:
                        holders[entry.devices[address], held].add(name)
        return dict(holders)

    def read(self, name: str) -> JournalEntry:
        """The newest copy that holds anything. `ValueError` if only an unreadable one might."""
        entries, errors = [], []
        for folder in self.folders:
            try:
                if os.path.exists(folder / name):
                    entries.append(entry := _read(folder / name))
                    of_run = bool(self.run_folder) and folder == self.folders[0]
                    entry.vouches = of_run or entry.site == self.site or bool(entry.held)
            except ValueError as error:
                errors.append(error)
        if errors and not any(entry.held for entry in entries):
            raise errors[0]
        entries.sort(key=lambda entry: (bool(entry.held), entry.saved_s))
        # Another site may have used the same address, for a device on another network.
        own = [entry for entry in entries if entry.vouches] or [JournalEntry()]
        return own[-1].model_copy(update={"budgets": entries[-1].budgets} if entries else {})


class ZoneJournal(ExitStack):
    """The sole right to one zone's file, which ends with the process however that dies."""

    def __init__(self, journal: Journal, name: str, create: bool = True) -> None:
        import fcntl  # Windows lacks it, and needs no lock to draft or check a site

        super().__init__()
        self._journal, self._name = journal, name
        self._saving = threading.Lock()
        self._saved: tuple[list[WritablePoint], dict[str, int]] | None = None
        for folder in journal.folders:
            try:
                if create:
                    folder.mkdir(parents=True, exist_ok=True)
                lock = os.open((folder / name).with_suffix(".lock"), os.O_CREAT * create, 0o644)
                self.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise PlantError(
                    f"a running process drives the zone of {folder / name}; stop it first"
                ) from None
            except OSError:
                continue  # `save` says so, if this folder matters

    def __str__(self) -> str:
        copies = (folder / self._name for folder in self._journal.folders)
        return " and ".join(str(path) for path in copies if os.path.exists(path))

    def read(self) -> JournalEntry:
        return self._journal.read(self._name)

    def is_behind(self, writables: Iterable[WritablePoint], devices: Mapping[str, int]) -> bool:
        held = [writable for writable in writables if writable.held]
        return bool(self._journal.folders) and (held, devices) != self._saved

    def save(
        self,
        writables: Iterable[WritablePoint],
        budgets: dict[str, WriteBudget],
        devices: dict[str, int],
    ) -> None:
        """Record those of `writables` that are held. `OSError` says that the first copy failed."""
        with self._saving:  # a save whose caller has given up may still be under way
            held = [deepcopy(writable) for writable in writables if writable.held]
            self._write(self._name, JournalEntry(held=held, budgets=budgets, devices=devices))
            self._saved = held, devices

    def set_aside(self, entry: JournalEntry, instance: int) -> None:
        """Keep what is held in a device that the zone no longer has, for `marl release`."""
        self._write(self._name.removesuffix("json") + f"device-{instance}.json", entry)

    def _write(self, name: str, entry: JournalEntry) -> None:
        stamp = {"version": VERSION, "site": self._journal.site, "saved_s": time.time()}
        text = entry.model_copy(update=stamp).model_dump_json(indent=1)
        for index, folder in enumerate(self._journal.folders):
            try:
                self._journal.write(folder / name, text)
            except OSError:
                if index == 0:
                    raise
                with suppress(OSError):  # an outdated copy would say that all is clear
                    (folder / name).unlink()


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
