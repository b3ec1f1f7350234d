"""The kinds of plant that a scenario can name: one module each, loaded on demand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict

from plant_adapters.interface import Floats, LivePlant, Simulator

if TYPE_CHECKING:
    from marl.sim.job import Snapshot

KINDS = {
    "bacnet": "marl.scenario.kinds.bacnet:Bacnet",
    "building": "marl.scenario.kinds.building:Building",
    "emulated-bacnet": "marl.scenario.kinds.emulated:EmulatedBacnet",
    "emulated-energyplus": "marl.scenario.kinds.emulated:EmulatedEnergyPlus",
    "energyplus": "marl.scenario.kinds.energyplus:EnergyPlus",
    "lti": "marl.scenario.kinds.lti:Lti",
    "python": "marl.scenario.kinds.python:Python",
    "wind-farm": "marl.scenario.kinds.wind_farm:Farm",
    "objective": "marl.scenario.kinds.objective:Objective",
    "networked-mdp": "marl.scenario.kinds.networked_mdp:Mdp",
    "wireless": "marl.scenario.kinds.networked_mdp:Wireless",
    "thermostat": "marl.scenario.kinds.thermostat:Thermostat",
}


class Table(BaseModel):
    """A table of a scenario file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Context:
    """Where a plant is built."""

    folder: Path  # the scenario file's, against which its relative paths resolve
    out: Path | None = None  # the run's, for files that must outlive the process
    feedforward: tuple[str, ...] = ()  # signals to add as exogenous observations of these names


class PlantKind(Table):
    """The keys under `[plant]`, apart from `kind`.

    The file's `[[agent]]`, `[[zone]]` and `[objective]` tables arrive as fields of those names,
    for the kinds that declare them.
    """

    default_method: ClassVar[str | None] = None  # where the usual default does not apply
    signals: ClassVar[tuple[str, ...]] = ()  # what `[policy] feedforward` may name, if fixed

    @classmethod
    def with_defaults(cls, keys: dict[str, Any], tables: Mapping[str, Any]) -> dict[str, Any]:
        """`keys` with the defaults that depend on other keys, or on the scenario's `tables`."""
        return keys

    def method(self) -> str | None:
        """The method of a scenario that names none, where the usual default does not apply."""
        return self.default_method

    def build(self, context: Context) -> Simulator | LivePlant:
        """Make the plant, or raise `ValueError` naming the key. Nothing is opened yet."""
        raise NotImplementedError

    def default_steps(self) -> int | None:
        """The length of a run, where the plant and not the method decides it."""
        return None

    def learner_defaults(self, method: str) -> Mapping[str, Any]:
        """Keys of `method` that follow from the plant's own, unless the file gives them."""
        return {}

    def held_out(self, context: Context) -> tuple[Simulator, int] | None:
        """The plant and number of steps on which a run's result is then evaluated, if any."""
        return None

    def exact_cost(
        self,
        plant: Any,
        gains: Sequence[Floats],
        biases: Sequence[Floats],
        extras: Mapping[str, Sequence[Floats]],
    ) -> float | None:
        """A policy's long-run cost on the `plant` that `build` made, if that is quick to tell."""
        return None

    def best_cost(self, plant: Any, asked: bool) -> float | None:
        """The lowest `exact_cost` of any policy, if that is quick to tell or the user `asked`."""
        return None

    def figures(self, plant: Any, snapshot: "Snapshot") -> Mapping[str, float]:
        """Further figures for the summary and the result, from the end of a run."""
        return {}
