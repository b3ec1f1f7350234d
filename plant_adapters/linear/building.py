"""A building as a network of thermal resistances and capacities, with one agent per room.

x_i' = x_i + dt/C_i · ((outdoor − x_i)/R_i + Σ_j (x_j − x_i)/R_wall + u_i + gain_i)
           + noise · √dt/C_i · w_i
c_i  = (x_i − target_i)² + effort_weight · u_i²
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from plant_adapters.interface import Floats, ZoneSpec
from plant_adapters.linear.model import LinearModel, LinearZone
from plant_adapters.linear.plant import LinearPlant
from plant_adapters.units import DAY_S

# A pure sine has no stationary covariance. One that loses this share of its power each step, and
# is topped up by noise, has that of the sine, and strays by about 1% in 10,000 steps.
_DAILY_FADE = 2e-8


def grid_walls(shape: Sequence[int]) -> list[tuple[int, int]]:
    """The walls between axis neighbours in a grid of rooms, numbered row-major."""
    rooms = np.arange(math.prod(shape)).reshape(shape)
    walls: list[tuple[int, int]] = []
    for axis in range(len(shape)):
        along = np.moveaxis(rooms, axis, 0)
        walls += zip(along[:-1].ravel().tolist(), along[1:].ravel().tolist(), strict=True)
    return sorted(walls)


@dataclass(frozen=True, eq=False)
class Rooms:
    """n rooms, as x' = transition x + rise_k_per_kw · (outdoor/R + u + gain) + noise_k · w."""

    walls: Sequence[tuple[int, int]]
    dt_s: float
    capacity_kj_per_k: Floats  # (n,)
    envelope_k_per_kw: Floats  # (n,)
    wall_k_per_kw: float
    heat_gain_kw: Floats  # (n,)
    noise: float  # kW·√s

    @property
    def rise_k_per_kw(self) -> Floats:
        """How far a kilowatt warms each room in one step (n,)."""
        return self.dt_s / self.capacity_kj_per_k

    @property
    def noise_k(self) -> Floats:
        """The standard deviation of each room's disturbance in one step (n,)."""
        return self.noise * math.sqrt(self.dt_s) / self.capacity_kj_per_k

    def conductance(self) -> sparse.csr_array:
        """G (n, n) in kW/K: the rooms lose G x through their walls and envelope."""
        n = len(self.capacity_kj_per_k)
        i, j = np.array(self.walls, np.int64).reshape(-1, 2).T
        shared = sparse.csr_array((np.full(len(i), 1 / self.wall_k_per_kw), (i, j)), shape=(n, n))
        shared = shared + shared.T
        own = sparse.diags_array(shared.sum(axis=1) + 1 / self.envelope_k_per_kw)
        return sparse.csr_array(own - shared)

    def transition(self) -> sparse.csr_array:
        """A (n, n), or `ValueError` if a step is so long that temperatures swing ever wider."""
        conductance = self.conductance()
        # Gershgorin's bound clears nearly every building without an eigenvalue.
        if np.max(self.rise_k_per_kw * abs(conductance).sum(axis=1)) >= 2:
            root = sparse.diags_array(self.capacity_kj_per_k**-0.5)
            longest_s = 2 / _largest_eigenvalue(root @ conductance @ root)
            if self.dt_s >= longest_s * (1 - 1e-9):
                raise ValueError(
                    f"dt_s: {self.dt_s:g} s is too long for these rooms: the model is unstable"
                    f" from {longest_s:.4g} s on; shorten the step, to about half of that"
                )
        loss = sparse.diags_array(self.rise_k_per_kw) @ conductance
        return sparse.csr_array(sparse.eye_array(loss.shape[0]) - loss)


def _largest_eigenvalue(symmetric: sparse.csr_array) -> float:
    n = symmetric.shape[0]
    if n <= 300:
        return float(np.linalg.eigvalsh(symmetric.toarray())[-1])
    from scipy.sparse.linalg import eigsh

    start = np.random.default_rng(0).standard_normal(n)
    return float(eigsh(symmetric, 1, which="LA", v0=start, tol=1e-4, return_eigenvectors=False)[0])


