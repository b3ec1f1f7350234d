"""An agent of a site: it obeys the operator, distrusts its clock, and keeps records."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from marl.core.policy import AgentPolicy, frozen
from marl.core.totals import Totals, add_step
from marl.runtime.agent import Agent, Turn, spoiled
from marl.runtime.clock import finite
from marl.runtime.inbox import Inbox
from marl.scenario.start import with_policy
from marl.site.bundle import Bundle
from marl.site.condition import ZoneCondition
from marl.site.health import RECENT_TICKS, LinkHealth
from marl.site.host_orders import HostOrders
from marl.site.orders import TOPICS, Mode, Order
from marl.site.status import AgentStatus
from marl.site.store import AgentStore
from marl.wiring import build_learner
from plant_adapters.buildings.trend import TREND_FILE, TrendRow, append_trend
from plant_adapters.buildings.trial import AS_FOUND, kind_of_day
from plant_adapters.interface import Floats, Readings

# A learner's ticks only rise, so one whose clock went back waits for it to catch up: this long.
HOLD_STEPS = 100
_TREND_BYTES = 20 * 2**20  # for each agent of a host: one to two years, at five minutes a step

Policy = dict[str, Any]  # an agent of a result.json


@dataclass
class Progress:
    """What an agent saves beside its learner and its `Totals`."""

    tick: int = -1  # the latest that the learner has seen
    steps: int = 0  # with and without faults
    fault_steps: int = 0
    outside_band_s: float = 0.0
    recent_cost: float | None = None
    clock_jumps: int = 0
    order: int = 0  # the `Mode.number` that it follows
    reverted: int = 0  # the serial of the last revert that it carried out
    earlier_counters: dict[str, int] = field(default_factory=dict)  # of learners that restarted


class SiteAgent(Agent):
    """Learns only while the operator allows it and some neighbour is heard.

    Otherwise it applies its policy without probes, or, when held back, hands the zone back.
    """

    def __init__(self, bundle: Bundle, index: int, store: AgentStore, orders: HostOrders) -> None:
        site, learner = bundle.site, bundle.learner
        self.config = site.agent[index]
        peers = [site.agent[peer] for peer in self.config.peers]
        self.peer_names = [peer.name for peer in peers]
        self.peer_keys = [bundle.key_of(peer, peer.name) for peer in peers]
        # Clocks further apart than this put the same tick at different times in the building.
        max_skew_s = site.dt_s / 2 if site.dt_s and not site.plant else math.inf
        keys = self.peer_keys if bundle.keys else None
        inbox = Inbox(self.config.peers, learner.width, bundle.config_id, keys, max_skew_s)
        super().__init__(index, bundle.team, learner, bundle.scenario.run.seed, inbox)
        self.bundle, self.store, self.orders = bundle, store, orders
        self.health = LinkHealth(inbox, self.peer_names, store)
        self.condition = ZoneCondition(store)
        self.progress, self.totals = Progress(), Totals.zeros(1)
        self.activity = "starting"
        self.trouble: dict[str, str] = {}  # by cause
        self.readings = spoiled(Readings.blank([self.zone]))  # the latest
        self.readings.observation[:] = np.nan
        self.ended_tick = -1
        self.on_step: Callable[[], None] = lambda: None
        self.sound_policy = self.plain_policy()  # the latest that was finite
        self._mode = Mode.LEARNING
        self._trial_day = ""  # its kind, during a trial
        self._trend_bytes = _TREND_BYTES * sum(a.host == self.config.host for a in site.agent)
        self._held = 0  # steps in a row for which the clock has been behind the learner
        self._handed_back: str | None = "starting"  # why the zone gets no inputs in this step
        self._has_had_zone = False  # for the whole of the last step
        orders.on_news.append(self._hear_news)

    def begin(self, turn: Turn) -> Floats | None:
        self._follow_orders()
        if self._held >= HOLD_STEPS and 0 <= turn.tick <= self.progress.tick:
            self.start_from(self.plain_policy())
            self.store.event("warning", "restarted", "the clock stays behind: learning restarts")
        self._trial_day = self._kind_of_day(float(turn.readings.local_time_s[0]))
        self._handed_back = self._held_back()
        if turn.tick <= self.progress.tick:
            inputs: Floats | None = self._hold(turn)
        else:
            self._held = 0
            self.progress.tick = turn.tick
            self.activity = self._handed_back or self._activity_for(turn)
            inputs = super().begin(turn._replace(learning=self.activity == "learning"))
        return None if self._handed_back or self.condition.is_blind else inputs

    def end(self, turn: Turn, readings: Readings) -> None:
        before = self.link_arrivals.copy()
        if self._held:
            self.link_arrivals += self.inbox.collect()[1]
        else:
            # A reading that has come right again counts, even if the step began without one.
            learning = self.activity in ("learning", "zone not valid")
            if faults := self.bundle.faults:
                links = self.bundle.team.links(self.index)
                turn = turn._replace(lag=faults.at(turn.tick).lag[links])
            super().end(turn._replace(learning=learning), readings)
            readings = self.screened(readings)
        self.health.update((self.link_arrivals > before).tolist())
        self.readings, self.ended_tick = readings.copy(), turn.tick
        self.condition.update(is_implausible=bool(self.screen.doubted[0]))
        self._has_had_zone = not self._handed_back
        self._count(readings)
        self._check_policy()
        self._record(turn, readings)
        self._add_to_trend(float(readings.local_time_s[0]))
        self.on_step()

    def clock_jumped(self, seconds: float) -> None:
        self.progress.clock_jumps += 1
        message = f"this host's clock jumped by {seconds:+.3g} s; that step teaches nothing"
        self.store.event("warning", "clock_jump", message, seconds=seconds)

    def counters(self) -> dict[str, int]:
        counts = Counter(super().counters())
        counts.update(self.progress.earlier_counters)
        return dict(counts)

    def status(self) -> AgentStatus:
        progress, orders, name = self.progress, self.orders, self.zone.name
        reason, detail = self.reason()
        stored = {topic: orders.stored(topic, name) for topic in set(TOPICS.values())}
        mode = stored.pop("mode")
        troubles = [*self.trouble.values(), *orders.trouble(name), *self.health.trouble()]
        return AgentStatus(
            **self.plain_policy(),
            host=self.config.host,
            config=self.inbox.config,
            order=mode.number if mode and not self._is_overdue(mode) else 0,
            confirmed={topic: order.serial for topic, order in stored.items() if order},
            newest_order=max([progress.order // 4, *orders.book.standing]),
            order_error=orders.error,
            state=self.activity,
            reason=reason,
            detail=detail,
            **self.condition.measurements(),
            outside_band_s=progress.outside_band_s,
            time_s=time.time(),
            dt_s=self.bundle.site.dt_s,
            tick=progress.tick,
            ticks=progress.steps,
            steps=progress.steps - progress.fault_steps,
            valid_steps=self.totals.valid_steps.item(),
            cost_sum=self.totals.cost_sum.item(),
            recent_cost=progress.recent_cost,
            clock_jumps=progress.clock_jumps,
            counters=self.counters(),
            observation=self.readings.observation[0].tolist(),
            links=self.health.statuses(self.link_arrivals.tolist()),
            dropped=dict(self.inbox.dropped),
            trouble=[detail] * (reason == "fault") + troubles + self.store.errors(),
        )

    def reason(self) -> tuple[str, str]:
        """Why the zone is left to its own controls, as a word and in words. Empty if it is not."""
        reason, detail = self.condition.reason()
        if reason != "fault" and self.activity == "stopped":
            return "stopped", "the agent has stopped"
        if reason != "fault" and self._handed_back:
            return _HELD_BACK[self._handed_back]
        if not reason and not self._has_had_zone:
            return _HELD_BACK["starting"]
        return reason, detail

    def plain_policy(self) -> Policy:
        return _plain(self.saved_policy())

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """A fresh learner, which begins at `policy` and accepts any tick, or `ValueError`."""
        # Only this agent's tables need loading.
        zones = [replace(z, extras={}) if z.extras else z for z in self.bundle.team.zones]
        zones[self.index] = with_policy([self.zone], [policy])[0]
        learner = build_learner(self.bundle.scenario, replace(self.bundle.team, zones=zones))
        self.progress.earlier_counters, self.progress.tick = self.counters(), -1
        self.state = learner.init(self.block)
        self.sound_policy = self.plain_policy()

    def _held_back(self) -> str | None:
        """The key of `_HELD_BACK` that keeps the agent from its zone now, if any."""
        if self._mode is Mode.PAUSED:
            return "paused"
        if self.orders.may_have_missed(self.zone.name):
            return "asking"
        return AS_FOUND if self._trial_day == AS_FOUND else None

    def _kind_of_day(self, local_time_s: float) -> str:
        order = self.orders.latest("trial", self.zone.name)
        if order and order.action == "start-trial" and math.isfinite(local_time_s):
            return kind_of_day(order.serial, local_time_s)
        return ""

    def _activity_for(self, turn: Turn) -> str:
        if self._mode is Mode.FROZEN:
            return "frozen"
        if self.bundle.faults and self.bundle.faults.at(turn.tick).down[self.index]:
            return "down"
        if self.health.cut_off():
            return "cut off"
        return "learning" if turn.readings.valid[0] else "zone not valid"

    def _hear_news(self) -> None:
        """A pause does not wait for the step to end."""
        self._follow_mode()
        if self._mode is Mode.PAUSED:
            self.activity = self._handed_back = "paused"
            if self.condition.driver:
                self.condition.driver.hand_back()

    def _is_overdue(self, mode: Order) -> bool:
        """Whether a write that began before a pause may still reach the zone."""
        driver = self.condition.driver
        return mode.action == "pause" and driver is not None and driver.commanding

    def _follow_mode(self) -> None:
        """The checkpoint remembers the mode too, in case the zone comes to a host that does not."""
        progress, name = self.progress, self.zone.name
        order = self.orders.latest("mode", name)
        number = order.number if order and order.serial >= progress.order // 4 else progress.order
        if not self.orders.is_guessing(name):
            progress.order = number
        mode = Mode.of(number)
        if mode is not self._mode:
            self._mode = mode
            self.store.event("info", "order", f"now {mode.name.lower()}", mode=mode.name.lower())

    def _follow_orders(self) -> None:
        self._follow_mode()
        order = self.orders.latest("policy", self.zone.name)
        if order and order.serial > self.progress.reverted:
            self.progress.reverted = order.serial
            self._revert(order)

    def _revert(self, order: Order) -> None:
        """Where the policy that was asked for cannot be had, none is safer than the present one."""
        policy, which = order.policies.get(self.zone.name), "the operator's policy"
        self.trouble.pop("revert", None)
        self.store.keep_policy(self.sound_policy)
        try:
            if order.policies_of_s is not None:
                policy, which = self.store.policy_at(order.policies_of_s)
            if policy:
                self.start_from(policy)
        except ValueError as error:
            policy, self.trouble["revert"] = None, f"was put back on no policy, because {error}"
        if not policy:
            self.start_from(self.config.as_found())
            which = "the plant as found"
        self.store.keep_policy(self.sound_policy)
        self.store.event("warning", "reverted", f"learning restarts from {which}")

    def _hold(self, turn: Turn) -> Floats:
        """The policy's inputs, without the learner."""
        self._held += 1
        self.activity = self._handed_back or "clock behind"
        if self._held == 2:  # one step is usual after a quick restart
            message = f"the clock is {self.progress.tick + 1 - turn.tick} steps behind; holding"
            self.store.event("warning", "clock_behind", message)
        self.inbox.open(turn.tick)
        return frozen(self.learner, self.block, self.state)(turn.tick, turn.readings)[0, :]

    def _count(self, readings: Readings) -> None:
        progress = self.progress
        progress.steps += 1
        progress.fault_steps += self.condition.fault_steps > 0
        if self.condition.measurements()["outside_band_k"]:
            progress.outside_band_s += self.bundle.site.dt_s or 0.0
        add_step(self.totals, readings)
        if readings.valid[0]:
            recent, count = progress.recent_cost or 0.0, self.totals.valid_steps.item()
            progress.recent_cost = recent + (readings.cost.item() - recent) / min(
                count, RECENT_TICKS
            )

    def _check_policy(self) -> None:
        """A learner that has lost its policy to NaN restarts before a checkpoint can see it."""
        policy = self.saved_policy()
        if finite(policy.gain, policy.bias, *policy.extras.values()):
            self.sound_policy = _plain(policy)
        else:
            self.start_from(self.sound_policy)
            self.store.event("error", "restarted", "the learner diverged: back to its last policy")

    def _record(self, turn: Turn, readings: Readings) -> None:
        self.store.keep_policy_daily(self.sound_policy)
        self.store.history.append(
            {
                "tick": turn.tick,
                "time_s": round(turn.now_s, 3),
                "state": self.activity,
                "reason": self.reason()[0],
                "cost": readings.cost.item() if readings.valid[0] else None,
                "observation": readings.observation[0].tolist(),
                "applied": readings.applied[0].tolist(),
                "gain": self.sound_policy["gain"],
                "bias": self.sound_policy["bias"],
            }
        )

    def _add_to_trend(self, local_time_s: float) -> None:
        if (status := self.condition.latest) is None:
            return
        reason = self.reason()[0]
        trial = "" if reason in ("paused", "shadow", "starting") else self._trial_day
        step = self.progress.steps - 1
        row = TrendRow._make([step, self.zone.name, local_time_s, *status[2:], reason, trial])
        try:
            append_trend(self.store.root, [row], self._trend_bytes)
            self.trouble.pop("trend", None)
        except OSError as error:
            self.trouble["trend"] = f"{self.store.root / TREND_FILE}: {error.strerror}"


def _plain(policy: AgentPolicy) -> Policy:
    """With a row of the gain for each input, even where nothing is observed."""
    return policy.plain() | {"gain": policy.gain.tolist()}


# The activities in which an agent hands its zone back, with the reason that each gives.
_HELD_BACK = {
    "starting": ("starting", "the agent has not had the zone for a whole step yet"),
    "asking": ("starting", "the host is asking for any order that it has missed"),
    "paused": ("paused", "paused by the operator"),
    AS_FOUND: ("trial", "today is one of the trial's days as found"),
}
