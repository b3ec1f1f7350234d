"""The contract between a learning method and the engines that run it.

One plant step is one tick, and one round of messages:

    act(block, state, tick, readings, inputs)              fills inputs (n, m)
    emit(block, state, tick, payload)                      fills payload (n, width)
    ... the plant steps, and the messages travel ...
    advance(block, state, tick, readings, mail, arrived)   learns from the new readings

Link e's message is `mail[block.link_row[e]]`, and counts only if `arrived[e]`: late, lost and dead
look alike. A learner with `max_age_ticks` also gets late ones: on each link the newest that has
come, unless it has had that or a newer one. It puts the tick in its payload if it needs to know
the age, and reads `block.link_row` anew at every tick.

The three touch nothing but their arguments, and give an agent the same numbers in a block of one
as in a block of all. They may be plain NumPy. If all three are kernels, the batch engine compiles
them.

A learner owns its policy. `policy` and `extras` save it, `init` loads it from the `gain`, `bias`
and `extras` of the team's zones, and `apply` runs it frozen.

The phase follows from `tick`, which only rises but skips ahead after a restart. An agent whose
`readings.valid` is False (overridden, paused or down) applies its policy without a probe, learns
nothing, and passes on nothing of that sample. Payloads stay finite. Inputs stay within the
block's limits; one that is not finite tells a real plant to take control back.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from marl.core.kernel import kernel
from marl.core.team import Block, Team
from plant_adapters.interface import Bools, Floats, Ints, Readings

# A named tuple of numbers (settings) and arrays (all that changes, and all that checkpoints hold).
State = TypeVar("State", bound=tuple[Any, ...])


@kernel
def _keep(block: Block, state: Any, a: int) -> None:
    """Forget nothing."""


@dataclass(frozen=True)
class Learner(Generic[State]):
    """A method, set up for one team."""

    width: int  # floats in a message
    init: Callable[[Block], State]
    act: Callable[[Block, State, int, Readings, Floats], None]
    emit: Callable[[Block, State, int, Floats], None]
    advance: Callable[[Block, State, int, Readings, Floats, Bools], None]
    # Gain (n, m, p) and bias (n, m) to recommend: in the plant's units, without the probe.
    policy: Callable[[State], tuple[Floats, Floats]]
    # (n,) counts by name, with at least "updates" and "skipped".
    counters: Callable[[State], Mapping[str, Ints]]
    default_steps: int
    reset_every: int = 0  # steps between plant resets that the method asks for; 0 for none
    # The rest of a policy that is not affine, by name: agent a's array, finite and unpadded.
    extras: Mapping[str, Callable[[State, int], Floats]] = field(default_factory=dict)
    # Like `act`, but with no probe, message or learning, and called alone at every tick. It may
    # keep its memory in the state. None stands for gain · observation + bias.
    apply: Callable[[Block, State, int, Readings, Floats], None] | None = None
    max_age_ticks: int = 0  # how late a message may come and still be of use
    # `marl.core.screen` withholds readings that jump by more than this many usual swings.
    largest_jump: float = 10.0
    # Drop what agent a has learned: its first samples have turned out to be a broken meter's.
    forget: Callable[[Block, State, int], None] = _keep
    # The other agents that agent i's state is about, in its order. None stands for its neighbours.
    # On a site that changes, the state is kept only while these stay the same.
    members: Callable[[int], Sequence[int]] | None = None


class Method(BaseModel):
    """A method's keys under `[learner]`, apart from `method`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    centralised: ClassVar[bool] = False  # True for those of `marl.baselines`, which have no agents

    def learner(self, team: Team) -> Learner[Any]:
        """Set the method up, or raise `ValueError` if it cannot serve this team."""
        raise NotImplementedError


class HintedMethod(Method):
    """A method that takes the two hints. A plant may give them too."""

    input_scale: float | None = Field(
        default=None, gt=0, description="An input change that is harmless to try."
    )
    settle_steps: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="Roughly how many steps the plant takes to respond.",
    )
