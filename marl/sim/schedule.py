"""What befalls every message and agent in a run, drawn in bulk.

Each draw has a fixed place in a stream keyed by seed and purpose, so a tick's faults do not depend
on which ticks were asked for before, or on how many at once.
"""

from typing import NamedTuple

import numpy as np

from marl.core.random import purpose
from marl.core.team import Team
from marl.sim.faults import AgentRef, Channel, Faults, Link, Partition, StepRange
from plant_adapters.interface import Bools, Floats, Ints

DEADLINE_STEPS = 1.0  # a message that takes this long or longer is late
LOST = 2**40  # the lag of a message that never comes
_HELD_BACK_STEPS = 2.0  # puts a reordered message behind a next one that is on time
_WINDOW_DRAWS = 2**17  # small enough to stay in the processor's cache


class TickFaults(NamedTuple):
    """One tick, for N agents and the E links numbered as in `Team`."""

    down: Bools  # (N,)
    arrived: Bools  # (E,) the message or its copy came before the deadline
    delay: Floats  # (E,) steps in transit, infinite if lost
    copy_delay: Floats  # (E,) the same for its duplicate, infinite if there is none
    lag: Ints  # (E,) whole ticks until the first of the two comes, or `LOST`


class _Draws:
    """Uniform numbers on [0, 1), one for each tick and each of `width` links or agents."""

    def __init__(self, seed: int, use: str, width: int) -> None:
        self._key = np.random.SeedSequence([seed, purpose(use)])
        self._width = width

    def __call__(self, first: int, end: int) -> Floats:
        bits = np.random.PCG64(self._key).advance(first * self._width)
        return np.random.Generator(bits).random((end - first, self._width))


class _Spells:
    """Two-state Markov chains, bad for `share` of the time in spells of mean `length`.

    At some ticks a chain forgets its state and draws a new one, so the state at any tick is found
    by looking back to the last such renewal. Spells cannot be shorter than independent draws make
    them, which is 1 / (1 − share).
    """

    def __init__(self, draws: _Draws, share: Floats, length: Floats) -> None:
        self._draws = draws
        self._share = share
        self._renewal = 1 / np.maximum(length * (1 - share), 1)
        self._known = (0, np.zeros(len(share), np.bool_))  # a tick, and the states before it

    def __call__(self, first: int, end: int) -> Bools:
        bad = self._run(first, end, self._before(first))[0]
        self._known = (end, bad[-1].copy())
        return bad

    def _run(self, first: int, end: int, before: Bools) -> tuple[Bools, Bools]:
        """States (T, width) that follow `before`, and which chains were renewed on the way."""
        draws = self._draws(first, end)
        renewed, drawn_bad = draws < self._renewal, draws < self._renewal * self._share
        if first == 0:
            renewed[0], drawn_bad[0] = True, draws[0] < self._share
        # Renewals are numbered upwards with the new state in the lowest bit, so that a running
        # maximum carries the latest state forward.
        marks = renewed * np.arange(2, 2 * len(draws) + 2, 2, dtype=np.int32)[:, None] + drawn_bad
        marks[0] = np.maximum(marks[0], before)
        np.maximum.accumulate(marks, axis=0, out=marks)
        return (marks & 1).astype(np.bool_), marks[-1] > 1

    def _before(self, tick: int) -> Bools:
        if tick == self._known[0]:
            return self._known[1]
        bad = np.zeros(len(self._share), np.bool_)
        unknown = ~bad
        while tick > 0 and unknown.any():
            first = max(0, tick - _window_ticks(len(bad)))
            states, renewed = self._run(first, tick, bad)
            bad = np.where(unknown, states[-1], bad)
            unknown &= ~renewed
            tick = first
        return bad


