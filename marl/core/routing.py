"""Sums that each reach one agent: Σ_j term_j[k] at the owner of column k, for D columns at once.

Agents find their hop counts to every owner from their neighbours' counts. Each adds its own term
to the shares of the neighbours further from the owner, and splits that total among the neighbours
nearer to it. The sum is thus exact, and as old as the paths are long. A message repeats the whole
share, so a lost one only makes a term older. A link that falls silent, in either direction, drops
out after `PATIENCE` ticks, and the routes go round it.

A message is: hops (D), shares of the terms (D), shares of a head count (D), the tick at which the
hops last changed, and the ids of the neighbours that the sender hears.
"""

from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.core.team import Block, Team
from marl.core.vectors import copy
from plant_adapters.interface import Bools, Floats, Ints

PATIENCE = 32  # at 70% loss, a silence this long has one chance in 90,000


class Routes(NamedTuple):
    """The routes of n agents with E links. Rows of 2D hold terms and then head counts."""

    owned: Ints  # (n, 2) the first of an agent's own columns, and their end
    terms: Floats  # (n, 2D) what the agent itself adds; the caller sets these
    totals: Floats  # (n, 2D) that plus the shares it takes: in its own columns, the whole sums
    hops: Floats  # (n, D) to each column's owner; the team's size where no route is known
    routed: Floats  # (n,) the tick at which `hops` last changed
    split: Floats  # (n, 2D) one over the number of nearer neighbours, or 0 for none
    heard: Floats  # (E, 3D + 1) the last message, without its ids
    takes: Floats  # (E, 2D) 1 where the sender is further from the owner
    silence: Ints  # (E,) ticks since the last message
    usable: Bools  # (E,) whether each end hears the other


def message_width(team: Team, columns: int) -> int:
    return 3 * columns + 1 + int(np.diff(team.link_start).max())


def new_routes(block: Block, starts: Ints) -> Routes:
    """Routes on which agent i owns columns `starts[i]` to `starts[i + 1]`."""
    n, links, columns = len(block.ids), len(block.link_peer), int(starts[-1])
    routes = Routes(
        owned=np.column_stack([starts[block.ids], starts[block.ids + 1]]),
        terms=np.zeros((n, 2 * columns)),
        totals=np.zeros((n, 2 * columns)),
        hops=np.zeros((n, columns)),
        routed=np.zeros(n),
        split=np.zeros((n, 2 * columns)),
        heard=np.zeros((links, 3 * columns + 1)),
        takes=np.zeros((links, 2 * columns)),
        silence=np.zeros(links, np.int64),
        usable=np.zeros(links, np.bool_),
    )
    for a in range(n):
        _reroute(block, routes, a, -1)
    return routes


@kernel
def write_shares(block: Block, routes: Routes, a: int, message: Floats) -> None:
    """Fill agent a's `message`, of `message_width` floats."""
    d = routes.hops.shape[1]
    copy(routes.hops[a], message[:d])
    np.multiply(routes.totals[a], routes.split[a], message[d : 3 * d])
    message[3 * d] = routes.routed[a]
    message[3 * d + 1 :] = -1.0
    first = block.link_start[a]
    for e in range(first, block.link_start[a + 1]):
        if routes.silence[e] < PATIENCE:
            message[3 * d + 1 + e - first] = block.link_peer[e]


@kernel
def read_shares(
    block: Block, routes: Routes, a: int, tick: int, mail: Floats, arrived: Bools
) -> None:
    """Take in agent a's messages, whose rows of `mail` hold `message_width` floats."""
    stamp, changed = routes.heard.shape[1] - 1, False
    for e in range(block.link_start[a], block.link_start[a + 1]):
        if arrived[e]:
            message = mail[block.link_row[e]]
            usable = block.ids[a] in message[stamp + 1 :]
            changed = changed or message[stamp] != routes.heard[e, stamp]
            copy(message[: stamp + 1], routes.heard[e])
            routes.silence[e] = 0
        else:
            routes.silence[e] += 1
            usable = routes.usable[e] and routes.silence[e] < PATIENCE
        changed = changed or usable != routes.usable[e]
        routes.usable[e] = usable
    if changed:
        _reroute(block, routes, a, tick)


@kernel
def add_up(block: Block, routes: Routes, a: int) -> None:
    """Bring agent a's `totals` up to date with its terms and its messages."""
    d, totals = routes.hops.shape[1], routes.totals[a]
    copy(routes.terms[a], totals)
    for e in range(block.link_start[a], block.link_start[a + 1]):
        totals += routes.takes[e] * routes.heard[e, d : 3 * d]


@kernel
def _reroute(block: Block, routes: Routes, a: int, tick: int) -> None:
    d, first, end = routes.hops.shape[1], block.link_start[a], block.link_start[a + 1]
    hops = np.full(d, float(block.team_size))
    for e in range(first, end):
        if routes.usable[e]:
            hops = np.minimum(hops, routes.heard[e, :d] + 1.0)
    hops[routes.owned[a, 0] : routes.owned[a, 1]] = 0.0
    if (hops != routes.hops[a]).any():
        copy(hops, routes.hops[a])
        routes.routed[a] = tick
    nearer = np.zeros(d)
    for e in range(first, end):
        theirs = routes.heard[e, :d] if routes.usable[e] else hops
        nearer += theirs < hops
        np.greater(theirs, hops, routes.takes[e, :d])
        copy(routes.takes[e, :d], routes.takes[e, d:])
    copy(np.sign(nearer) / np.maximum(nearer, 1.0), routes.split[a, :d])
    copy(routes.split[a, :d], routes.split[a, d:])
