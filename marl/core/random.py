"""Keyed randomness: a draw depends on its key and counter alone, never on what ran before.

The mixer is SplitMix64's finaliser cut to 63 bits, on which Python's integers and numba's
wrapping int64 agree.
"""

import math
import zlib

from marl.core.kernel import kernel

_MASK = 2**63 - 1


def purpose(name: str) -> int:
    """A number for one use of randomness, so that two uses never share draws."""
    return zlib.crc32(name.encode())


@kernel
def fold(key: int, value: int) -> int:
    """Derive a 63-bit key from `key` and a non-negative `value`."""
    x = (int(key) ^ (int(value) * 0x1E3779B97F4A7C15) ^ 0x2545F4914F6CDD1D) & _MASK
    x = ((x ^ (x >> 30)) * 0x3F58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x14D049BB133111EB) & _MASK
    return x ^ (x >> 31)


@kernel
def stream(seed: int, use: int, owner: int, tick: int) -> int:
    """The key of one agent's or link's draws for one `purpose` at one tick or episode."""
    return fold(fold(fold(fold(0, seed), use), owner), tick)


@kernel
def uniform(key: int, index: int) -> float:
    """Draw number `index` of a stream, uniform on the open interval (0, 1)."""
    return ((fold(key, index) >> 11) + 0.5) * 2.0**-52


@kernel
def sign(key: int, index: int) -> float:
    """Draw number `index` of a stream, −1 or +1."""
    return 1.0 if uniform(key, index) < 0.5 else -1.0


@kernel
def normal(key: int, index: int) -> float:
    """Draw number `index` of a stream, standard normal by the Box–Muller transform."""
    pair = fold(key, index)
    return math.sqrt(-2.0 * math.log(uniform(pair, 0))) * math.cos(math.tau * uniform(pair, 1))
