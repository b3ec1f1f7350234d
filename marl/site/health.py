"""The state of an agent's links, told once each time that it changes."""

from collections import Counter
from collections.abc import Sequence

from marl.runtime.inbox import Inbox
from marl.site.status import LinkStatus
from marl.site.store import AgentStore

SILENT_TICKS = 10  # without a usable message, after which a link is down
RECENT_TICKS = 100  # the memory of running means
_COMPLAINTS = {
    "silent": "has gone silent",
    "mismatch": "has another configuration or release of marl-lqr, so we do not learn together",
    "version": "speaks another version of the protocol; install the same marl-lqr on both hosts",
    "skewed": "has a clock {skew_s:+.3g} s from ours, or a link as slow; check NTP on both hosts",
}
_SUSPECT = ("impostor", "malformed", "nonfinite", "oversize", "unlisted_key", "forged")


class LinkHealth:
    """Follows one inbox, whose links come from the agents named `peers`."""

    def __init__(self, inbox: Inbox, peers: Sequence[str], store: AgentStore) -> None:
        self._inbox = inbox
        self._peers = peers
        self._records = store
        self._ticks = 0
        self._states = ["silent"] * len(peers)
        self._quiet = [SILENT_TICKS] * len(peers)  # ticks since the last message that counted
        self._loss = [0.0] * len(peers)
        self._told: Counter[str] = Counter()

    def cut_off(self) -> bool:
        """Whether the agent has neighbours, and hears none."""
        return bool(self._peers) and "up" not in self._states

    def update(self, arrived: Sequence[bool]) -> None:
        """Take stock at the end of a tick, given which links' messages counted."""
        self._ticks += 1
        for link, came in enumerate(arrived):
            self._loss[link] += ((not came) - self._loss[link]) / min(self._ticks, RECENT_TICKS)
            self._quiet[link] = 0 if came else self._quiet[link] + 1
            state, trouble = "up", self._inbox.trouble[link]
            if self._quiet[link] >= SILENT_TICKS:
                state = trouble if trouble is not None and trouble in _COMPLAINTS else "silent"
            if state != self._states[link]:
                self._states[link] = state
                level = "info" if state == "up" else "warning"
                self._records.event(level, f"link_{state}", self._say(link), peer=self._peers[link])
        self._tell_drops()

    def statuses(self, arrivals: Sequence[int]) -> list[LinkStatus]:
        rows = zip(self._peers, self._states, arrivals, self._loss, self._inbox.skew_s, strict=True)
        return [
            LinkStatus(peer=peer, state=state, arrivals=count, loss=loss, skew_s=skew_s)
            for peer, state, count, loss, skew_s in rows
        ]

    def trouble(self) -> list[str]:
        """What is wrong with links whose peers are there."""
        return [
            self._say(k) for k, state in enumerate(self._states) if state not in ("up", "silent")
        ]

    def _say(self, link: int) -> str:
        what = _COMPLAINTS.get(self._states[link], "is heard")
        return f"{self._peers[link]} {what.format(skew_s=self._inbox.skew_s[link])}"

    def _tell_drops(self) -> None:
        """At the first and at each tenfold, so that a flood cannot fill the log."""
        for reason in _SUSPECT:
            count = self._inbox.dropped.get(reason, 0)
            if count > 10 * self._told[reason]:
                self._told[reason] = count
                message = f"dropped as {reason}: {count} so far"
                self._records.event("warning", "dropped", message, reason=reason, count=count)
