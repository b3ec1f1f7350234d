"""`kind = "wind-farm"`: turbines in each other's wakes, each setting its induction factor."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from marl.learners.static import MAX_INPUTS
from marl.scenario.fields import StoredMatrix
from marl.scenario.kinds import Context
from marl.scenario.kinds.objective import StaticKind
from plant_adapters.examples.wind_farm import WindFarm, grid_layout, read_layout, wind_power_mw
from plant_adapters.interface import Floats

if TYPE_CHECKING:
    from marl.sim.job import Snapshot

# Tuned on the built-in farm without loss, with power in units of the free wind's.
_ZFO_STEP_SIZE, _ZFO_RADIUS = 0.08, 0.015
_GRID_KEYS = ("rows", "turbines_per_row", "spacing_m", "row_spacing_m")


class Farm(StaticKind):
    """One agent per turbine, which sees its own power and starts at an induction factor of 1/3."""

    layout: StoredMatrix = Field(
        None, description="[east, north] in metres per turbine, or a table with columns x and y."
    )
    rows: int = Field(8, ge=1, description="Without a layout: rows, each from west to east.")
    turbines_per_row: int = Field(10, ge=1)
    spacing_m: float = Field(560.0, gt=0, le=1e6, description="Between the turbines of a row.")
    row_spacing_m: float | None = Field(None, gt=0, le=1e6, description="By default spacing_m.")
    rotor_diameter_m: float = Field(80.0, ge=0.01, le=1000)
    wake_decay: float = Field(0.04, ge=0, le=1, description="k: a wake's radius grows by k·d.")
    wind_m_per_s: float = Field(8.0, ge=0.01, le=100)
    wind_from_deg: float = Field(270.0, description="Compass bearing: 270 is a wind from the west.")
    noise: float = Field(
        0.0, ge=0, le=100, description="Deviation of a reading, over a lone turbine's power."
    )

    def build(self, context: Context) -> WindFarm:
        key = "spacing_m" if self.layout is None else "layout"
        positions, names = self._grid() if self.layout is None else self._listed(context)
        physics = self.model_dump(exclude={"layout", *_GRID_KEYS})
        try:
            return WindFarm(positions, names=names, **physics)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from error

    def learner_defaults(self, method: str) -> Mapping[str, Any]:
        if method != "zfo":
            return {}
        step_size = _ZFO_STEP_SIZE / wind_power_mw(self.rotor_diameter_m, self.wind_m_per_s)
        return {"step_size": step_size, "radius": _ZFO_RADIUS}

    def best_cost(self, plant: WindFarm, asked: bool) -> float:
        return -plant.best_power_mw

    def figures(self, plant: WindFarm, snapshot: "Snapshot") -> Mapping[str, float]:
        greedy = -float(plant.costs(np.concatenate([zone.bias for zone in plant.zones])).sum())
        learned = -float(plant.costs(snapshot.bias[:, 0]).sum())
        return {
            "megawatts": learned,
            "share_of_best_power": learned / plant.best_power_mw,
            "share_of_best_power_if_greedy": greedy / plant.best_power_mw,
        }

    def _grid(self) -> tuple[Floats, None]:
        _check_count("rows", self.rows * self.turbines_per_row)
        across_m = self.row_spacing_m or self.spacing_m
        return grid_layout(self.rows, self.turbines_per_row, self.spacing_m, across_m), None

    def _listed(self, context: Context) -> tuple[Floats, list[str] | None]:
        from plant_adapters import arrays

        fields = type(self).model_fields
        for key in _GRID_KEYS:
            if getattr(self, key) != fields[key].default:
                raise ValueError(f"{key}: describes a grid, so it cannot go with a layout")
        if isinstance(self.layout, str | PathLike):
            try:
                positions, names = read_layout(context.folder / self.layout)
            except ValueError as error:
                raise ValueError(f"layout: {error}") from error
        else:
            positions, names = arrays.numbers("layout", self.layout), None
        if positions.ndim != 2 or positions.shape[1] != 2 or not len(positions):
            raise ValueError("layout: needs an [east, north] pair for each of one or more turbines")
        _check_count("layout", len(positions))
        return positions, names


def _check_count(key: str, turbines: int) -> None:
    if turbines > MAX_INPUTS:
        raise ValueError(f"{key}: makes {turbines:,} turbines, and the limit is {MAX_INPUTS:,}")
