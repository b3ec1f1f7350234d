"""What a building's agents are after: from its measurements to their observations and costs."""

from dataclasses import dataclass

import numpy as np

from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.setpoints import INPUTS, SetpointRules
from plant_adapters.interface import Floats, ZoneSpec

OUTDOOR, OCCUPIED = SIGNALS = ("outdoor_c", "occupied")  # fields of `Measurements`


@dataclass(frozen=True)
class Quadratic:
    """A step costs occupied · (T − target)² + effort_weight · effort²."""

    target_c: float | Floats  # or (n,)
    effort_weight: float = 0.001  # per squared unit of effort
    feedforward: tuple[str, ...] = ()  # the `SIGNALS` that are observed after the temperature

    def spec(self, zone: int, name: str, rules: SetpointRules, settle_steps: int) -> ZoneSpec:
        """A zone as its agent sees it. The zero policy is the building as found."""
        signals = len(self.feedforward)
        return ZoneSpec.of(
            name,
            ("temperature_c", *self.feedforward),
            INPUTS[rules.mode],
            target=[np.take(self.target_c, zone, mode="clip")] + [np.nan] * signals,
            exogenous=[False] + [True] * signals,
            low=-rules.max_offset_k,
            high=rules.max_offset_k,
            input_scale=min(1.0, rules.max_offset_k / 2),
            settle_steps=settle_steps,
        )

    def observe(self, now: Measurements) -> Floats:
        """The observations (n, p)."""
        return np.array([now.temperature_c, *(getattr(now, s) for s in self.feedforward)]).T.copy()

    def discomfort_k(self, now: Measurements) -> Floats:
        return now.occupied * np.abs(now.temperature_c - self.target_c)

    def cost(self, now: Measurements) -> Floats:
        """Each zone's cost (n,) for the step just ended."""
        return self.discomfort_k(now) ** 2 + self.effort_weight * now.effort**2
