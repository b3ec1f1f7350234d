"""optimal-start: hold the comfort band's edges, drift while empty, and be back in time.

It serves a building's band-and-prices objective. It needs no probes and draws no random numbers.
Each zone learns when it is used (`usage`), how long it takes to come back (`recovery`), and from
the one agent that reads the meter, whether its recovery sets the building's peak (`peak`).
"""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from marl.core.learner import Learner, Method
from marl.core.policy import loaded
from marl.core.team import Block, Team
from marl.learners.optimal_start import peak, usage
from marl.learners.optimal_start.peak import DailyPeak
from marl.learners.optimal_start.zone import Zone
from plant_adapters.buildings.measurements import BandObservation
from plant_adapters.interface import Bools, Floats, Ints, Readings

_SIDES = ("cooling_offset_k", "heating_offset_k")
_POLICY = ("usage", "recovery_h_per_k", "ramp_h", "careful_h")
_DEFAULT_WEEKS = 8
_OLDEST_MESSAGE_TICKS = 12  # an hour or two, which is nothing to news of a day


class State(NamedTuple):
    zones: Zone  # whose arrays have a row for each agent
    sides: Ints  # (n, m) which side each input moves; −1 for padding
    ramps: bool  # whether the demand charge is worth spreading recoveries for
    each: list[Zone]  # views of those rows


def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    now_s = float(readings.local_time_s[0])
    offsets = np.zeros((len(inputs), 3))  # a zone that cannot be read keeps its schedule
    for a, row in enumerate(readings.observation.tolist()):
        if math.isfinite(sum(row) + now_s):
            offsets[a, :2] = state.each[a].offsets(BandObservation(*row), now_s)
    inputs[:] = np.take_along_axis(offsets, state.sides, 1).clip(block.low, block.high)


def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    """The building's latest `DailyPeak`, and on which sides the zone struggles."""
    payload[:, :-2], payload[:, -2:] = state.zones.news, state.zones.struggles()


def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    now_s = float(readings.local_time_s[0])
    by_side = np.zeros((len(state.each), 3))
    np.put_along_axis(by_side, state.sides, readings.applied, 1)
    links, starts = mail[block.link_row].tolist(), block.link_start.tolist()
    for a, row in enumerate(readings.observation.tolist()):
        zone, now, applied = state.each[a], BandObservation(*row), by_side[a].tolist()
        learning = bool(readings.valid[a]) and math.isfinite(sum(row + applied) + now_s)
        zone.counts[int(not learning)] += 1
        messages = [links[e] for e in range(starts[a], starts[a + 1]) if arrived[e]]
        if learning:
            zone.learn(now, applied, now_s)
            zone.take_care([message[-2:] for message in messages])
        heard = [DailyPeak(*message[:-2]) for message in messages]
        news = _news(zone, now, now_s, tick, heard)
        if news and learning and state.ramps:
            zone.adapt_ramps(news)


def _news(
    zone: Zone, now: BandObservation, now_s: float, tick: int, heard: list[DailyPeak]
) -> DailyPeak | None:
    """A day's peak that is new to the zone. With no meter for a month, its own effort stands in."""
    if not math.isfinite(now_s):
        return None
    in_step_s = now_s - 1  # a reading is the mean over the step that it ends
    known = DailyPeak(*zone.news.tolist())
    # A site's ticks may begin again, while the neighbours still pass on the older news.
    version = max(tick, known.version) + 1
    if 0 <= now.electricity_kw < math.inf:
        heard += filter(None, [zone.meter(False).note(in_step_s, now.electricity_kw, version)])
    own = (
        zone.meter(True).note(in_step_s, now.effort, version)
        if 0 <= now.effort < math.inf
        else None
    )
    if (newest := max(heard, default=known)).version > known.version:
        zone.news[:] = newest
        return newest
    metered = known.version and abs(now_s - known.time_s) < peak.BILLING_DAYS * usage.DAY_S
    # On the first day, the meter's news may still be on its way.
    return None if metered or not zone.highest[1, -2] else own


class OptimalStart(Method):
    """The default for a building's `[objective]`, which these keys follow."""

    demand_per_kw: float = Field(0.0, ge=0, description="On the month's highest half hour.")
    electricity_per_kwh: float = Field(0.0, ge=0, description="The mean over a day.")
    enforce_band: bool = Field(False, description="Also in zones whose schedule never reaches it.")

    def learner(self, team: Team) -> Learner[State]:
        for spec in team.zones:
            if spec.observations != BandObservation._fields or not set(spec.inputs) <= set(_SIDES):
                raise ValueError(
                    "optimal-start needs a building's comfort band: give [objective], and neither "
                    "an output nor [policy] integral"
                )
        ramps = peak.ramps_pay(self.demand_per_kw, self.electricity_per_kwh)
        fresh = Zone.fresh(peak.LONGEST_RAMP_H * ramps, self.enforce_band)

        def init(block: Block) -> State:
            specs, sides = [team.zones[i] for i in block.ids], np.full(block.low.shape, -1)
            zones = Zone._make(np.repeat(array[None], len(specs), axis=0) for array in fresh)
            for name in _POLICY:
                getattr(zones, name)[:] = loaded(specs, name, list(getattr(zones, name)))
            if not np.isin(zones.usage, range(1, usage.HISTORIES)).all():
                raise ValueError("the usage in its policy is damaged")
            for row, spec in zip(sides, specs, strict=True):
                row[: len(spec.inputs)] = [_SIDES.index(name) for name in spec.inputs]
            return State(zones, sides, ramps, list(map(Zone._make, zip(*zones, strict=True))))

        return Learner(
            len(DailyPeak._fields) + 2,
            init,
            act,
            emit,
            advance,
            _no_gain,
            _counters,
            default_steps=math.ceil(_DEFAULT_WEEKS * 7 * usage.DAY_S / max(team.dt_s or 0, 60)),
            extras={name: lambda s, a, name=name: getattr(s.each[a], name) for name in _POLICY},
            apply=act,
            max_age_ticks=_OLDEST_MESSAGE_TICKS,
            largest_jump=math.inf,  # a meter does jump, and no single reading can mislead it
        )


def _no_gain(state: State) -> tuple[Floats, Floats]:
    shape = state.sides.shape
    return np.zeros((*shape, len(BandObservation._fields))), np.zeros(shape)


def _counters(state: State) -> dict[str, Ints]:
    updates, skipped = state.zones.counts.T.astype(np.int64)
    return {"updates": updates, "skipped": skipped}
