"""An agent of a site: it obeys the operator, distrusts its clock, and keeps records."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from marl.core.policy import apply_policy
from marl.core.team import Team
from marl.errors import InputError
from marl.runtime import checkpoint
from marl.runtime.agent import Agent, Turn
from marl.runtime.checkpoint import Arrays
from marl.runtime.clock import finite
from marl.runtime.inbox import Inbox
from marl.scenario.start import with_policy
from marl.site.bundle import Bundle
from marl.site.health import RECENT_TICKS, Health
from marl.site.records import Records
from marl.site.report import Mode, Report
from plant_adapters.interface import Floats, Readings

# A learner's ticks only rise, so one whose clock went back waits for it to catch up: this long.
HOLD_STEPS = 100


@dataclass
class Books:
    """What a member counts, and saves beside its learner."""

    tick: int = -1  # the latest that the learner has seen
    steps: int = 0
    valid_steps: int = 0
    cost_sum: float = 0.0
    recent_cost: float | None = None
    clock_jumps: int = 0


class Member(Agent):
    """Learns only while the operator allows it and some neighbour is heard.

    Otherwise it applies its policy without probes, or, when paused, hands the zone back.
    """

    def __init__(self, bundle: Bundle, index: int, records: Records) -> None:
        site, scenario = bundle.site, bundle.scenario
        with scenario.blaming("learner", type(scenario.settings).model_fields):
            learner = scenario.settings.learner(bundle.team)
        self.post = site.agent[index]
        peers = [site.agent[peer] for peer in self.post.peers]
        self.peer_keys = [bundle.key_of(peer, peer.name) for peer in peers]
        # Clocks further apart than this put the same tick at different times in the building.
        max_skew_s = site.dt_s / 2 if site.dt_s and not site.plant else math.inf
        inbox = Inbox(self.post.peers, learner.width, bundle.config_id, self.peer_keys, max_skew_s)
        super().__init__(index, bundle.team, learner, scenario.run.seed, inbox)
        self.bundle = bundle
        self.records = records
        self.health = Health(inbox, [peer.name for peer in peers], records)
        self.books = Books()
        self.status = "starting"
        self.trouble: dict[str, str] = {}  # by cause
        self._observation = np.full(len(self.zone.observations), np.nan)
        self._last_sound = self.policy()
        self._mode = Mode.LEARNING
        self._held = 0  # steps in a row for which the clock has been behind the learner

    def begin(self, turn: Turn) -> Floats | None:
        self._follow_orders()
        if self._held >= HOLD_STEPS and 0 <= turn.tick <= self.books.tick:
            self._start_from(self._as_result())
            self.records.event("warning", "restarted", "the clock stays behind: learning restarts")
        if turn.tick <= self.books.tick:
            inputs: Floats | None = self._hold(turn)
        else:
            self._held = 0
            self.books.tick = turn.tick
            self.status = self._status_for(turn)
            inputs = super().begin(turn._replace(learning=self.status == "learning"))
        return None if self._mode is Mode.PAUSED else inputs

    def end(self, turn: Turn, readings: Readings) -> None:
        books, cost, valid = self.books, float(readings.cost[0]), bool(readings.valid[0])
        before = self.link_arrivals.copy()
        if self._held:
            self.link_arrivals += self.inbox.collect()[1]
        else:
            # A reading that has come right again counts, even if the step began without one.
            learning = self.status in ("learning", "zone not valid")
            super().end(turn._replace(learning=learning), readings)
        self.health.update((self.link_arrivals > before).tolist())
        books.steps += 1
        if valid:
            books.valid_steps += 1
            books.cost_sum += cost
            recent = books.recent_cost or 0.0
            books.recent_cost = recent + (cost - recent) / min(books.valid_steps, RECENT_TICKS)
        self._observation = readings.observation[0].copy()
        gain, bias = self._sound_policy()
        self.records.history.append(
            {
                "tick": turn.tick,
                "time_s": round(turn.now_s, 3),
                "state": self.status,
                "cost": cost if valid else None,
                "observation": self._observation.tolist(),
                "applied": readings.applied[0].tolist(),
                "gain": gain.tolist(),
                "bias": bias.tolist(),
            }
        )

    def clock_jumped(self, seconds: float) -> None:
        self.books.clock_jumps += 1
        message = f"this host's clock jumped by {seconds:+.3g} s; that step teaches nothing"
        self.records.event("warning", "clock_jump", message, seconds=seconds)

    def report(self) -> Report:
        books, logs = self.books, (self.records.history, self.records.events)
        lost = [log.error for log in logs if log.error]
        return Report(
            **self._as_result(),
            host=self.post.host,
            config=self.inbox.config,
            order=self.inbox.order,
            state=self.status,
            time_s=time.time(),
            dt_s=self.bundle.site.dt_s,
            **asdict(books),
            counters=self.counters(),
            observation=self._observation.tolist(),
            extras={name: get(self.state, 0).tolist() for name, get in self.learner.extras.items()},
            links=self.health.reports(self.link_arrivals.tolist()),
            dropped=dict(self.inbox.dropped),
            trouble=[*self.trouble.values(), *self.health.trouble(), *lost],
        )

    def checkpoint(self) -> tuple[Arrays, dict[str, Any]]:
        """A copy of all that `resume` needs."""
        return self.save(), {
            "learning_id": self.bundle.learning_id,
            "order": self.inbox.order,
            "books": asdict(self.books),
            "policy": self._as_result(),
        }

    def resume(self) -> None:
        """Go on from the checkpoint, if any. Under new settings, only its policy carries over."""
        path = self.records.checkpoint
        saved = checkpoint.read(path)
        if saved is None:
            return
        if saved.warning:
            self.records.event("error", "checkpoint_damaged", saved.warning)
        if not {"learning_id", "order", "books", "policy"} <= saved.meta.keys():
            raise InputError(f"{path}: not an agent's checkpoint; choose another --out")
        self.inbox.order = saved.meta["order"]
        try:
            if saved.meta["learning_id"] != self.bundle.learning_id:
                raise ValueError("the configuration has changed")
            self.restore(saved.arrays)
        except ValueError as cause:
            try:
                self._start_from(saved.meta["policy"])
            except ValueError as error:
                raise InputError(
                    f"{path}: {error}; move its folder away to start afresh"
                ) from error
            message = f"{cause}: learning restarts from the saved policy"
            self.records.event("warning", "restarted", message)
        else:
            self.books = Books(**saved.meta["books"])
            self.records.event("info", "resumed", f"resumed after {self.books.steps} steps")
        self._last_sound = self.policy()

    def _sound_policy(self) -> tuple[Floats, Floats]:
        """The policy. A learner that has lost it to NaN restarts before a checkpoint can see it."""
        policy = self.policy()
        if finite(*policy):
            self._last_sound = policy
        else:
            self._start_from(self._as_result(self._last_sound))
            self.records.event(
                "error", "restarted", "the learner diverged: back to its last policy"
            )
        return self._last_sound

    def _status_for(self, turn: Turn) -> str:
        if self._mode is not Mode.LEARNING:
            return self._mode.name.lower()
        if not turn.learning:
            return "down"
        if self.health.cut_off():
            return "cut off"
        return "learning" if turn.readings.valid[0] else "zone not valid"

    def _follow_orders(self) -> None:
        mode = Mode.of(self.inbox.order)
        if mode is not self._mode:
            self._mode = mode
            self.records.event("info", "order", f"now {mode.name.lower()}", mode=mode.name.lower())

    def _hold(self, turn: Turn) -> Floats:
        """The policy's inputs, without the learner."""
        self._held += 1
        self.status = "clock behind"
        if self._held == 2:  # one step is usual after a quick restart
            message = f"the clock is {self.books.tick + 1 - turn.tick} steps behind; holding"
            self.records.event("warning", "clock_behind", message)
        self.inbox.open(turn.tick)
        gain, bias = self.policy()
        apply_policy(self.block, gain[None], bias[None], turn.readings.observation, self._inputs)
        return self._inputs[0, :]

    def _as_result(self, policy: tuple[Floats, Floats] | None = None) -> dict[str, Any]:
        """The current policy, or another, as an agent of a `result.json`."""
        gain, bias = policy or self.policy()
        return {
            "name": self.zone.name,
            "observations": list(self.zone.observations),
            "inputs": list(self.zone.inputs),
            "gain": gain.tolist(),
            "bias": bias.tolist(),
        }

    def _start_from(self, policy: Mapping[str, Any]) -> None:
        """A fresh learner, which begins at `policy` and accepts any tick."""
        zones = list(self.bundle.team.zones)
        zones[self.index] = with_policy([self.zone], [policy])[0]
        team: Team = replace(self.bundle.team, zones=zones)
        self.state = self.bundle.scenario.settings.learner(team).init(self.block)
        self.books.tick = -1
