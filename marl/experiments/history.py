"""How a run went, at a bounded number of points and for a bounded number of agents."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from marl.runtime.checkpoint import Arrays
from marl.sim.job import Snapshot
from plant_adapters.interface import Floats, Ints

POINTS = 200  # in a run; resumed runs add more, and are thinned at twice as many
_DECADE = (10, 13, 16, 20, 25, 30, 40, 50, 60, 80, 100)
_TRACED_AGENTS = 64
_TRACE_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class History:
    """T points, the first at step 0. Traces follow k agents, spread evenly over the team."""

    team_size: Ints  # ()
    traced: Ints  # (k,) those agents' places in the team
    steps: Ints  # (T,)
    cost_sum: Floats  # (T,) over all zones' valid steps so far
    samples: Ints  # (T,) how many those are
    exact_cost: Floats  # (T,) of the recommended policy: infinite if unstable, NaN if not known
    gain: Floats  # (T, k, m, p) recommended, padded with zeros
    bias: Floats  # (T, k, m)
    observation: Floats  # (T, k, p) NaN where not valid
    applied: Floats  # (T, k, m)

    @classmethod
    def begin(cls, snapshot: Snapshot, exact_cost: float | None) -> Self:
        n, m, p = snapshot.gain.shape
        fitting = _TRACE_BYTES // (2 * POINTS * 8 * (m * p + 2 * m + p))
        traced = np.linspace(0, n - 1, min(n, _TRACED_AGENTS, fitting)).round().astype(np.int64)
        return cls(np.array(n), traced, **_point(snapshot, exact_cost, traced))

    def extended(self, snapshot: Snapshot, exact_cost: float | None) -> Self:
        """This history with one more point, which replaces any at the same step."""
        kept = np.flatnonzero(self.steps < snapshot.steps)
        if len(kept) >= 2 * POINTS:
            # By step and not by place, or a run resumed often would lose its beginning.
            bands = self.steps[kept] // math.ceil(snapshot.steps / POINTS)
            kept = np.unique(bands, return_index=True)[1]
        series = {
            name: np.concatenate([getattr(self, name)[kept], value])
            for name, value in _point(snapshot, exact_cost, self.traced).items()
        }
        return type(self)(self.team_size, self.traced, **series)

    @property
    def measured_cost(self) -> Floats:
        """(T,) the whole plant's mean cost since the point before, probing included, or NaN."""
        samples = np.diff(self.samples, prepend=0)
        with np.errstate(invalid="ignore"):
            paid = np.diff(self.cost_sum, prepend=0.0) * self.team_size
        return np.asarray(paid / np.where(samples > 0, samples, np.nan))

    def mean_cost(self, start: float = 0.0, end: float = 1.0) -> float | None:
        """The measured cost between two shares of the run's valid steps, if there were any."""
        total = self.samples[-1]
        if total == 0:
            return None
        # On a live plant, some zones may have taken a step before the first point.
        samples, cost_sum = np.append(0, self.samples), np.append(0.0, self.cost_sum)
        first = np.searchsorted(samples, start * total, "right") - 1
        last = np.searchsorted(samples, end * total, "left")
        paid = (cost_sum[last] - cost_sum[first]) * self.team_size
        return float(paid / (samples[last] - samples[first]))

    @property
    def first_unstable_step(self) -> int | None:
        return next(iter(self.steps[self.exact_cost == np.inf].tolist()), None)

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})


def next_point(done: int, total: int, points: int | None) -> int:
    """The step of the first point after `done`, among so many evenly spaced ones.

    None gives ten to a decade from step 10, and the last tenths, which show a cost that runs away.
    """
    if points is not None:
        stride = max(1, math.ceil(total / points))
        return min(total, (done // stride + 1) * stride)
    decade = 10 ** max(0, len(str(done)) - 2)
    ahead = [*(k * decade for k in _DECADE), *(k * total // 10 for k in (8, 9, 10))]
    return min(step for step in ahead if step > done)


def _point(snapshot: Snapshot, exact_cost: float | None, traced: Ints) -> dict[str, Any]:
    readings = snapshot.readings
    valid = readings.valid[traced, None]
    values = {
        "steps": snapshot.steps,
        "cost_sum": snapshot.cost_sum.sum(),
        "samples": snapshot.valid_steps.sum(),
        "exact_cost": np.nan if exact_cost is None else exact_cost,
        "gain": snapshot.gain[traced],
        "bias": snapshot.bias[traced],
        "observation": np.where(valid, readings.observation[traced], np.nan),
        "applied": np.where(valid, readings.applied[traced], np.nan),
    }
    return {name: np.array([value]) for name, value in values.items()}
