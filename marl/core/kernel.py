"""The mark on functions that run both as plain Python and compiled.

Actors call a kernel as it stands, and the batch engine has numba compile that same function, so
nothing here imports numba. A kernel keeps to what numba compiles: numbers, arrays, named tuples
of those, loops and other kernels.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., object])

# Each kernel, and the function that is compiled for it.
KERNELS: dict[Callable[..., object], Callable[..., object]] = {}


def kernel(function: F) -> F:
    """List `function` for the batch engine to compile, and return it unchanged."""
    return compiled_as(function)(function)


def compiled_as(twin: Callable[..., object]) -> Callable[[F], F]:
    """The mark on a kernel for which `twin` is compiled, which must give the same numbers."""

    def mark(function: F) -> F:
        KERNELS[function] = twin
        return function

    return mark


@compiled_as(lambda array: range(len(array)))
def rows(array: Any) -> Iterable[Any]:
    """Indices that cover `array`: one at a time when compiled, and all at once for NumPy."""
    return (slice(None),)


@compiled_as(lambda condition, yes, no: yes if condition else no)
def where(condition: Any, yes: Any, no: Any) -> Any:
    """`np.where` within a loop over `rows`."""
    return np.where(condition, yes, no)
