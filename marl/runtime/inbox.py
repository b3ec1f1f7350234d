"""One agent's mail: which messages count, and why the others do not. No I/O and no clock."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from marl.runtime import wire
from marl.runtime.wire import Rejected
from plant_adapters.interface import Bools, Floats

NEVER = -(2**62)


class Inbox:
    """Holds the current tick's messages, and the next one's from neighbours that are ahead.

    `peers` are the senders' ids, one per link. With `keys`, a message counts only if it was
    authenticated as its link's key. With `max_skew_s`, only if the two clocks agree that well.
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
        self.tick = 0
        self.order = 0  # the newest that any accepted message carried
        self.dropped: Counter[str] = Counter()
        self.heard = [NEVER] * len(peers)  # each link's newest accepted tick
        self.skew_s = [0.0] * len(peers)  # how far the sender's clock seems ahead of ours
        self.trouble: list[str | None] = [None] * len(peers)  # why its last message was dropped
        self.on_message: Callable[[], None] | None = None
        self._link_of = {int(peer): link for link, peer in enumerate(peers)}
        self._keys = keys
        self._payload_bytes = 8 * width
        self._mail = [np.zeros((len(peers), width)) for _ in range(2)]
        self._arrived = [np.zeros(len(peers), np.bool_) for _ in range(2)]

    def open(self, tick: int) -> None:
        """Make `tick` the current one, and forget what came for any other but the next."""
        if tick == self.tick:
            return
        self._arrived[self.tick & 1].fill(False)
        if tick != self.tick + 1:
            self._arrived[~self.tick & 1].fill(False)
        self.tick = tick

    def collect(self) -> tuple[Floats, Bools]:
        """The current tick's payloads (links, width), and which of them came."""
        return self._mail[self.tick & 1], self._arrived[self.tick & 1]

    def expects_more(self, patience: int) -> bool:
        """Whether a neighbour heard in the last `patience` ticks has yet to send for this one."""
        return any(self.tick - patience <= heard < self.tick for heard in self.heard)

    def receive(self, data: bytes, key: str | None = None, now_s: float = 0.0) -> None:
        """File one message, or count it under its fault. Never raises."""
        link = None
        try:
            if len(data) > self.max_bytes:
                raise Rejected("oversize")
            message = wire.decode(data)
            link = self._authenticated_link(message.sender, key)
            self._file(link, message, now_s)
            self.trouble[link] = None
        except Rejected as rejected:
            self.dropped[rejected.args[0]] += 1
            if link is not None:
                self.trouble[link] = rejected.args[0]
        if self.on_message:
            self.on_message()

    def _authenticated_link(self, sender: int, key: str | None) -> int:
        link = self._link_of.get(sender)
        if link is None or (self._keys is not None and key != self._keys[link]):
            raise Rejected("impostor")
        return link

    def _file(self, link: int, message: wire.Message, now_s: float) -> None:
        if message.config != self.config:
            raise Rejected("mismatch")
        if len(message.payload) != self._payload_bytes:
            too_long = len(message.payload) > self._payload_bytes
            raise Rejected("oversize" if too_long else "malformed")
        payload = np.frombuffer(message.payload, "<f8")
        finite = np.count_nonzero(np.isfinite(payload)) == len(payload)
        if not (finite and math.isfinite(message.sent_s)):
            raise Rejected("nonfinite")
        self.skew_s[link] = message.sent_s - now_s
        if abs(self.skew_s[link]) > self.max_skew_s:
            raise Rejected("skewed")
        if not 0 <= message.tick - self.tick <= 1:
            raise Rejected("stale" if message.tick < self.tick else "early")
        slot = message.tick & 1
        if self._arrived[slot][link]:
            raise Rejected("repeated")
        self._mail[slot][link] = payload
        self._arrived[slot][link] = True
        self.heard[link] = message.tick
        self.order = max(self.order, message.order)
