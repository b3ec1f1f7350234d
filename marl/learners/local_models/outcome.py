"""What the fitted neighbourhood expects of a policy, and the margins that any step must keep."""

from dataclasses import dataclass
from typing import NamedTuple

from marl.learners.local_models.loop import Loop, Swings
from marl.learners.local_models.steady import Policy, Rest, Steady
from plant_adapters.interface import Bools, Floats

SIGMAS = 3.0  # of the fit's error, that a step must be able to bear
TOLERANCE = 0.1  # the share of the cost that a step may then add
# Others may judge otherwise and stay. Harm grows as the square of the number who move out of step,
# so if an agent's own part adds no more than this, three of them add under a fifth.
ALONE = 0.02
REACH = 4.0  # standard deviations of an input so far, that a step may move it by
FRACTIONS = 1.0, 0.7, 0.5, 0.3, 0.15, 0.05  # of a step, tried in turn


class Outcome(NamedTuple):
    policy: Policy
    swings: Swings
    rest: Rest

    @property
    def cost(self) -> float:
        return float(self.swings.values[0]) + self.rest.priced

    @property
    def size(self) -> float:
        """What a change of the cost is measured against, since a cost may be negative."""
        return float(self.swings.values[0]) + abs(self.rest.cost)


@dataclass(frozen=True, eq=False)
class Model:
    """A neighbourhood's swings and steady state, with what may be changed. In standard units."""

    loop: Loop
    steady: Steady
    initial: Policy
    tunable: Bools  # (m, p) gains that may change
    biased: Bools  # (m,) inputs whose bias may change
    own: Bools  # (m,) the agent's own inputs
    nought: Floats  # (p,) observations that are zero in the plant's units
    low: Floats  # (m,) input limits
    high: Floats  # (m,)

    def outcome(self, policy: Policy) -> Outcome | None:
        """None if the policy is unstable."""
        swings = self.loop.swings(policy.gain)
        return None if swings is None else Outcome(policy, swings, self.steady.rest(policy))

    def pivots(self, now: Outcome) -> Floats:
        """(m, p) the observations at which a change of gain is to leave each input as it is.

        A free bias keeps the steady state in place, and a fixed one keeps its value.
        """
        return self.nought + self.biased[:, None] * (now.rest.signals[: self.loop.p] - self.nought)

    def with_gain(self, now: Outcome, gain: Floats) -> Outcome | None:
        shift = ((gain - now.policy.gain) * self.pivots(now)).sum(1)
        return self.outcome(Policy(gain, now.policy.bias - shift))
