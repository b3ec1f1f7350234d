"""Whom an agent hears of, and the signals and features that it makes of them.

All of this follows from the graph and from the zones' descriptions, and is fixed for a run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from marl.core.team import Team
from marl.learners.local_models.features import dictionary
from plant_adapters.interface import Bools, Floats, Ints, ZoneSpec

# Samples from this far, three steps late on every hop, still come within a record's window.
MOST_HOPS = 7


def nearest(team: Team, most: int) -> list[dict[int, int]]:
    """For each agent, itself and its nearest others, `most` in all, with their hops.

    Each round takes in those whom a neighbour took in the round before, so that there is always
    someone to pass a member's record on.
    """
    peers = [team.link_peer[team.links(i)].tolist() for i in range(len(team.zones))]
    found = [{i: 0} for i in range(len(peers))]
    newest = [[i] for i in range(len(peers))]
    for hops in range(1, MOST_HOPS + 1):
        offered = [
            {j for k in peers[i] for j in newest[k]} - known.keys() if len(known) < most else set()
            for i, known in enumerate(found)
        ]
        for i, known in enumerate(found):
            ranked = sorted((abs(j - i), j) for j in offered[i])
            newest[i] = [j for _, j in ranked[: most - len(known)]]
            known |= dict.fromkeys(newest[i], hops)
    return found


@dataclass(frozen=True, eq=False, slots=True)
class Neighbourhood:
    """k members in the order of their ids, with s signals: p observations, then all inputs.

    The first s of the d features are the signals themselves, as they are now.
    """

    ids: Ints  # (k,)
    me: int  # the agent's own place among them
    hops: Ints  # (k,)
    linked: Bools  # (k, k) neighbours on the graph, and each member with itself
    inner: Bools  # (k,) members whose neighbours are all members too; the others are the rim
    translate: Ints  # (k, most) the place here of each member's own members, or −1
    p: int
    owner: Ints  # (s,) the member that reports each signal
    slot: Ints  # (s,) the signal's place in that member's samples
    exogenous: Bools  # (s,)
    feature_signal: Ints  # (d,)
    feature_kind: Ints  # (d,)
    zones: Sequence[ZoneSpec]  # (k,)
    initial_bias: Floats  # (s − p,)
    learns_bias: Bools  # (s − p,)
    low: Floats  # (s − p,)
    high: Floats  # (s − p,)

    def initial_gain(self) -> Floats:
        """The members' initial gains, as one block-diagonal (s − p, p)."""
        gain = np.zeros((len(self.owner) - self.p, self.p))
        gain[self.structure()] = np.concatenate([zone.gain.ravel() for zone in self.zones])
        return gain

    def structure(self) -> Bools:
        """Which observations each input may depend on, (s − p, p)."""
        own: Bools = self.owner[self.p :, None] == self.owner[: self.p]
        return own


def neighbourhood(
    team: Team, found: Sequence[dict[int, int]], agent: int, first_input: int, features: int
) -> Neighbourhood:
    """`found` is from `nearest`. Inputs follow observations in a sample, from `first_input` on."""
    ids = sorted(found[agent])
    place = {member: k for k, member in enumerate(ids)}
    zones = [team.zones[i] for i in ids]
    linked, inner = np.eye(len(ids), dtype=np.bool_), np.zeros(len(ids), np.bool_)
    translate = np.full((len(ids), max(len(found[i]) for i in ids)), -1, np.int64)
    for k, member in enumerate(ids):
        theirs = sorted(found[member])
        translate[k, : len(theirs)] = [place.get(j, -1) for j in theirs]
        near = [place[j] for j, hops in found[member].items() if hops == 1 and j in place]
        linked[k, near] = True
        degree = team.link_start[member + 1] - team.link_start[member]
        inner[k] = member == agent or len(near) == degree
    observed = [(k, i) for k, z in enumerate(zones) for i in range(len(z.observations))]
    inputs = [(k, first_input + i) for k, z in enumerate(zones) for i in range(len(z.inputs))]
    owner, slot = np.array(observed + inputs).T
    hops = np.array([found[agent][i] for i in ids])
    exogenous = np.concatenate([*(z.exogenous for z in zones), np.zeros(len(inputs), np.bool_)])
    return Neighbourhood(
        np.array(ids),
        place[agent],
        hops,
        linked,
        inner,
        translate,
        len(observed),
        owner,
        slot,
        exogenous,
        *dictionary(hops[owner], len(observed), features),
        zones,
        np.concatenate([z.bias for z in zones]),
        np.array([zones[k].learns_bias for k, _ in inputs], np.bool_),
        np.concatenate([z.low for z in zones]),
        np.concatenate([z.high for z in zones]),
    )
