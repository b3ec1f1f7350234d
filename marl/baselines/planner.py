"""The contract between a centralised method and the engine that runs its trials."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from marl.baselines.briefing import Briefing, TeamPolicy
from plant_adapters.interface import Floats, Ints

MOST_WATCHED_STEPS = 1_000  # of one trial, whose states and inputs are kept


class Trial(NamedTuple):
    """One policy, held for some steps."""

    policy: TeamPolicy
    steps: int
    dither: float = 0.0  # the standard deviation of white noise on the inputs, in input scales


class Outcome(NamedTuple):
    """What a trial of k steps showed. The arrays are good until the next one begins."""

    end: int  # the plant steps done in all
    costs: Floats  # (k,) the whole team's
    states: Floats  # (w + 1, n) before and after each of the first w watched steps
    inputs: Floats  # (w, m) as applied
    ran_away: bool  # and was cut short


class Planner(ABC):
    """Asks for trials, and recommends a policy. All that changes is in its array attributes."""

    longest_trial: int  # steps
    watched_steps: int  # of each trial

    def __init__(self, briefing: Briefing, seed: int) -> None:
        self.briefing, self.seed = briefing, seed
        self.recommended = TeamPolicy(*map(np.copy, briefing.initial))
        self.updates: Ints = np.zeros((), np.int64)
        self.skipped: Ints = np.zeros((), np.int64)

    @abstractmethod
    def trial(self, step: int) -> Trial:
        """The trial to begin at `step`. Asking changes nothing, so a resumed run asks again."""

    @abstractmethod
    def learn(self, outcome: Outcome) -> None:
        """Take in the outcome of the latest trial."""

    def recommend(self, policy: TeamPolicy) -> None:
        self.recommended.entries[:], self.recommended.bias[:] = policy
        self.updates += 1
