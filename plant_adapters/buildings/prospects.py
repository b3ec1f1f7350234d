"""Whether an objective leaves anything to gain on the setpoints as found, for `marl check`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from plant_adapters.buildings.measurements import Building, Measurements
from plant_adapters.buildings.objective import ComfortBand
from plant_adapters.units import DAY_S

_MOST_STEPS = 10_080  # a week of minutes
_WORTHWHILE_K = 0.15  # more than the rounding between whole °F and °C


class Prospect(NamedTuple):
    """Of one zone."""

    may_gain: bool
    outside_band: bool  # its schedule keeps people outside the band
    unwatched: bool  # it would be set back, but has no heartbeat


def week_as_found(building: Building) -> Iterator[Measurements]:
    with closing(building):
        building.start(0)
        while not building.ended and building.steps < min(7 * DAY_S / building.dt_s, _MOST_STEPS):
            before = building.now
            building.advance(before.cooling_c, before.heating_c)
            # A step in which people come or go would pair them with the wrong setpoints.
            if np.array_equal(before.occupied, building.now.occupied):
                yield before


def prospects(
    objective: ComfortBand, seen: Iterable[Measurements], whole_week: bool
) -> list[Prospect]:
    """From a week as found, or else from a glance, after which what was not seen may yet gain."""
    n = len(objective.comfort_c)
    gain, outside, was_used = np.zeros((3, n), np.bool_)
    sets_back = ~np.isnan(objective.setback_c[:, 0])
    for now in seen:
        low_c, high_c = objective.allowed(now) or np.full((2, n), np.nan)
        occupied = objective.occupied(now) > 0
        gain |= np.fmax(now.heating_c - low_c, high_c - now.cooling_c) > _WORTHWHILE_K
        knows = now.senses_occupancy | ~np.isnan(objective.hours[:, 0])
        found = np.array([now.heating_c, now.cooling_c])
        heating_c, cooling_c = np.where(np.isfinite(found), found, np.nan)
        short = np.fmax(low_c - heating_c, cooling_c - high_c) > _WORTHWHILE_K
        outside |= occupied & knows & short
        was_used |= occupied
        sets_back &= knows
    if not whole_week:
        gain |= (sets_back & objective.watched) | (~was_used & ~np.isnan(objective.comfort_c[:, 0]))
    unwatched = sets_back & (not objective.watched)
    return [Prospect(*zone) for zone in np.array([gain, outside, unwatched]).T.tolist()]


def in_words(names: Sequence[str], zones: Sequence[Prospect]) -> list[str]:
    def some(chosen: Iterable[bool]) -> str:
        found = [name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen]
        return ", ".join(found[:10]) + f" and {len(found) - 10:,} more" * (len(found) > 10)

    gaining = sum(zone.may_gain for zone in zones)
    lines = [f"The objective leaves room to save in {gaining:,} of {len(zones):,} zones."]
    if not gaining:
        lines = [
            "The objective leaves nothing to gain: no setpoint may move further out than it is. "
            "Under [objective], give a wider comfort_c, or setback_c for empty rooms."
        ]
    if listed := some(zone.unwatched for zone in zones):
        lines.append(f"Without a heartbeat, these are not set back beyond comfort_c: {listed}.")
    if listed := some(zone.outside_band for zone in zones):
        lines.append(
            f"As found, these are outside comfort_c while occupied: {listed}. One whose schedule "
            "never reaches the band stays so, unless [objective] has enforce_band = true."
        )
    return lines
