"""An agent of a site: it obeys the operator, distrusts its clock, and keeps records."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from marl.core.policy import frozen
from marl.core.totals import Totals, add_step
from marl.errors import InputError
from marl.runtime import checkpoint
from marl.runtime.agent import Agent, Turn, spoiled
from marl.runtime.checkpoint import Arrays
from marl.runtime.clock import finite
from marl.runtime.inbox import Inbox
from marl.scenario.start import with_policy
from marl.site.bundle import Bundle
from marl.site.health import RECENT_TICKS, LinkHealth
from marl.site.status import AgentStatus, Mode
from marl.site.store import AgentStore
from plant_adapters.interface import Floats, Readings

# A learner's ticks only rise, so one whose clock went back waits for it to catch up: this long.
HOLD_STEPS = 100


@dataclass
class Progress:
    """What an agent counts besides its `Totals`, and saves beside its learner."""

    tick: int = -1  # the latest that the learner has seen
    steps: int = 0
    recent_cost: float | None = None
    clock_jumps: int = 0


class SiteAgent(Agent):
    """Learns only while the operator allows it and some neighbour is heard.

    Otherwise it applies its policy without probes, or, when paused, hands the zone back.
    """

    def __init__(self, bundle: Bundle, index: int, store: AgentStore) -> None:
        site, scenario, learner = bundle.site, bundle.scenario, bundle.learner
        self.config = site.agent[index]
        peers = [site.agent[peer] for peer in self.config.peers]
        self.peer_keys = [bundle.key_of(peer, peer.name) for peer in peers]
        # Clocks further apart than this put the same tick at different times in the building.
        max_skew_s = site.dt_s / 2 if site.dt_s and not site.plant else math.inf
        keys = self.peer_keys if bundle.keys else None
        inbox = Inbox(self.config.peers, learner.width, bundle.config_id, keys, max_skew_s)
        super().__init__(index, bundle.team, learner, scenario.run.seed, inbox)
        self.bundle = bundle
        self.store = store
        self.health = LinkHealth(inbox, [peer.name for peer in peers], store)
        self.progress = Progress()
        self.totals = Totals.zeros(1)
        self.activity = "starting"
        self.trouble: dict[str, str] = {}  # by cause
        self.readings = spoiled(Readings.blank([self.zone]))  # the latest
        self.readings.observation[:] = np.nan
        self.ended_tick = -1
        self._last_sound = self._plain_policy()
        self._mode = Mode.LEARNING
        self._held = 0  # steps in a row for which the clock has been behind the learner

    def begin(self, turn: Turn) -> Floats | None:
        self._follow_orders()
        if self._held >= HOLD_STEPS and 0 <= turn.tick <= self.progress.tick:
            self.start_from(self._plain_policy())
            self.store.event("warning", "restarted", "the clock stays behind: learning restarts")
        if turn.tick <= self.progress.tick:
            inputs: Floats | None = self._hold(turn)
        else:
            self._held = 0
            self.progress.tick = turn.tick
            self.activity = self._activity_for(turn)
            inputs = super().begin(turn._replace(learning=self.activity == "learning"))
        return None if self._mode is Mode.PAUSED else inputs

    def end(self, turn: Turn, readings: Readings) -> None:
        progress, cost, valid = self.progress, float(readings.cost[0]), bool(readings.valid[0])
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
        self.health.update((self.link_arrivals > before).tolist())
        progress.steps += 1
        add_step(self.totals, readings)
        if valid:
            recent, count = progress.recent_cost or 0.0, int(self.totals.valid_steps[0])
            progress.recent_cost = recent + (cost - recent) / min(count, RECENT_TICKS)
        self.readings, self.ended_tick = readings.copy(), turn.tick
        policy = self._sound_policy()
        self.store.history.append(
            {
                "tick": turn.tick,
                "time_s": round(turn.now_s, 3),
                "state": self.activity,
                "cost": cost if valid else None,
                "observation": readings.observation[0].tolist(),
                "applied": readings.applied[0].tolist(),
                "gain": policy["gain"],
                "bias": policy["bias"],
            }
        )

    def clock_jumped(self, seconds: float) -> None:
        self.progress.clock_jumps += 1
        message = f"this host's clock jumped by {seconds:+.3g} s; that step teaches nothing"
        self.store.event("warning", "clock_jump", message, seconds=seconds)

    def status(self) -> AgentStatus:
        lost = [log.error for log in (self.store.history, self.store.events) if log.error]
        return AgentStatus(
            **self._plain_policy(),
            host=self.config.host,
            config=self.inbox.config,
            order=self.inbox.order,
            state=self.activity,
            time_s=time.time(),
            dt_s=self.bundle.site.dt_s,
            **self._counts(),
            counters=self.counters(),
            observation=self.readings.observation[0].tolist(),
            links=self.health.statuses(self.link_arrivals.tolist()),
            dropped=dict(self.inbox.dropped),
            trouble=[*self.trouble.values(), *self.health.trouble(), *lost],
        )

    def checkpoint(self) -> tuple[Arrays, dict[str, Any]]:
        """A copy of all that `resume` needs."""
        return self.save(), {
            "learning_id": self.bundle.learning_id,
            "order": self.inbox.order,
            "books": self._counts(),
            "policy": self._plain_policy(),
        }

    def resume(self) -> None:
        """Go on from the checkpoint, if any. Under new settings, only its policy carries over."""
        path = self.store.checkpoint
        saved = checkpoint.read(path)
        if saved is None:
            return
        if saved.warning:
            self.store.event("error", "checkpoint_damaged", saved.warning)
        if not {"learning_id", "order", "books", "policy"} <= saved.meta.keys():
            raise InputError(f"{path}: not an agent's checkpoint; choose another --out")
        self.inbox.order = saved.meta["order"]
        try:
            if saved.meta["learning_id"] != self.bundle.learning_id:
                raise ValueError("the configuration has changed")
            self.restore(saved.arrays)
        except ValueError as cause:
            try:
                self.start_from(saved.meta["policy"])
            except ValueError as error:
                raise InputError(
                    f"{path}: {error}; move its folder away to start afresh"
                ) from error
            message = f"{cause}: learning restarts from the saved policy"
            self.store.event("warning", "restarted", message)
        else:
            counts = dict(saved.meta["books"])
            for name, total in self.totals._asdict().items():
                total[0] = counts.pop(name)
            self.progress = Progress(**counts)
            self.store.event("info", "resumed", f"resumed after {self.progress.steps} steps")
        self._last_sound = self._plain_policy()

    def start_from(self, policy: Mapping[str, Any]) -> None:
        """A fresh learner, which begins at `policy` and accepts any tick, or `ValueError`."""
        zones = list(self.bundle.team.zones)
        zones[self.index] = with_policy([self.zone], [policy])[0]
        team = replace(self.bundle.team, zones=zones)
        self.state = self.bundle.scenario.settings.learner(team).init(self.block)
        self.progress.tick = -1

    def _counts(self) -> dict[str, Any]:
        totals = {name: total.item() for name, total in self.totals._asdict().items()}
        return asdict(self.progress) | totals

    def _sound_policy(self) -> dict[str, Any]:
        """The policy. A learner that has lost it to NaN restarts before a checkpoint can see it."""
        if finite(*self.policy()):
            self._last_sound = self._plain_policy()
        else:
            self.start_from(self._last_sound)
            self.store.event("error", "restarted", "the learner diverged: back to its last policy")
        return self._last_sound

    def _activity_for(self, turn: Turn) -> str:
        if self._mode is not Mode.LEARNING:
            return self._mode.name.lower()
        if self.bundle.faults and self.bundle.faults.at(turn.tick).down[self.index]:
            return "down"
        if self.health.cut_off():
            return "cut off"
        return "learning" if turn.readings.valid[0] else "zone not valid"

    def _follow_orders(self) -> None:
        mode = Mode.of(self.inbox.order)
        if mode is not self._mode:
            self._mode = mode
            self.store.event("info", "order", f"now {mode.name.lower()}", mode=mode.name.lower())

    def _hold(self, turn: Turn) -> Floats:
        """The policy's inputs, without the learner."""
        self._held += 1
        self.activity = "clock behind"
        if self._held == 2:  # one step is usual after a quick restart
            message = f"the clock is {self.progress.tick + 1 - turn.tick} steps behind; holding"
            self.store.event("warning", "clock_behind", message)
        self.inbox.open(turn.tick)
        return frozen(self.learner, self.block, self.state)(turn.tick, turn.readings)[0, :]

    def _plain_policy(self) -> dict[str, Any]:
        """The current policy, as an agent of a `result.json`."""
        policy = self.saved_policy()
        return policy.plain() | {"gain": policy.gain.tolist()}
