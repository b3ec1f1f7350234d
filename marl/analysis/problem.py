"""A model as whole-plant matrices, and policies as whole-plant gains and biases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from marl.analysis.matrices import SMALL_STATES, Matrix, dense, is_sparse
from plant_adapters.interface import Floats, Ints
from plant_adapters.linear.model import LinearModel, LinearZone
from plant_adapters.linear.plant import cost_form


@dataclass(frozen=True, eq=False)
class Problem:
    """x' = A x + B u + offset + noise_factor w, at a cost of eᵀ Q e + 2 eᵀ N u + uᵀ R u.

    Here e = x − target. A policy u = K x + b is held as `entries`, every agent's gain in one flat
    array, and b (m,).
    """

    A: Matrix
    B: Matrix
    Q: Matrix
    R: Matrix
    N: Matrix
    noise_factor: Matrix
    offset: Floats
    target: Floats
    zones: tuple[LinearZone, ...]
    gain_shapes: list[tuple[int, int]]  # (m, p) per agent
    rows: Ints  # where each entry stands in K
    columns: Ints
    controls: Ints  # the inputs that have an owner, agent by agent

    def gain(self, entries: Floats) -> Matrix:
        """K (m, n)."""
        shape = self.B.shape[::-1]
        if is_sparse(self.B):
            return sparse.csr_array((entries, (self.rows, self.columns)), shape=shape)
        gain = np.zeros(shape)
        np.add.at(gain, (self.rows, self.columns), entries)
        return gain

    def entries(self, gains: Sequence[ArrayLike]) -> Floats:
        return _flatten(gains, self.gain_shapes, "gain")

    def bias(self, biases: Sequence[ArrayLike] | None) -> Floats:
        bias = np.zeros(self.B.shape[1])
        if biases is not None:
            shapes = [(len(zone.controls),) for zone in self.zones]
            bias[self.controls] = _flatten(biases, shapes, "bias")
        return bias

    def gains(self, entries: Floats) -> list[Floats]:
        """One (m, p) array per agent."""
        parts = np.split(entries, np.cumsum([m * p for m, p in self.gain_shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.gain_shapes, strict=True)]

    def biases(self, bias: Floats) -> list[Floats]:
        """One (m,) array per agent."""
        return [bias[zone.controls] for zone in self.zones]


@lru_cache(maxsize=8)
def problem_of(model: LinearModel) -> Problem:
    n, m = model.B.shape
    zones = model.zones
    form = dense if n <= SMALL_STATES else sparse.csr_array
    places, _, weights = cost_form(model)
    picked = sparse.eye_array(n + m, format="csr")[places]
    total = sparse.csr_array(picked.T @ (weights + weights.T) @ picked / 2)
    return Problem(
        A=form(model.A),
        B=form(model.B),
        Q=form(total[:n, :n]),
        R=form(total[n:, n:]),
        N=form(total[:n, n:]),
        noise_factor=form(model.noise_factor),
        offset=model.offset,
        target=model.target,
        zones=zones,
        gain_shapes=[(len(z.controls), len(z.observes)) for z in zones],
        rows=np.concatenate([z.controls.repeat(len(z.observes)) for z in zones]),
        columns=np.concatenate([np.tile(z.observes, len(z.controls)) for z in zones]),
        controls=np.concatenate([z.controls for z in zones]),
    )


def _flatten(arrays: Sequence[ArrayLike], shapes: Sequence[tuple[int, ...]], name: str) -> Floats:
    if len(arrays) != len(shapes):
        raise ValueError(f"need one {name} for each of {len(shapes)} agents, not {len(arrays)}")
    parts = [np.asarray(array, np.float64) for array in arrays]
    for agent, (part, shape) in enumerate(zip(parts, shapes, strict=True)):
        if part.shape != shape and (part.size or 0 not in shape):  # JSON has one empty list
            raise ValueError(f"agent {agent}'s {name} should have shape {shape}, not {part.shape}")
    return np.concatenate(parts, axis=None)
