"""The keys that all plants steered by setpoint offsets share."""

from datetime import date
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from marl.scenario.kinds import Context, PlantKind
from plant_adapters.buildings.objective import SIGNALS, Quadratic
from plant_adapters.buildings.setpoints import MIN_GAP_K, Mode, SetpointRules
from plant_adapters.interface import Floats

_HOTTEST_C = 45  # which also catches a figure in °F


def calendar_day(text: str) -> date:
    """A day written as "07-31", in a year that has no leap day."""
    try:
        month, day = map(int, text.split("-"))
        return date(2001, month, day)
    except (ValueError, OverflowError):
        raise ValueError(f'{text!r} is not a month and day such as "07-31"') from None


def room_temperatures(key: str, value: Any, zones: int) -> Floats:
    """The (zones,) values of a key that takes one temperature or one per zone."""
    from plant_adapters import arrays  # loads SciPy, which an agent on site does without

    values = arrays.vector(key, value, zones, "zone")
    if values.min() < 0 or values.max() > _HOTTEST_C:
        raise ValueError(f"{key}: must lie between 0 and {_HOTTEST_C} °C")
    return values


Day = Annotated[str, AfterValidator(lambda text: f"{calendar_day(text):%m-%d}")]
Celsius = Annotated[float, Field(ge=0, le=_HOTTEST_C)]


class SetpointKind(PlantKind):
    """A plant whose inputs are offsets on thermostat setpoints."""

    signals: ClassVar[tuple[str, ...]] = SIGNALS

    effort_weight: float = Field(
        Quadratic.effort_weight, ge=0, description="Cost of squared effort, where 1 K² costs 1."
    )
    max_offset_k: float = Field(
        SetpointRules.max_offset_k, gt=0, le=10, description="How far a setpoint may move."
    )
    max_change_k: float | None = Field(None, gt=0, description="How far it may move in one step.")
    resolution_k: float = Field(
        SetpointRules.resolution_k, ge=0, description="Offsets are multiples of this."
    )
    min_setpoint_c: Celsius = Field(
        SetpointRules.min_setpoint_c, description="No offset takes a setpoint below this."
    )
    max_setpoint_c: Celsius = Field(
        SetpointRules.max_setpoint_c, description="No offset takes a setpoint above this."
    )
    min_gap_k: float = Field(
        MIN_GAP_K, ge=MIN_GAP_K, description="No offset brings heating closer to cooling."
    )

    def rules(self, mode: Mode, control_unoccupied: bool = False) -> SetpointRules:
        keys = {"max_offset_k", "resolution_k", "min_setpoint_c", "max_setpoint_c", "min_gap_k"}
        limits = self.model_dump(include={*keys, "max_change_k"}, exclude_none=True)
        return SetpointRules(mode, control_unoccupied=control_unoccupied, **limits)

    def priced(self, context: Context, target_c: float | Floats) -> Quadratic:
        return Quadratic(target_c, self.effort_weight, context.feedforward)
