"""Messages of limited precision, as `[faults]` asks for them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from marl.core.learner import Learner
from marl.core.team import Block
from marl.sim.faults import Faults
from plant_adapters.interface import Floats

# Engines differ in their last digits, and sums such as ⅓ + ⅓ + ⅓ or ¼ + ⅛ fall right on a whole
# number or a tie. These margins put such a number on the same side in every engine.
_WHOLE_WITHIN = 1e-12  # of its size
_ROUNDS_UP_FROM = 0.5 - 1e-6


def quantiser(faults: Faults) -> Callable[[Floats], None] | None:
    """What rounds a payload in place, or None if messages are exact."""
    is_exact = faults.message_bits is None and faults.message_step is None
    return None if is_exact else partial(_quantise, faults)


def with_quantiser(learner: Learner[Any], faults: Faults) -> Learner[Any]:
    """`learner` for an actor, whose messages are rounded as they are written."""
    if (quantise := quantiser(faults)) is None:
        return learner

    def emit(block: Block, state: Any, tick: int, payload: Floats) -> None:
        learner.emit(block, state, tick, payload)
        quantise(payload)

    return replace(learner, emit=emit)


def _quantise(faults: Faults, payload: Floats) -> None:
    """Whole numbers are ticks, counts and ids, and pass as they are."""
    size = np.abs(payload)
    spacing = np.full(payload.shape, faults.message_step or 0.0)
    if faults.message_bits:
        spacing = np.maximum(spacing, np.ldexp(1.0, np.frexp(size)[1] - faults.message_bits))
    with np.errstate(all="ignore"):  # a run that diverges is told so elsewhere
        rounded = np.floor(size / spacing + (1 - _ROUNDS_UP_FROM)) * spacing
        is_real = np.abs(size - np.rint(size)) > _WHOLE_WITHIN * size
    np.copyto(payload, np.copysign(rounded, payload), where=is_real & np.isfinite(rounded))
