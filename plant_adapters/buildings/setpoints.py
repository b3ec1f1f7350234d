"""A zone that is steered by offsets on its thermostat's setpoints.

The thermostat, BACnet and EnergyPlus plants all take their observations, inputs, limits and cost
from here, so that a policy learned on one is a starting point on another. Temperatures are in °C
and offsets in K. The functions take one zone's numbers or arrays with one row per zone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from plant_adapters.interface import Bools, Floats, ZoneSpec

Mode = Literal["cooling", "heating", "both"]
Values = float | Floats

TEMPERATURE = "temperature_c"
OUTDOOR = "outdoor_c"
OCCUPIED = "occupied"  # 1 or 0
SIGNALS = (OUTDOOR, OCCUPIED)

COOLING_OFFSET = "cooling_offset_k"
HEATING_OFFSET = "heating_offset_k"
INPUTS: Mapping[Mode, tuple[str, ...]] = {
    "cooling": (COOLING_OFFSET,),
    "heating": (HEATING_OFFSET,),
    "both": (COOLING_OFFSET, HEATING_OFFSET),
}

MIN_GAP_K = 0.5  # heating stays this far below cooling, as ASHRAE Guideline 36 asks
_SETTLE_STEPS = 6  # half an hour to an hour, at the usual steps of five to ten minutes


@dataclass(frozen=True)
class SetpointRules:
    """What a zone observes, how far its setpoints may move, and what a step costs."""

    mode: Mode = "cooling"
    feedforward: tuple[str, ...] = ()  # measured signals, observed after the temperature
    effort_weight: float = 0.001  # per squared unit of effort: per cent of demand, or kW
    max_offset_k: float = 1.0
    max_change_k: float = math.inf  # per step
    resolution_k: float = 0.0  # offsets are multiples of this; 0 leaves them unrounded
    min_setpoint_c: float = 18.0
    max_setpoint_c: float = 28.0
    min_gap_k: float = MIN_GAP_K  # some devices insist on more

    def __post_init__(self) -> None:
        for signal in self.feedforward:
            if signal not in SIGNALS:
                raise ValueError(f"feedforward: {signal!r} is not one of {', '.join(SIGNALS)}")
        if len(set(self.feedforward)) < len(self.feedforward):
            raise ValueError("feedforward: a signal is listed twice")
        if self.min_setpoint_c >= self.max_setpoint_c:
            raise ValueError("min_setpoint_c: must be below max_setpoint_c")
        if self.resolution_k > min(self.max_offset_k, self.max_change_k):
            raise ValueError(
                "resolution_k: above max_offset_k or max_change_k, so nothing can move"
            )

    def spec(self, name: str, target_c: float) -> ZoneSpec:
        """The zone as its agent sees it. The zero policy is the building as found."""
        signals = len(self.feedforward)
        return ZoneSpec.of(
            name,
            (TEMPERATURE, *self.feedforward),
            INPUTS[self.mode],
            target=[target_c] + [math.nan] * signals,
            exogenous=[False] + [True] * signals,
            low=-self.max_offset_k,
            high=self.max_offset_k,
            input_scale=min(1.0, self.max_offset_k / 2),
            settle_steps=_SETTLE_STEPS,
        )

    def observe(self, temperature_c: Values, outdoor_c: Values, occupied: Values | Bools) -> Floats:
        """The (..., p) observation. A signal that is not fed forward may be NaN."""
        signals = {OUTDOOR: outdoor_c, OCCUPIED: occupied}
        observation = np.empty((*np.shape(temperature_c), 1 + len(self.feedforward)))
        observation[..., 0] = temperature_c
        for column, signal in enumerate(self.feedforward, start=1):
            observation[..., column] = signals[signal]
        return observation

    def cost(self, error_k: Values, effort: Values, occupied: Values | Bools) -> Values:
        """occupied · (T − target)² + effort_weight · effort², given T − target."""
        return occupied * error_k**2 + self.effort_weight * effort**2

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

    def setpoints(
        self, offsets: Floats, cooling_c: Values, heating_c: Values
    ) -> tuple[Values, Values]:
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
