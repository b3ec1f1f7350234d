"""What a plant offers. An agent reaches only its own `Zone`.

A simulated plant implements `Simulator`, and the engines hand its zones out. A real plant
implements `LivePlant`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

INTEGRAL = "_integral"  # ends the name of an observation that sums up another


class PlantError(RuntimeError):
    """The plant failed while running. Bad settings raise `ValueError` instead."""


class UnavailableError(ValueError):
    """Sound settings that cannot be used just now, such as an address that is not up yet."""


@dataclass(frozen=True, eq=False)
class ZoneSpec:
    """All that an agent is told about its zone, with p observations and m inputs."""

    name: str
    observations: tuple[str, ...]  # (p,) names
    inputs: tuple[str, ...]  # (m,) names
    gain: Floats  # (m, p) of the initial policy u = gain @ y + bias
    bias: Floats  # (m,)
    target: Floats  # (p,) NaN where an observation has none
    exogenous: Bools  # (p,) measured signals that no input moves, such as the weather
    low: Floats  # (m,) input limits, infinite where there are none
    high: Floats  # (m,)
    learns_bias: bool = True  # False holds the bias fixed, as in a linear policy
    stationary: bool = False  # True promises that only noise, and no weather, drives its cost
    input_scale: float = 1.0  # the plant's own defaults for the learner's two hints
    settle_steps: int = 4
    # The rest of an initial policy that is not affine, as the learner that made it saved it.
    extras: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def integrals(self) -> Bools:
        """(p,) the observations that sum up another one's errors, by their names."""
        return np.isin(self.observations, [name + INTEGRAL for name in self.observations])

    @classmethod
    def of(
        cls,
        name: str,
        observations: Sequence[str],
        inputs: Sequence[str],
        *,
        gain: ArrayLike = 0.0,
        bias: ArrayLike = 0.0,
        target: ArrayLike = np.nan,
        exogenous: ArrayLike = False,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        learns_bias: bool = True,
        stationary: bool = False,
        input_scale: float = 1.0,
        settle_steps: int = 4,
    ) -> Self:
        """Build a spec, spreading single numbers over their shapes."""
        p, m = len(observations), len(inputs)
        return cls(
            name,
            tuple(observations),
            tuple(inputs),
            gain=np.full((m, p), gain, np.float64),
            bias=np.full(m, bias, np.float64),
            target=np.full(p, target, np.float64),
            exogenous=np.full(p, exogenous, np.bool_),
            low=np.full(m, low, np.float64),
            high=np.full(m, high, np.float64),
            learns_bias=learns_bias,
            stationary=stationary,
            input_scale=input_scale,
            settle_steps=settle_steps,
        )


class Readings(NamedTuple):
    """What n zones report between two steps. Rows are padded with zeros to the widest zone."""

    observation: Floats  # (n, p) now
    cost: Floats  # (n,) of the step just ended; 0 before the first
    applied: Floats  # (n, m) the input of that step, after the plant's limits and rounding
    valid: Bools  # (n,) False takes a zone out of learning, and its row may then hold NaN
    # (1,) now, on the plant's own wall clock with its summer time: seconds since midnight on
    # Thursday, 1 January 1970. NaN for a plant that has no clock.
    local_time_s: Floats = np.broadcast_to(np.nan, 1)

    @classmethod
    def blank(cls, zones: Sequence[ZoneSpec]) -> Self:
        """Valid readings of all zeros, in the right shapes."""
        n = len(zones)
        p = max(len(zone.observations) for zone in zones)
        m = max(len(zone.inputs) for zone in zones)
        valid, no_time = np.ones(n, np.bool_), np.full(1, np.nan)
        return cls(np.zeros((n, p)), np.zeros(n), np.zeros((n, m)), valid, no_time)

    def copy(self) -> Self:
        return type(self)._make(array.copy() for array in self)

    def take(self, other: "Readings") -> None:
        """Overwrite these arrays with `other`'s, so that views of them stay good."""
        for ours, theirs in zip(self, other, strict=True):
            ours[...] = theirs


class Plant(Protocol):
    """The description that simulated and real plants share."""

    @property
    def zones(self) -> Sequence[ZoneSpec]: ...

    @property
    def edges(self) -> Sequence[tuple[int, int]]:
        """Zones that touch: the default communication graph."""

    @property
    def dt_s(self) -> float | None:
        """Seconds per step, or None if steps stand for no particular time."""


@runtime_checkable
class Simulator(Plant, Protocol):
    """A plant that steps on request. The same seed and inputs give the same readings."""

    def start(self, seed: int) -> Readings:
        """Go to step 0 and read every zone."""

    def step(self, inputs: Floats) -> Readings:
        """Apply (n, m) inputs for one step. The result is good until the next call."""

    def close(self) -> None: ...


@runtime_checkable
class Resumable(Protocol):
    """A simulator whose state can go into a checkpoint."""

    def save(self) -> dict[str, NDArray[np.generic]]: ...

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> Readings:
        """Continue from `save`, after `start` with the same seed."""


@runtime_checkable
class Resettable(Protocol):
    """A simulator that can jump back to its initial state, as no building can."""

    def reset_every(self, steps: int) -> None:
        """Return to the initial state, with fresh noise, after each `steps` steps."""


@runtime_checkable
class Metered(Protocol):
    """A simulator of a building that can split its cost into energy and comfort."""

    def meters(self) -> tuple[Floats, Floats]:
        """Each zone's power in kW and discomfort in K, over the step just ended."""


class Zone(Protocol):
    """One agent's handle on a plant. A tick is `write`, then `read` once the step is over."""

    async def read(self) -> Readings:
        """Read this zone alone: one row, unpadded. A fault gives `valid` False, not an error."""

    async def write(self, inputs: Floats | None) -> None:
        """Apply (m,) inputs until the next write. None hands control back to the plant."""

    async def close(self) -> None:
        """Hand control back for good."""


class ZoneStatus(NamedTuple):
    """A room in the step that the last `read` ended. Numbers are NaN where they are not known."""

    reason: str  # "" while the zone is ours, or "fault", "override", "disabled", "empty", "shadow"
    detail: str  # the reason in words
    temperature_c: float
    heating_setpoint_c: float  # in force during the step, as found or ours
    cooling_setpoint_c: float
    occupied: float
    outside_band_k: float  # of the comfort band while occupied, and otherwise 0
    outdoor_c: float
    effort: float
    electricity_kw: float  # only in the one zone that reads the meters
    gas_kw: float


@runtime_checkable
class Reporting(Protocol):
    """A `Zone` that tells why it is not ours. For any other, an invalid reading is a fault."""

    def status(self) -> ZoneStatus:
        """Good after every `read`, and does no I/O."""


@runtime_checkable
class LivePlant(Plant, Protocol):
    """A plant that runs on the wall clock, one step every `dt_s` seconds."""

    async def open(self, index: int) -> Zone:
        """Connect to one zone."""

    async def aclose(self) -> None:
        """Close every zone that is still open, and whatever they share."""
