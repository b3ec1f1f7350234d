"""`marl.make_report`: the page that fits whatever it is given."""

import os
from pathlib import Path
from typing import TypeAlias

from marl.errors import InputError
from marl.experiments.folder import RUNS
from marl.experiments.record import RECORD_FILE
from marl.experiments.result import Result
from marl.experiments.sweep_result import PLAN_FILE, Sweep, read_sweep
from marl.report.page import Report
from marl.report.run_page import result_page, run_page
from marl.report.site_page import site_page
from marl.report.site_state import status_files
from marl.report.style import styled
from marl.report.sweep_page import sweep_page
from marl.report.twin import Options
from marl.scenario import Source

Subject: TypeAlias = Result | Sweep | str | os.PathLike[str]


def make_report(
    subject: Subject,
    *,
    replay: bool | None = None,
    scenario: "Source | None" = None,
    trust: bool = False,
) -> Report:
    """The report on a `Result`, a `Sweep`, or the folder of a run, a sweep or a site.

    "Before and after" replays the frozen policy on the simulated plant: by default where that is
    quick, with `replay` True wherever it can, and with False never. `scenario` names another
    simulated plant with the same zones to replay on. Code that only a stored run names runs only
    with `trust`. Raises `InputError` or `RunError`.
    """
    options = Options(replay, scenario, trust or isinstance(subject, Result))
    with styled():
        if isinstance(subject, Sweep):
            return sweep_page(subject)
        if not isinstance(subject, Result):
            return _folder_page(folder_of(subject), options)
        if subject.out is None:
            return result_page(subject, options)
        return _folder_page(subject.out, options)


def folder_of(path: str | os.PathLike[str] | None) -> Path:
    """The folder that `path` is or lies in. None is the run or sweep last written under runs/."""
    if path is None:
        found = [file for name in (RECORD_FILE, PLAN_FILE) for file in RUNS.glob(f"*/{name}")]
        if not found:
            raise InputError(
                f"{RUNS}: holds no run yet; start one with `marl run`, or name a folder"
            )
        return max(found, key=lambda file: file.stat().st_mtime_ns).parent
    if not os.path.exists(path):
        raise InputError(f"{path}: no such folder")
    if Path(path).suffix == ".toml" and os.path.isfile(path):
        raise InputError(f"{path}: name the folder of a run, such as {RUNS / Path(path).stem}")
    return Path(path) if os.path.isdir(path) else Path(path).parent


def _folder_page(folder: Path, options: Options) -> Report:
    if (folder / RECORD_FILE).exists():
        is_live = any(folder.glob("agent-*/status.json"))
        return (site_page if is_live else run_page)(folder, options)
    if (folder / PLAN_FILE).exists():
        return sweep_page(read_sweep(folder))
    if status_files(folder):
        return site_page(folder, options)
    inside = sorted(path.parent.name for path in folder.glob(f"*/{RECORD_FILE}"))
    hint = f"; name one inside it: {', '.join(inside[:10])}" if inside else ""
    raise InputError(f"{folder}: holds no run, sweep or agent's state folder{hint}")
