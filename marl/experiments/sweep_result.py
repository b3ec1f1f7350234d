"""What a sweep found, and the files that keep it.

`sweep.json` is the plan. `runs.jsonl` gains a line as each run ends, which is what lets a sweep
resume. `sweep.csv` is the two joined, one row per run, and `curves.csv` has a row per point of
each run's learning curve.
"""

import csv
import io
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from marl.errors import InputError
from marl.experiments import notebook
from marl.experiments.result import gap_of, is_worse
from marl.files import check_version
from marl.learners import METHODS, marked
from marl.scenario.start import read_result
from plant_adapters.files.tables import csv_cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERSION = 2
PLAN_FILE = "sweep.json"
RUNS_FILE = "runs.jsonl"
TABLE_FILE = "sweep.csv"
PLOT_FILE = "sweep.png"
CURVES_FILE = "curves.csv"
POLICIES = "policies"  # a folder, with each run's result.json
SCENARIO = "scenario"  # the first of a cell's keys, if there are several scenarios
# An outcome's parts that are no columns: its learning curve, and its result.json if not on disk.
CURVE, RESULT = "curve", "result"

# A run that failed is worse than any that did not, so it counts as infinite in these.
_COSTS = ("cost_after", "gap", "running_cost", "paid_over_start", "steps_to_5_percent")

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
    code: dict[str, str] = {}  # digests of ours and of the user's modules. Format 1 has none.


class Band(NamedTuple):
    """One column over the seeds of one cell. The figures are NaN if no run gave one."""

    values: Mapping[str, Any]
    runs: int
    failed: int
    low: float  # the lower quartile
    median: float
    high: float  # the upper quartile
    worse: int  # runs that ended over 10% worse than they began
    unstable: int  # runs that did not fail, but held an unstable policy on the way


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

    @property
    def all_centralised(self) -> bool:
        """Whether every run that did not fail was of a centralised method."""
        ended = (row for row in self.outcomes.values() if row["status"] != "failed")
        return {row.get("centralised") for row in ended} == {True}

    @property
    def usual_metric(self) -> str:
        """Costs of different scenarios cannot be compared, but their gaps can."""
        has_gaps = any(outcome.get("gap") is not None for outcome in self.outcomes.values())
        return "gap" if SCENARIO in self.keys and has_gaps else "cost_after"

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
            if metric in _COSTS and (numbers or failed == len(rows)):
                numbers += [math.inf] * failed
            low, median, high = _quartiles(numbers)
            worse = sum(row["status"] == "worse" for row in rows)
            unstable = sum(row.get("first_unstable_step") is not None for row in rows)
            bands.append(Band(cell.values, len(rows), failed, low, median, high, worse, unstable))
        return bands

    def to_csv(self) -> str:
        rows = self.rows
        for row, run in zip(rows, self._runs(), strict=True):
            if self.out is not None and (self.out / policy_file(*run)).is_file():
                row["policy"] = policy_file(*run)
        names = dict.fromkeys([*self.keys, "seed", "status", *(k for row in rows for k in row)])
        columns = sorted(names, key=lambda name: name == "error")
        return _csv(columns, rows)

    @property
    def curves(self) -> list[dict[str, Any]]:
        """One row per point of each run's learning curve, as in curves.csv."""
        return [
            {SCENARIO: self.plan.scenario, **cell.values, "seed": seed, **point}
            for cell, runs in zip(self.plan.cells, self._points(), strict=True)
            for seed, points in zip(self.plan.seeds, runs, strict=True)
            for point in points
        ]

    def curves_csv(self) -> str:
        keys = dict.fromkeys([SCENARIO, *self.keys])
        return _csv([*keys, "seed", "steps", "cost", "gap", "paid"], self.curves)

    def policy(self, row: int) -> dict[str, Any]:
        """The result of `rows[row]`, as `marl.evaluate` takes it."""
        run = self._runs()[row]
        if RESULT in self.outcomes[run]:
            return dict(json.loads(self.outcomes[run][RESULT]))
        if self.out is None or not (self.out / policy_file(*run)).is_file():
            raise InputError(f"run {row} has no policy: it failed, or release 0.1.0 did it")
        return read_result(self.out / policy_file(*run))

    def to_frame(self, *, curves: bool = False) -> Any:
        """`rows`, or else `curves`, as a pandas DataFrame."""
        return notebook.frame(self.curves if curves else self.rows)

    def plot(self) -> "Figure":
        """The learning curves: a panel per scenario, with medians and bands between quartiles."""
        return notebook.learning_bands(self.curve_bands())

    def curve_bands(self) -> list[notebook.CurveBand]:
        """For each cell with curves, its gap to the optimum over its seeds, or else what it paid.

        A run that has failed counts as infinitely bad from then on.
        """
        runs = self._points()
        panels = [str(cell.values.get(SCENARIO, self.plan.scenario)) for cell in self.plan.cells]
        with_gap = {
            panel
            for panel, curves in zip(panels, runs, strict=True)
            if any(point["gap"] is not None for curve in curves for point in curve)
        }
        bands = []
        for cell, panel, curves in zip(self.plan.cells, panels, runs, strict=True):
            if any(curves):
                name = "gap" if panel in with_gap else "paid"
                steps = [point["steps"] for point in max(curves, key=len)]
                if all(row["status"] == "failed" for row in self._rows(cell)):
                    steps.append(steps[-1] + 1)
                series = [{p["steps"]: p[name] for p in curve} for curve in curves if curve]
                at = ([values.get(step, math.inf) for values in series] for step in steps)
                quartiles = np.array([_quartiles([x for x in xs if x is not None]) for xs in at])
                bands.append(notebook.CurveBand(panel, described(cell), name, steps, quartiles))
        return bands

    def _points(self) -> list[list[list[dict[str, Any]]]]:
        """By cell and seed. A failed run has no optimum, so it takes one of the same plant."""
        optima = {
            _plant_of(cell): row["optimum"]
            for cell in self.plan.cells
            for row in self._rows(cell)
            if row.get("gap") is not None
        }

        def points(cell: Cell, seed: int) -> list[dict[str, Any]]:
            best = optima.get(_plant_of(cell))
            return [
                {"steps": steps, "cost": cost, "gap": gap_of(0.0, cost, best), "paid": paid}
                for steps, cost, paid in self.outcomes.get((cell.digest, seed), {}).get(CURVE, [])
            ]

        return [[points(cell, seed) for seed in self.plan.seeds] for cell in self.plan.cells]

    def summary(self, metric: str | None = None) -> str:
        """A plain table of each cell's median and quartiles."""
        return self._text(self._table(metric or self.usual_metric))

    def _table(self, metric: str) -> list[list[str]]:
        table = [[*self.keys, "runs", "failed", "worse", f"median {metric}", "quartiles"]]
        for band in self.bands(metric):
            low, median, high = (
                f"{x:,.2%}" if metric == "gap" and abs(x) < 1e4 else _figure(x)
                for x in (band.low, band.median, band.high)
            )
            counts = [str(band.runs), str(band.failed), str(band.worse)]
            table.append([*map(label, band.values.values()), *counts, median, f"{low} to {high}"])
        return table

    def _text(self, table: list[list[str]]) -> str:
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        title = f"{self.plan.scenario}: {len(self.rows):,} runs"
        title += " of a centralised method" * self.all_centralised
        title += f" ({self.missing:,} still to do)" if self.missing else ""
        errors = [row["error"] for row in self.rows if row["status"] == "failed"]
        lines += [f"First failure: {error}" for error in errors[:1]]
        return "\n".join([title, *lines, *([f"Saved in {self.out}"] if self.out else [])])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        head, *rows = self._table(self.usual_metric)
        return notebook.html(self.summary().partition("\n")[0], rows, heading=head)

    def _runs(self) -> list[tuple[str, int]]:
        """The digest and seed of each of `rows`."""
        runs = ((cell.digest, seed) for cell in self.plan.cells for seed in self.plan.seeds)
        return [run for run in runs if run in self.outcomes]

    def _rows(self, cell: Cell) -> list[dict[str, Any]]:
        outcomes = ((seed, self.outcomes.get((cell.digest, seed))) for seed in self.plan.seeds)
        return [
            {
                **cell.values,
                "seed": seed,
                **{k: x for k, x in own.items() if k not in (CURVE, RESULT)},
            }
            for seed, own in outcomes
            if own is not None
        ]


