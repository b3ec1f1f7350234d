"""How many requests may be under way on one network behind a router.

An MS/TP router queues a few frames, 8 in bacnet-stack, and drops the rest without a word.
"""

import asyncio
import heapq
import itertools
import time
from enum import IntEnum
from typing import Any

WINDOW = 4  # half of such a queue, since others use the router too
# A router waits up to 0.3 s on a dead station, so by now a full window has left its queue.
_DRAIN_S = WINDOW * 0.3
_MARGIN = 3  # an answer is awaited for this many times as long as recent ones took
_LONGEST_S = 30.0
_DECAY = 0.8  # of the slowest recent answer, with each one that is quicker


class Standing(IntEnum):
    """What a station did with its last request. Lower ones go first."""

    ANSWERED = 0
    UNKNOWN = 1
    SILENT = 2


class Pacer:
    """A window of places. Silent stations go last and never fill it, so they delay no others."""

    def __init__(self, timeout_s: float) -> None:
        self._hold_s = min(_DRAIN_S, timeout_s)
        self._latency_s = 0.0
        self._taken: list[Standing] = []
        self._queue: list[tuple[Standing, float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    async def enter(self, standing: Standing, since_s: float) -> None:
        """Wait for a place, which `leave` must give back. Work that began earlier goes first."""
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (standing, since_s, next(self._arrivals), turn))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(standing)
            raise

    def leave(self, standing: Standing) -> None:
        self._taken.remove(standing)
        self._admit()

    async def wait(self, answer: asyncio.Future[Any], sent_s: float, least_s: float = 0) -> None:
        """Wait for `answer` while its request may still be queued, and `least_s` in any case."""
        while not answer.done():
            wait_s = max(least_s, self._hold_s, min(_MARGIN * self._latency_s, _LONGEST_S))
            left_s = sent_s + wait_s - time.monotonic()
            if left_s <= 0:
                return
            await asyncio.wait([answer], timeout=left_s)

    def note(self, latency_s: float) -> None:
        """Take the time to an answer, from a request that was sent only once."""
        self._latency_s = max(latency_s, _DECAY * self._latency_s)

    def _admit(self) -> None:
        while self._queue and len(self._taken) < WINDOW:
            standing, _, _, turn = self._queue[0]
            if standing == Standing.SILENT and self._taken.count(standing) == WINDOW - 1:
                return
            heapq.heappop(self._queue)
            if not turn.cancelled():
                self._taken.append(standing)
                turn.set_result(None)
