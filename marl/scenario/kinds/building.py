"""`kind = "building"`: rooms that exchange heat through walls, each heated or cooled in kW."""

import math
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from marl.scenario.fields import (
    MAX_AGENTS,
    MAX_STEPS,
    Index,
    Name,
    NonNegative,
    Numbers,
    Positive,
    Real,
)
from marl.scenario.kinds import Context, PlantKind, Table
from plant_adapters.interface import Floats

# SciPy loads when a plant is built: an agent on a site reads the scenario and builds none.
if TYPE_CHECKING:
    from plant_adapters.linear.building import Rooms
    from plant_adapters.linear.plant import LinearPlant

_MAX_CHANGED_ZONES = 20_000_000

Count = Annotated[int, Field(ge=1, le=MAX_AGENTS)]


class RoomKeys(PlantKind):
    """The floor plan and the fabric of a building."""

    zones: Count | None = Field(None, description="How many rooms. Give walls too.")
    walls: list[tuple[Index, Index]] | None = Field(None, description="Pairs of rooms that touch.")
    grid: list[Count] | None = Field(
        None, min_length=1, max_length=8, description="Rooms along each axis, numbered row-major."
    )
    names: list[Name] | None = Field(None, description="By default zone-0, zone-1 and so on.")
    dt_s: Positive = Field(60.0, description="Seconds per step.")
    target_c: Numbers = Field(22.0, description="Wanted temperature.")
    capacity_kj_per_k: Numbers = Field(200.0, description="Heat capacity of a room.")
    envelope_k_per_kw: Numbers = Field(1.0, description="Resistance from a room to outdoors.")
    wall_k_per_kw: Positive = Field(1.0, description="Resistance between two rooms.")
    heat_gain_kw: Numbers = Field(0.0, description="From people, equipment and sun.")
    noise: NonNegative = Field(0.0, description="Strength of random heat gains, in kW·√s.")

    def count(self) -> int:
        """The number of rooms."""
        if self.grid is None:
            if self.zones is None:
                raise ValueError("zones: is missing; give zones and walls, or grid")
            return self.zones
        n = math.prod(self.grid)
        if n > MAX_AGENTS:
            raise ValueError(f"grid: makes {n:,} zones, and the limit is {MAX_AGENTS:,}")
        if self.walls is not None or self.zones not in (None, n):
            raise ValueError("grid: give either grid, or zones and walls")
        return n

    def per_zone(self, key: str, *, positive: bool = False) -> Floats:
        """The (n,) values of a key that takes one number or one per zone."""
        from plant_adapters import arrays

        values = arrays.vector(key, getattr(self, key), self.count(), "zone")
        if positive and values.min() < 1e-30:
            raise ValueError(f"{key}: must be above 0, not {values.min():g}")
        return values

    def zone_names(self) -> list[str]:
        n = self.count()
        if self.names is not None and len(self.names) != n:
            raise ValueError(f"names: needs one per zone ({n}), but has {len(self.names)}")
        return self.names or [f"zone-{i}" for i in range(n)]

    def rooms(self) -> "Rooms":
        from plant_adapters.linear.building import Rooms, grid_walls

        return Rooms(
            capacity_kj_per_k=self.per_zone("capacity_kj_per_k", positive=True),
            envelope_k_per_kw=self.per_zone("envelope_k_per_kw", positive=True),
            heat_gain_kw=self.per_zone("heat_gain_kw"),
            walls=grid_walls(self.grid) if self.grid else self._listed_walls(),
            dt_s=self.dt_s,
            wall_k_per_kw=self.wall_k_per_kw,
            noise=self.noise,
        )

    def _listed_walls(self) -> list[tuple[int, int]]:
        n = self.count()
        if self.walls is None and n > 1:
            raise ValueError("walls: is missing; write walls = [] if no rooms touch")
        seen: set[tuple[int, int]] = set()
        for k, (i, j) in enumerate(self.walls or ()):
            if max(i, j) >= n:
                raise ValueError(
                    f"walls[{k}]: there is no zone {max(i, j)}; they run from 0 to {n - 1}"
                )
            if i == j:
                raise ValueError(f"walls[{k}]: joins zone {i} to itself")
            if (i, j) in seen or (j, i) in seen:
                raise ValueError(f"walls[{k}]: zones {i} and {j} already share a wall")
            seen.add((i, j))
        return self.walls or []


class OutdoorChange(Table):
    """From `step` on, the outdoor temperature is `outdoor_c`."""

    step: int = Field(ge=1, le=MAX_STEPS)
    outdoor_c: Real


class Building(RoomKeys):
    """One agent per room, which sees its own temperature and starts with gain and bias 0."""

    signals: ClassVar[tuple[str, ...]] = ("outdoor_c",)

    outdoor_c: Real = Field(30.0, description="Rooms start at this temperature too.")
    change: list[OutdoorChange] = Field([], max_length=1000, description="Later outdoor levels.")
    daily_swing_k: NonNegative = Field(0.0, description="Amplitude of a daily outdoor sine.")
    random_swing_k: NonNegative = Field(0.0, description="Deviation of a random outdoor drift.")
    random_swing_s: Positive = Field(6 * 3600.0, description="How long that drift lasts.")
    effort_weight: NonNegative = Field(0.01, description="Cost of 1 kW², where 1 K² costs 1.")
    low_kw: Numbers = Field(None, description="Lowest input. Cooling is negative.")
    high_kw: Numbers = Field(None, description="Highest input.")

    def build(self, context: Context) -> "LinearPlant":
        from plant_adapters import arrays
        from plant_adapters.linear.building import Outdoor, building_plant

        levels = {change.step: change.outdoor_c for change in self.change}
        if len(levels) < len(self.change):
            raise ValueError("change: two changes fall on the same step")
        if len(levels) * self.count() > _MAX_CHANGED_ZONES:
            raise ValueError(f"change: changes times zones is limited to {_MAX_CHANGED_ZONES:,}")
        low, high = arrays.limits(
            "low_kw", self.low_kw, "high_kw", self.high_kw, self.count(), "zone"
        )
        return building_plant(
            self.rooms(),
            Outdoor(
                self.outdoor_c, levels, self.daily_swing_k, self.random_swing_k, self.random_swing_s
            ),
            self.per_zone("target_c"),
            self.effort_weight,
            names=self.zone_names(),
            low_kw=low,
            high_kw=high,
            measures_outdoor="outdoor_c" in context.feedforward,
        )
