"""Decides, for one zone, whether it is ours and what may be written. No I/O, and no clock.

A step is `see`, then `plan`. After each, and after `confirm`, the caller carries out `retreat`.
A move is carried out by sending what `start` returns, and reporting a failure to `failed`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plant_adapters.bacnet.control.budget import WriteBudget
from plant_adapters.bacnet.control.sensing import Sample, Samples, Sensors, doubt, scale_of
from plant_adapters.bacnet.control.site import Safety, ZoneSetup
from plant_adapters.bacnet.control.steering import DirectOutput, SetpointOffsets
from plant_adapters.bacnet.control.writable import WritablePoint, Write, nearly_equal, overridden
from plant_adapters.bacnet.names import OPERATOR_PRIORITY, Point
from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.objective import ComfortBand, Objective
from plant_adapters.buildings.prospects import Prospect, prospects
from plant_adapters.buildings.setpoints import COOLING_OFFSET, Band
from plant_adapters.interface import Floats, Readings, ZoneStatus

MAX_READING_AGE_S = 60.0  # or one step, if that is longer; nothing is written on an older poll
_HYSTERESIS = 0.75  # of the resolution, so that noise around a rounding edge writes nothing
_MISSED_BEATS = 3  # after which the manual has a device's watchdog act
# A zone's reason, by words in its problems. The first that applies wins, and any other is a fault.
_REASONS = {
    "overridden": "override",
    "changed by someone else": "override",
    "): is off": "disabled",
    "unoccupied": "empty",
    "its baseline of": "empty",
}


class Move(NamedTuple):
    writable: WritablePoint
    value: float | None  # None releases


class ZoneSupervisor:
    """`problems` says why the zone is not ours now, and is empty if it is."""

    def __init__(self, setup: ZoneSetup, safety: Safety, dt_s: float) -> None:
        self._setup, self._safety = setup, safety
        self._max_age_s = max(dt_s, MAX_READING_AGE_S)
        self._sensors = Sensors(setup, safety)
        self.writables = [
            WritablePoint(point, setup.command, safety.priority) for point in setup.controls
        ]
        self.budgets = {writable.point.object: WriteBudget() for writable in self.writables}
        self._steering = (DirectOutput if setup.output else SetpointOffsets)(setup, self.writables)
        self.spec, self.driven = self._steering.spec, self._steering.driven
        self.problems = ["not read yet"]
        self._samples: Samples = {}
        self._now = Measurements(*np.full((7, 1), math.nan))
        self._ran_on_c = [math.nan, math.nan]  # heating and cooling, in the step just ended
        self._missed_beats = _MISSED_BEATS - 1  # so that the first must land
        self._seen_s = -math.inf
        self._resume_s, self._pause = -math.inf, ""
        self._ours = safety.write  # all through the step that is running
        self._known = False  # every write since the last reading has been read back
        self._unanswered: set[Point] = set()  # whose last write may not have landed
        self._moved: list[WritablePoint] = []  # since the last reading
        self._adopting = safety.write

    def see(self, samples: Samples, now_s: float) -> Readings:
        """Take in a poll of all the zone's points, and report on the step that it ends."""
        steering, objective, first = self._steering, self._objective(), not self._samples
        self._ran_on_c = self._setpoints_c(self._samples or samples)
        if isinstance(objective, ComfortBand):
            self._sensors.excuse_stillness(self._ran_on_c[0], self._ran_on_c[1], now_s)
        now, problems = self._sensors.see(samples, now_s)
        began, baselines = steering.levels, [writable.baseline for writable in self.driven]
        self._seen_s, self._now = now_s, steering.with_baselines(now)
        self._inspect(samples, now_s, problems, settled=True)
        # Where the schedule has moved a baseline, the step ran on the offset that it began with.
        steady = [*map(nearly_equal, baselines, (writable.baseline for writable in self.driven))]
        applied = np.where(steady, steering.levels, began) + (np.nan if self.problems else 0.0)
        cost = np.zeros(1) if first else objective.cost(self._now)
        seen, time_s = objective.observe(self._now), np.array([now.local_time_s])
        return Readings(seen, cost, applied[None], np.array([self._ours]), time_s)

    def status(self) -> ZoneStatus:
        """The step that `see` last ended, for people."""
        now, objective, band = self._now, self._objective(), self._band()
        silent = self._missed_beats >= _MISSED_BEATS
        faults = [*self._sensors.warnings, *["its heartbeat cannot be written"] * silent]
        reasons = {_reason(problem) for problem in self.problems} | {"fault" for _ in faults}
        occupied = float(objective.occupied(now)[0])
        if not self._safety.write:
            reasons.add("shadow")
        if band is not None and occupied == 0 and np.isnan(band.low_c[0]):
            reasons.add("empty")
        return ZoneStatus(
            next((r for r in ("fault", *_REASONS.values(), "shadow") if r in reasons), ""),
            "; ".join([*self.problems, *faults]),
            float(now.temperature_c[0]),
            self._ran_on_c[0],
            self._ran_on_c[1],
            occupied,
            float(objective.outside_band_k(now)[0]),
            float(now.outdoor_c[0]),
            float(now.effort[0]),
            now.electricity_kw,
            now.gas_kw,
        )

    def prospect(self) -> Prospect | None:
        """What a comfort band has to gain here, by the latest poll."""
        objective = self._objective()
        return (
            prospects(objective, [self._now], False)[0]
            if isinstance(objective, ComfortBand)
            else None
        )

    def heartbeat(self, landed: bool) -> None:
        self._missed_beats = 0 if landed else self._missed_beats + 1

    def plan(self, inputs: Floats | None, now_s: float) -> list[Move]:
        """The moves towards `inputs`, in order. In shadow mode, those that would be made."""
        wanted = np.full(len(self.driven), np.nan) if inputs is None else np.array(inputs, float)
        usable = np.isfinite(wanted).all() and 0 <= now_s - self._seen_s <= self._max_age_s
        self._ours = bool(usable) and self._safety.write and not self.problems
        if self.problems or not usable or not self._known:
            return []
        steering = self._steering
        steady = np.abs(wanted - steering.levels) < _HYSTERESIS * steering.resolution
        wanted = np.where(steady & (wanted != 0), steering.levels, wanted)
        levels = steering.limit(wanted, self._band(), self._now)
        moves = [
            Move(self.driven[k], steering.value(k, float(levels[k])))
            for k in steering.order(levels)
        ]
        if not self._safety.write:
            return moves
        moves = [move for move in moves if self._changes(move)]
        # All or none, since one setpoint's offset may be safe only together with the other's.
        if all(self._affords(move, now_s) for move in moves):
            return moves
        return self._releases() if self._is_stuck_in_setback(levels) else []

    def retreat(self) -> list[Move]:
        """The releases that are due: of all we hold, unless the zone is ours and within limits."""
        if self._ours and self._steering.is_safe(self._band(), self._now):
            return []
        return self._releases()

    def _is_stuck_in_setback(self, wanted: Floats) -> bool:
        """Whether a room that we have let drift is due back. Only its schedule can then do that."""
        outwards = [1 if name == COOLING_OFFSET else -1 for name in self.spec.inputs]
        held, wanted = outwards * self._steering.levels, outwards * wanted
        return self._band() is not None and bool(((held > 0) & (wanted < held)).any())

    def _releases(self) -> list[Move]:
        # Restoring a value unseen could undo a person's change. Emptying our slot cannot.
        return [
            Move(writable, None)
            for writable in self.release_order()
            if writable.held and (writable.slotted or not self._samples[writable.point].error)
        ]

    def release_order(self) -> list[WritablePoint]:
        """Every point, so ordered that the setpoints do not cross on their way back."""
        ordered = [self.driven[k] for k in self._steering.order(None)]
        return ordered + [writable for writable in self.writables if writable not in ordered]

    def start(self, move: Move) -> Write:
        """Count a move as made. It must be in the journal before it is sent."""
        self.budgets[move.writable.point.object].spent += _price(move)
        self._known = False
        self._unanswered.discard(move.writable.point)
        self._moved.append(move.writable)
        return move.writable.set(move.value)

    def failed(self, refusal: str | None, now_s: float) -> None:
        """The move just started was refused, for this reason, or went unanswered."""
        self._unanswered.add(self._moved[-1].point)
        if refusal:
            self._hold_off(refusal, now_s)
            self.problems, self._ours = [refusal], False

    def confirm(self, read_back: Samples, now_s: float) -> None:
        """Take in the controls, read again right after moves."""
        for role, writable in zip(self._steering.roles, self.writables, strict=True):
            if self._was_pushed(writable, read_back[writable.point]):
                assert isinstance(self._steering, SetpointOffsets)
                self._steering.keep_apart({**self._samples, **read_back})
                self._hold_off(f"{role}: the device moved it along with the other", now_s)
                if not writable.slotted:
                    writable.echo = writable.place(read_back[writable.point])
                    writable.adopt()
        self._inspect({**self._samples, **read_back}, now_s, self.problems, settled=False)

    def _is_watched(self) -> bool:
        """Whether the device would take its setpoints back if this host died."""
        return self._setup.heartbeat is not None and self._missed_beats < _MISSED_BEATS

    def _objective(self) -> Objective:
        objective = self._setup.objective
        if isinstance(objective, ComfortBand) and not self._is_watched():
            return replace(objective, watched=False)
        return objective

    def _band(self) -> Band | None:
        return self._objective().allowed(self._now)

    def _setpoints_c(self, samples: Samples) -> list[float]:
        """Heating and cooling as they stand, or NaN."""
        setup, values = self._setup, []
        for point in (setup.heating_setpoint, setup.cooling_setpoint):
            scale = point and scale_of(setup, point, samples)
            values.append(scale.to_c(samples[point].value) if point and scale else math.nan)
        return values

    def _was_pushed(self, writable: WritablePoint, sample: Sample) -> bool:
        ours_in_force = any(other.held and not other.releasing for other in self._moved)
        if self.problems or not ours_in_force or writable in self._moved or sample.error:
            return False
        return math.isfinite(sample.value) and not nearly_equal(
            sample.value, self._samples[writable.point].value
        )

    def _inspect(self, samples: Samples, now_s: float, problems: list[str], settled: bool) -> None:
        """Follow the controls, and add to `problems`. A device may take a moment to obey."""
        self._samples, self._moved, self._known = samples, [], True
        obstacles = []
        for role, writable in zip(self._steering.roles, self.writables, strict=True):
            sample = samples[writable.point]
            if not sample.error and writable.see(sample) and writable in self.driven:
                self._hold_off(f"{role} ({writable.point.object}): changed by someone else", now_s)
            obstacles.append(doubt(role, writable.point, sample))
        if not any(obstacles):
            last = self._steering.see(samples, float(self._now.temperature_c[0]))
            self._now = self._steering.with_baselines(self._now)
            self._adopt_leftovers()
            obstacles = [*map(self._obstacle, self._steering.roles, self.writables)]
            obstacles.append(None if any(obstacles) else last)
        if settled and not problems and not any(obstacles):
            obstacles.append(self._disobedience(now_s))
        obstacles.append(self._pause if now_s < self._resume_s else None)
        self.problems = list(dict.fromkeys(filter(None, (*problems, *obstacles))))
        self._ours = self._ours and not self.problems

    def _obstacle(self, role: str, writable: WritablePoint) -> str | None:
        sample, driven = self._samples[writable.point], writable in self.driven
        cause = writable.obstacle(sample) if driven else overridden(sample, OPERATOR_PRIORITY)
        return cause and f"{role} ({writable.point.object}): {cause}"

    def _adopt_leftovers(self) -> None:
        """At the start, take a value in our slot that we could have written as a lost run's."""
        for writable in self.driven if self._adopting else ():
            left, baseline = writable.echo if writable.slotted else None, writable.baseline
            if left is not None and baseline is not None and abs(left - baseline) <= writable.slack:
                writable.adopt()
        self._adopting = False

    def _disobedience(self, now_s: float) -> str | None:
        """Whether what we sent is in force: a write may be acknowledged and have no effect."""
        steering = self._steering
        for k, writable in enumerate(self.driven):
            if not writable.held or writable.sent is None:
                continue
            if writable.releasing:
                return f"{writable.point.object}: its release has not taken effect yet"
            sent = steering.levels_of([writable.sent] * len(self.driven))[k]
            if abs(sent - steering.levels[k]) > steering.tolerance:
                problem = f"{writable.point.object}: does not follow what is written to it"
                if writable.point not in self._unanswered:
                    self._hold_off(problem, now_s)
                return problem
        return None

    def _hold_off(self, cause: str, now_s: float) -> None:
        safety = self._safety
        self._resume_s, self._pause = now_s + safety.resume_after_s / safety.speedup, cause

    def _affords(self, move: Move, now_s: float) -> bool:
        budget, safety = self.budgets[move.writable.point.object], self._safety
        budget.refill(now_s, safety.max_writes_per_day, safety.speedup)
        return move.value is None or budget.allows(_price(move), safety.max_writes_per_day)

    def _changes(self, move: Move) -> bool:
        writable = move.writable
        if move.value is None:
            return writable.held
        if not writable.held or writable.releasing or writable.echo is None:
            return True
        # A device may round what it has acknowledged, and sending that again would not help.
        return not nearly_equal(
            move.value, writable.echo if writable.point in self._unanswered else writable.sent
        )


def _reason(problem: str) -> str:
    return next((reason for words, reason in _REASONS.items() if words in problem), "fault")


def _price(move: Move) -> int:
    """Taking a point costs its release too."""
    if move.value is None:
        return 0
    return 1 if move.writable.held and not move.writable.releasing else 2
