"""The mark on functions that run both as plain Python and compiled.

Actors call a kernel as it stands, and the batch engine has numba compile that same function, so
nothing here imports numba. A kernel keeps to what numba compiles: numbers, arrays, named tuples
of those, loops and other kernels.
"""

from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

KERNELS: list[Callable[..., object]] = []


def kernel(function: F) -> F:
    """List `function` for the batch engine to compile, and return it unchanged."""
    KERNELS.append(function)
    return function
