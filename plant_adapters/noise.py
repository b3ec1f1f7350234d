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


class StepDraws:
    """`width` draws for each step: standard normal, or else `uniform` between 0 and 1."""

    def __init__(self, seed: int, width: int, *, uniform: bool = False) -> None:
        self._seed, self._shape, self._uniform = seed, (chunk_steps(width), width), uniform
        self._chunk, self._draws = -1, np.empty(0)

    def at(self, step: int) -> Floats:
        chunk, row = divmod(step, self._shape[0])
        if chunk != self._chunk:
            generator = noise_generator(self._seed, chunk)
            draw = generator.random if self._uniform else generator.standard_normal
            self._chunk, self._draws = chunk, draw(self._shape)
        return np.asarray(self._draws[row])
