"""The kinds of plant that a scenario can name: one module each, loaded on demand."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from plant_adapters.interface import LivePlant, Simulator

KINDS = {
    "building": "marl.scenario.kinds.building:Building",
    "lti": "marl.scenario.kinds.lti:Lti",
}


class Table(BaseModel):
    """A table of a scenario file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Context:
    """Where a plant is built."""

    folder: Path  # the scenario file's, against which its relative paths resolve
    out: Path | None = None  # the run's, for files that must outlive the process


class PlantKind(Table):
    """The keys under `[plant]`, apart from `kind`.

    The file's `[[agent]]` and `[[zone]]` tables arrive as the fields `agent` and `zone`, for the
    kinds that declare them.
    """

    default_method: ClassVar[str | None] = None  # where the usual default does not apply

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
