"""`kind = "objective"`: minimise the sum of a user's own cost functions, one per agent."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, WithJsonSchema

from marl.scenario.code import users_object
from marl.scenario.fields import Matrix, Name, Numbers
from marl.scenario.kinds import Context, PlantKind
from plant_adapters.interface import Floats, PlantError, ZoneSpec

if TYPE_CHECKING:
    from plant_adapters.examples.static_objective import ObjectivePlant

_REFERENCES = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}


class StaticKind(PlantKind):
    """A kind that builds an `ObjectivePlant`."""

    default_method: ClassVar[str | None] = "slope-tracking"

    def exact_cost(
        self,
        plant: "ObjectivePlant",
        gains: Sequence[Floats],
        biases: Sequence[Floats],
        extras: Mapping[str, Sequence[Floats]],
    ) -> float:
        return float(plant.costs(np.concatenate(biases)).sum())


class Objective(StaticKind):
    """Each agent chooses its own part of x and sees its own cost. A run runs your code."""

    costs: Annotated[Any, WithJsonSchema(_REFERENCES)] = Field(
        description='A function of x for each agent, or one that returns all costs: "file.py:name".'
    )
    start: Matrix = Field(description="For each agent, a number or a list. x has this same form.")
    low: Matrix = Field(None, description="One number, one per agent, or the form of start.")
    high: Matrix = Field(None, description="Likewise.")
    noise: Numbers = Field(0.0, description="Deviation of an error added to each measured cost.")
    names: list[Name] | None = Field(None, description="By default agent-0, agent-1 and so on.")

    def build(self, context: Context) -> "ObjectivePlant":
        from plant_adapters import arrays
        from plant_adapters.examples.static_objective import ObjectivePlant

        starts = _rows("start", self.start)
        noise = arrays.vector("noise", self.noise, len(starts), "agent")
        if noise.min() < 0:
            raise ValueError("noise: must not be negative")
        costs = _Costs(self._functions(context, len(starts)), starts)
        plant = ObjectivePlant(costs, self._zones(starts), _ring(len(starts)), noise)
        try:
            plant.costs(np.hstack(starts))
        except PlantError as error:
            raise ValueError(f"costs: {error}") from error
        return plant

    def _functions(self, context: Context, n: int) -> list[Callable[[Any], Any]]:
        given = users_object("costs", self.costs, context.folder)
        listed = given if isinstance(given, list | tuple) else [given]
        functions = [users_object("costs", item, context.folder) for item in listed]
        if not all(map(callable, functions)):
            raise ValueError("costs: must be a function, or a list of functions")
        if listed is given and len(functions) != n:
            raise ValueError(f"costs: lists {len(functions)} functions, but start has {n} agents")
        return functions

    def _zones(self, starts: Sequence[Floats]) -> list[ZoneSpec]:
        names = self.names or [f"agent-{i}" for i in range(len(starts))]
        if len(names) != len(starts):
            raise ValueError(f"names: needs one per agent ({len(starts)}), but has {len(names)}")
        lows = _limits("low", -np.inf if self.low is None else self.low, starts)
        highs = _limits("high", np.inf if self.high is None else self.high, starts)
        zones = []
        for name, start, low, high in zip(names, starts, lows, highs, strict=True):
            if (low >= high).any():
                raise ValueError(f"low: must be below high, but is not for {name!r}")
            if (start < low).any() or (start > high).any():
                raise ValueError(f"start: is outside the limits for {name!r}")
            inputs = [f"x{k}" for k in range(start.size)]
            scale = 0.1 * (float(np.abs(start).max()) or 1.0)  # for inputs that lack a limit
            zones.append(
                ZoneSpec.of(name, (), inputs, bias=start, low=low, high=high, input_scale=scale)
            )
        return zones


class _Costs:
    """The user's functions as one function of the flat x, with their faults put into words."""

    def __init__(self, functions: Sequence[Callable[[Any], Any]], starts: Sequence[Floats]) -> None:
        self._functions = functions
        self._ends = np.cumsum([start.size for start in starts])
        shapes = {start.shape for start in starts}
        self._shape = (len(starts), *shapes.pop()) if len(shapes) == 1 else None

    def __call__(self, flat: Floats) -> Floats:
        try:
            costs = np.concatenate(
                [np.ravel(f(self._shaped(flat))) for f in self._functions], dtype=float
            )
        except Exception as error:
            raise PlantError(f"a cost function failed: {type(error).__name__}: {error}") from error
        if len(costs) != len(self._ends):
            raise PlantError(
                f"the {len(self._ends)} agents need one cost each, but got {len(costs)} in all"
            )
        return costs

    def _shaped(self, flat: Floats) -> Floats | list[Floats]:
        """x in the form of `start`. It is a copy, so that a function may change it."""
        if self._shape is None:
            return np.split(flat.copy(), self._ends[:-1])
        return flat.reshape(self._shape).copy()


def _rows(key: str, value: Any, *, infinite: bool = False) -> list[Floats]:
    """One number or one vector for each agent."""
    from plant_adapters import arrays

    listed = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(listed, list | tuple):
        rows = [arrays.numbers(key, row, infinite=infinite) for row in listed]
        if rows and all(row.size and row.ndim <= 1 for row in rows):
            return rows
    raise ValueError(f"{key}: must list, for each agent, a number or a list of numbers")


def _limits(key: str, value: Any, starts: Sequence[Floats]) -> list[Floats]:
    from plant_adapters import arrays

    rows = _rows(key, [value] * len(starts) if np.isscalar(value) else value, infinite=True)
    if len(rows) != len(starts):
        raise ValueError(f"{key}: lists {len(rows)} agents, but start has {len(starts)}")
    return [
        arrays.vector(f"{key}[{i}]", row, start.size, "input", infinite=True)
        for i, (row, start) in enumerate(zip(rows, starts, strict=True))
    ]


def _ring(n: int) -> list[tuple[int, int]]:
    return [(i, (i + 1) % n) for i in range(n if n > 2 else n - 1)]
