"""What a sweep found, and the files that keep it.

`sweep.json` is the plan. `runs.jsonl` gains a line as each run ends, which is what lets a sweep
resume. `sweep.csv` is the two joined, one row per run.
"""

import csv
import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from marl.errors import InputError
from marl.experiments.result import is_worse
from marl.files import check_version
from plant_adapters.files.tables import csv_cell

VERSION = 2
PLAN_FILE = "sweep.json"
RUNS_FILE = "runs.jsonl"
TABLE_FILE = "sweep.csv"
PLOT_FILE = "sweep.png"

# A run that failed is worse than any that did not, so it counts as infinite in these.
_COSTS = ("cost_after", "gap", "running_cost")

Outcomes = dict[tuple[str, int], dict[str, Any]]  # by a cell's digest, and the seed


class Cell(BaseModel):
    """One combination of the varied keys' values."""

    values: dict[str, Any]
    digest: str  # of the whole scenario that they give


class Plan(BaseModel):
    """Every cell is run with every seed."""

    version: int = VERSION
    scenario: str
    cells: list[Cell]
    seeds: list[int]


class Band(NamedTuple):
    """One column over the seeds of one cell. The figures are NaN if no run gave one."""

    values: Mapping[str, Any]
    runs: int
    failed: int
    low: float  # the lower quartile
    median: float
    high: float  # the upper quartile
    worse: int  # runs that ended over 10% worse than they began


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The runs of a plan that have ended."""

    plan: Plan
    outcomes: Outcomes
    out: Path | None = None

    @property
    def keys(self) -> list[str]:
        """The scenario keys that vary."""
        return list(self.plan.cells[0].values)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One per run, as in the CSV: ready for `pandas.DataFrame`."""
        return [row for cell in self.plan.cells for row in self._rows(cell)]

    @property
    def missing(self) -> int:
        """How many runs are still to do."""
        return len(self.plan.cells) * len(self.plan.seeds) - len(self.rows)

    def bands(self, metric: str = "cost_after") -> list[Band]:
        """The median and quartiles of a column, for each cell."""
        known = {name for row in self.rows for name, x in row.items() if _is_number(x)}
        if known and metric not in known | set(_COSTS):
            raise InputError(f"no column {metric!r}; choose from {', '.join(sorted(known))}")
        bands = []
        for cell in self.plan.cells:
            rows = self._rows(cell)
            failed = sum(row["status"] == "failed" for row in rows)
            numbers = [row[metric] for row in rows if _is_number(row.get(metric))]
            numbers += [math.inf] * failed * (metric in _COSTS)
            low, median, high = _quartiles(numbers)
            worse = sum(row["status"] == "worse" for row in rows)
            bands.append(Band(cell.values, len(rows), failed, low, median, high, worse))
        return bands

    def to_csv(self) -> str:
        rows = self.rows
        names = dict.fromkeys([*self.keys, "seed", "status", *(k for row in rows for k in row)])
        columns = sorted(names, key=lambda name: name == "error")
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(csv_cell, columns))
        writer.writerows([csv_cell(_flat(row.get(name))) for name in columns] for row in rows)
        return text.getvalue()

    def summary(self, metric: str = "cost_after") -> str:
        """A plain table of each cell's median and quartiles."""
        table = [[*self.keys, "runs", "failed", "worse", f"median {metric}", "quartiles"]]
        for band in self.bands(metric):
            low, median, high = (_figure(x) for x in (band.low, band.median, band.high))
            counts = [str(band.runs), str(band.failed), str(band.worse)]
            table.append([*map(label, band.values.values()), *counts, median, f"{low} to {high}"])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        title = f"{self.plan.scenario}: {len(self.rows):,} runs"
        title += f" ({self.missing:,} still to do)" if self.missing else ""
        errors = [row["error"] for row in self.rows if row["status"] == "failed"]
        lines += [f"First failure: {error}" for error in errors[:1]]
        return "\n".join([title, *lines, *([f"Saved in {self.out}"] if self.out else [])])

    def __repr__(self) -> str:
        return self.summary()

    def _rows(self, cell: Cell) -> list[dict[str, Any]]:
        return [
            {**cell.values, "seed": seed, **self.outcomes[cell.digest, seed]}
            for seed in self.plan.seeds
            if (cell.digest, seed) in self.outcomes
        ]


def label(value: Any) -> str:
    """A varied key's value, as one would write it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def journal_line(digest: str, seed: int, outcome: Mapping[str, Any]) -> str:
    """A run's entry in `runs.jsonl`. It opens with a line break, which ends any torn entry."""
    return "\n" + json.dumps([digest, seed, outcome])


def read_sweep(folder: str | os.PathLike[str]) -> Sweep:
    """The sweep saved in `folder`, finished or not, or `InputError`."""
    out = Path(folder)
    try:
        stored = json.loads((out / PLAN_FILE).read_bytes())
        if isinstance(stored, dict):
            check_version(out / PLAN_FILE, stored.get("version", 0), VERSION)
        plan = Plan.model_validate(stored)
        journal = (out / RUNS_FILE).read_bytes() if (out / RUNS_FILE).exists() else b""
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from error
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, TypeError) as error:
        raise InputError(f"{out / PLAN_FILE}: damaged, or not the plan of a sweep") from error
    outcomes: Outcomes = {}
    for line in journal.splitlines():
        try:
            digest, seed, outcome = json.loads(line)
            outcomes[digest, seed] = row = {"status": outcome["status"], **outcome}
            if row.get("cost_basis") == "exact" and is_worse(row["cost_before"], row["cost_after"]):
                row["status"] = "worse"  # which format 1 did not say
        except (ValueError, TypeError, KeyError):
            continue  # torn by a crash, so that run is done again
    return Sweep(plan, outcomes, out)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _flat(value: Any) -> Any:
    return label(value) if isinstance(value, list | dict | bool) else value


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.4g}"


def _quartiles(numbers: Sequence[float]) -> list[float]:
    if not numbers:
        return [math.nan] * 3
    # NumPy's interpolation gives NaN beside an infinite value.
    lower, higher = (np.quantile(numbers, [0.25, 0.5, 0.75], method=m) for m in ("lower", "higher"))
    with np.errstate(invalid="ignore"):
        between = np.quantile(numbers, [0.25, 0.5, 0.75])
    return list(map(float, np.where((lower == higher) | np.isinf(higher), higher, between)))
