"""One run from its first step to its result: stepping, watching for divergence, and saving."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from marl import wiring
from marl.analysis.stability import instability
from marl.errors import InputError, RunError
from marl.experiments import bills, folder
from marl.experiments.evaluation import evaluate
from marl.experiments.history import History, next_point
from marl.experiments.progress import Progress
from marl.experiments.record import Record, RunManifest, write_record
from marl.experiments.result import Result, is_worse
from marl.experiments.scoring import Scorer
from marl.files import write_file
from marl.runtime import checkpoint
from marl.runtime.interrupts import Interrupts
from marl.scenario.kinds.comfort import tariff_in
from marl.scenario.kinds.setpoints import SetpointKind, SimulatedBuilding
from marl.scenario.start import RESULT_FILE
from marl.sim.job import Engine, Snapshot
from plant_adapters.buildings.record import record_of
from plant_adapters.buildings.trend import (
    TREND_FILE,
    TrendError,
    append_trend,
    cut_trend,
    read_trend,
)
from plant_adapters.buildings.trial import days_of
from plant_adapters.interface import LivePlant, PlantError
from plant_adapters.linear.plant import LinearPlant

_SAVE_EVERY_S = 5.0
_SLICE_S = 0.2  # between looks at the clock and reports of progress
_RUNAWAY = 1e6  # how far a cost that is still rising must have risen


class Session:
    """Takes an engine to the manifest's planned steps. With `out`, it keeps its files there."""

    def __init__(
        self, scorer: Scorer, engine: Engine, manifest: RunManifest, out: Path | None
    ) -> None:
        self.scenario, self.job, self._engine = scorer.scenario, scorer.job, engine
        self.scorer, self._manifest, self.out = scorer, manifest, out
        self.first = self.latest = self._good = engine.snapshot()
        self.history = self._lasting = History.begin(self.first, scorer.on_the_way(self.first))
        self._untried = [self.first]  # at ever longer intervals
        self.notes: list[str] = []  # for the user
        self._valid = np.ones(len(self.job.team.zones), np.bool_)  # at the last look
        self._next_save_s = 0.0
        self._owns_folder = False
        self._building = record_of(self.job.plant)
        if self._building is not None:
            self._building.keeps_rows = out is not None

    @property
    def finished(self) -> bool:
        return self.latest.steps >= self._manifest.planned_steps

    def resume(self, saved: checkpoint.Checkpoint) -> None:
        try:
            self._engine.restore(checkpoint.section("engine", saved.arrays))
            history = History.from_arrays(checkpoint.section("history", saved.arrays))
        except (KeyError, ValueError) as error:
            raise InputError(f"{self.out}: its checkpoint does not fit: {error}") from error
        self.history = self._lasting = history
        self.latest = self._engine.snapshot()
        steps = self.latest.steps
        if steps > self._manifest.planned_steps:
            raise InputError(f"{self.out}: has done {steps:,} steps already, more than --steps")
        self._owns_folder = True
        if self._building is not None and self.out is not None:
            cut_trend(self.out, steps)
        self._note_if_good()
        self._manifest.note(steps, "resumed", saved.warning or "resumed from the checkpoint")
        self.notes += [saved.warning] if saved.warning else []

    def advance(self, points: int | None, interrupts: Interrupts, progress: Progress) -> None:
        """Step until the end or a signal, with so many points of history, and save.

        Raises `RunError` if the run diverges.
        """
        try:
            self._step(points, interrupts, progress)
            self._check_stable()
        except (PlantError, RunError, np.linalg.LinAlgError) as error:
            raise self._failure(error) from error
        except Exception as error:  # in a user's own code, whose traceback is wanted
            error.add_note(str(self._failure(error)))
            raise
        self._manifest.status = "finished" if self.finished else "interrupted"
        text = "reached its last step" if self.finished else "stopped by a signal"
        self._manifest.note(self.latest.steps, self._manifest.status, text)
        self._save()

    def result(self) -> Result:
        """Write and return the policies, with only what the run itself measured."""
        result = self._result_at(self.latest)
        self._write(RESULT_FILE, result)
        return result

    def completed(self, result: Result) -> Result:
        """Write and return `result` with its costs, its held-out evaluation and its verdict."""
        scenario, scorer = self.scenario, self.scorer
        if not self.finished:
            scorer.hurry()
        try:
            if self.finished and wiring.build_held_out(scenario):
                result = replace(result, evaluation=evaluate(result, scenario).plain())
            result = self._with_bills(result)
            if not (isinstance(scenario.plant, SetpointKind) and scenario.plant.objective):
                result = self._compared(result)
            else:  # whose cost per step leaves out comfort and the demand charge
                result = replace(result, running_cost=None)
        except (PlantError, RunError) as error:
            raise self._failure(error) from error
        figures = scenario.plant.figures(self.job.plant, self.latest)
        figures = {name: float(value) for name, value in figures.items() if math.isfinite(value)}
        result = replace(result, figures=figures).judged()
        way_back = [self._keep_last_good()] if result.status == "worse" else []
        result = replace(result, notes=[*way_back, *result.notes, *scorer.notes])
        self._write(RESULT_FILE, result)
        return result

    def _with_bills(self, result: Result) -> Result:
        """A simulated building lives the same days again as found. A real one has its trend."""
        kind = self.scenario.plant
        if isinstance(kind, SimulatedBuilding) and self._building and self.finished:
            if ours := self._building.bills():
                plant = kind.direct(wiring.plant_context(self.scenario, None))
                found = bills.bills_as_found(plant, self.job.seed, result.steps)
                return replace(result, bills=bills.months(ours, found))
        elif isinstance(self.job.plant, LivePlant) and self.out is not None:
            tariff = tariff_in(self._manifest.scenario)
            try:
                days = days_of(read_trend(self.out), tariff)
            except TrendError as error:
                return replace(result, notes=[*result.notes, f"There is no bill. {error}."])
            return replace(result, bills=bills.months(bills.measured_bills(days, tariff)))
        return result

    def _compared(self, result: Result) -> Result:
        """`result` with the costs of the first and the learned policy, where they can be known."""
        scorer, held_out = self.scorer, result.evaluation
        before, after = (scorer.cost(at, result.steps) for at in (self.first, self.latest))
        if before is not None and after is not None:
            result = replace(result, cost_basis="exact", optimum=scorer.optimum(result.steps))
        elif held_out and self.scenario.policy.start is None:
            result = replace(result, cost_basis="simulated")
            before, after = held_out["baseline_cost"], held_out["cost"]
        elif self.finished and (costs := scorer.simulated(self.first, self.latest)):
            lately = self.history.mean_cost(0.9, 1)
            if not math.isfinite(costs[1]) and lately is not None and lately <= costs[0]:
                return result  # the policy did well on a plant that is no longer as it started
            result, (before, after) = replace(result, cost_basis="simulated"), costs
        else:
            return result
        if not math.isfinite(before + after):
            raise RunError("the run diverged: its policy has no finite cost")
        return replace(result, cost_before=before, cost_after=after)

    def _result_at(self, snapshot: Snapshot) -> Result:
        scenario, job, steps = self.scenario, self.job, snapshot.steps
        sent, notes = steps * len(snapshot.link_arrivals), list(self.notes)
        if steps and not snapshot.valid_steps.any():
            notes.append("Nothing was learned: every zone was in shadow mode or unavailable.")
        odd = [] if snapshot.implausible is None else snapshot.implausible.tolist()
        return Result(
            status="finished" if steps >= self._manifest.planned_steps else "interrupted",
            scenario=scenario.name,
            method=scenario.method,
            engine=scenario.run.engine,
            seed=job.seed,
            steps=steps,
            building_time_s=steps * job.plant.dt_s if job.plant.dt_s else None,
            cost_basis="unknown",
            cost_before=None,
            cost_after=None,
            optimum=None,
            running_cost=self.history.mean_cost(),
            messages_lost=1 - int(snapshot.link_arrivals.sum()) / sent if sent else 0.0,
            counters={name: int(counts.sum()) for name, counts in snapshot.counters.items()},
            figures={},
            evaluation=None,
            first_unstable_step=self.history.first_unstable_step,
            implausible={self._manifest.agents[a]: count for a, count in enumerate(odd) if count},
            troubles=snapshot.troubles,
            notes=notes,
            affine=job.learner.apply is None,
            agents=snapshot.policies(job.team.zones),
            history=self.history,
            out=self.out,
            settings=scenario.settings,
        )

    def _write(self, name: str, result: Result) -> None:
        if self.out is not None:
            write_file(self.out / name, result.to_json())

    def _keep_last_good(self) -> str:
        """Save the last good policy, where the folder is this run's, and say where it is."""
        untried = [*self._untried[1:], self.latest] if np.isnan(self.history.exact_cost[0]) else []
        for snapshot in reversed(untried):
            costs = self.scorer.simulated(self.first, snapshot)
            if costs and not is_worse(*costs):
                self._good = snapshot
                break
        text = f"The last good policy was that of step {self._good.steps:,}"
        if self.out is not None and self._owns_folder:
            with suppress(RunError):
                self._write(folder.LAST_GOOD_FILE, self._last_good())
                return f"{text}, in {self.out / folder.LAST_GOOD_FILE}."
        return f"{text}."

    def _last_good(self) -> Result:
        return replace(self._result_at(self._good), status="interrupted", running_cost=None)

    def _failure(self, error: Exception) -> RunError:
        """Record a failure, where the folder is this run's, and return the error to raise."""
        lead = f"{self.scenario.source}: the plant failed: " * isinstance(error, PlantError)
        lead += "the learner's numbers broke down: " * isinstance(error, np.linalg.LinAlgError)
        self._manifest.status = "failed"
        self._manifest.note(self.latest.steps, "failed", f"{lead}{error}")
        if self.out is not None and self._owns_folder:
            with suppress(RunError, OSError):
                (self.out / RESULT_FILE).unlink(missing_ok=True)
                write_record(self.out, self._record())
        failure = RunError(f"{lead}{error}".rstrip(".") + f". {self._keep_last_good()}")
        failure.last_good = self._last_good()
        return failure

    def _step(self, points: int | None, interrupts: Interrupts, progress: Progress) -> None:
        total, done, pace = self._manifest.planned_steps, self.latest.steps, 1
        while done < total and interrupts.received is None:
            point = next_point(done, total, points)
            pace = min(pace, point - self._lasting.steps[-1].item())
            done = min(point, done + pace)
            began = time.monotonic()
            self._engine.run_until(done)
            now = time.monotonic()
            pace = 4 * pace if now - began < _SLICE_S else max(1, pace // 2)
            if done == point or now >= self._next_save_s:
                self._observe(lasting=done == point)
            if now >= self._next_save_s:
                self._save()
            progress(done, total, self.history.measured_cost[-1])
        if interrupts.received is not None:
            self._observe(lasting=True)

    def _observe(self, *, lasting: bool) -> None:
        """Look at the engine. A point that is not `lasting` gives way to the next."""
        snapshot = self._engine.snapshot()
        observed = snapshot.readings.observation[snapshot.readings.valid]
        numbers = (snapshot.cost_sum, observed, snapshot.gain, snapshot.bias)
        if not all(np.isfinite(values).all() for values in numbers):
            raise RunError(f"the run diverged by step {snapshot.steps:,}: its numbers overflowed")
        self._note_changes(snapshot)
        self.latest = snapshot
        self.history = self._lasting.extended(snapshot, self.scorer.on_the_way(snapshot))
        if lasting:
            self._lasting = self.history
        self._note_if_good()

    def _note_if_good(self) -> None:
        """A good policy is no worse than the first. One of unknown cost may be simulated later."""
        first, last = self.history.exact_cost[[0, -1]]
        if np.isfinite(first + last):
            self._good = self._good if is_worse(first, last) else self.latest
        elif np.isnan(last) and self.latest.steps > 2 * self._untried[-1].steps:
            self._untried.append(self.latest)

    def _note_changes(self, snapshot: Snapshot) -> None:
        """Add what happened since the last look to the manifest."""
        plant, before = self.job.plant, self.latest
        for step in plant.changes if isinstance(plant, LinearPlant) else ():
            if before.steps <= step < snapshot.steps:
                self._manifest.note(step, "plant", "the plant's conditions changed")
        was_valid, self._valid = self._valid, snapshot.readings.valid
        for valid, text in ((False, "out of learning"), (True, "back in learning")):
            moved = np.flatnonzero((self._valid == valid) & (was_valid != valid))
            if len(moved):
                names = ", ".join(self._manifest.agents[a] for a in moved[:5])
                more = f" and {len(moved) - 5:,} more" if len(moved) > 5 else ""
                self._manifest.note(snapshot.steps, "zones", f"{text}: {names}{more}")

    def _check_stable(self) -> None:
        agents = self.latest.policies(self.job.team.zones)
        radius = instability(self.job.plant, [agent.gain for agent in agents])
        if radius is not None:
            raise RunError(
                f"the run diverged: after {self.latest.steps:,} steps the policy is unstable,"
                f" with a spectral radius of {radius:.6g}"
            )
        first, late, last = (self.history.mean_cost(k / 10, (k + 1) / 10) for k in (0, 8, 9))
        if first and late and last and last > max(_RUNAWAY * abs(first), late):
            raise RunError(f"the run diverged: its cost rose from {first:.3g} to {last:.3g}")

    def _record(self) -> Record:
        team, latest = self.job.team, self.latest
        receiver = np.repeat(np.arange(len(team.zones)), np.diff(team.link_start))
        links = (team.link_peer, receiver, team.link_weight, latest.link_arrivals)
        return Record(
            self._manifest,
            self.history,
            *links,
            latest.cost_sum,
            latest.valid_steps,
            latest.counters,
        )

    def _save(self) -> None:
        began = time.monotonic()
        if self.out is not None:
            # Only now, once the plant has been seen to work, does an earlier run give way.
            if not self._owns_folder:
                folder.clear(self.out, agents=not isinstance(self.job.plant, LivePlant))
                self._owns_folder = True
            write_record(self.out, self._record())
            try:
                if self._building is not None:
                    append_trend(self.out, self._building.take_rows())
            except OSError as error:
                raise RunError(f"cannot write {self.out / TREND_FILE}: {error.strerror}") from error
            arrays = checkpoint.nested("engine", self._engine.save())
            arrays |= checkpoint.nested("history", self.history.arrays())
            checkpoint.write(self.out / folder.CHECKPOINT_FILE, arrays, {})
        now = time.monotonic()
        self._next_save_s = now + max(_SAVE_EVERY_S, 50 * (now - began))
