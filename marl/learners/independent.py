"""Agents that do not communicate: the default method, with each agent a neighbourhood of one."""

from dataclasses import replace

from marl.core.learner import Learner
from marl.core.team import Block, Team
from marl.learners.local_models import LocalModels
from marl.learners.local_models.state import State


class Independent(LocalModels):
    """Agents that do not communicate. Each fits its own zone, and lowers its own cost."""

    def learner(self, team: Team) -> Learner[State]:
        alone = super().learner(team.unlinked())
        return replace(
            alone,
            width=1,
            init=lambda block: alone.init(_deaf(block)),
            emit=lambda block, state, tick, payload: payload.fill(0.0),
            advance=lambda block, *rest: alone.advance(_deaf(block), *rest),
        )


def _deaf(block: Block) -> Block:
    """`block` as if each of its agents were a whole team, and so had nobody to miss."""
    return block._replace(team_size=1, link_start=0 * block.link_start)
