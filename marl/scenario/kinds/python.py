"""`kind = "python"`: a user's own plant, from a module beside the scenario or as an object."""

import inspect
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from marl.scenario.kinds import Context, PlantKind
from marl.scenario.loader import importable
from plant_adapters.interface import LivePlant, Simulator

_SIMULATOR_PARTS = ("zones", "edges", "dt_s", "start", "step", "close")


class Python(PlantKind):
    """A plant that your own code makes. Running the scenario runs that code."""

    factory: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        description='A class or function that makes the plant, as "file.py:name" or "module:name".'
    )
    options: dict[str, Any] = Field({}, description="Its keyword arguments.")

    def build(self, context: Context) -> Simulator | LivePlant:
        plant = self.factory
        if isinstance(plant, str):
            try:
                plant = resolve_name(importable(plant, context.folder))
            except (ImportError, AttributeError, SyntaxError, ValueError) as error:
                raise ValueError(f"factory: cannot load {plant!r}: {error}") from error
        if isinstance(plant, type) or (callable(plant) and not hasattr(plant, "zones")):
            try:
                inspect.signature(plant).bind(**self.options)
            except TypeError as error:
                raise ValueError(f"options: do not suit the factory: {error}") from error
            plant = plant(**self.options)
        elif self.options:
            raise ValueError("options: the factory is a ready plant, which takes none")
        if not isinstance(plant, Simulator | LivePlant):
            lacking = ", ".join(part for part in _SIMULATOR_PARTS if not hasattr(plant, part))
            raise ValueError(f"factory: a {type(plant).__name__} is no plant: it lacks {lacking}")
        return plant
