"""What each zone has cost so far."""

from typing import NamedTuple, Self

import numpy as np

from marl.core.kernel import kernel, rows, where
from plant_adapters.interface import Floats, Ints, Readings


class Totals(NamedTuple):
    """Sums for n zones, over the steps on which each was valid."""

    cost_sum: Floats  # (n,)
    valid_steps: Ints  # (n,)

    @classmethod
    def zeros(cls, n: int) -> Self:
        return cls(np.zeros(n), np.zeros(n, np.int64))


@kernel
def add_step(totals: Totals, readings: Readings) -> None:
    """Add the step that `readings` ended."""
    for a in rows(totals.cost_sum):
        totals.cost_sum[a] += where(readings.valid[a], readings.cost[a], 0.0)
        totals.valid_steps[a] += readings.valid[a]
