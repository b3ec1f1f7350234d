"""`kind = "python"`: a user's own plant, from a module beside the scenario or as an object."""

import inspect
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from marl.scenario.code import users_object
from marl.scenario.kinds import Context, PlantKind
from plant_adapters.interface import LivePlant, Simulator
from plant_adapters.interop.checked import CheckedSimulator
from plant_adapters.interop.from_pettingzoo import EnvironmentPlant

_SIMULATOR_PARTS = ("zones", "edges", "dt_s", "start", "step", "close")


class Python(PlantKind):
    """A plant that your own code makes. Running the scenario runs that code."""

    factory: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        description='A class or function that makes the plant, as "file.py:name" or "module:name".'
    )
    options: dict[str, Any] = Field({}, description="Its keyword arguments.")

    def build(self, context: Context) -> Simulator | LivePlant:
        plant = users_object("factory", self.factory, context.folder)
        if hasattr(type(plant), "poles"):  # a model from python-control or SciPy
            raise ValueError(
                f"a {type(plant).__name__} has no agents; give it some with"
                " marl.interop.from_state_space"
            )
        if isinstance(plant, type) or (callable(plant) and not hasattr(plant, "zones")):
            try:
                inspect.signature(plant).bind(**self.options)
            except TypeError as error:
                raise ValueError(f"options: do not suit the factory: {error}") from error
            plant = plant(**self.options)
        elif self.options:
            raise ValueError("options: the factory is a ready plant, which takes none")
        if hasattr(plant, "possible_agents"):  # a PettingZoo environment
            plant = EnvironmentPlant(plant)
        if not isinstance(plant, Simulator | LivePlant):
            lacking = ", ".join(part for part in _SIMULATOR_PARTS if not hasattr(plant, part))
            raise ValueError(f"factory: a {type(plant).__name__} is no plant: it lacks {lacking}")
        if isinstance(plant, LivePlant):
            return plant
        from plant_adapters.linear.plant import LinearPlant

        return plant if isinstance(plant, LinearPlant) else CheckedSimulator(plant)
