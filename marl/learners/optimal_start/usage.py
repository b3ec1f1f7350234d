"""When a zone is used: the last four weeks of its occupancy, in slots of ten minutes.

A slot is *regular* if people were there on at least half of its visits, and the zone is then made
ready for them. It is *free* if there is good reason to think that nobody comes, and the zone may
then drift. In any other slot the zone keeps its schedule.
"""

import math
from typing import NamedTuple

import numpy as np

from plant_adapters.interface import Floats

SLOT_S, DAY_S = 600, 86_400
DAY_SLOTS = DAY_S // SLOT_S
WEEK_SLOTS = 7 * DAY_SLOTS
WEEKS = 4  # so that two holidays in a row, such as Christmas and New Year, change nothing
LOOK_AHEAD_H = 8.0  # a night

# A slot's history is a whole number: a leading 1, then a bit for each visit, set if it was in use.
UNSEEN = 0b1
HISTORIES = 2 ** (WEEKS + 1)
_VISITS = np.array([max(code.bit_length() - 1, 0) for code in range(HISTORIES)])
_USES = np.array([max(code.bit_count() - 1, 0) for code in range(HISTORIES)])
_REGULAR = (_USES > 0) & (2 * _USES >= _VISITS)
_EMPTY, _OFTEN_EMPTY = ((_USES == 0) & (n < _VISITS) for n in (0, 1))
_AHEAD = np.arange(round(LOOK_AHEAD_H * 3600 / SLOT_S))


def regular_hours(history: Floats) -> float:
    """In a week."""
    return float(np.isin(history, np.flatnonzero(_REGULAR)).sum() * SLOT_S / 3600)


class Usage(NamedTuple):
    """One zone's arrays."""

    history: Floats  # (WEEK_SLOTS,)
    surprised_s: Floats  # (DAY_SLOTS,) when people last came at this time of day, in a free slot
    last_slot: Floats  # (1,) the latest that was noted

    def note(self, from_s: float, until_s: float, occupied: bool) -> None:
        """Take in one step."""
        for slot in range(int(from_s // SLOT_S), math.ceil(until_s / SLOT_S)):
            code = int(self.history[slot % WEEK_SLOTS])
            if occupied and code != UNSEEN and not _USES[code]:
                self.surprised_s[slot % DAY_SLOTS] = until_s
            if slot != self.last_slot[0]:
                code *= 2
                code = code if code < HISTORIES else code % 2**WEEKS + 2**WEEKS
            self.history[slot % WEEK_SLOTS], self.last_slot[0] = code | occupied, slot

    def hours_until(self, now_s: float, told: bool) -> tuple[float, float]:
        """Hours to the next regular slot, and to the next that is not free; inf if beyond sight.

        A zone that is `told` its hours need not wait to see the others empty.
        """
        slots = int(now_s // SLOT_S) + _AHEAD
        codes = self.history[slots % WEEK_SLOTS].astype(np.int64)
        # One empty visit may have been a holiday, unless nobody comes at that hour on any day.
        of_day = slots % DAY_SLOTS
        days = self.history.reshape(7, DAY_SLOTS).take(of_day, 1).astype(np.int64)
        free = (_USES == 0)[codes] if told else _OFTEN_EMPTY[codes] | _EMPTY[days].all(axis=0)
        # After a vacation or a change of hours, one surprise warns the rest of the week.
        free &= np.abs(now_s - self.surprised_s[of_day]) > 7 * DAY_S
        hours = np.maximum(slots * SLOT_S - now_s, 0.0) / 3600
        regular_h = hours[_REGULAR[codes]].min(initial=math.inf)
        return float(regular_h), float(hours[~free].min(initial=math.inf))
