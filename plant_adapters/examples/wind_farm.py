"""A wind farm under the Park wake model. Each turbine sets its axial induction factor a.

With rotor radius R, a wake has radius R + k·d at a distance d downwind, and

    V_i = V · (1 − 2 · sqrt(Σ_j (a_j · (R / (R + k·d_ij))² · overlap_ij)²))
    P_i = ½ · ρ · πR² · 4·a_i·(1 − a_i)² · V_i³

where overlap_ij is the share of rotor i that lies in the wake of j.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from plant_adapters.examples.static_objective import ObjectivePlant
from plant_adapters.files.tables import read_table
from plant_adapters.interface import Floats, ZoneSpec

GREEDY_INDUCTION = 1 / 3  # Betz's optimum for a turbine alone
MAX_INDUCTION = 0.5  # where the wake stands still, and momentum theory ends
AIR_KG_PER_M3 = 1.225
_NEAREST_TRIED = 16


class WindFarm(ObjectivePlant):
    """Turbines at `positions_m` (N, 2), east and north. A turbine's cost is minus its power in MW.

    `wind_from_deg` is a compass bearing, so 270 blows towards the east. `noise` is the deviation of
    a power reading, as a share of what one turbine alone can make.
    """

    def __init__(
        self,
        positions_m: Floats,
        *,
        names: Sequence[str] | None = None,
        rotor_diameter_m: float = 80.0,
        wake_decay: float = 0.04,
        wind_m_per_s: float = 8.0,
        wind_from_deg: float = 270.0,
        noise: float = 0.0,
    ) -> None:
        from scipy import sparse  # not for an agent on a site, which builds no farm

        names = names or [f"turbine-{i}" for i in range(len(positions_m))]
        offsets = positions_m[:, None] - positions_m[None]
        distances = np.hypot(offsets[..., 0], offsets[..., 1])
        for i, j in np.argwhere(np.triu(distances < rotor_diameter_m, 1))[:1]:
            raise ValueError(
                f"{names[i]!r} and {names[j]!r} stand {distances[i, j]:.3g} m apart, so rotors of"
                f" {rotor_diameter_m:g} m would touch; positions are in metres"
            )
        radius = rotor_diameter_m / 2
        self._wakes = sparse.csr_array(_shading(offsets, radius, wake_decay, wind_from_deg) ** 2)
        self._wind_mw = wind_power_mw(rotor_diameter_m, wind_m_per_s)
        zones = [
            ZoneSpec.of(name, (), ["induction"], bias=GREEDY_INDUCTION, low=0, high=MAX_INDUCTION)
            for name in names
        ]
        noise_mw = noise * self._wind_mw * _power_coefficient(np.array(GREEDY_INDUCTION))
        super().__init__(lambda a: -self.power_mw(a), zones, _neighbours(distances), noise_mw)

    def power_mw(self, induction: Floats) -> Floats:
        """Each turbine's power (N,) at these induction factors (N,)."""
        return self._wind_mw * _power_coefficient(induction) * self._speeds(induction) ** 3

    @cached_property
    def best_power_mw(self) -> float:
        """The farm's highest power, by a gradient method that knows the model."""
        from scipy.optimize import minimize

        n = len(self.zones)
        best = minimize(
            self._loss_and_gradient,
            np.full(n, GREEDY_INDUCTION / 2),
            jac=True,
            method="L-BFGS-B",
            bounds=[(0.0, GREEDY_INDUCTION)] * n,
            options={"ftol": 1e-14, "gtol": 1e-9},
        )
        return float(self.power_mw(best.x).sum())

    def _speeds(self, induction: Floats) -> Floats:
        """The wind (N,) at each rotor, as a share of the free stream."""
        squares = np.asarray(self._wakes @ induction**2, np.float64)
        speeds: Floats = np.maximum(1 - 2 * np.sqrt(squares), 0.0)
        return speeds

    def _loss_and_gradient(self, a: Floats) -> tuple[float, Floats]:
        speeds, coefficients = self._speeds(a), _power_coefficient(a)
        own = 4 * (1 - a) * (1 - 3 * a) * speeds**3
        downwind = self._wakes.T @ (12 * coefficients * speeds**2 / np.maximum(1 - speeds, 1e-12))
        return -float(coefficients @ speeds**3), a * downwind - own


def wind_power_mw(rotor_diameter_m: float, wind_m_per_s: float) -> float:
    """The power of the free wind through one rotor."""
    return AIR_KG_PER_M3 * math.pi * rotor_diameter_m**2 / 8 * wind_m_per_s**3 / 1e6


def grid_layout(rows: int, per_row: int, spacing_m: float, row_spacing_m: float) -> Floats:
    """Positions (rows · per_row, 2), row by row. Each row runs from west to east."""
    row, place = np.divmod(np.arange(rows * per_row), per_row)
    return np.column_stack([place * spacing_m, row * row_spacing_m])


def read_layout(path: Path) -> tuple[Floats, list[str] | None]:
    """Positions (N, 2) in metres, and names if there are any, from a table with a header."""
    columns = {
        "x": ["x_m", "east", "easting", "east_m", "easting_m", "utm_x", "layout_x"],
        "y": ["y_m", "north", "northing", "north_m", "northing_m", "utm_y", "layout_y"],
        "name": ["id", "label", "turbine", "turbine_id", "turbine_name", "wtg"],
    }
    table = read_table(path, columns=columns, required=["x", "y"])
    positions = np.array([[table.number(row, "x"), table.number(row, "y")] for row in table.rows])
    if "name" not in table.columns:
        return positions, None
    return positions, [
        table.text(row, "name") or f"turbine-{i}" for i, row in enumerate(table.rows)
    ]


def _power_coefficient(induction: Floats) -> Floats:
    return 4 * induction * (1 - induction) ** 2


def _shading(offsets: Floats, radius: float, decay: float, wind_from_deg: float) -> Floats:
    """(N, N): the share of the deficit right behind turbine j that turbine i feels."""
    sin, cos = math.sin(math.radians(wind_from_deg)), math.cos(math.radians(wind_from_deg))
    along, across = offsets @ [-sin, -cos], np.abs(offsets @ [cos, -sin])
    wake = radius + decay * along
    hit = (along > 1e-6) & (across < wake + radius)
    shading = np.zeros(along.shape)
    shading[hit] = _overlap(radius, wake[hit], across[hit]) / (math.pi * wake[hit] ** 2)
    return shading


def _overlap(rotor: float, wake: Floats, apart: Floats) -> Floats:
    """The area that a rotor's disc shares with a wake's, as the sum of two circular segments."""

    def segment(own: Floats | float, other: Floats | float) -> Floats:
        angle = np.arccos(np.clip((apart**2 + own**2 - other**2) / (2 * apart * own), -1, 1))
        area: Floats = own**2 * (angle - np.sin(2 * angle) / 2)
        return area

    inside = apart <= wake - rotor
    apart = np.where(inside, wake, apart)
    return np.where(inside, math.pi * rotor**2, segment(rotor, wake) + segment(wake, rotor))


def _neighbours(distances: Floats) -> list[tuple[int, int]]:
    """Pairs with no third turbine nearer to both: a sparse graph that is always connected."""
    blocked = np.zeros(distances.shape, np.bool_)
    for i, row in enumerate(distances):
        near = np.argsort(row)[:_NEAREST_TRIED]
        blocked[i] = np.maximum(row[near, None], distances[near]).min(axis=0) < row * (1 - 1e-9)
    return [(int(i), int(j)) for i, j in np.argwhere(np.triu(~(blocked | blocked.T), 1))]
