"""What a building shows, and what a simulated one offers. A building knows no cost and no limit."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from plant_adapters.interface import Floats


class Measurements(NamedTuple):
    """n zones between two steps. Each field is (n,), and NaN where it cannot be had."""

    temperature_c: Floats
    occupied: Floats  # 1 or 0
    outdoor_c: Floats
    effort: Floats  # over the step just ended: per cent of demand, or kW
    load_kw: Floats  # heat added or removed over that step, which is not the energy that it took
    # The setpoints as found, for the step to come. One that the zone lacks is +inf or −inf.
    cooling_c: Floats
    heating_c: Floats


class Building(Protocol):
    """Simulated zones under their own thermostats. It may also be `Resumable`."""

    names: Sequence[str]
    edges: Sequence[tuple[int, int]]  # zones that touch
    dt_s: float
    settle_steps: int  # until a zone has followed a change of setpoint
    steps: int  # since the start
    ended: bool  # its period is over, and it must be started again
    now: Measurements

    def start(self, seed: int) -> None: ...

    def advance(self, cooling_c: Floats, heating_c: Floats) -> None:
        """Run one step on these setpoints (n,)."""

    def close(self) -> None: ...
