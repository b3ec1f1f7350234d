"""The daily cap on writes to one point, spread over the day. No I/O."""

from dataclasses import dataclass

from plant_adapters.units import DAY_S


@dataclass
class WriteBudget:
    """A token bucket, so that a busy morning cannot use up the afternoon's writes.

    Taking a point pays in advance for its release, which is therefore never refused. In any 24
    hours there are at most: the burst, a day's refill, and one release paid for earlier.
    """

    spent: float = 0.0  # tokens missing from a full bucket
    at_s: float = 0.0  # on the wall clock

    def refill(self, now_s: float, per_day: int, speedup: float) -> None:
        days = max(now_s - self.at_s, 0.0) * speedup / DAY_S
        self.spent = max(self.spent - days * (per_day - _burst(per_day) - 1), 0.0)
        self.at_s = now_s

    def allows(self, writes: int, per_day: int) -> bool:
        return self.spent + writes <= _burst(per_day)


def _burst(per_day: int) -> int:
    return max(per_day // 6, 2)
