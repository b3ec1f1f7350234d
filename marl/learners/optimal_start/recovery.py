"""One side of one zone, heating or cooling: how long it takes to come back, and its setpoint.

Temperatures here are *levels*: °C for heating and −°C for cooling, so that on either side a higher
setpoint asks for more, and a room below it is short.
"""

import math
from typing import NamedTuple

from marl.learners.optimal_start.peak import LONGEST_RAMP_H
from plant_adapters.interface import Floats

UNKNOWN_H_PER_K = 1.0  # as slow as a radiator in a heavy room
BACK_K = 0.3  # within this of its setpoint, a room is back: what a room sensor can tell
_DRIFTED_K = 0.5  # and beyond this, it has drifted
_SETTLING_K = 1.0  # the last tenths come slowly, and take about as long as a further kelvin
_LONGEST_RECOVERY_H = 8.0  # a room that takes longer cannot reach its setpoint at all
_FORGETTING = 0.25  # a slow recovery counts at once, and quick ones only over about a week
_RAMP_STEP_K = 0.2  # which keeps a ramp to under thirty writes


class Levels(NamedTuple):
    room: float
    found: float  # the schedule's setpoint
    comfort: float  # the band's edge
    empty: float  # how far an empty room may drift


class Recovery(NamedTuple):
    """One side's arrays, each (1,)."""

    h_per_k: Floats  # 0 until a recovery has been timed
    ramp_h: Floats
    setpoint: Floats  # in force during the step before
    short_k: Floats  # when the recovery that is being timed began; 0 if none is
    began_s: Floats
    drifted: Floats  # 1 from drifting out of the band until being back

    def note(self, was: Levels, room: float, setpoint: float, span_s: tuple[float, float]) -> bool:
        """Take in a step that ran on `setpoint`. True if it ended a recovery."""
        asked = setpoint > was.comfort - BACK_K
        if asked and setpoint > self.setpoint[0] and not self.short_k[0]:
            short_k = was.comfort - was.room
            self.short_k[0], self.began_s[0] = short_k * (short_k > _DRIFTED_K), span_s[0]
        self.setpoint[0] = setpoint
        hours, back = (span_s[1] - self.began_s[0]) / 3600, room > was.comfort - BACK_K
        if not asked or not 0 < hours <= _LONGEST_RECOVERY_H:
            self.short_k[0] = 0
        if back and self.short_k[0]:
            timed, known = hours / (self.short_k[0] + _SETTLING_K), self.h_per_k[0]
            self.h_per_k[0], self.short_k[0] = max(timed, known + _FORGETTING * (timed - known)), 0
        recovered = bool(back and self.drifted[0] and setpoint > was.comfort - _DRIFTED_K)
        if back or (not asked and room < was.comfort - _DRIFTED_K):
            self.drifted[0] = not back
        return recovered

    def is_due(self, room: float, goal: float, hours: float, step_h: float) -> bool:
        """Whether the room must start for `goal` in this step, to be there in `hours`."""
        needed_h = (self.h_per_k[0] or UNKNOWN_H_PER_K) * max(goal - room + _SETTLING_K, 0.0)
        return not hours or bool(hours < min(needed_h, LONGEST_RAMP_H) + step_h)

    def ramped(self, now: Levels, goal: float, hours: float) -> float:
        """The setpoint on the straight line from the setback to `goal`, `hours` before its end."""
        floor = min(now.empty, now.found)
        if hours >= self.ramp_h[0] or goal <= floor:
            return floor
        below_k = (goal - floor) * max(hours, 0.0) / self.ramp_h[0] if self.ramp_h[0] else 0.0
        level = goal - _RAMP_STEP_K * math.ceil(below_k / _RAMP_STEP_K - 1e-9)
        # A step of the ramp that the room does not need would only wear the thermostat.
        return max(level, floor) if level > now.room - _DRIFTED_K else floor
