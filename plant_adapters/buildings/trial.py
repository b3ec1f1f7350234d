"""A trial on site: days of our control and days as found, at random, and what they show.

A figure y of day d is fitted by least squares as

    y = weekday + a · degrees below 15 °C + b · degrees above + τ · ours(d) + γ · ours(d − 1).

Control on every day changes it by τ + γ, since γ is what a day's control does to the next day.
The interval is Student's, on standard errors that allow days to differ in their scatter (HC3).
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from plant_adapters.buildings.objective import HALF_HOURS, Tariff
from plant_adapters.buildings.record import OUTSIDE_K
from plant_adapters.buildings.trend import TrendRow
from plant_adapters.interface import Floats
from plant_adapters.units import DAY_S

OURS, AS_FOUND = "ours", "as found"  # in the trend's `trial` column
CONFIDENCE = 0.9
FEWEST_DAYS = 21  # which leaves the fit ten degrees of freedom
_BALANCE_C = 15.0  # at which a commercial building needs neither heating nor cooling
_WHOLE = 0.9  # of a day: with less, it does not count


def kind_of_day(seed: int, local_time_s: float) -> str:
    """In each fortnight every weekday is once ours and once as found, in a random order."""
    week, weekday = divmod(int(local_time_s // DAY_S), 7)
    coin = hashlib.sha256(f"{seed} {week // 2} {weekday}".encode()).digest()[0]
    return OURS if (coin + week) % 2 else AS_FOUND


class Day(NamedTuple):
    """One day of a building. What was not measured for nearly all of it is NaN."""

    number: int  # since 1970
    trial: str  # `OURS`, `AS_FOUND`, or "" outside a trial
    electricity_kwh: float
    gas_kwh: float
    energy_price: float
    peak_kw: float  # the highest half hour
    effort: float  # this and the next two are means over the zones
    hours_outside: float
    kelvin_hours: float
    below_k: float  # how far it was below 15 °C outdoors, on average
    above_k: float

    @property
    def energy_kwh(self) -> float:
        return self.electricity_kwh + (0.0 if math.isnan(self.gas_kwh) else self.gas_kwh)


class Change(NamedTuple):
    """What control on every day would do to a daily figure, in that figure's units."""

    as_found: float
    change: float
    low: float
    high: float

    @property
    def measurable(self) -> bool:
        return self.high < 0 or self.low > 0


@dataclass
class _DaySums:
    """Sums and counts (half hour, column) of what the rows of one day hold."""

    sums: Floats = field(default_factory=lambda: np.zeros((HALF_HOURS, 7)))
    counts: Floats = field(default_factory=lambda: np.zeros((HALF_HOURS, 7)))
    kinds: Counter[str] = field(default_factory=Counter)

    def add(self, half_hour: int, row: TrendRow) -> None:
        beyond_k, warm_k = row.outside_band_k, row.outdoor_c - _BALANCE_C
        outside = (beyond_k > OUTSIDE_K) + 0 * beyond_k
        columns = row.electricity_kw, row.gas_kw, row.effort, outside, beyond_k, warm_k, abs(warm_k)
        values = np.array(columns)
        known = np.isfinite(values)
        self.sums[half_hour, known] += values[known]
        self.counts[half_hour] += known
        self.kinds[row.trial] += 1

    def day(self, number: int, tariff: Tariff) -> Day:
        seen = self.counts > 0
        means = self.sums / np.maximum(self.counts, 1)
        # At steps of an hour, every other half hour is empty.
        hours = seen.reshape(24, 2, -1).any(axis=1).sum(axis=0)
        share = np.where(hours >= _WHOLE * 24, 1 / np.maximum(seen.sum(axis=0), 1), np.nan)
        kw, gas_kw, effort, outside, beyond_k, warm_k, far_k = (means.sum(axis=0) * share).tolist()
        price = float(means[:, 0] @ tariff.electricity_per_kwh * share[0])
        price += 0.0 if math.isnan(gas_kw) else gas_kw * tariff.gas_per_kwh
        kind, rows = self.kinds.most_common(1)[0]
        return Day(
            number,
            kind if rows >= _WHOLE * self.kinds.total() else "",
            24 * kw,
            24 * gas_kw,
            24 * price,
            float(means[:, 0].max()) + 0 * kw,
            effort,
            24 * outside,
            24 * beyond_k,
            (far_k - warm_k) / 2,
            (far_k + warm_k) / 2,
        )


def days_of(rows: Iterable[TrendRow], tariff: Tariff) -> list[Day]:
    """The days of a trend, whose rows may come in any order."""
    sums: dict[int, _DaySums] = defaultdict(_DaySums)
    for row in rows:
        # A row ends its step, and on site it is read a moment late.
        number, half_hour = divmod(int((row.time - 30) * HALF_HOURS // DAY_S), HALF_HOURS)
        sums[number].add(half_hour, row)
    return [sums[number].day(number, tariff) for number in sorted(sums)]


def change_in(figure: str, days: Sequence[Day]) -> Change | None:
    """The trial's verdict on a field of `Day`, or None if its days are too few to tell."""
    from scipy.special import stdtrit  # which an agent on site never needs

    kinds = {day.number: day.trial for day in days if day.trial}
    used = [d for d in days if d.trial and d.number - 1 in kinds]
    used = [d for d in used if math.isfinite(getattr(d, figure))]
    with_weather = [d for d in used if math.isfinite(d.below_k)]
    used = with_weather if 2 * len(with_weather) > len(used) else used
    if len(used) < FEWEST_DAYS:
        return None
    y = np.array([getattr(day, figure) for day in used])
    ours = np.array([[d.trial == OURS, kinds[d.number - 1] == OURS] for d in used], float)
    weekdays = np.eye(7)[[day.number % 7 for day in used]]
    weather = np.array([[day.below_k, day.above_k] for day in used])
    # A column that only a day or two fill would fit just those, and hide their scatter.
    weather = weather[:, np.isfinite(weather).all(axis=0) & ((weather > 0.1).sum(axis=0) > 3)]
    design = np.hstack([ours, weekdays[:, weekdays.any(axis=0)], weather])
    if np.linalg.matrix_rank(design) < np.linalg.matrix_rank(design[:, 2:]) + 2:
        return None
    solver = np.linalg.pinv(design)
    fit, leverage = solver @ y, np.einsum("dk,kd->d", design, solver)
    left_out = (y - design @ fit) / np.maximum(1 - leverage, 1e-6)
    error = np.linalg.norm(solver[:2].sum(axis=0) * left_out)
    reach = float(stdtrit(len(y) - design.shape[1], (1 + CONFIDENCE) / 2) * error)
    reach += 1e-9 * float(np.abs(y).max())  # so that rounding alone is never a finding
    change = float(fit[:2].sum())
    return Change(float(np.mean(y - ours @ fit[:2])), change, change - reach, change + reach)
