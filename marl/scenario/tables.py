"""The tables of a scenario that are the same for every kind of plant and every method."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictStr, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema

from marl.scenario.fields import MAX_STEPS, AnyCase, Index, StoredMatrix
from marl.scenario.kinds import Table

Shape = Literal["walls", "ring", "line", "grid", "star", "complete", "geometric"]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Network(Table):
    """Who talks to whom. By default, agents whose zones touch."""

    edges: list[tuple[Index | StrictStr, Index | StrictStr]] | None = Field(
        None, description="Pairs of agents, by index or by name."
    )
    shape: Annotated[Shape, AnyCase] | None = Field(None, description="A graph by name.")
    file: str | None = Field(None, description="An edge list, or a GraphML file.")
    graph: SkipJsonSchema[Any] = Field(None, description="A networkx graph, from Python.")
    sides: list[Annotated[int, Field(ge=1)]] | None = Field(None, description="Of a grid.")
    radius: float | None = Field(None, gt=0, description="Of a geometric graph's links.")
    seed: Seed = Field(0, description="Of a geometric graph's points.")
    weights: StoredMatrix = Field(
        "metropolis", description='"metropolis", "fastest", or a doubly stochastic matrix.'
    )

    @model_validator(mode="after")
    def _one_graph(self) -> Self:
        given = [k for k in ("edges", "shape", "file", "graph") if getattr(self, k) is not None]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        for key, shape in (("sides", "grid"), ("radius", "geometric")):
            if getattr(self, key) is not None and self.shape != shape:
                raise ValueError(f'{key} needs shape = "{shape}"')
        return self


def _signal_names(value: Any) -> Any:
    """One name may stand alone, and a state may be given by its index."""
    names = value if isinstance(value, list | tuple) else [value]
    return [f"x{name}" if type(name) is int else name for name in names]


class Policy(Table):
    """What each agent's policy u = gain · y + bias is made of, and where it starts."""

    feedforward: Annotated[
        tuple[str, ...],
        BeforeValidator(_signal_names),
        WithJsonSchema({"type": "array", "items": {"type": ["string", "integer"]}}),
    ] = Field((), description="Measured signals to observe as well.")
    integral: bool = Field(False, description="Also observe the sum of each targeted error.")
    integral_steps: int = Field(50, ge=2, le=10**6, description="How long that sum remembers.")
    learn_bias: bool | None = Field(None, description="By default, wherever a bias can matter.")
    screen: bool | None = Field(None, description="False lets agents learn from wild readings too.")
    start: str | None = Field(None, description="An earlier run's result.json, or its folder.")


class RunSettings(Table):
    """Defaults for the options of `marl run`."""

    steps: int | None = Field(None, ge=0, le=MAX_STEPS, description="Plant steps in the run.")
    seed: Seed = Field(0, description="Of all noise, probes and faults.")
    engine: Annotated[Literal["actors", "virtual", "batch"], AnyCase] = "actors"
