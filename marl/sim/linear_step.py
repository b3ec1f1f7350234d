"""`LinearPlant.step` over flat arrays, for the batch engine's compiled loop."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from marl.core.kernel import kernel
from marl.core.policy import limited
from marl.core.team import Block, padded
from plant_adapters.interface import Floats, Readings
from plant_adapters.linear_model import LinearModel

# Unsigned, which spares numba a test for a negative index on every use.
Places = NDArray[np.uint32]


class Linear(NamedTuple):
    """A `LinearModel` with s states, and where it stands. `z` stacks x, u and the noise w."""

    reset_steps: int
    z: Floats
    next_x: Floats  # (s,)
    x0: Floats  # (s,)
    offset: Floats  # (s,)
    row_start: Places  # [A B F] by rows
    column: Places
    entry: Floats
    observes: Places  # (N, p) places in z
    controls: Places  # (N, m)
    target: Floats  # like z
    term_start: Places  # (N + 1,) a zone's cost sums weight · (z − target)[left] · (…)[right]
    left: Places
    right: Places
    weight: Floats


_F, _P = np.zeros(0), np.zeros(0, np.uint32)
# Stands in for a plant that is not linear, so that one compiled loop serves both.
NONE = Linear(0, _F, _F, _F, _F, _P, _P, _F, _P[None], _P[None], _F, _P, _P, _P, _F)


def flatten(model: LinearModel, reset_steps: int) -> Linear:
    """`model` as arrays, standing at its initial state."""
    n_states, zones = len(model.x0), model.zones
    dynamics = sparse.hstack([model.A, model.B, model.noise_factor], format="csr")
    rest = dynamics.shape[1] - n_states
    weighed = [part for z in zones for part in (z.cost_states, n_states + z.cost_inputs)]
    places = np.concatenate(weighed).astype(np.uint32)
    weights = _block_diagonal([w for z in zones for w in (z.Q, z.R)])
    first_rows = np.cumsum([0, *map(len, weighed)])[::2]
    return Linear(
        reset_steps=reset_steps,
        z=np.pad(np.asarray(model.x0, np.float64), (0, rest)),
        next_x=np.zeros(n_states),
        x0=np.array(model.x0, np.float64),
        offset=np.array(model.offset, np.float64),
        row_start=dynamics.indptr.astype(np.uint32),
        column=dynamics.indices.astype(np.uint32),
        entry=dynamics.data.astype(np.float64),
        observes=padded([z.observes for z in zones]).astype(np.uint32),
        controls=padded([n_states + z.controls for z in zones]).astype(np.uint32),
        target=np.pad(np.asarray(model.target, np.float64), (0, rest)),
        term_start=np.searchsorted(weights.row, first_rows).astype(np.uint32),
        left=places[weights.row],
        right=places[weights.col],
        weight=weights.data.astype(np.float64),
    )


def _block_diagonal(blocks: list[Floats]) -> sparse.coo_array:
    """The entries that are not zero, row by row."""
    matrix = sparse.csr_array(sparse.block_diag(blocks))
    matrix.eliminate_zeros()
    return matrix.tocoo()


@kernel
def step(
    plant: Linear, block: Block, tick: int, noise: Floats, inputs: Floats, readings: Readings
) -> None:
    """Apply `inputs` (N, m) and one row of `noise` for the step from `tick`; fill `readings`."""
    z, target = plant.z, plant.target
    w = z[len(z) - len(noise) :]
    for k in range(len(noise)):
        w[k] = noise[k]
    for a in range(inputs.shape[0]):
        for i in range(inputs.shape[1]):
            if i < block.n_inputs[a]:
                readings.applied[a, i] = z[plant.controls[a, i]] = limited(
                    block, a, i, inputs[a, i]
                )
    for a in range(inputs.shape[0]):
        cost = 0.0
        for t in range(plant.term_start[a], plant.term_start[a + 1]):
            left, right = plant.left[t], plant.right[t]
            cost += (z[left] - target[left]) * (plant.weight[t] * (z[right] - target[right]))
        readings.cost[a] = cost
    for row in range(len(plant.next_x)):
        total = plant.offset[row]
        for t in range(plant.row_start[row], plant.row_start[row + 1]):
            total += plant.entry[t] * z[plant.column[t]]
        plant.next_x[row] = total
    restart = plant.reset_steps > 0 and (tick + 1) % plant.reset_steps == 0
    for row in range(len(plant.next_x)):
        z[row] = plant.x0[row] if restart else plant.next_x[row]
    for a in range(inputs.shape[0]):
        for k in range(readings.observation.shape[1]):
            if k < block.n_observations[a]:
                readings.observation[a, k] = z[plant.observes[a, k]]


def draw(generator: np.random.Generator, noise: Floats) -> None:
    """Fill `noise` (T, width). Compiled, this gives NumPy's own numbers several times sooner."""
    for t in range(noise.shape[0]):
        for k in range(noise.shape[1]):
            noise[t, k] = generator.standard_normal()
