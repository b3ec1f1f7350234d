"""The folder of a run: which one it is, and that no run overwrites or shares another's."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from marl.errors import InputError
from marl.experiments.record import CURVE_FILE, HISTORY_FILE, RECORD_FILE
from marl.runtime import checkpoint
from marl.scenario.start import RESULT_FILE
from marl.site.store import AGENT_EVENTS, remove_agents

RUNS = Path("runs")
CHECKPOINT_FILE = "checkpoint"
LAST_GOOD_FILE = "last-good.json"
_OWN_FILES = (
    LAST_GOOD_FILE,
    RESULT_FILE,
    CHECKPOINT_FILE,
    f"{CHECKPOINT_FILE}.previous",
    HISTORY_FILE,
    CURVE_FILE,
    RECORD_FILE,
)


def latest(name: str) -> Path:
    """The folder under runs/ to which a scenario of this name last wrote."""
    own = re.compile(rf"{re.escape(name)}(-\d+)?")
    found = [path for path in RUNS.glob(f"*/{RECORD_FILE}") if own.fullmatch(path.parent.name)]
    if not found:
        raise InputError(f"{RUNS / name}: there is no run to resume; name its folder with --out")
    return max(found, key=lambda path: path.stat().st_mtime_ns).parent


@contextmanager
def claimed(out: Path | None, name: str, *, reuse: bool) -> Iterator[Path]:
    """`out`, or a new folder under runs/, for this process alone. One left empty is removed.

    Unless `reuse`, a folder that holds an earlier run is refused.
    """
    with ExitStack() as stack:
        try:
            if out is None:
                _make(RUNS, stack)
                numbered = (RUNS / f"{name}-{k}" for k in itertools.count(2))
                out = next(p for p in itertools.chain([RUNS / name], numbered) if _make(p, stack))
            else:
                _make(out, stack)
            if not (out.is_dir() and os.access(out, os.W_OK | os.X_OK)):
                raise InputError(f"{out}: is not a folder that can be written to")
            _lock(out, stack)
        except OSError as error:
            raise InputError(
                f"{out or RUNS}: cannot make the run's folder: {error.strerror}; give another --out"
            ) from error
        if not reuse and any(any(out.glob(file)) for file in (*_OWN_FILES, AGENT_EVENTS)):
            raise InputError(
                f"{out}: holds an earlier run; go on with --resume, replace it with --overwrite,"
                " or give another --out"
            )
        yield out


def saved_state(folder: Path) -> checkpoint.Checkpoint | None:
    """A run's checkpoint, or None if it was killed before it had learned anything to keep."""
    saved = checkpoint.read(folder / CHECKPOINT_FILE)
    if saved is None and (folder / RESULT_FILE).exists():
        raise InputError(
            f"{folder}: has no checkpoint; to go on from its policy, name it as [policy] start"
        )
    return saved


def clear(folder: Path, *, agents: bool) -> None:
    """Remove an earlier run's files, with or without its `agents`' folders, and nothing else."""
    if agents:
        remove_agents(folder)
    for file in _OWN_FILES:
        (folder / file).unlink(missing_ok=True)


def _make(folder: Path, stack: ExitStack) -> bool:
    """Whether `folder` was made just now."""
    if not folder.parent.exists():
        _make(folder.parent, stack)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    stack.callback(_remove_if_empty, folder)
    return True


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _lock(folder: Path, stack: ExitStack) -> None:
    try:
        import fcntl
    except ImportError:
        return  # as on Windows
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise InputError(f"{folder}: another run is writing here; give another --out") from error
    except OSError:
        return  # some network file systems have no locks
