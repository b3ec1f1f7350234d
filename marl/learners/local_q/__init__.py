"""A local Q function, plus a price for what the agent does to others.

Each agent fits a quadratic Q function to its own costs, from every step, and moves its policy
towards the greedy one. That alone is quick but selfish. What the local Q function fails to explain
spreads over the graph by consensus, and each agent correlates it with its own probes to learn the
price that its inputs carry for everyone. docs/local-q.md has the equations.
"""

from functools import partial

import numpy as np

from marl.core.learner import HintedMethod, Learner
from marl.core.team import Team
from marl.learners.local_q.memory import memory_bytes
from marl.learners.local_q.prices import WIDTH
from marl.learners.local_q.state import State, initial_state
from marl.learners.local_q.tick import act, advance, emit, forget
from plant_adapters.interface import Floats

MAX_SIGNALS = 40  # observations and inputs of one agent; its critic has their square in terms
MAX_BYTES = 8e9  # of all agents' memories
_DEFAULT_SETTLINGS = 500  # the length of a run, unless it is given


class LocalQ(HintedMethod):
    """The method that sends only costs. Both hints may be wrong by a factor of three."""

    def learner(self, team: Team) -> Learner[State]:
        for zone in team.zones:
            if len(zone.observations) + len(zone.inputs) > MAX_SIGNALS:
                raise ValueError(
                    f"agent {zone.name!r} has more than {MAX_SIGNALS} observations and inputs; "
                    'split it into several agents, or use method = "zodpo"'
                )
        settle_steps = self.settle_steps or max(zone.settle_steps for zone in team.zones)
        signals = max(len(zone.observations) + len(zone.inputs) for zone in team.zones)
        needed = len(team.zones) * memory_bytes(signals, settle_steps)
        if needed > MAX_BYTES:
            raise ValueError(
                f"settle_steps: at {settle_steps}, {len(team.zones):,} agents with up to {signals} "
                f"observations and inputs need {needed / 1e9:.0f} GB, and the limit is "
                f"{MAX_BYTES / 1e9:.0f}; take longer plant steps, or fewer agents"
            )
        return Learner(
            width=WIDTH,
            init=partial(initial_state, team, self.input_scale, settle_steps),
            act=act,
            emit=emit,
            advance=advance,
            policy=_recommended,
            counters=lambda state: {
                "updates": state.critic.fits,
                "skipped": state.idle // state.memory.lesson_steps + state.prices.unheard,
                "retreats": state.guard.retreats,
            },
            default_steps=_DEFAULT_SETTLINGS * max(settle_steps, 4),
            forget=forget,
        )


def _recommended(state: State) -> tuple[Floats, Floats]:
    """The averaged policy, with its columns back in the plant's order."""
    places = np.argsort(state.order, axis=1)[:, None, :]
    average = state.steering.average
    return np.take_along_axis(average[:, :, 1:], places, 2), average[:, :, 0].copy()