@dataclass(frozen=True)
class Outdoor:
    """The outdoor temperature: a level that may jump, plus a daily sine, plus a random drift."""

    level_c: float
    changes_c: Mapping[int, float] = field(default_factory=dict)  # the level from a step on
    daily_swing_k: float = 0.0  # amplitude; the sine starts at zero and rises
    random_swing_k: float = 0.0  # standard deviation
    random_swing_s: float = 6 * 3600.0  # correlation time

    def swings(self, dt_s: float) -> tuple[Floats, Floats, Floats, Floats]:
        """G, F, s0 and c of s' = G s + F w, where c · s is the distance from the level."""
        keep, turn = math.exp(-dt_s / self.random_swing_s), math.tau * dt_s / DAY_S
        cos, sin = math.sqrt(1 - _DAILY_FADE) * np.array([math.cos(turn), math.sin(turn)])
        top_up = self.daily_swing_k * math.sqrt(_DAILY_FADE / 2)
        dynamics = np.array([[keep, 0, 0], [0, cos, sin], [0, -sin, cos]])
        noise = np.diag([self.random_swing_k * math.sqrt(1 - keep**2), top_up, top_up])
        used = np.array([self.random_swing_k, self.daily_swing_k, self.daily_swing_k]) > 0
        start, seen = np.array([0, 0, self.daily_swing_k]), np.array([1.0, 1.0, 0.0])
        return dynamics[used][:, used], noise[used][:, used], start[used], seen[used]


def building_plant(
    rooms: Rooms,
    outdoor: Outdoor,
    target_c: ArrayLike,
    effort_weight: float,
    *,
    names: Sequence[str] | None = None,
    low_kw: ArrayLike = -np.inf,
    high_kw: ArrayLike = np.inf,
    measures_outdoor: bool = False,
) -> LinearPlant:
    """The plant in which each agent sees its room's temperature and heats or cools it, in kW."""
    n = len(rooms.capacity_kj_per_k)
    target, low, high = (np.full(n, value, np.float64) for value in (target_c, low_kw, high_kw))
    model = _indoor_model(rooms, outdoor.level_c, target, effort_weight)
    warming = rooms.rise_k_per_kw / rooms.envelope_k_per_kw  # per kelvin outdoors
    lead = 0
    if measures_outdoor or outdoor.daily_swing_k or outdoor.random_swing_k:
        model = _with_outdoor_state(model, outdoor, warming, rooms.dt_s, measures_outdoor)
        # The level now feeds the outdoor state, and so must change one step sooner.
        warming, lead = np.eye(1, len(model.x0), n)[0], 1
    changes = {
        step - lead: model.offset + warming * (level_c - outdoor.level_c)
        for step, level_c in outdoor.changes_c.items()
    }
    p = 1 + measures_outdoor
    zones = [
        ZoneSpec.of(
            names[i] if names else f"zone-{i}",
            ("temperature_c", "outdoor_c")[:p],
            ("heat_kw",),
            target=(target[i], np.nan)[:p],
            exogenous=(False, True)[:p],
            low=low[i],
            high=high[i],
        )
        for i in range(n)
    ]
    return LinearPlant(model, zones, rooms.walls, rooms.dt_s, changes, metered=True)


def _indoor_model(rooms: Rooms, outdoor_c: float, target: Floats, effort: float) -> LinearModel:
    comfort_weight, effort_weight = np.ones((1, 1)), np.full((1, 1), effort)
    return LinearModel(
        A=rooms.transition(),
        B=sparse.diags_array(rooms.rise_k_per_kw, format="csr"),
        offset=rooms.rise_k_per_kw * (outdoor_c / rooms.envelope_k_per_kw + rooms.heat_gain_kw),
        noise_factor=sparse.diags_array(rooms.noise_k, format="csr"),
        target=target,
        x0=np.full(len(target), outdoor_c, np.float64),
        zones=tuple(
            LinearZone(own, own, own, own, comfort_weight, effort_weight)
            for own in np.arange(len(target))[:, None]
        ),
    )


def _with_outdoor_state(
    model: LinearModel, outdoor: Outdoor, warming: Floats, dt_s: float, observed: bool
) -> LinearModel:
    """`model` with the outdoor temperature as a state after the rooms', and then its swings."""
    n = len(warming)
    dynamics, noise, start, seen = outdoor.swings(dt_s)
    extra = 1 + len(start)
    lift = np.vstack([seen, np.eye(len(start))])
    felt = sparse.csr_array(np.outer(warming, np.eye(1, extra)))
    weather = sparse.csr_array(np.hstack([np.zeros((extra, 1)), lift @ dynamics]))
    level = outdoor.level_c * np.eye(1, extra)[0]
    zones = model.zones
    if observed:
        zones = tuple(replace(zone, observes=np.append(zone.observes, n)) for zone in zones)
    return LinearModel(
        A=sparse.block_array([[model.A, felt], [None, weather]], format="csr"),
        B=sparse.vstack([model.B, sparse.csr_array((extra, n))], format="csr"),
        offset=np.concatenate([model.offset - warming * outdoor.level_c, level]),
        noise_factor=sparse.block_diag([model.noise_factor, lift @ noise], format="csr"),
        target=np.concatenate([model.target, np.zeros(extra)]),
        x0=np.concatenate([model.x0, level + lift @ start]),
        zones=zones,
    )
