"""`kind = "lti"`: x' = A x + B u + offset + w and y = C x + v, shared out among agents."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from pydantic import Field

from marl.scenario.fields import MAX_AGENTS, Index, Matrix, Name, Numbers, Positive, StoredMatrix
from marl.scenario.kinds import Context, PlantKind, Table

if TYPE_CHECKING:
    from plant_adapters.linear.plant import LinearPlant

_ARRAYS = ("A", "B", "C", "E", "noise_cov", "sensor_cov", "offset", "target", "x0")
# Never taken from `file` unasked: sensors change what `observes` means, and papers also write E
# for the matrix of the disturbances.
_ONLY_IF_GIVEN = ("C", "E", "sensor_cov")


class Agent(Table):
    """What one agent sees, sets and pays for. Indices start at 0."""

    name: Name | None = Field(None, description="By default agent-0, agent-1 and so on.")
    observes: list[Index] = Field(description="The states in its policy, or with C, the outputs.")
    controls: list[Index] = Field(description="Its inputs, if any. Each has one owner.")
    Q: Matrix = Field(description="Weighs x − target over cost_states.")
    R: Matrix = Field(None, description="Weighs u over cost_inputs. Needed if there are any.")
    N: Matrix = Field(
        None, description="Adds 2 (x − target)ᵀ N u, over the same states and inputs."
    )
    cost_states: list[Index] | None = Field(None, description="By default, what it observes.")
    cost_inputs: list[Index] | None = Field(None, description="By default, controls.")
    gain: Matrix = Field(0.0, description="Of the initial policy u = gain · y + bias.")
    bias: Numbers = None
    low: Numbers = Field(None, description="Lowest inputs.")
    high: Numbers = Field(None, description="Highest inputs.")


class Lti(PlantKind):
    """Any linear time-invariant plant."""

    file: str | None = Field(None, description="A .npz or .mat file with the arrays left out here.")
    A: StoredMatrix = None
    B: StoredMatrix = None
    C: StoredMatrix = Field(None, description="Of the sensors y = C x + v.")
    E: StoredMatrix = Field(None, description="Of a descriptor model E x' = A x + B u + offset.")
    noise_cov: StoredMatrix = Field(None, description="Of w. It may be singular.")
    sensor_cov: StoredMatrix = Field(None, description="Of v, in each sample.")
    offset: StoredMatrix = None
    target: StoredMatrix = None
    x0: StoredMatrix = Field(None, description="The state at step 0.")
    continuous: bool = Field(False, description="The model gives dx/dt; inputs are held a step.")
    dt_s: Positive | None = Field(None, description="Seconds per step.")
    agent: list[Agent] = Field(min_length=1, max_length=MAX_AGENTS)

    def build(self, context: Context) -> "LinearPlant":
        from plant_adapters.linear.lti import LtiAgent, lti_plant

        given = self._arrays(context)
        for key in ("A", "B"):
            if key not in given:
                raise ValueError(
                    f"{key}: is missing" + (f", also in {self.file}" if self.file else "")
                )
        letter = "y" if given.keys() & {"C", "sensor_cov"} else "x"
        signals = [name[1:] for name in context.feedforward if name.startswith(letter)]
        return lti_plant(
            agents=[LtiAgent(**dict(agent)) for agent in self.agent],
            dt_s=self.dt_s,
            continuous=self.continuous,
            feedforward=[int(index) for index in signals if index.isdecimal()],
            **given,
        )

    def _arrays(self, context: Context) -> dict[str, Any]:
        from plant_adapters.files.matrices import find_name, read_arrays, read_matrix

        given: dict[str, Any] = {}
        key = "file"
        try:
            stored = read_arrays(context.folder / self.file) if self.file else {}
            for key in _ARRAYS:
                value, name = getattr(self, key), find_name(key, stored)
                if isinstance(value, str | os.PathLike):
                    given[key] = read_matrix(context.folder, os.fspath(value), key)
                elif value is not None:
                    given[key] = value
                elif name is not None and key not in _ONLY_IF_GIVEN:
                    given[key] = stored[name]
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from error
        if "E" not in given:
            self._check_no_descriptor(context, stored)
        if isinstance(self.C, str | os.PathLike):
            file, stored = _beside(context, self.C)
            if "D" in stored and abs(stored["D"]).sum():
                raise ValueError(
                    f"C: {file} holds a D that is not zero, so an agent's observation would depend"
                    " on the input that it is about to choose; delay or filter those outputs"
                )
        return given

    def _check_no_descriptor(self, context: Context, stored: Collection[str]) -> None:
        """Refuse to take A from a file and leave that file's E behind."""
        file = self.file
        if isinstance(self.A, str | os.PathLike):
            file, stored = _beside(context, self.A)
        elif self.A is not None:
            return
        # Beside a capital A, a small e is something else.
        name = "E" if "E" in stored or "A" in stored else "e"
        if name in stored and len(stored) > 1:
            raise ValueError(
                f"E: {file} holds {name} beside A. If the model is E x' = A x + B u, write"
                f' E = "{file}:{name}" under [plant]; if {name} is something else, write E = 1'
            )


def _beside(context: Context, reference: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The file that a reference names, and its arrays if it can hold several."""
    from plant_adapters.files.matrices import read_arrays, split_reference

    file, _ = split_reference(os.fspath(reference))
    holds_several = file.lower().endswith((".mat", ".npz"))
    return file, read_arrays(context.folder / file) if holds_several else {}
