"""`LinearPlant.step` over flat arrays, for the batch engine's compiled loop."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from marl.core.kernel import kernel
from marl.core.policy import limited
from marl.core.team import Block, padded
from plant_adapters.interface import Floats, Readings
from plant_adapters.linear.model import LinearModel
from plant_adapters.linear.plant import cost_form
from plant_adapters.noise import chunk_steps, noise_generator

# Unsigned, which spares numba a test for a negative index on every use.
Places = NDArray[np.uint64]

_SHORTEST_BAND = 16


class Matrix(NamedTuple):
    """A sparse matrix as bands, which vector instructions multiply, and single entries."""

    bands: Places  # (b, 4) first row, first column, first place in `banded`, and length
    banded: Floats
    rows: Places  # (r, 3) each row with single entries, and where those start and end
    column: Places
    entry: Floats


class Linear(NamedTuple):
    """A `LinearModel` with s states, and where it stands. `z` stacks x and u; e is z − target."""

    reset_steps: int
    z: Floats
    scratch: Floats  # like z
    noise: Floats  # w
    x0: Floats  # (s,)
    offset: Floats  # (s,)
    dynamics: Matrix  # [A B]
    noise_factor: Matrix
    observes: Places  # (N, p) places in z
    controls: Places  # (N, m)
    target: Floats  # like z
    squares: Matrix  # the zones' costs are this times e², plus the cross terms
    cross: Places  # (c, 3) a zone, and two places in e
    cross_weight: Floats  # (c,)


def flatten(model: LinearModel, reset_steps: int) -> Linear:
    """`model` as arrays, standing at its initial state."""
    (n_states, n_inputs), zones = model.B.shape, model.zones
    size = n_states + n_inputs
    places, owner, weights = cost_form(model)
    squares = sparse.coo_array((weights.diagonal(), (owner, places)), shape=(len(zones), size))
    cross = sparse.triu(weights + weights.T, 1, format="coo")
    return Linear(
        reset_steps=reset_steps,
        z=np.concatenate([model.x0, np.zeros(n_inputs)]),
        scratch=np.zeros(size),
        noise=np.zeros(model.noise_factor.shape[1]),
        x0=np.array(model.x0, np.float64),
        offset=np.array(model.offset, np.float64),
        dynamics=_matrix(sparse.hstack([model.A, model.B], format="csr")),
        noise_factor=_matrix(model.noise_factor),
        observes=_places(padded([z.observes for z in zones])),
        controls=_places(padded([n_states + z.controls for z in zones])),
        target=np.concatenate([model.target, np.zeros(n_inputs)]),
        squares=_matrix(squares),
        cross=_places(np.column_stack([owner[cross.row], places[cross.row], places[cross.col]])),
        cross_weight=np.array(cross.data, np.float64),
    )


def no_plant() -> Linear:
    """Stands in for a plant that is not linear, so that one compiled loop serves both."""
    empty = {Floats: np.zeros(0), Places: _places([[]]), Matrix: _matrix(sparse.coo_array((1, 1)))}
    return Linear._make(empty.get(kind, 0) for kind in Linear.__annotations__.values())


def _places(indices: ArrayLike) -> Places:
    return np.array(indices, np.uint64, order="C")


def _matrix(matrix: sparse.coo_array | sparse.csr_array) -> Matrix:
    """Make a band of each long diagonal that is at least half full."""
    entries = matrix.tocsr().astype(np.float64).tocoo()
    entries.eliminate_zeros()
    diagonal = entries.col.astype(np.int64) - entries.row
    order = np.argsort(diagonal, kind="stable")
    row, column, entry = entries.row[order], entries.col[order], entries.data[order]
    _, starts, counts = np.unique(diagonal[order], return_index=True, return_counts=True)
    lengths = row[starts + counts - 1] - row[starts] + 1
    chosen = (counts >= _SHORTEST_BAND) & (2 * counts >= lengths)
    single = np.repeat(~chosen, counts)
    starts, counts, lengths = starts[chosen], counts[chosen], lengths[chosen]
    firsts = np.cumsum(lengths) - lengths
    banded = np.zeros(lengths.sum())
    banded[row[~single] + np.repeat(firsts - row[starts], counts)] = entry[~single]
    bands = np.column_stack([row[starts], column[starts], firsts, lengths])
    singles = np.flatnonzero(single)[np.argsort(row[single], kind="stable")]
    used, first, count = np.unique(row[singles], return_index=True, return_counts=True)
    rows = np.column_stack([used, first, first + count])
    return Matrix(_places(bands), banded, _places(rows), _places(column[singles]), entry[singles])


@kernel
def _add_product(matrix: Matrix, vector: Floats, total: Floats) -> None:
    bands, rows = matrix.bands, matrix.rows
    for b in range(len(bands)):
        row, column, first = bands[b, 0], bands[b, 1], bands[b, 2]
        for k in range(bands[b, 3]):
            total[row + k] += matrix.banded[first + k] * vector[column + k]
    for r in range(len(rows)):
        value = total[rows[r, 0]]
        for k in range(rows[r, 1], rows[r, 2]):
            value += matrix.entry[k] * vector[matrix.column[k]]
        total[rows[r, 0]] = value


@kernel
def _charge(plant: Linear, cost: Floats) -> None:
    """Fill `cost` (N,) from z."""
    z, target, cross = plant.z, plant.target, plant.cross
    for k in range(len(z)):
        plant.scratch[k] = (z[k] - target[k]) * (z[k] - target[k])
    for a in range(len(cost)):
        cost[a] = 0.0
    _add_product(plant.squares, plant.scratch, cost)
    for c in range(len(plant.cross_weight)):
        i, j = cross[c, 1], cross[c, 2]
        cost[cross[c, 0]] += plant.cross_weight[c] * (z[i] - target[i]) * (z[j] - target[j])


@kernel
def step(
    plant: Linear,
    block: Block,
    tick: int,
    random: np.random.Generator,
    inputs: Floats,
    readings: Readings,
) -> None:
    """Apply `inputs` (N, m) for the step from `tick`, and fill `readings`."""
    z, next_x, applied = plant.z, plant.scratch, readings.applied
    for a in range(inputs.shape[0]):
        for i in range(inputs.shape[1]):
            applied[a, i] = limited(block, a, i, inputs[a, i])
            if i < block.n_inputs[a]:
                z[plant.controls[a, i]] = applied[a, i]
    _charge(plant, readings.cost)
    for k in range(len(plant.offset)):
        next_x[k] = plant.offset[k]
    _add_product(plant.dynamics, z, next_x)
    for k in range(len(plant.noise)):
        plant.noise[k] = random.standard_normal()
    _add_product(plant.noise_factor, plant.noise, next_x)
    restart = plant.reset_steps > 0 and (tick + 1) % plant.reset_steps == 0
    for k in range(len(plant.offset)):
        z[k] = plant.x0[k] if restart else next_x[k]
    for a in range(inputs.shape[0]):
        readings.valid[a] = True
        for k in range(readings.observation.shape[1]):
            if k < block.n_observations[a]:
                readings.observation[a, k] = z[plant.observes[a, k]]


class Noise:
    """Keeps a generator where `plant_adapters.noise` would have it, for `step` to draw from.

    Compiled code draws the very numbers that NumPy does, several times sooner.
    """

    def __init__(self, seed: int, width: int) -> None:
        self._seed, self._width = seed, width
        self._next_step = 0
        # Never replaced: numba takes in a generator that it has seen before much sooner.
        self.generator = noise_generator(seed, 0)

    def reserve(self, first: int, end: int) -> int:
        """Get ready for the steps from `first`. Returns `end`, or where their chunk ends sooner."""
        steps = chunk_steps(self._width)
        chunk, row = divmod(first, steps)
        if row == 0 or first != self._next_step:
            fresh = noise_generator(self._seed, chunk)
            fresh.standard_normal(row * self._width)
            self.generator.bit_generator.state = fresh.bit_generator.state
        self._next_step = min(end, (chunk + 1) * steps)
        return self._next_step

    def release(self, step: int) -> None:
        """Say that the reserved steps were drawn only up to `step`."""
        self._next_step = step