def label(value: Any) -> str:
    """A varied key's value, as one would write it."""
    if value is None:
        return "-"  # a key that the cell's method does not have
    return marked(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def heading(key: str) -> str:
    """What a page calls a varied key."""
    return {SCENARIO: "Scenario", "learner.method": "Method"}.get(key, key)


def described(cell: Cell) -> str:
    """What sets a cell apart from the others of its scenario."""
    return ", ".join(
        label(value) if key == "learner.method" else f"{key.rpartition('.')[2]} = {label(value)}"
        for key, value in cell.values.items()
        if key != SCENARIO and value is not None
    )


def policy_file(digest: str, seed: int) -> str:
    return f"{POLICIES}/{digest}-{seed}.json"


def journal_line(digest: str, seed: int, outcome: Mapping[str, Any]) -> str:
    """A run's entry in `runs.jsonl`. It opens with a line break, which ends any torn entry."""
    line = json.dumps([digest, seed, outcome])
    return "\n" + re.sub(r"(?<= )Infinity(?=[,\]}])", "1e999", line)  # as JSON can spell it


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


def _plant_of(cell: Cell) -> str:
    """The same for cells that differ only in how they learn."""
    learning = ("learner", "network", "faults", "run", *METHODS)
    return json.dumps([x for key, x in cell.values.items() if key.split(".")[0] not in learning])


def _csv(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    writer.writerows([csv_cell(_flat(row.get(name))) for name in columns] for row in rows)
    return text.getvalue()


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
