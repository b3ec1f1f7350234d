"""From an agent's inputs to values for points: offsets on setpoints, or an output. No I/O.

Both kinds take the zone's points in the order of `ZoneSetup.controls`, and speak of each point's
level: its offset in K, or the output's value.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from plant_adapters.bacnet.control.sensing import Samples, Scale, lacks_units, scale_of
from plant_adapters.bacnet.control.site import Output, ZoneSetup
from plant_adapters.bacnet.control.writable import WritablePoint
from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.setpoints import MIN_GAP_K, SETTLE_STEPS, Band
from plant_adapters.interface import Floats

_ROUNDING_K = 0.3  # a little over half of the 0.5 °C or 1 °F in which thermostats often step
_EPSILON = 1e-3
_OUTPUT_STEPS = 100


class SetpointOffsets:
    """Each setpoint that the mode moves stands at its baseline plus one input."""

    tolerance = _ROUNDING_K  # between the level sent and the level in force

    def __init__(self, setup: ZoneSetup, writables: Sequence[WritablePoint]) -> None:
        self._setup, self._rules = setup, setup.rules
        given = {"cooling": setup.cooling_setpoint, "heating": setup.heating_setpoint}
        self._writables = dict(zip(filter(given.get, given), writables, strict=True))
        self._moved = [side for side in self._writables if setup.rules.mode in (side, "both")]
        self.roles = [f"{side}_setpoint" for side in self._writables]
        self.driven = [self._writables[side] for side in self._moved]
        self.spec = setup.objective.spec(0, setup.name, setup.rules, SETTLE_STEPS)
        self.resolution = setup.rules.resolution_k
        self._scales: dict[str, Scale] = {}
        # The values that offsets are added to and kept apart from, and the offsets in force.
        self._bases_c = {"cooling": math.inf, "heating": -math.inf}
        self.levels = np.zeros(len(self.driven))

    def see(self, samples: Samples, temperature_c: float) -> str | None:
        """Follow the baselines. Says why nothing may be written, if so."""
        for side, writable in self._writables.items():
            role, sample = f"{side}_setpoint ({writable.point.object})", samples[writable.point]
            scale = scale_of(self._setup, writable.point, samples)
            if scale is None:
                return lacks_units(f"{side}_setpoint", writable.point)
            self._scales[side] = scale
            writable.slack = (self._rules.max_offset_k + _EPSILON) * scale.per_k
            if side not in self._moved:
                self._bases_c[side] = scale.to_c(sample.value)
            elif writable.baseline is None:
                return f"{role}: has no relinquish default, so its baseline cannot be followed"
            else:
                self._bases_c[side] = scale.to_c(writable.baseline)
        self.levels = self.levels_of([samples[writable.point].value for writable in self.driven])
        if self._bases_c["cooling"] - self._bases_c["heating"] < MIN_GAP_K - _EPSILON:
            return f"without us, heating is not {MIN_GAP_K} K below cooling"
        return next(filter(None, map(self._problem, self._moved, self.levels)), None)

    def levels_of(self, values: Sequence[float]) -> Floats:
        pairs = zip(self._moved, values, strict=True)
        offsets = [self._scales[side].to_c(value) - self._bases_c[side] for side, value in pairs]
        return np.round(offsets, 6)

    def with_baselines(self, now: Measurements) -> Measurements:
        cooling_c, heating_c = np.array([[self._bases_c["cooling"]], [self._bases_c["heating"]]])
        return now._replace(cooling_c=cooling_c, heating_c=heating_c)

    def limit(self, wanted: Floats, band: Band | None, now: Measurements) -> Floats:
        """The nearest levels that may be written."""
        per_k, rules = self._scales[self._moved[0]].per_k, self._rules
        # Steps of whole tenths on the thermostat's display: 0.1 K becomes 0.2 °F.
        step_k = round(rules.resolution_k * per_k, 1) / per_k
        if per_k != 1 and 0 < step_k <= min(rules.max_offset_k, rules.max_change_k):
            rules = replace(rules, resolution_k=step_k)
        if band is not None:
            return rules.limit_to(band, wanted[None], self.levels[None], now)[0, :]
        low, high = self.levels - rules.max_change_k, self.levels + rules.max_change_k
        if step_k := rules.resolution_k:
            # A baseline that has moved leaves the levels between two steps, so round inwards.
            low = np.ceil(low / step_k - _EPSILON) * step_k
            high = np.floor(high / step_k + _EPSILON) * step_k
        paced = wanted.clip(low, high)
        return rules.limit(paced, paced, self._bases_c["cooling"], self._bases_c["heating"])

    def is_safe(self, band: Band | None, now: Measurements) -> bool:
        """Whether the levels in force are still within the limits, as baselines move under them."""
        rules, levels = replace(self._rules, resolution_k=0.0), self.levels[None]
        if band is not None:  # a device may round a value that was sent at the band's edge
            band = Band(band.low_c - _ROUNDING_K, band.high_c + _ROUNDING_K)
        allowed = rules.limit_to(band, levels, levels, now)
        return bool(np.abs(allowed - self.levels).max() <= _EPSILON)

    def value(self, index: int, level: float) -> float | None:
        """What to write for an input. No offset is no command at all."""
        baseline = self.driven[index].baseline
        if baseline is None or abs(level) < _EPSILON:
            return None
        return round(baseline + level * self._scales[self._moved[index]].per_k, 5)

    def order(self, levels: Floats | None) -> list[int]:
        """The inputs in an order that never narrows the gap on the way to `levels`, or to rest."""
        rising = (0.0 if levels is None else levels[0]) > self.levels[0]
        return list(range(len(self.driven)))[:: 1 if rising else -1]

    def keep_apart(self, samples: Samples) -> None:
        """Stay clear of the gap that the device has just enforced by moving a setpoint itself."""
        cooling_c, heating_c = (
            self._scales[side].to_c(samples[writable.point].value)
            for side, writable in self._writables.items()
        )
        gap_k = max(self._rules.min_gap_k, cooling_c - heating_c)
        self._rules = replace(self._rules, min_gap_k=gap_k)

    def _problem(self, side: str, offset_k: float) -> str | None:
        writable, base_c = self._writables[side], self._bases_c[side]
        role = f"{side}_setpoint ({writable.point.object})"
        if self._rules.leaves_setback(base_c):
            return (
                f"{role}: its baseline of {base_c:.1f} °C is outside min_setpoint_c to "
                "max_setpoint_c"
            )
        if writable.echo is None and writable.slotted and abs(offset_k) > _ROUNDING_K:
            return f"{role}: its value comes from neither its priority array nor its default"
        return None


class DirectOutput:
    """The one input is the output's value. A room outside the comfort limits is handed back."""

    def __init__(self, setup: ZoneSetup, writables: Sequence[WritablePoint]) -> None:
        (writable,), output = writables, cast(Output, setup.output)
        self._rules, self._output = setup.rules, output
        self.roles, self.driven = ["output"], [writable]
        span = output.high - output.low
        self.resolution = min(span / _OUTPUT_STEPS, output.max_change)
        writable.slack = self.tolerance = 2 * span / _OUTPUT_STEPS
        self.levels = np.zeros(1)
        room = setup.objective.spec(0, setup.name, setup.rules, SETTLE_STEPS)
        low, high = np.array([[output.low], [output.high]], float)
        limits = replace(room, gain=room.gain[:1], bias=(low + high) / 2, low=low, high=high)
        self.spec = replace(limits, inputs=("output",), input_scale=span / 10)

    def see(self, samples: Samples, temperature_c: float) -> str | None:
        self.levels = self.levels_of([samples[self._output.point].value])
        if temperature_c < self._rules.min_setpoint_c or temperature_c > self._rules.max_setpoint_c:
            return "the room is outside min_setpoint_c to max_setpoint_c"
        return None

    def levels_of(self, values: Sequence[float]) -> Floats:
        return np.array(values)

    def with_baselines(self, now: Measurements) -> Measurements:
        return now

    def limit(self, wanted: Floats, band: Band | None, now: Measurements) -> Floats:
        output, step = self._output, self.resolution
        above = wanted.clip(output.low, output.high) - output.low
        rounded = output.low + np.rint(above / step) * step
        paced = rounded.clip(self.levels - output.max_change, self.levels + output.max_change)
        limited: Floats = paced.clip(output.low, output.high)
        return limited

    def is_safe(self, band: Band | None, now: Measurements) -> bool:
        """Always, since an output's limits do not move."""
        return True

    def value(self, index: int, level: float) -> float | None:
        return level

    def order(self, levels: Floats | None) -> list[int]:
        return [0]
