"""What a building shows, and what a simulated one offers. A building knows no cost and no limit."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from plant_adapters.interface import Bools, Floats

ABSENT = 100.0  # beyond every real temperature


class Measurements(NamedTuple):
    """n zones between two steps. Arrays are (n,). What cannot be had is NaN."""

    temperature_c: Floats
    occupied: Floats  # 1 or 0
    outdoor_c: Floats
    effort: Floats  # over the step just ended: per cent of demand, or kW
    load_kw: Floats  # heat added or removed over that step, which is not the energy that it took
    # The setpoints as found, for the step to come. One that the zone lacks is +inf or −inf.
    cooling_c: Floats
    heating_c: Floats
    local_time_s: float = math.nan  # as in `Readings`
    # The whole building's meters, as means over the step just ended.
    electricity_kw: float = math.nan
    gas_kw: float = math.nan
    # False for a zone that cannot tell whether people are in, and so always counts as occupied.
    senses_occupancy: Bools | bool = True


class BandObservation(NamedTuple):
    """What an agent observes under the comfort-band objective. All of it is finite."""

    temperature_c: float
    occupied: float
    found_cooling_c: float  # the schedule's; `ABSENT` above zero if it has none
    found_heating_c: float  # likewise, below zero
    comfort_low_c: float  # the band while occupied
    comfort_high_c: float
    empty_low_c: float  # how far the room may drift otherwise
    empty_high_c: float
    # Each of the rest is −`ABSENT` where it is not to be had.
    hours_to_use: float  # by the hours that the zone was told
    outdoor_c: float
    effort: float
    electricity_kw: float  # the whole building's, for the one agent that reads the meter


class Building(Protocol):
    """Simulated zones under their own thermostats. It may also be `Resumable`."""

    names: Sequence[str]
    edges: Sequence[tuple[int, int]]  # zones that touch
    dt_s: float
    effort_units: str  # as BACnet names them
    settle_steps: int  # until a zone has followed a change of setpoint
    steps: int  # since the start
    ended: bool  # its period is over, and it must be started again
    now: Measurements

    def start(self, seed: int) -> None: ...

    def advance(self, cooling_c: Floats, heating_c: Floats) -> None:
        """Run one step on these setpoints (n,)."""

    def close(self) -> None: ...
