"""`kind = "objective"`: minimise the sum of a user's own cost functions, one per agent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, WithJsonSchema

from marl.scenario.code import users_object
from marl.scenario.fields import Matrix, Name, Numbers
from marl.scenario.kinds import Context, PlantKind
from plant_adapters.examples.static_objective import ObjectivePlant
from plant_adapters.interface import Floats, PlantError, ZoneSpec

_Function = Callable[[Any], Any]
_REFERENCES = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}


class StaticKind(PlantKind):
    """A kind that builds an `ObjectivePlant`."""

    default_method: ClassVar[str | None] = "slope-tracking"

    def exact_cost(
        self,
        plant: ObjectivePlant,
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

    def build(self, context: Context) -> ObjectivePlant:
        from plant_adapters import arrays

        starts = _rows("start", self.start)
        n = len(starts)
        noise = arrays.vector("noise", self.noise, n, "agent")
        if noise.min() < 0:
            raise ValueError("noise: must not be negative")
        costs = _joined(self._functions(context, n), starts)
        ring = [(i, (i + 1) % n) for i in range(n if n > 2 else n - 1)]
        plant = ObjectivePlant(costs, self._zones(starts), ring, noise)
        try:
            plant.costs(np.hstack(starts))
        except PlantError as error:
            raise ValueError(f"costs: {error}") from error
        return plant

    def _functions(self, context: Context, n: int) -> list[_Function]:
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


def _joined(functions: Sequence[_Function], starts: Sequence[Floats]) -> Callable[[Floats], Floats]:
    """The user's functions as one function of the flat x, with their faults put into words."""
    n, ends = len(starts), np.cumsum([start.size for start in starts])
    is_ragged = len({start.shape for start in starts}) > 1

    def shaped(flat: Floats) -> Floats | list[Floats]:
        """x in the form of `start`. It is a copy, so that a function may change it."""
        x = flat.copy()
        return np.split(x, ends[:-1]) if is_ragged else x.reshape(n, *starts[0].shape)

    def all_costs(flat: Floats) -> Floats:
        try:
            costs = np.concatenate([np.ravel(f(shaped(flat))) for f in functions], dtype=float)
        except Exception as error:
            raise PlantError(f"a cost function failed: {type(error).__name__}: {error}") from error
        if len(costs) != n:
            raise PlantError(f"the {n} agents need one cost each, but got {len(costs)} in all")
        return costs

    return all_costs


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
