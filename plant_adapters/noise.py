"""Process noise that depends on the seed and the step alone, whoever draws it and in what order."""

import numpy as np

from plant_adapters.interface import Floats

_CHUNK_BYTES = 2**19  # stays in a core's cache, and hides the cost of seeding a generator
_CHUNK_STEPS = 4096


def chunk_steps(width: int) -> int:
    """How many steps a chunk holds, at `width` draws a step."""
    return min(_CHUNK_STEPS, max(1, _CHUNK_BYTES // (8 * max(width, 1))))


def noise_chunk(seed: int, chunk: int, width: int, out: Floats | None = None) -> Floats:
    """Standard normal draws (`chunk_steps`, width), from step `chunk * chunk_steps` on."""
    generator = np.random.Generator(np.random.SFC64([chunk, seed]))
    return generator.standard_normal((chunk_steps(width), width), out=out)
