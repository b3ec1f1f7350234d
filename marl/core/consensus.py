"""Averaging over the graph that lost messages cannot bias."""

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
    for a in range(mass.shape[0]):
        for k in range(mass.shape[1]):
            sent[a, k] += mass[a, k]
            mass[a, k] *= block.self_weight[a]
        for e in range(block.link_start[a], block.link_start[a + 1]):
            if arrived[e]:
                for k in range(mass.shape[1]):
                    total = mail[block.link_row[e], k]
                    mass[a, k] += block.link_weight[e] * (total - seen[e, k])
                    seen[e, k] = total


@kernel
def mix_plainly(block: Block, value: Floats, mail: Floats, arrived: Bools) -> None:
    """One round of the textbook recursion value ← W value, in which agents send `value` itself.

    An agent puts its own value in the place of a lost one. The weights then no longer add up by
    column, so loss that is not the same both ways biases the result for good.
    """
    for a in range(value.shape[0]):
        for k in range(value.shape[1]):
            own = value[a, k]
            total = block.self_weight[a] * own
            for e in range(block.link_start[a], block.link_start[a + 1]):
                total += block.link_weight[e] * (mail[block.link_row[e], k] if arrived[e] else own)
            value[a, k] = total
