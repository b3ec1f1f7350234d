"""The simulator of a linear time-invariant plant with quadratic costs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from plant_adapters.interface import Bools, Floats, Ints, Readings, ZoneSpec
from plant_adapters.linear.integral import targeted_observations, with_integral_observations
from plant_adapters.linear.model import LinearModel
from plant_adapters.noise import StepDraws

_DENSE_ENTRIES = 20_000  # below this, a sparse product costs more in overhead than it saves


class LinearPlant:
    """A `Simulator` of a `LinearModel`. A step's cost is that of the state before it and its input.

    `changes` gives the model's offset from certain steps on. Nothing else varies with time.
    A `metered` plant is a building: zone i's one input is its power, and state i its temperature.
    """

    def __init__(
        self,
        model: LinearModel,
        zones: Sequence[ZoneSpec],
        edges: Sequence[tuple[int, int]],
        dt_s: float | None = None,
        changes: Mapping[int, Floats] | None = None,
        metered: bool = False,
    ) -> None:
        self.model = model
        self.zones = zones
        self.edges = edges
        self.dt_s = dt_s
        self.changes = dict(sorted((changes or {}).items()))
        self.reset_steps = 0
        if metered:
            self.meters = self._meters
        self._later = [(k, replace(model, offset=o)) for k, o in reversed(self.changes.items())]
        self._steps, self._x = 0, model.x0
        self._noise = StepDraws(0, model.noise_factor.shape[1])

    def model_at(self, step: int) -> LinearModel:
        """The model that takes the plant from `step` to the next."""
        return next((later for first, later in self._later if first <= step), self.model)

    def with_integrals(self, memory_steps: int) -> "LinearPlant":
        """This plant with the sums of the `integral` module as states, so it stays linear."""
        model, n = self.model, len(self.model.x0)
        summed: list[int] = []
        zones = []
        for zone, spec in zip(model.zones, self.zones, strict=True):
            states = zone.observes[targeted_observations(spec)]
            own = n + len(summed) + np.arange(len(states))
            zones.append(replace(zone, observes=np.append(zone.observes, own)))
            summed += states.tolist()
        k, errors = len(summed), -model.target[summed]
        picked = sparse.eye_array(n, format="csr")[summed]
        leak = sparse.eye_array(k) * (1 - 1 / memory_steps)
        B, noise = (
            sparse.vstack([matrix, sparse.csr_array((k, matrix.shape[1]))], format="csr")
            for matrix in (model.B, model.noise_factor)
        )
        A = sparse.block_array([[model.A, None], [picked, leak]], format="csr")
        target, x0 = np.pad(model.target, (0, k)), np.pad(model.x0, (0, k))
        return LinearPlant(
            LinearModel(
                A,
                B,
                np.append(model.offset, errors),
                noise,
                target,
                x0,
                tuple(zones),
                model.sensors,
            ),
            [with_integral_observations(spec) for spec in self.zones],
            self.edges,
            self.dt_s,
            {step: np.append(offset, errors) for step, offset in self.changes.items()},
            metered=hasattr(self, "meters"),
        )

    def start(self, seed: int) -> Readings:
        self._steps, self._x = 0, self.model.x0
        self._noise = StepDraws(seed, self.model.noise_factor.shape[1])
        return self._unstepped()

    def step(self, inputs: Floats) -> Readings:
        matrices = self._matrices
        applied = np.minimum(np.maximum(inputs, matrices.low), matrices.high)
        # A run that diverges is reported from its readings, not by NumPy's warnings.
        with np.errstate(over="ignore", invalid="ignore"):
            x, cost = matrices.advance(self._x, applied)
            x += self.model_at(self._steps).offset
            x += matrices.noise_factor @ self._noise.at(self._steps)
        self._steps, self._last_step = self._steps + 1, (self._x, applied)
        restart = self.reset_steps and self._steps % self.reset_steps == 0
        self._x = self.model.x0 if restart else x
        return Readings(matrices.observe(self._x), cost, applied, np.ones(len(cost), np.bool_))

    def close(self) -> None:
        """There is nothing to release."""

    def reset_every(self, steps: int) -> None:
        self.reset_steps = steps

    def save(self) -> dict[str, NDArray[np.generic]]:
        return {"x": self._x.copy(), "steps": np.array(self._steps)}

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> Readings:
        self._x, self._steps = np.array(saved["x"], np.float64), int(saved["steps"].item())
        return self._unstepped()

    def _meters(self) -> tuple[Floats, Floats]:
        x, applied = self._last_step
        return abs(applied[:, 0]), abs(x - self.model.target)[: len(applied)]

    @cached_property
    def _matrices(self) -> "_StepMatrices":
        return _StepMatrices(self.model, self.zones)

    def _unstepped(self) -> Readings:
        return Readings.blank(self.zones)._replace(observation=self._matrices.observe(self._x))


def cost_form(model: LinearModel) -> tuple[Ints, Ints, sparse.coo_array]:
    """Every zone's cost as part of one quadratic form, in k entries of (x − target, u).

    Returns those entries' places (k,), the zone that pays for each (k,), and the block diagonal
    weights (k, k). SciPy's `block_diag` would take ten times as long over so many small blocks.
    """
    n_states = len(model.x0)
    parts = [part for z in model.zones for part in (z.cost_states, n_states + z.cost_inputs)]
    sizes = np.array([len(part) for part in parts])
    block = np.repeat(np.arange(len(parts)), sizes)
    rows = np.repeat(np.arange(len(block)), sizes[block])
    first_column, first_entry = np.cumsum(sizes) - sizes, np.cumsum(sizes[block]) - sizes[block]
    columns = first_column[block[rows]] + np.arange(len(rows)) - first_entry[rows]
    entries = np.concatenate([w for z in model.zones for w in (z.Q, z.R)], axis=None)
    triples = [(entries, rows, columns)]
    for a, zone in enumerate(model.zones):
        if zone.N is not None:
            state, used = np.indices(zone.N.shape).reshape(2, -1)
            state, used = first_column[2 * a] + state, first_column[2 * a + 1] + used
            triples += [(zone.N.ravel(), state, used), (zone.N.ravel(), used, state)]
    entries, rows, columns = map(np.concatenate, zip(*triples, strict=True))
    weights = sparse.coo_array((entries, (rows, columns)), shape=(len(block), len(block)))
    return np.concatenate(parts), block // 2, weights


class _StepMatrices:
    """A model rearranged so that one step is a few whole-plant products."""

    def __init__(self, model: LinearModel, specs: Sequence[ZoneSpec]) -> None:
        n_states, n_inputs = model.B.shape
        zones = model.zones
        self._observed = _unpadded([len(zone.observes) for zone in zones])
        self._observes = np.concatenate([zone.observes for zone in zones])
        self._controlled = _unpadded([len(zone.controls) for zone in zones])
        self._controls = n_states + np.concatenate([zone.controls for zone in zones])
        self.low, self.high = np.zeros((2, *self._controlled.shape))
        self.low[self._controlled] = np.concatenate([spec.low for spec in specs])
        self.high[self._controlled] = np.concatenate([spec.high for spec in specs])
        self.noise_factor = _dense_if_faster(model.noise_factor)
        self._dynamics = _dense_if_faster(sparse.hstack([model.A, model.B]))
        self._xu = np.zeros(n_states + n_inputs)
        self._weighed, self._owner, weights = cost_form(model)
        self._target = np.concatenate([model.target, np.zeros(n_inputs)])[self._weighed]
        self._weights = _dense_if_faster(weights)

    def observe(self, x: Floats) -> Floats:
        """Every zone's observation (n, p)."""
        observation = np.zeros(self._observed.shape)
        observation[self._observed] = x[self._observes]
        return observation

    def advance(self, x: Floats, applied: Floats) -> tuple[Floats, Floats]:
        """A x + B u, and every zone's cost (n,)."""
        xu = self._xu
        xu[: len(x)] = x
        xu[self._controls] = applied[self._controlled]
        error = xu[self._weighed] - self._target
        cost = np.bincount(self._owner, error * (self._weights @ error), len(applied))
        return self._dynamics @ xu, np.asarray(cost, np.float64)


def _unpadded(lengths: Sequence[int]) -> Bools:
    """Which entries of a padded array belong to rows of these lengths."""
    return np.arange(max(lengths)) < np.array(lengths)[:, None]


def _dense_if_faster(given: Any) -> Floats | sparse.csr_array:
    """A matrix in the form that multiplies a vector soonest."""
    matrix: sparse.csr_array = sparse.csr_array(given)
    entries = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if entries <= max(_DENSE_ENTRIES, 3 * matrix.nnz) else matrix
