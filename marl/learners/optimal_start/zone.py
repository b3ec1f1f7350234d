"""One zone's agent: what it remembers, the setpoints that it chooses, and what it learns."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from marl.learners.optimal_start import peak, usage
from marl.learners.optimal_start.peak import DailyPeak, Meter
from marl.learners.optimal_start.recovery import BACK_K, Levels, Recovery
from marl.learners.optimal_start.usage import DAY_S, Usage
from plant_adapters.buildings.measurements import BandObservation
from plant_adapters.interface import Bools, Floats

SIGNS = (-1.0, 1.0)  # cooling, then heating
LONG_AGO_S = -1e12
_WAITING_H = 1.0  # for people who are expected, before the day is taken for a holiday
_STRUGGLING_KH = 1.0  # a kelvin for an hour, which people notice
_SHORTFALL_MEMORY_H = 84.0  # twice this, a week, and the worst shortfall is forgotten
_LONGEST_STEP_S = 3600.0  # a longer gap between readings is an outage, and teaches nothing
_REACHED_FOR_S = 15 * DAY_S  # a schedule that has asked for the band counts as doing so this long
_ROUNDING_K = 0.05


class Zone(NamedTuple):
    """One agent's arrays. `State` has the same fields, with a row for each agent."""

    # The policy.
    usage: Floats  # (WEEK_SLOTS,) see `Usage`
    recovery_h_per_k: Floats  # (2,) by side
    ramp_h: Floats  # (2,)
    careful_h: Floats  # (2,) for how much longer it asks no less than its schedule does
    # What applying it remembers.
    seen: Floats  # (p,) the observation on which the latest step began
    clock_s: Floats  # (2,) that step's start, and the length of the one before
    waited_h: Floats  # (1,) for people who were expected
    started: Floats  # (2, 2) 1 once a side is on its way to the band, and to its schedule
    reached_s: Floats  # (2,) when the schedule last asked for as much as the band does
    # What learning remembers.
    surprised_s: Floats  # (DAY_SLOTS,)
    last_slot: Floats  # (1,)
    occupied_h: Floats  # (1,) without a break
    short_kh: Floats  # (2,) outside the band of late, though its plant has had time
    timing: Floats  # (2, 4) the rest of each side's `Recovery`
    back_s: Floats  # (2, 2) when each side last ended a recovery, on even and odd days
    patience: Floats  # (2,) recoveries left until a ramp is halved
    half_hours: Floats  # (2, 2, HALF_HOURS) sums and samples, of the meter and of own effort
    meter_day: Floats  # (2, 1)
    highest: Floats  # (2, BILLING_DAYS)
    news: Floats  # (3,) the latest `DailyPeak` of the building
    counts: Floats  # (2,) steps learned from, and steps skipped

    @classmethod
    def fresh(cls, ramp_h: float, enforce_band: bool) -> "Zone":
        """A zone that knows nothing, and so keeps its schedule."""
        return cls(
            usage=np.full(usage.WEEK_SLOTS, float(usage.UNSEEN)),
            recovery_h_per_k=np.zeros(2),
            ramp_h=np.full(2, ramp_h),
            careful_h=np.zeros(2),
            seen=np.zeros(len(BandObservation._fields)),
            clock_s=np.array([LONG_AGO_S, 0.0]),
            waited_h=np.zeros(1),
            started=np.zeros((2, 2)),
            reached_s=np.full(2, -LONG_AGO_S if enforce_band else LONG_AGO_S),
            surprised_s=np.full(usage.DAY_SLOTS, LONG_AGO_S),
            last_slot=np.full(1, -1.0),
            occupied_h=np.zeros(1),
            short_kh=np.zeros(2),
            timing=np.zeros((2, 4)),
            back_s=np.full((2, 2), LONG_AGO_S),
            patience=np.full(2, float(peak.TRIAL_DAYS)),
            half_hours=np.zeros((2, 2, peak.HALF_HOURS)),
            meter_day=np.zeros((2, 1)),
            highest=np.zeros((2, peak.BILLING_DAYS)),
            news=np.zeros(len(DailyPeak._fields)),
            counts=np.zeros(2),
        )

    def offsets(self, now: BandObservation, now_s: float) -> list[float]:
        """The cooling and heating offsets for the step that begins."""
        if 0 < now_s - self.clock_s[0] <= _LONGEST_STEP_S:
            self.clock_s[1] = now_s - self.clock_s[0]
        self.clock_s[0], self.seen[:] = now_s, now
        regular_h, possible_h = self._hours_until(now, now_s)
        offsets = []
        for side, sign in enumerate(SIGNS):
            given = _levels(now, side)
            if given.found > given.comfort - _ROUNDING_K:
                self.reached_s[side] = max(self.reached_s[side], now_s)
            levels = self._aims(now, side)
            setpoint = levels.comfort
            if not now.occupied:
                # Asking for more than the schedule does needs both a habit and a timed recovery.
                sure = regular_h if self.recovery_h_per_k[side] else math.inf
                aims = (levels.comfort, sure), (min(levels.comfort, levels.found), possible_h)
                setpoint = max(self._on_the_way(side, levels, aims))
            if self.careful_h[side]:
                setpoint = max(setpoint, levels.found)
            offsets.append(sign * (setpoint - levels.found))
        return offsets

    def learn(self, now: BandObservation, applied: list[float], now_s: float) -> None:
        """Take in the step that `offsets` began, which ran on the `applied` offsets."""
        began_s, was = float(self.clock_s[0]), BandObservation(*self.seen.tolist())
        if not 0 < now_s - began_s <= _LONGEST_STEP_S:
            return
        self._usage().note(began_s, now_s, bool(now.occupied))
        step_h = (now_s - began_s) / 3600
        self.occupied_h[0] = now.occupied * (self.occupied_h[0] + step_h)
        for side, sign in enumerate(SIGNS):
            levels = self._aims(was, side)
            self._note_shortfall(side, _levels(now, side), step_h)
            room, setpoint = sign * now.temperature_c, levels.found + sign * applied[side]
            if self._recovery(side).note(levels, room, setpoint, (began_s, now_s)):
                today = int(now_s // DAY_S)
                if self.back_s[side, today % 2] // DAY_S != today:
                    self.back_s[side, today % 2] = now_s

    def struggles(self) -> Bools:
        """(2,) whether it fails to hold the band, as with a small plant or a looser schedule."""
        return self.short_kh > _STRUGGLING_KH

    def take_care(self, neighbours_struggle: list[list[float]]) -> None:
        """A struggling room lives on the heat or cold that it and its neighbours have stored."""
        for side, sides in enumerate(zip(self.struggles(), *neighbours_struggle, strict=True)):
            if any(sides):
                self.careful_h[side] = 24.0

    def meter(self, own_effort: bool) -> Meter:
        row = int(own_effort)
        sums, samples = self.half_hours[row]
        return Meter(sums, samples, self.meter_day[row], self.highest[row])

    def adapt_ramps(self, news: DailyPeak) -> None:
        day = int(news.time_s // DAY_S)
        for side, back_s in enumerate(self.back_s[:, day % 2]):
            if back_s // DAY_S == day:
                ramp = peak.adapted_ramp(self.ramp_h[side], self.patience[side], back_s, news)
                self.ramp_h[side], self.patience[side] = ramp

    def _aims(self, seen: BandObservation, side: int) -> Levels:
        """A schedule that never asks for the band, as in a kitchen, sets the zone's comfort."""
        given = _levels(seen, side)
        if self.clock_s[0] - self.reached_s[side] <= _REACHED_FOR_S:
            return given
        return given._replace(comfort=min(given.comfort, given.found))

    def _note_shortfall(self, side: int, now: Levels, step_h: float) -> None:
        short_k = max(now.comfort - BACK_K - now.room, 0.0) * (self.occupied_h[0] > _WAITING_H)
        kept_kh = self.short_kh[side] * (1 - step_h / _SHORTFALL_MEMORY_H)
        self.short_kh[side] = min(kept_kh + short_k * step_h, _STRUGGLING_KH * math.e**2)
        self.careful_h[side] = max(self.careful_h[side] - step_h, 0.0)

    def _hours_until(self, now: BandObservation, now_s: float) -> tuple[float, float]:
        """Until people are expected, and until they may come."""
        if now.occupied:
            self.waited_h[0] = 0
            return 0.0, 0.0
        told_h = now.hours_to_use if now.hours_to_use >= 0 else math.inf
        regular_h, possible_h = self._usage().hours_until(now_s, told=now.hours_to_use >= 0)
        self.waited_h[0] = 0 if regular_h else self.waited_h[0] + self.clock_s[1] / 3600
        regular_h = regular_h if self.waited_h[0] <= _WAITING_H else math.inf
        return min(regular_h, told_h), min(possible_h, told_h)

    def _on_the_way(
        self, side: int, now: Levels, aims: Iterable[tuple[float, float]]
    ) -> Iterator[float]:
        """The setpoints that have the room at each goal in its hours. None lets go once started."""
        recovery, step_h = self._recovery(side), float(self.clock_s[1]) / 3600
        for aim, (goal, hours) in enumerate(aims):
            started = self.started[side, aim] and hours <= usage.LOOK_AHEAD_H
            due = started or recovery.is_due(now.room, goal, hours, step_h)
            self.started[side, aim] = due and hours > step_h
            yield goal if due else recovery.ramped(now, goal, hours - step_h)

    def _usage(self) -> Usage:
        return Usage(self.usage, self.surprised_s, self.last_slot)

    def _recovery(self, side: int) -> Recovery:
        one = slice(side, side + 1)
        return Recovery(self.recovery_h_per_k[one], self.ramp_h[one], *self.timing[side, :, None])


def _levels(seen: BandObservation, side: int) -> Levels:
    if side:
        return Levels(
            seen.temperature_c, seen.found_heating_c, seen.comfort_low_c, seen.empty_low_c
        )
    return Levels(
        -seen.temperature_c, -seen.found_cooling_c, -seen.comfort_high_c, -seen.empty_high_c
    )
