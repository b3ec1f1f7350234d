"""Whether a policy makes a linear plant unstable, as far as a quick look can tell."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from marl.analysis.exact import stability_margin
from marl.analysis.problem import problem_of
from plant_adapters.interface import Floats, Plant
from plant_adapters.linear.plant import LinearPlant

_MOST_DENSE_STATES = 1_200  # whose eigenvalues take about a second


def instability(plant: Plant, gains: Sequence[Floats]) -> float | None:
    """The closed loop's spectral radius, if a quick look shows it to be 1 or more."""
    if not isinstance(plant, LinearPlant):
        return None
    loop = closed_loop(plant, gains)
    if radius_bound(loop) < 1 - 1e-9:
        return None
    if loop.shape[0] > _MOST_DENSE_STATES:
        return _growth(loop)
    radius = 1 - stability_margin(plant.model, gains)
    return radius if radius >= 1 - 1e-12 else None


def closed_loop(plant: LinearPlant, gains: Sequence[Floats]) -> sparse.csr_array:
    problem = problem_of(plant.model)
    return sparse.csr_array(problem.A + problem.B @ problem.gain(problem.entries(gains)))


def radius_bound(loop: sparse.csr_array) -> float:
    return float(abs(loop).sum(axis=1).max())


def _growth(loop: sparse.csr_array) -> float | None:
    """The growth per step of a disturbance that grows beyond all doubt within a bounded effort."""
    state, growths = np.random.default_rng(0).standard_normal(loop.shape[0]), [0.0]
    for _ in range(min(5_000, 200_000_000 // loop.nnz)):
        state = loop @ state
        size = np.abs(state).max()
        if size == 0 or growths[-1] < -20:
            break
        state /= size
        growths.append(growths[-1] + np.log10(size))
        # The first half is left out, since mixed units alone make a state jump at first.
        half = len(growths) // 2
        if len(growths) > 20 and growths[-1] - growths[half] > 10:
            return float(10 ** ((growths[-1] - growths[half]) / (len(growths) - 1 - half)))
    return None
