"""One agent's mail: which messages count, and why the others do not. No I/O and no clock."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from marl.runtime import wire
from marl.runtime.wire import Rejected
from plant_adapters.interface import Bools, Floats, Ints

_NEVER = -(2**62)
_PATIENCE_TICKS = 3  # a neighbour silent for longer is no longer expected


class Inbox:
    """Holds the current tick's messages, and the next one's from neighbours that are ahead.

    `peers` are the senders' ids, one per link. With `keys`, a message counts only if it was
    authenticated as its link's key. With `max_skew_s`, only if the two clocks agree that well.
    A message up to `max_age_ticks` late counts for the current tick, if it is its link's newest.
    """

    def __init__(
        self,
        peers: Sequence[int],
        width: int,
        config: int = 0,
        keys: Sequence[str] | None = None,
        max_skew_s: float = math.inf,
    ) -> None:
        self.config = config
        self.max_bytes = 8 * width + wire.SLACK_BYTES
        self.max_skew_s = max_skew_s
        self.max_age_ticks = 0  # its agent sets the learner's
        self.tick = 0
        self.dropped: Counter[str] = Counter()
        self.heard = [_NEVER] * len(peers)  # each link's newest accepted tick
        self.skew_s = [0.0] * len(peers)  # how far the sender's clock seems ahead of ours
        self.trouble: list[str | None] = [None] * len(peers)  # why its last message was dropped
        self._link_of = {int(peer): link for link, peer in enumerate(peers)}
        self._keys = keys
        self._row_bytes = 8 * width
        # One slot for even ticks and one for odd, written as bytes and read as arrays.
        self._bytes = [(bytearray(len(peers) * 8 * width), bytearray(len(peers))) for _ in range(2)]
        self._slots = [
            (_floats(mail).reshape(len(peers), width), np.frombuffer(arrived, np.bool_))
            for mail, arrived in self._bytes
        ]
        self._sent = [[_NEVER] * len(peers) for _ in range(2)]  # the ticks of each slot's messages
        self._given = [_NEVER] * len(peers)  # the tick of each link's last message before those
        self._delayed: list[tuple[int, int, int, bytes]] = []  # tick due, link, tick sent, payload

    def open(self, tick: int) -> None:
        """Make `tick` the current one, and forget what came for any other but the next."""
        if tick == self.tick:
            return
        if self.max_age_ticks:
            for link in np.flatnonzero(self._slots[self.tick & 1][1]):
                self._given[link] = self._sent[self.tick & 1][link]
            self._given = [min(given, tick - 1) for given in self._given]  # if the clock went back
        self._slots[self.tick & 1][1].fill(False)
        if tick != self.tick + 1:
            self._slots[~self.tick & 1][1].fill(False)
        self.tick = tick

    def collect(self, lag: Ints | None = None) -> tuple[Floats, Bools]:
        """The current tick's payloads (links, width), and which of them came.

        `lag` (links,) injects faults: it holds back what came in this tick for so many more.
        """
        mail, arrived = self._slots[self.tick & 1]
        if lag is None:
            return mail, arrived
        if self.max_age_ticks:
            for link in np.flatnonzero(arrived & (lag > 0) & (lag <= self.max_age_ticks)).tolist():
                due, sent = self.tick + int(lag[link]), self._sent[self.tick & 1][link]
                self._delayed.append((due, link, sent, mail[link].tobytes()))
        arrived &= lag == 0
        if self._delayed:
            for due, link, sent, payload in self._delayed:
                if due <= self.tick:
                    with suppress(Rejected):
                        self._file(link, sent, payload)
            self._delayed = [message for message in self._delayed if message[0] > self.tick]
        return mail, arrived

    def save(self) -> dict[str, NDArray[np.generic]]:
        """What late messages depend on, between two ticks. Nothing, if none are taken."""
        if not self.max_age_ticks:
            return {}
        return {
            "given": np.array(self._given, np.int64),
            "delayed": np.array([message[:3] for message in self._delayed], np.int64),
            "payloads": np.array([_floats(message[3]) for message in self._delayed]),
        }

    def restore(self, saved: Mapping[str, NDArray[np.generic]]) -> None:
        if saved:
            self._given = saved["given"].tolist()
            pairs = zip(saved["delayed"].tolist(), saved["payloads"], strict=True)
            self._delayed = [(*ticks, payload.tobytes()) for ticks, payload in pairs]

    def expects_more(self) -> bool:
        """Whether a neighbour that was heard lately has yet to send for this tick."""
        for heard in self.heard:  # noqa: SIM110 (a generator would cost more than the test)
            if 0 < self.tick - heard <= _PATIENCE_TICKS:
                return True
        return False

    def receive(self, data: bytes, key: str | None = None, now_s: float = 0.0) -> None:
        """File one message, or count it under its fault. Never raises."""
        link = None
        try:
            if len(data) > self.max_bytes:
                raise Rejected("oversize")
            config, sender, tick, sent_s, _, payload = wire.unpack(data, wire.NEIGHBOUR)
            named = self._link_of.get(sender)
            if named is None or (self._keys is not None and key != self._keys[named]):
                raise Rejected("impostor")
            link = named
            if config != self.config:
                raise Rejected("mismatch")
            self._check(payload, sent_s)
            self._check_skew(link, sent_s - now_s)
            self._file(link, tick, payload)
            self.trouble[link] = None
        except Rejected as rejected:
            self.dropped[rejected.args[0]] += 1
            if link is not None and rejected.args[0] != "overtaken":  # which harms nothing
                self.trouble[link] = rejected.args[0]

    def _check(self, payload: bytes, sent_s: float) -> None:
        if len(payload) != self._row_bytes:
            raise Rejected("oversize" if len(payload) > self._row_bytes else "malformed")
        # Only a float whose top byte is all exponent can be NaN or infinite, and few have one.
        top = payload[7::8]
        suspect = 0x7F in top or 0xFF in top
        if not math.isfinite(sent_s) or (suspect and not np.isfinite(_floats(payload)).all()):
            raise Rejected("nonfinite")

    def _check_skew(self, link: int, skew_s: float) -> None:
        """A late message looks as if its sender's clock were behind. The limit is half a tick."""
        self.skew_s[link] = skew_s
        if not -self.max_skew_s * (1 + 2 * self.max_age_ticks) <= skew_s <= self.max_skew_s:
            raise Rejected("skewed")

    def _file(self, link: int, tick: int, payload: bytes) -> None:
        if not -self.max_age_ticks <= tick - self.tick <= 1:
            raise Rejected("stale" if tick < self.tick else "early")
        slot = (tick if tick > self.tick else self.tick) & 1
        (mail, arrived), sent = self._bytes[slot], self._sent[slot]
        newest = sent[link] if arrived[link] else self._given[link]
        if tick <= newest:
            raise Rejected("repeated" if tick == newest else "overtaken")
        mail[link * self._row_bytes : (link + 1) * self._row_bytes] = payload
        arrived[link] = True
        sent[link] = self.heard[link] = tick


def _floats(data: bytes | bytearray) -> Floats:
    return np.frombuffer(data, "<f8")
