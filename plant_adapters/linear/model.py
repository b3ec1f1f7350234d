"""The matrices of a linear plant, for its simulator and for analysis. No learner sees them."""

from dataclasses import dataclass

from scipy.sparse import csr_array

from plant_adapters.interface import Floats, Ints


@dataclass(frozen=True, eq=False)
class LinearZone:
    """One agent's share of a linear plant. Index arrays point into the whole x and u."""

    observes: Ints
    controls: Ints
    cost_states: Ints
    cost_inputs: Ints
    Q: Floats  # weighs (x − target)[cost_states]
    R: Floats  # weighs u[cost_inputs]
    N: Floats | None = None  # weighs their product, which counts twice


@dataclass(frozen=True, eq=False)
class Sensors:
    """y = C x + noise_factor v, with v standard normal."""

    C: csr_array
    noise_factor: csr_array


@dataclass(frozen=True, eq=False)
class LinearModel:
    """x' = A x + B u + offset + noise_factor w, with w standard normal."""

    A: csr_array
    B: csr_array
    offset: Floats
    noise_factor: csr_array  # F with F Fᵀ the noise covariance
    target: Floats
    x0: Floats
    zones: tuple[LinearZone, ...]
    # With sensors, the state starts with their x and then y, and agents see nothing of that x.
    sensors: Sensors | None = None
