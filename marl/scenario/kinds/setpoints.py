"""The keys that all plants steered by setpoint offsets share."""

import math

from pydantic import Field

from marl.scenario.kinds import Context, PlantKind
from plant_adapters.setpoints import Mode, SetpointRules


class SetpointKind(PlantKind):
    """A plant whose inputs are offsets on thermostat setpoints."""

    effort_weight: float = Field(SetpointRules.effort_weight, ge=0)
    max_offset_k: float = Field(SetpointRules.max_offset_k, gt=0, le=10)
    max_change_k: float | None = Field(None, gt=0)
    resolution_k: float = Field(SetpointRules.resolution_k, ge=0)
    min_setpoint_c: float = Field(SetpointRules.min_setpoint_c, ge=0, le=45)
    max_setpoint_c: float = Field(SetpointRules.max_setpoint_c, ge=0, le=45)

    def rules(self, context: Context, mode: Mode) -> SetpointRules:
        return SetpointRules(
            mode=mode,
            feedforward=context.feedforward,
            effort_weight=self.effort_weight,
            max_offset_k=self.max_offset_k,
            max_change_k=self.max_change_k or math.inf,
            resolution_k=self.resolution_k,
            min_setpoint_c=self.min_setpoint_c,
            max_setpoint_c=self.max_setpoint_c,
        )
