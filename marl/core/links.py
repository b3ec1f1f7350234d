"""Taking links that are dead for good out of a consensus that restarts each episode.

Running sums bear any loss that ends, but what is offered to a dead link drains away. The cure is
for both ends to keep that share, and they must agree, or the mean is biased. So an agent that
has long heard nothing on a link names its peer in a notice during one episode, and in the next
both leave the link out. It comes back by the same steps once it is heard.
"""

from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from marl.core.team import Block, Team
from plant_adapters.interface import Bools, Floats, Ints

NOTICE_STEPS = 64  # at the start of an episode, during which notices are read
_DEAD_STEPS = 200  # of silence, which chance hardly gives even at 90% loss
_MOST_SILENT = 16  # per agent, so that each of its notices goes out several times


class LinkWeights(NamedTuple):
    """The weights in force for n agents and the E links into them."""

    self_weight: Floats  # (n,)
    weight: Floats  # (E,) zero while left out
    back_weight: Floats  # (E,) W[sender, receiver]: the share that goes the other way
    quiet_steps: Ints  # (E,) in the latest episodes that brought nothing
    silent: Bools  # (E,) named in this episode's notices
    told: Bools  # (E,) the peer does not hear us
    notice: Ints  # (n,) the id to send now, or −1


def whole_links(team: Team, block: Block) -> LinkWeights:
    """Every link in force."""
    n = block.team_size
    receiver = np.repeat(np.arange(n), np.diff(team.link_start))
    pairs = receiver * n + team.link_peer  # in rising order
    wanted = block.link_peer * n + np.repeat(block.ids, np.diff(block.link_start))
    back = np.minimum(np.searchsorted(pairs, wanted), len(pairs) - 1)
    return LinkWeights(
        self_weight=block.self_weight.copy(),
        weight=block.link_weight.copy(),
        back_weight=np.where(pairs[back] == wanted, team.link_weight[back], 0.0),
        quiet_steps=np.zeros(len(wanted), np.int64),
        silent=np.zeros(len(wanted), np.bool_),
        told=np.zeros(len(wanted), np.bool_),
        notice=np.full(len(block.ids), -1),
    )


@kernel
def renew_links(block: Block, links: LinkWeights, totals: Floats, steps: int) -> None:
    """Start an episode. `totals` (E,) is zero where a link brought nothing in the last `steps`."""
    for a in range(len(block.ids)):
        links.self_weight[a], links.notice[a], count = block.self_weight[a], -1, 0
        for e in range(block.link_start[a], block.link_start[a + 1]):
            left_out = links.silent[e] or links.told[e]
            links.weight[e] = 0.0 if left_out else block.link_weight[e]
            links.self_weight[a] += links.back_weight[e] if left_out else 0.0
            links.quiet_steps[e] = links.quiet_steps[e] + steps if totals[e] == 0 else 0
            links.silent[e] = links.quiet_steps[e] >= _DEAD_STEPS and count < _MOST_SILENT
            links.told[e] = False
            if links.silent[e]:
                links.notice[a] = block.link_peer[e]
                count += 1


@kernel
def trade_notices(block: Block, links: LinkWeights, notices: Floats, arrived: Bools) -> None:
    """Read the mail's column of `notices`, and move each agent on to its next silent peer."""
    if not (_any_notice(notices) or _any_notice(links.notice)):
        return
    for a in range(len(block.ids)):
        lowest = following = -1
        for e in range(block.link_start[a + 1] - 1, block.link_start[a] - 1, -1):
            if arrived[e] and notices[block.link_row[e]] == block.ids[a]:
                links.told[e] = True
            if links.silent[e]:
                lowest = block.link_peer[e]
                following = lowest if lowest > links.notice[a] else following
        links.notice[a] = following if following >= 0 else lowest


@kernel
def _any_notice(notices: Floats | Ints) -> bool:
    found = False
    for k in range(len(notices)):
        found |= notices[k] >= 0
    return found


@kernel
def hears_its_links(block: Block, links: LinkWeights, a: int, totals: Floats) -> bool:
    """Whether each of agent a's links in force brought something, and it is not cut off."""
    in_touch = block.team_size == 1
    for e in range(block.link_start[a], block.link_start[a + 1]):
        if links.weight[e] > 0:
            if totals[e] == 0:
                return False
            in_touch = True
    return in_touch
