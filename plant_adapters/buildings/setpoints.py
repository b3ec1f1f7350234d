"""The one rule that limits and releases setpoints, in simulated buildings and on site.

An agent's inputs are offsets in K on the setpoints as found, which are called baselines. The
methods take one zone's numbers, or arrays with one row per zone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from plant_adapters.buildings.measurements import Measurements
from plant_adapters.interface import Bools, Floats

Mode = Literal["cooling", "heating", "both"]
Values = float | Floats

COOLING_OFFSET = "cooling_offset_k"
HEATING_OFFSET = "heating_offset_k"
INPUTS: Mapping[Mode, tuple[str, ...]] = {
    "cooling": (COOLING_OFFSET,),
    "heating": (HEATING_OFFSET,),
    "both": (COOLING_OFFSET, HEATING_OFFSET),
}

MIN_GAP_K = 0.5  # heating stays this far below cooling, as ASHRAE Guideline 36 asks
SETTLE_STEPS = 6  # of a room's air: half an hour to an hour, at steps of five to ten minutes
_ROUNDING_K = 1e-3  # of a device's 32-bit floats


class Band(NamedTuple):
    """Temperatures from `low_c` to `high_c`."""

    low_c: Floats
    high_c: Floats


@dataclass(frozen=True)
class SetpointRules:
    """When a zone is ours, and how far its setpoints may then move."""

    mode: Mode = "cooling"
    max_offset_k: float = 1.0
    max_change_k: float = math.inf  # per step
    resolution_k: float = 0.0  # offsets are multiples of this; 0 leaves them unrounded
    min_setpoint_c: float = 18.0
    max_setpoint_c: float = 28.0
    min_gap_k: float = MIN_GAP_K  # some devices insist on more
    control_unoccupied: bool = False

    def __post_init__(self) -> None:
        if self.min_setpoint_c >= self.max_setpoint_c:
            raise ValueError("min_setpoint_c: must be below max_setpoint_c")
        if self.resolution_k > min(self.max_offset_k, self.max_change_k):
            raise ValueError(
                "resolution_k: above max_offset_k or max_change_k, so nothing can move"
            )

    def controls(self, now: Measurements) -> Bools:
        """Which zones (n,) are ours for the step to come. The others are released."""
        ours = ~self.leaves_empty(now.occupied)
        if self.mode != "heating":
            ours &= ~self.leaves_setback(now.cooling_c)
        if self.mode != "cooling":
            ours &= ~self.leaves_setback(now.heating_c)
        return ours

    def leaves_empty(self, occupied: Values | Bools) -> Bools:
        empty: Bools = np.equal(occupied, 0) & (not self.control_unoccupied)
        return empty

    def leaves_setback(self, baseline_c: Values) -> Bools:
        """A baseline beyond the limits is a setback, so the room counts as empty."""
        beyond_k = np.maximum(self.min_setpoint_c - baseline_c, baseline_c - self.max_setpoint_c)
        return self.leaves_empty(beyond_k <= _ROUNDING_K)

    def limit(
        self, wanted: Floats, previous: Floats, cooling_c: Values, heating_c: Values
    ) -> Floats:
        """The (..., m) offsets that are safe to add to the baseline setpoints given.

        A setpoint that the zone lacks is +inf for cooling and −inf for heating. An offset that is
        not finite counts as zero. Zero is always allowed: a baseline that already breaks a limit
        is never pushed further, and never corrected. The limits win over `max_change_k`.
        """
        wanted = np.where(np.isfinite(wanted), wanted, 0.0)
        change = self._whole_steps(self.max_change_k)
        offsets = _between(wanted, previous - change, previous + change)
        if self.resolution_k:
            offsets = np.rint(offsets / self.resolution_k) * self.resolution_k
        room = np.maximum(cooling_c - heating_c - self.min_gap_k, 0.0)
        if self.mode == "cooling":
            offsets[..., 0] = self._bounded(offsets[..., 0], cooling_c, down=room)
        elif self.mode == "heating":
            offsets[..., 0] = self._bounded(offsets[..., 0], heating_c, up=room)
        else:
            heating = self._bounded(offsets[..., 1], heating_c)
            cooling = self._bounded(offsets[..., 0], cooling_c, down=room - np.minimum(heating, 0))
            offsets[..., 0] = cooling
            offsets[..., 1] = np.minimum(heating, self._whole_steps(room + cooling))
        return offsets

    def limit_to(
        self, band: Band | None, wanted: Floats, previous: Floats, now: Measurements
    ) -> Floats:
        """As `limit`, where each setpoint (n, m) must also lie within `band`, or be as found.

        The band wins over `max_change_k`. An offset that would only move a baseline about outside
        the band is released, and so is any that the other limits would leave there. A setpoint that
        the zone lacks has no offset.
        """
        found = now.cooling_c, now.heating_c
        baseline = np.array([found[name == HEATING_OFFSET] for name in INPUTS[self.mode]]).T
        wanted = np.where(np.isfinite(wanted) & np.isfinite(baseline), wanted, 0.0)
        if band is None:
            return self.limit(wanted, np.where(np.isfinite(baseline), previous, 0.0), *found)
        baseline = np.where(np.isfinite(baseline), baseline, 0.0)
        lowest = -self._whole_steps(baseline - band.low_c[:, None] + _ROUNDING_K)
        highest = self._whole_steps(band.high_c[:, None] - baseline + _ROUNDING_K)
        outside = (np.maximum(wanted, 0) < lowest - self.resolution_k - _ROUNDING_K) | (
            np.minimum(wanted, 0) > highest + self.resolution_k + _ROUNDING_K
        )
        released = (np.abs(wanted) < _ROUNDING_K) | outside | ~(lowest <= highest)
        paced = _between(wanted, previous - self.max_change_k, previous + self.max_change_k)
        held = np.where(released, 0.0, _between(paced, lowest, highest))
        offsets = self.limit(held, held, *found)
        stray = (offsets != 0) & ~(np.abs(_between(offsets, lowest, highest) - offsets) < 1e-6)
        return np.where(stray.any(axis=1, keepdims=True), 0.0, offsets)

    def setpoints(
        self, offsets: Floats, cooling_c: Floats, heating_c: Floats
    ) -> tuple[Floats, Floats]:
        """The cooling and heating setpoints after adding (..., m) offsets to their baselines."""
        if self.mode != "heating":
            cooling_c = cooling_c + offsets[..., 0]
        if self.mode != "cooling":
            heating_c = heating_c + offsets[..., -1]
        return cooling_c, heating_c

    def _bounded(
        self, offset: Floats, baseline_c: Values, down: Values = math.inf, up: Values = math.inf
    ) -> Floats:
        """`offset` within ±max_offset_k, the comfort limits, and −`down` to `up`."""
        down = _between(baseline_c - self.min_setpoint_c, 0.0, np.minimum(down, self.max_offset_k))
        up = _between(self.max_setpoint_c - baseline_c, 0.0, np.minimum(up, self.max_offset_k))
        return _between(offset, -self._whole_steps(down), self._whole_steps(up))

    def _whole_steps(self, kelvin: Values) -> Values:
        """`kelvin` rounded down to the resolution, forgiving float error as in 0.3 / 0.1."""
        if not self.resolution_k:
            return kelvin
        rounded: Floats = np.floor(kelvin / self.resolution_k + 1e-9) * self.resolution_k
        return np.minimum(rounded, kelvin)


def _between(value: Values, low: Values, high: Values) -> Floats:
    """`np.clip`, at a third of its cost on the few numbers of one step."""
    held: Floats = np.minimum(np.maximum(value, low), high)
    return held
