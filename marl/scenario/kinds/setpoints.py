"""The keys that all plants steered by setpoint offsets share."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from marl.scenario.kinds import Context, PlantKind
from marl.scenario.kinds.comfort import HOTTEST_C, Celsius, ObjectiveKeys
from marl.scenario.validation import validated
from plant_adapters.buildings.objective import SIGNALS, Objective, Quadratic
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.buildings.setpoints import MIN_GAP_K, Mode, SetpointRules
from plant_adapters.interface import Floats, Simulator

BAND_METHOD = "optimal-start"
_QUADRATIC_KEYS = {"target_c", "effort_weight", "output"}
# An objective's bands are the limits, unless the file gives these keys too.
_BAND_LIMITS = {
    "max_offset_k": 30.0,
    "max_change_k": None,
    "resolution_k": 0.1,
    "min_setpoint_c": 0.0,
    "max_setpoint_c": float(HOTTEST_C),
}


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
    if values.min() < 0 or values.max() > HOTTEST_C:
        raise ValueError(f"{key}: must lie between 0 and {HOTTEST_C} °C")
    return values


Day = Annotated[str, AfterValidator(lambda text: f"{calendar_day(text):%m-%d}")]


class SetpointKind(PlantKind):
    """A plant whose inputs are offsets on thermostat setpoints."""

    signals: ClassVar[tuple[str, ...]] = SIGNALS

    objective: ObjectiveKeys | None = None
    effort_weight: float = Field(
        Quadratic.effort_weight, ge=0, description="Cost of squared effort, where 1 K² costs 1."
    )
    max_offset_k: float = Field(
        SetpointRules.max_offset_k, gt=0, le=30, description="How far a setpoint may move."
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

    @classmethod
    def with_defaults(cls, keys: dict[str, Any], tables: Mapping[str, Any]) -> dict[str, Any]:
        if "objective" not in keys:
            return keys if _asks_for_quadratic(keys, tables) else {"objective": {}, **keys}
        if not validated(ObjectiveKeys, keys["objective"], ("objective",)).gives_bands():
            return keys
        both = {"mode": "both"} if cls.model_fields["mode"].default else {}
        return {**_BAND_LIMITS, **both, **keys}

    def method(self) -> str | None:
        return None if self.objective is None else BAND_METHOD

    def learner_defaults(self, method: str) -> Mapping[str, Any]:
        if method != BAND_METHOD or self.objective is None:
            return {}
        tariff = self.objective.tariff()
        mean = sum(tariff.electricity_per_kwh) / len(tariff.electricity_per_kwh)
        prices = {"demand_per_kw": tariff.demand_per_kw, "electricity_per_kwh": round(mean, 9)}
        return prices | {"enforce_band": self.objective.enforce_band}

    def rules(self, mode: Mode, control_unoccupied: bool | None = False) -> SetpointRules:
        """With an objective, its bands say what may be done in an empty room."""
        limits = self.model_dump(include={*_BAND_LIMITS, "min_gap_k"}, exclude_none=True)
        always = bool(control_unoccupied) or bool(self.objective and self.objective.gives_bands())
        return SetpointRules(mode, control_unoccupied=always, **limits)

    def priced(self, context: Context, names: Sequence[str], target_c: float | Floats) -> Objective:
        if self.objective is None:
            return Quadratic(target_c, self.effort_weight, context.feedforward)
        return self.objective.comfort_band(names)


class SimulatedBuilding(SetpointKind):
    """A building that can live the same days twice."""

    def direct(self, context: Context) -> SetpointPlant:
        """The plant, with no BACnet between it and its agents."""
        raise NotImplementedError

    def build(self, context: Context) -> Simulator:
        return self.direct(context)


def _asks_for_quadratic(keys: Mapping[str, Any], tables: Mapping[str, Any]) -> bool:
    """Whether a scenario has a key that makes sense only with the quadratic cost."""
    zones = keys.get("zone")
    given = [keys, *(zones if isinstance(zones, list) else ())]
    learner, policy = (_lowered(tables.get(name)) for name in ("learner", "policy"))
    if "method" in learner:
        return str(learner["method"]).lower().replace("_", "-") != BAND_METHOD or _has_cost(given)
    return _has_cost(given) or bool(learner or policy.get("integral") or policy.get("start"))


def _has_cost(tables: Sequence[Any]) -> bool:
    return any(_QUADRATIC_KEYS & _lowered(table).keys() for table in tables)


def _lowered(table: Any) -> dict[str, Any]:
    items = table.items() if isinstance(table, Mapping) else ()
    return {str(key).lower().replace("-", "_"): value for key, value in items}
