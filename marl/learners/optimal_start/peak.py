"""Whether a zone's recovery sets the building's peak, and so over how many hours to spread it.

The agent that reads the meter sums up each day in a `DailyPeak`, which neighbours pass on. A zone
whose recovery fell on a peak that counts takes the longest ramp. One whose recoveries do not
halves its ramp every few days, since a ramp conditions an empty room for longer.
"""

from typing import NamedTuple

import numpy as np

from marl.learners.optimal_start.usage import DAY_S
from plant_adapters.interface import Floats

HALF_HOUR_S, HALF_HOURS, BILLING_DAYS = 1800, 48, 28
LONGEST_RAMP_H = 6.0  # from the small hours; any longer, and an office is hardly set back at all
TRIAL_DAYS = 3  # recoveries that pass without a peak before a ramp is halved
_SEASON_DAYS = 60  # the same after a peak: one cold morning sets a whole month's charge
_SHORTEST_RAMP_H = 1.0  # beneath this, a ramp falls within the half hours of a plain start
_NEAR_H = 2.0  # a recovery draws power for about this long before and after the air is back
_STANDS_OUT = 1.05  # over the rest of the day, by more than half hours differ by chance
_COUNTS = 0.8  # of the month's highest: a colder morning would then have set the charge
_NONSENSE = 5.0  # times the usual day's peak, which no weather brings about


class DailyPeak(NamedTuple):
    """What the team hears of a day."""

    version: float  # higher for a later day; 0 before the first
    time_s: float  # the middle of the day's highest half hour
    counts: float  # 1 if that stood out from the rest of the day, and was near the month's highest


class Meter(NamedTuple):
    """One agent's record of a power: the building's, or failing that, its own effort."""

    sums: Floats  # (HALF_HOURS,) of today's samples
    samples: Floats  # (HALF_HOURS,)
    day: Floats  # (1,)
    highest: Floats  # (BILLING_DAYS,) half hour of each of the latest days

    def note(self, time_s: float, power: float, version: float) -> DailyPeak | None:
        """Add a sample. The first of a new day returns the day before's peak, if that is known."""
        day, second = divmod(time_s, DAY_S)
        peak = None if day == self.day[0] else self._close_day(version)
        self.day[0] = day
        self.sums[int(second // HALF_HOUR_S)] += power
        self.samples[int(second // HALF_HOUR_S)] += 1
        return peak

    def _close_day(self, version: float) -> DailyPeak | None:
        means, seen = self.sums / np.maximum(self.samples, 1), np.count_nonzero(self.samples)
        self.sums[:] = self.samples[:] = 0
        if seen < HALF_HOURS / 2:
            return None
        top = int(means.argmax())
        self.highest[:] = np.append(self.highest[1:], means[top])
        rest = means[np.abs(np.arange(HALF_HOURS) - top) > 2 * _NEAR_H].max()
        counts = means[top] > max(_STANDS_OUT * rest, _COUNTS * self._months_highest())
        return DailyPeak(version, self.day[0] * DAY_S + (top + 0.5) * HALF_HOUR_S, float(counts))

    def _months_highest(self) -> float:
        """Without the days on which the meter read nonsense."""
        days = self.highest[self.highest > 0]
        return float(days[days <= _NONSENSE * np.median(days)].max()) if len(days) else 0.0


def adapted_ramp(
    ramp_h: float, patience: float, back_s: float, peak: DailyPeak
) -> tuple[float, float]:
    """The ramp, and the recoveries left until it is halved, after one that ended at `back_s`."""
    if peak.counts and abs(peak.time_s - back_s) <= _NEAR_H * 3600:
        return LONGEST_RAMP_H, _SEASON_DAYS
    if patience > 1:
        return ramp_h, patience - 1
    return (ramp_h / 2 if ramp_h / 2 >= _SHORTEST_RAMP_H else 0.0), TRIAL_DAYS


def ramps_pay(demand_per_kw: float, electricity_per_kwh: float) -> bool:
    """A ramp that takes a kW off the peak costs about a kWh more on each day of the month."""
    return demand_per_kw > BILLING_DAYS * electricity_per_kwh
