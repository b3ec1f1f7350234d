"""Keyed randomness: a draw depends on its key and counter alone, never on what ran before.

The mixer is SplitMix64's finaliser cut to 63 bits. Keys, owners and indices are whole numbers, or
int64 arrays that broadcast, which give each element the draw that it would get alone:

    normals(stream(block.seed, PROBE, block.ids[:, None], tick), np.arange(m))    (n, m)
"""

import math
import zlib
from typing import Any

import numpy as np

from marl.core.kernel import compiled_as, kernel
from plant_adapters.interface import Floats, Ints

_MASK = 2**63 - 1


def purpose(name: str) -> int:
    """A number for one use of randomness, so that two uses never share draws."""
    return zlib.crc32(name.encode())


@compiled_as(lambda x, factor: np.int64(np.uint64(x) * np.uint64(factor)) & _MASK)
def _times(x: Any, factor: int) -> Any:
    """The product's lowest 63 bits. Only unsigned products are sure to wrap around."""
    if type(x) is np.ndarray:
        return (x.astype(np.uint64) * np.uint64(factor)).astype(np.int64) & _MASK
    return int(x) * factor & _MASK


@kernel
def fold(key: int | Ints, value: int | Ints) -> Any:
    """Derive a 63-bit key from `key` and a non-negative `value`."""
    x = key ^ _times(value, 0x1E3779B97F4A7C15) ^ 0x2545F4914F6CDD1D
    x = _times(x ^ (x >> 30), 0x3F58476D1CE4E5B9)
    x = _times(x ^ (x >> 27), 0x14D049BB133111EB)
    return x ^ (x >> 31)


@kernel
def stream(seed: int, use: int, owner: int | Ints, tick: int | Ints) -> Any:
    """The key of one agent's or link's draws for one `purpose` at one tick or episode."""
    return fold(fold(fold(fold(0, seed), use), owner), tick)


@kernel
def uniform(key: int | Ints, index: int | Ints) -> Any:
    """Draw number `index` of a stream, uniform on the open interval (0, 1)."""
    return ((fold(key, index) >> 11) + 0.5) * 2.0**-52


@kernel
def sign(key: int | Ints, index: int | Ints) -> Any:
    """Draw number `index` of a stream, −1 or +1."""
    return 2.0 * (uniform(key, index) < 0.5) - 1.0


@kernel
def normal(key: int, index: int) -> float:
    """Draw number `index` of a stream, standard normal by the Box–Muller transform."""
    pair = fold(key, index)
    return math.sqrt(-2.0 * math.log(uniform(pair, 0))) * math.cos(math.tau * uniform(pair, 1))


def normals(key: int | Ints, index: int | Ints) -> Floats:
    """`normal` for arrays, up to the last bit of NumPy's logarithm and cosine."""
    pair = fold(key, index)
    return np.asarray(np.sqrt(-2 * np.log(uniform(pair, 0))) * np.cos(math.tau * uniform(pair, 1)))
