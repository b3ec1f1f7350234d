"""One agent's tick: its learner, a block of one, between its inbox and its zone. No I/O."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from marl.core.learner import Learner
from marl.core.policy import AgentPolicy
from marl.core.screen import judge, new_screen, withhold
from marl.core.team import Team
from marl.runtime import wire
from marl.runtime.checkpoint import Arrays, arrays_in, fill, nested, section
from marl.runtime.inbox import Inbox
from plant_adapters.interface import Floats, Ints, Readings, ZoneSpec


class Turn(NamedTuple):
    """The start of a tick, for one agent."""

    tick: int
    readings: Readings  # one row, unpadded
    now_s: float = 0.0
    learning: bool = True  # False for an agent that is down or paused
    lag: Ints | None = None  # (links,) whole ticks by which injected faults delay each message


def spoiled(readings: Readings) -> Readings:
    """One zone's `readings`, marked as not to be learned from."""
    return readings._replace(valid=np.zeros(1, np.bool_))


def row_of(readings: Readings, index: int, zone: ZoneSpec) -> Readings:
    """A view of one zone's row of a whole plant's `readings`, without the padding."""
    row = slice(index, index + 1)
    return Readings(
        readings.observation[row, : len(zone.observations)],
        readings.cost[row],
        readings.applied[row, : len(zone.inputs)],
        readings.valid[row],
        readings.local_time_s,
    )


class Agent:
    """Runs the learner for zone `index`. `send` offers bytes to its neighbours."""

    def __init__(
        self, index: int, team: Team, learner: Learner[Any], seed: int, inbox: Inbox | None = None
    ) -> None:
        self.index = index
        self.zone = team.zones[index]
        self.block = team.block(seed, index)
        self.learner = learner
        self.state = learner.init(self.block)
        self.screen = new_screen([self.zone], learner.largest_jump)
        self.inbox = inbox or Inbox(self.block.link_peer.tolist(), learner.width)
        self.inbox.max_age_ticks = learner.max_age_ticks
        self.send: Callable[[bytes], None] = lambda data: None
        self.link_arrivals = np.zeros(len(self.block.link_peer), np.int64)
        self._inputs = np.zeros((1, len(self.zone.inputs)))
        self._payload = np.zeros((1, learner.width), "<f8")

    def begin(self, turn: Turn) -> Floats | None:
        """Send this tick's message, and return the zone's (m,) inputs, or None for no control."""
        self.inbox.open(turn.tick)
        readings = self.screened(turn.readings if turn.learning else spoiled(turn.readings))
        self.learner.act(self.block, self.state, turn.tick, readings, self._inputs)
        self.learner.emit(self.block, self.state, turn.tick, self._payload)
        config, payload = self.inbox.config, self._payload.tobytes()
        self.send(wire.pack(config, self.index, turn.tick, turn.now_s, 0, payload))
        return self._inputs[0, :]

    def end(self, turn: Turn, readings: Readings) -> None:
        """Learn from the step that `turn` began, and from whatever mail has come by now."""
        mail, arrived = self.inbox.collect(turn.lag)
        self.link_arrivals += arrived
        if judge(self.screen, readings) and self.screen.misled[0]:
            self.learner.forget(self.block, self.state, 0)
        readings = self.screened(readings if turn.learning else spoiled(readings))
        self.learner.advance(self.block, self.state, turn.tick, readings, mail, arrived)
        self.inbox.open(turn.tick + 1)

    def screened(self, readings: Readings) -> Readings:
        """The latest `readings`, without what `end` found implausible."""
        if self.screen.doubted[0]:
            withhold(self.screen, readings := readings.copy())
        return readings

    def policy(self) -> tuple[Floats, Floats]:
        """Copies of the recommended gain (m, p) and bias (m,)."""
        gain, bias = self.learner.policy(self.state)
        m, p = self.zone.gain.shape
        return gain[0, :m, :p].copy(), bias[0, :m].copy()

    def saved_policy(self) -> AgentPolicy:
        """A copy of the whole policy."""
        extras = {name: np.array(get(self.state, 0)) for name, get in self.learner.extras.items()}
        return AgentPolicy.of(self.zone, *self.policy(), extras)

    def counters(self) -> dict[str, int]:
        return {name: int(count[0]) for name, count in self.learner.counters(self.state).items()}

    def save(self) -> Arrays:
        own = {name: array.copy() for name, array in self._arrays().items()}
        return own | nested("inbox", self.inbox.save())

    def restore(self, saved: Arrays) -> None:
        """Continue from `save`, or raise `ValueError`, unchanged, if the arrays do not fit."""
        fill(self._arrays(), saved, f"the state of {self.zone.name} does not fit this learner")
        self.inbox.restore(section("inbox", saved))

    def _arrays(self) -> Arrays:
        named = [*arrays_in(self.state, "state"), *arrays_in(self.screen, "screen")]
        return dict(named, link_arrivals=self.link_arrivals)
