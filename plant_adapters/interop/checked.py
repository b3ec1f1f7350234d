"""A user's simulator, held to the shapes that the engines rely on."""

import numpy as np

from plant_adapters.interface import Floats, PlantError, Readings, Simulator


class CheckedSimulator:
    """Passes everything on, but readings of a wrong shape raise `PlantError` and are not spread."""

    def __init__(self, inner: Simulator) -> None:
        self.zones, self.edges, self.close = inner.zones, inner.edges, inner.close
        self.dt_s = None if inner.dt_s is None else float(inner.dt_s)
        self._inner = inner
        for optional in ("save", "restore", "reset_every", "meters"):
            if hasattr(inner, optional):
                setattr(self, optional, getattr(inner, optional))

    def start(self, seed: int) -> Readings:
        self._blank = Readings.blank(self.zones)
        return self._checked("start", self._inner.start(seed))

    def step(self, inputs: Floats) -> Readings:
        # A copy, because plants keep or clip their inputs in place, and engines reuse theirs.
        return self._checked("step", self._inner.step(inputs.copy()))

    def _checked(self, method: str, readings: Readings) -> Readings:
        if not isinstance(readings, tuple) or len(readings) not in (4, 5):
            raise PlantError(f"{method}() must return Readings, not {type(readings).__name__}")
        parts = Readings._make(
            np.array(part, blank.dtype)
            for part, blank in zip(Readings(*readings), self._blank, strict=True)
        )
        for name, part, blank in zip(Readings._fields, parts, self._blank, strict=True):
            if part.shape != blank.shape:
                raise PlantError(
                    f"{method}() returned {name} of shape {part.shape}, and must give"
                    f" {blank.shape}, with one row per zone"
                )
        return parts
