"""Whole-array steps for kernels, which come out the same to the last bit in NumPy and compiled."""

import numpy as np

from marl.core.kernel import kernel
from plant_adapters.interface import Floats

LARGEST_SAMPLE = 1e140  # of which sums of squares stay finite


@kernel
def copy(source: Floats, target: Floats) -> None:
    """`target[:] = source`, which numba takes seconds longer to compile in that form."""
    np.positive(source, target)


@kernel
def total(values: Floats) -> float:
    """The sum from left to right. NumPy's `sum` adds in pairs, and numba's does not."""
    return float(values.cumsum()[-1])


@kernel
def running(mean: float, sample: float, count: int, rate: float) -> float:
    """`mean` after sample number `count`: exact over the first samples, then fading at `rate`."""
    return mean + max(rate, 1.0 / count) * (sample - mean)
