"""The default method: each agent fits a model of its neighbourhood, and plans on it.

Agents pass their samples, policies and cost fits along the graph. Each improves the policy of its
whole neighbourhood on its own fit, as far as that fit can vouch for, and applies its own part.
docs/method.md has the equations.
"""

from functools import partial

from marl.core.learner import HintedMethod, Learner
from marl.core.team import Team
from marl.learners.local_models.records import WINDOW
from marl.learners.local_models.state import State, initial_state, set_up
from marl.learners.local_models.tick import act, advance, emit, forget

_DEFAULT_SETTLINGS = 500  # the length of a run, unless it is given
MAX_AGENTS, MAX_BYTES = 80_000, 8e9  # of a team, and of all its states
_LIGHTER = 'method = "local-q" needs far less memory'
MAX_SIGNALS = 40  # observations and inputs of one agent; its cost has their square in terms


class LocalModels(HintedMethod):
    """The default method. It needs neither hint, and learns sooner with them."""

    def learner(self, team: Team) -> Learner[State]:
        if len(team.zones) > MAX_AGENTS:
            raise ValueError(f"local-models takes up to {MAX_AGENTS:,} agents; {_LIGHTER}")
        for zone in team.zones:
            if len(zone.observations) + len(zone.inputs) > MAX_SIGNALS:
                raise ValueError(
                    f"agent {zone.name!r} has more than {MAX_SIGNALS} observations and inputs; "
                    'split it into several agents, or use method = "zodpo"'
                )
        setup = set_up(team, self.input_scale, self.settle_steps)
        for zone, members in zip(team.zones, setup.members, strict=True):
            if not any(team.zones[member].observations for member in members):
                raise ValueError(
                    f"local-models has nothing to model: neither {zone.name!r} nor an agent near it"
                    ' observes anything. For a static objective, use method = "slope-tracking"'
                )
        needed = len(team.zones) * setup.bytes_per_agent
        if needed > MAX_BYTES:
            raise ValueError(
                f"{len(team.zones):,} agents need {needed / 1e9:.0f} GB under this method, and the"
                f" limit is {MAX_BYTES / 1e9:.0f}; {_LIGHTER}"
            )
        return Learner(
            width=setup.format.members * setup.format.length,
            init=partial(initial_state, setup),
            act=act,
            emit=emit,
            advance=advance,
            policy=lambda state: (state.gain, state.bias),
            counters=lambda state: {
                name: getattr(state, name)
                for name in ("updates", "skipped", "retreats", "restarts")
            },
            default_steps=_DEFAULT_SETTLINGS * max(setup.settling, 4),
            max_age_ticks=WINDOW,
            forget=forget,
            members=lambda agent: sorted(setup.members[agent].keys() - {agent}),
        )
