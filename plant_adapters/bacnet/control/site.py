"""A site's zones, their points and the limits on what may be written to them."""

from dataclasses import dataclass
from typing import Literal

from plant_adapters.bacnet.names import Point
from plant_adapters.buildings.objective import OUTDOOR, Objective, Quadratic
from plant_adapters.buildings.setpoints import SetpointRules

# How a point is written: through a slot of its priority array, and only so; that way if it has
# the array, and otherwise over its present value; or over its relinquish default.
Command = Literal["priority", "overwrite", "relinquish-default"]


@dataclass(frozen=True)
class Output:
    """An analog output that is commanded directly, with limits in its own units."""

    point: Point
    low: float
    high: float
    max_change: float  # per step


@dataclass(frozen=True)
class ZoneSetup:
    """One zone. It has an output, or at least the setpoints that `rules.mode` moves."""

    name: str
    rules: SetpointRules
    objective: Objective
    temperature: Point
    effort: tuple[Point, ...] = ()  # summed
    cooling_setpoint: Point | None = None
    heating_setpoint: Point | None = None
    output: Output | None = None
    occupancy: Point | None = None
    occupied_values: tuple[float, ...] = ()  # none: 1 on a multi-state point, and else above 0
    outdoor: Point | None = None
    enable: Point | None = None
    heartbeat: Point | None = None
    units: str | None = None  # of its temperatures, whatever the device says
    command: Command = "priority"
    # The building's meters, in the one zone that reads them. Several points add up.
    electricity: tuple[Point, ...] = ()
    gas: tuple[Point, ...] = ()
    meter_units: tuple[str | None, str | None] = (None, None)  # whatever the devices say
    timezone: str | None = None  # the building's; by default, this host's

    @property
    def controls(self) -> list[Point]:
        """The setpoints, cooling first, or the output."""
        output = self.output.point if self.output else None
        return [point for point in (self.cooling_setpoint, self.heating_setpoint, output) if point]

    @property
    def needs_outdoor(self) -> bool:
        return isinstance(self.objective, Quadratic) and OUTDOOR in self.objective.feedforward

    @property
    def sensors(self) -> list[Point]:
        """What a step reads besides the controls."""
        trended = self.needs_outdoor or not isinstance(self.objective, Quadratic)
        optional = filter(None, (self.occupancy, self.outdoor if trended else None, self.enable))
        return [self.temperature, *self.effort, *optional, *self.electricity, *self.gas]


@dataclass(frozen=True)
class Safety:
    """What holds for every zone. Times are on the wall clock, except as noted."""

    write: bool = False
    priority: int = 12
    max_writes_per_day: int = 96  # for each point, in a day of building time
    resume_after_s: float = 3600.0  # of building time, once someone has changed our point
    stale_after_s: float = 6 * 3600.0  # a temperature that stands still so long has failed
    speedup: float = 1.0  # building seconds per second; above 1 for an emulator
