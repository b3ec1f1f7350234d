"""Averaging over the graph that lost messages cannot bias."""

import numpy as np
from numpy.typing import NDArray

from marl.core.kernel import kernel
from marl.core.team import Block
from plant_adapters.interface import Bools, Floats


@kernel
def mix(
    block: Block, mass: Floats, sent: Floats, seen: Floats, mail: Floats, arrived: Bools
) -> None:
    """One round of running-sum consensus on each column of `mass` (n, w).

    Agents send `sent + mass`, the total of all they have offered, and a receiver takes its share
    of what that total grew by since the one it last saw (`seen`, (E, w)). A lost message only
    delays mass, so a column divided by a column that began as ones tends to the true mean.
    Without loss, this is mass ← W mass.
    """
    mix_by(block, block.self_weight, block.link_weight, mass, sent, seen, mail, arrived)


@kernel
def mix_by(
    block: Block,
    self_weight: Floats,
    link_weight: Floats,
    mass: Floats,
    sent: Floats,
    seen: Floats,
    mail: Floats,
    arrived: Bools,
) -> None:
    """`mix` with other weights (n,) and (E,), such as those of `marl.core.links`."""
    link_start, link_row = _unsigned_links(block)
    for a in range(mass.shape[0]):
        for k in range(mass.shape[1]):
            sent[a, k] += mass[a, k]
            mass[a, k] *= self_weight[a]
        for e in range(link_start[a], link_start[a + 1]):
            if arrived[e]:
                row, weight = link_row[e], link_weight[e]
                for k in range(mass.shape[1]):
                    total = mail[row, k]
                    mass[a, k] += weight * (total - seen[e, k])
                    seen[e, k] = total


@kernel
def mix_plainly(block: Block, value: Floats, mail: Floats, arrived: Bools) -> None:
    """One round of the textbook recursion value ← W value, in which agents send `value` itself.

    An agent puts its own value in the place of a lost one. The weights then no longer add up by
    column, so loss that is not the same both ways biases the result for good.
    """
    link_start, link_row = _unsigned_links(block)
    for a in range(value.shape[0]):
        kept = block.self_weight[a]
        for e in range(link_start[a], link_start[a + 1]):
            kept += 0.0 if arrived[e] else block.link_weight[e]
        for k in range(value.shape[1]):
            value[a, k] *= kept
        for e in range(link_start[a], link_start[a + 1]):
            if arrived[e]:
                for k in range(value.shape[1]):
                    value[a, k] += block.link_weight[e] * mail[link_row[e], k]


@kernel
def _unsigned_links(block: Block) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Compiled, a signed index is tested for being negative, which takes a third of a round."""
    return block.link_start.view(np.uint64), block.link_row.view(np.uint64)