class FaultSchedule:
    """What `faults` does to one team with one seed.

    Raises `ValueError`, naming the key, if the faults name an agent or link that is not there.
    A down agent's links are cut both ways. Engines also mark its readings as not valid, in both
    `act` and `advance` of that tick. For a learner that takes messages up to `max_age_ticks` late,
    one that comes while its receiver is down is lost too.
    """

    def __init__(self, faults: Faults, team: Team, seed: int, max_age_ticks: int = 0) -> None:
        self._team = team
        self._max_age_ticks = max_age_ticks
        self._seed = seed
        self._places = {zone.name: place for place, zone in enumerate(team.zones)}
        n, links = len(team.zones), len(team.link_peer)
        self._receiver = np.repeat(np.arange(n), np.diff(team.link_start))
        self._link = {key: np.full(links, getattr(faults, key)) for key in Channel.model_fields}
        for k, link in enumerate(faults.link):
            numbers = self._link_numbers(link, f"faults.link.{k}")
            for key, value in link.settings().items():
                self._link[key][numbers] = value
        self._in_use = {key for key, values in self._link.items() if values.any()}
        link_lags = self._link["delay_steps"] + _HELD_BACK_STEPS * (self._link["reorder"] > 0)
        longest = max_age_ticks if "jitter_steps" in self._in_use else link_lags.max(initial=0)
        self.longest_lag = min(max_age_ticks, int(longest))  # of a message that still counts
        self._cuts = [
            (partition, self._links_across(partition, f"faults.partition.{k}.groups"))
            for k, partition in enumerate(faults.partition)
        ]
        self._crashes = [
            (crash, self._place(crash.agent, f"faults.crash.{k}.agent"))
            for k, crash in enumerate(faults.crash)
        ]
        self._bursts = _Spells(
            _Draws(seed, "burst", links), self._link["burst_loss"], self._link["burst_steps"]
        )
        self._outages = None
        if faults.downtime:
            share, length = np.full(n, faults.downtime), np.full(n, faults.downtime_steps)
            self._outages = _Spells(_Draws(seed, "downtime", n), share, length)
        self._absences = None
        if faults.link_downtime:
            # Both directions of a link share one chain.
            ends = np.sort([self._receiver, team.link_peer], axis=0)
            pairs, self._pair_of_link = np.unique([n, 1] @ ends, return_inverse=True)
            share = np.full(len(pairs), faults.link_downtime)
            length = np.full(len(pairs), faults.link_downtime_steps or 1.0)
            self._absences = _Spells(_Draws(seed, "link downtime", len(pairs)), share, length)
        self._faults = faults
        self._graphs = [
            self._links_of(edges, f"faults.graphs.{k}")
            for k, edges in enumerate(faults.graphs or ())
        ]
        self._perfect = faults == Faults()
        self._all_well = np.zeros((1, n), np.bool_), np.ones((1, links), np.bool_)
        # A good number of ticks to ask for at once.
        self.window_ticks = _window_ticks(1 if self._perfect else max(n, links))
        self._window: tuple[int, TickFaults] | None = None

    def at(self, tick: int) -> TickFaults:
        """The faults of one tick. Neighbouring ticks come from one bulk draw."""
        first, row = (0, 0) if self._perfect else divmod(tick, self.window_ticks)
        first *= self.window_ticks
        if self._window is None or self._window[0] != first:
            end = first + (1 if self._perfect else self.window_ticks)
            down, lost = self._losses(first, end)
            delay, copy_delay = (np.where(lost, np.inf, d) for d in self._delays(first, end))
            if self.longest_lag:
                self._lose_to_the_down(first, end, delay, copy_delay)
            lag = np.minimum(np.minimum(delay, copy_delay), LOST).astype(np.int64)
            self._window = (first, TickFaults(down, lag == 0, delay, copy_delay, lag))
        return TickFaults._make(array[row] for array in self._window[1])

    def between(self, first: int, end: int) -> tuple[Bools, Bools]:
        """`down` (T, N) and `arrived` (T, E) for the ticks from `first` up to `end`.

        A perfect network gives one row, which stands for all.
        """
        if self._perfect:
            return self._all_well
        down, lost = self._losses(first, end)
        if self._in_use & {"delay_steps", "jitter_steps", "reorder"}:
            lost |= np.minimum(*self._delays(first, end)) >= DEADLINE_STEPS
        return down, ~lost

    def _down(self, first: int, end: int) -> Bools:
        """(T, N) who is down."""
        down = np.zeros((end - first, len(self._team.zones)), np.bool_)
        if self._outages:
            down |= self._outages(first, end)
        for crash, agent in self._crashes:
            down[:, agent] |= _during(crash, first, end)
        return down

    def _lose_to_the_down(self, first: int, end: int, *delays: Floats) -> None:
        """Make infinite each delay (T, E) that ends while the receiver is down."""
        down = self._down(first, end + self.longest_lag)
        for delay in delays:
            row, link = np.nonzero(delay < self.longest_lag + 1)
            missed = down[row + delay[row, link].astype(np.int64), self._receiver[link]]
            delay[row[missed], link[missed]] = np.inf

    def _losses(self, first: int, end: int) -> tuple[Bools, Bools]:
        """Who is down (T, N), and which messages never come at all (T, E)."""
        down, chance = self._down(first, end), self._link["loss"]
        if "burst_loss" in self._in_use:
            in_burst = chance + (1 - chance) * self._link["burst_depth"]
            chance = np.where(self._bursts(first, end), in_burst, chance)
        if self._in_use & {"loss", "burst_loss"}:
            lost = self._draw("loss", first, end) < chance
        else:
            lost = np.zeros((end - first, len(chance)), np.bool_)
        for partition, across in self._cuts:
            lost[np.ix_(_during(partition, first, end), across)] = True
        if self._absences:
            lost |= self._absences(first, end)[:, self._pair_of_link]
        if self._graphs:
            lost |= ~self._in_graph(first, end)
        if down.any():
            lost |= down[:, self._receiver] | down[:, self._team.link_peer]
        return down, lost

    def _in_graph(self, first: int, end: int) -> Bools:
        """(T, E) which links belong to the graph whose turn it is."""
        turn = np.arange(first, end) // (self._faults.graph_steps or 1)
        if self._faults.graph_order == "random":
            draws = _Draws(self._seed, "graph", 1)(int(turn[0]), int(turn[-1]) + 1)
            turn = (draws[turn - turn[0], 0] * len(self._graphs)).astype(np.int64)
        chosen = turn % len(self._graphs)
        present = np.zeros((end - first, len(self._receiver)), np.bool_)
        for graph in np.unique(chosen):
            present[np.ix_(chosen == graph, self._graphs[graph])] = True
        return present

    def _delays(self, first: int, end: int) -> tuple[Floats, Floats]:
        """The time in transit (T, E) of each message and of its copy, unless they are lost."""
        link = self._link

        def transit(use: str) -> Floats:
            if "jitter_steps" not in self._in_use:
                return link["delay_steps"]
            jitter = -np.log1p(-self._draw(use, first, end))
            return np.asarray(link["delay_steps"] + link["jitter_steps"] * jitter)

        delay, copy_delay = transit("jitter"), np.full(len(self._receiver), np.inf)
        if "reorder" in self._in_use:
            delay = delay + _HELD_BACK_STEPS * (self._draw("reorder", first, end) < link["reorder"])
        if "duplicate" in self._in_use:
            copied = self._draw("duplicate", first, end) < link["duplicate"]
            copy_delay = np.where(copied, transit("jitter of a copy"), np.inf)
        return delay, copy_delay

    def _draw(self, use: str, first: int, end: int) -> Floats:
        return _Draws(self._seed, use, len(self._receiver))(first, end)

    def _place(self, agent: AgentRef, key: str) -> int:
        n = len(self._team.zones)
        place = self._places.get(agent, -1) if isinstance(agent, str) else agent
        if not 0 <= place < n:
            raise ValueError(f"{key}: no agent {agent!r}; give a name, or an index below {n}")
        return place

    def _link_numbers(self, link: Link, key: str) -> list[int]:
        ends = (
            self._place(link.sender, f"{key}.sender"),
            self._place(link.receiver, f"{key}.receiver"),
        )
        directions = (ends, ends[::-1]) if link.both_ways else (ends,)
        return [self._link_number(*direction, key) for direction in directions]

    def _links_of(self, edges: list[tuple[AgentRef, AgentRef]], key: str) -> Ints:
        ends = [(self._place(a, key), self._place(b, key)) for a, b in edges]
        both_ways = [direction for a, b in ends for direction in ((a, b), (b, a))]
        return np.array([self._link_number(*direction, key) for direction in both_ways], np.int64)

    def _link_number(self, sender: int, receiver: int, key: str) -> int:
        inward = self._team.links(receiver)
        found = np.flatnonzero(self._team.link_peer[inward] == sender)
        if not found.size:
            raise ValueError(f"{key}: there is no link from agent {sender} to agent {receiver}")
        return int(inward.start + found[0])

    def _links_across(self, partition: Partition, key: str) -> Ints:
        side = np.zeros(len(self._team.zones), np.int64)
        for number, group in enumerate(partition.groups, start=1):
            for agent in group:
                place = self._place(agent, key)
                if side[place] not in (0, number):
                    raise ValueError(f"{key}: agent {agent!r} is in two groups")
                side[place] = number
        if (side == side[0]).all():
            raise ValueError(f"{key}: every agent is in the same group, so nothing is cut")
        return np.flatnonzero(side[self._receiver] != side[self._team.link_peer])


def _window_ticks(width: int) -> int:
    return min(4096, max(8, _WINDOW_DRAWS // max(width, 1)))


def _during(period: StepRange, first: int, end: int) -> Bools:
    """(T,) which of the ticks from `first` up to `end` fall within `period`."""
    since = np.arange(first, end) - period.start
    if period.end is None:
        return since >= 0
    phase = since if period.every is None else since % period.every
    return (since >= 0) & (phase < period.end - period.start)
