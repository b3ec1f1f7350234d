"""Process noise that depends on the seed and the step alone, whoever draws it and in what order.

Steps come in chunks. A chunk's generator gives `width` standard normal draws for each of its steps.
"""

import numpy as np

from plant_adapters.interface import Floats

# Large enough to hide the cost of seeding a generator, small enough to draw for a short run.
_CHUNK_BYTES = 2**22
_CHUNK_STEPS = 2**15


def chunk_steps(width: int) -> int:
    """How many steps a chunk holds, at `width` draws a step."""
    return min(_CHUNK_STEPS, max(1, _CHUNK_BYTES // (8 * max(width, 1))))


def noise_generator(seed: int, chunk: int) -> np.random.Generator:
    """The source of the draws from step `chunk * chunk_steps` on."""
    return np.random.Generator(np.random.SFC64([chunk, seed]))


def noise_chunk(seed: int, chunk: int, width: int) -> Floats:
    """All of a chunk's draws (`chunk_steps`, width)."""
    return noise_generator(seed, chunk).standard_normal((chunk_steps(width), width))
