"""To and from python-control, SciPy and PettingZoo. Each loads only when it is used."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from marl.analysis.matrices import check_dense_size, dense
from marl.analysis.problem import problem_of
from marl.errors import InputError
from marl.scenario import Source, load
from marl.wiring import build_plant
from plant_adapters.interface import Floats, Simulator
from plant_adapters.interop.from_pettingzoo import EnvironmentPlant
from plant_adapters.interop.state_space import from_state_space
from plant_adapters.linear.lti import LtiAgent
from plant_adapters.linear.plant import LinearPlant

if TYPE_CHECKING:
    from plant_adapters.interop.to_pettingzoo import PlantEnv

__all__ = [
    "EnvironmentPlant",
    "LtiAgent",
    "from_state_space",
    "parallel_env",
    "to_control",
    "to_scipy",
]


def to_control(
    plant: Source, gains: Sequence[ArrayLike], biases: Sequence[ArrayLike] | None = None
) -> Any:
    """The closed loop of a linear plant or scenario, as a python-control `StateSpace`.

    Its inputs are v, which adds to the agents' inputs, then the standard normal noises w, and last
    `one`, a constant 1 that carries the offset and the biases. Its outputs are x and then u.
    """
    import control

    (A, B, C, D), dt = _closed_loop(plant, gains, biases)
    n, m = len(A), len(C) - len(A)

    def names(letter: str, count: int) -> list[str]:
        return [f"{letter}[{k}]" for k in range(count)]

    inputs = [*names("v", m), *names("w", B.shape[1] - m - 1), "one"]
    return control.ss(A, B, C, D, dt, inputs=inputs, outputs=names("x", n) + names("u", m))


def to_scipy(
    plant: Source, gains: Sequence[ArrayLike], biases: Sequence[ArrayLike] | None = None
) -> Any:
    """The same closed loop as `to_control` gives, as a `scipy.signal.StateSpace`."""
    from scipy.signal import StateSpace

    matrices, dt = _closed_loop(plant, gains, biases)
    return StateSpace(*matrices, dt=dt)


def parallel_env(
    scenario: Source = "four-zone",
    max_cycles: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "PlantEnv":
    """A scenario's simulated plant as a PettingZoo parallel environment.

    An episode lasts `max_cycles` steps: by default the plant's own length of a run, or else 1,000.
    """
    from plant_adapters.interop.to_pettingzoo import PlantEnv

    loaded = load(scenario, overrides)
    plant = build_plant(loaded)
    if not isinstance(plant, Simulator):
        raise InputError(f"{loaded.source}: only a simulated plant can be an environment")
    if max_cycles is None:
        max_cycles = loaded.plant.default_steps() or 1_000
    return PlantEnv(plant, max_cycles)


def _closed_loop(
    source: Source, gains: Sequence[ArrayLike], biases: Sequence[ArrayLike] | None
) -> tuple[list[Floats], float | bool]:
    """A, B, C and D, and the step as both libraries take it: True where it has no length."""
    scenario = load(source)
    plant = build_plant(scenario)
    if not isinstance(plant, LinearPlant):
        raise InputError(f"{scenario.source}: only a linear plant has a state-space closed loop")
    problem = problem_of(plant.model)
    n, m = problem.B.shape
    check_dense_size(n, "a state-space closed loop")
    gain, bias = dense(problem.gain(problem.entries(gains))), problem.bias(biases)
    B, noise = dense(problem.B), dense(problem.noise_factor)
    drive = np.column_stack([B, noise, problem.offset + B @ bias])
    through = np.column_stack([np.eye(m), np.zeros((m, noise.shape[1])), bias])
    C, D = np.vstack([np.eye(n), gain]), np.vstack([np.zeros(drive.shape), through])
    return [dense(problem.A) + B @ gain, drive, C, D], plant.dt_s or True
