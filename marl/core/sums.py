"""Sums and means that come out the same, to the last bit, in NumPy and compiled."""

from marl.core.kernel import kernel
from plant_adapters.interface import Floats


@kernel
def total(values: Floats) -> float:
    """The sum from left to right. NumPy's `sum` adds in pairs, and numba's does not."""
    return float(values.cumsum()[-1])


@kernel
def running(mean: float, sample: float, count: int, rate: float) -> float:
    """`mean` after sample number `count`: exact over the first samples, then fading at `rate`."""
    return mean + max(rate, 1.0 / count) * (sample - mean)
