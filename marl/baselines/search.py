"""What direct searches share: policies as points, and the cost of a point from one episode."""

from abc import abstractmethod

import numpy as np

from marl.baselines.briefing import Briefing, TeamPolicy
from marl.baselines.planner import MOST_WATCHED_STEPS, Outcome, Planner, Trial
from plant_adapters.interface import Floats


class Search(Planner):
    """Sees only the team's cost, after one settling time spent on measuring the observations.

    A point stands for a change to the initial policy, written as u = K (y − target) + v. In each
    of its `size` coordinates, 1 moves an input by about its scale.
    """

    def __init__(self, briefing: Briefing, seed: int, episode_settlings: int) -> None:
        super().__init__(briefing, seed)
        problem, zones = briefing.problem, briefing.zones
        learned = np.repeat([z.learns_bias for z in zones], [len(z.inputs) for z in zones])
        self._free = problem.controls[learned]
        self.size = len(problem.rows) + len(self._free)
        self.longest_trial = episode_settlings * briefing.settle_steps
        self.watched_steps = min(briefing.settle_steps, MOST_WATCHED_STEPS)
        self.gain_scale = np.zeros(len(problem.rows))
        self.measured = np.array(False)

    @abstractmethod
    def ask(self) -> Floats:
        """The point to try next. Asking again gives the same one."""

    @abstractmethod
    def tell(self, cost: float) -> None:
        """Take in the cost of that point."""

    def trial(self, step: int) -> Trial:
        if not self.measured:
            return Trial(self.briefing.initial, self.watched_steps)
        return Trial(self.policy_at(self.ask()), self.longest_trial)

    def learn(self, outcome: Outcome) -> None:
        """An episode's cost leaves out its first settling time, or else its first half."""
        if not self.measured:
            if not outcome.ran_away:  # as from a first state far out, which says nothing of later
                self._measure(outcome.states[1:])
        elif outcome.ran_away:
            self.tell(float(outcome.costs[-1]))
        else:
            settled = outcome.costs[min(self.briefing.settle_steps, len(outcome.costs) // 2) :]
            self.tell(float(settled.sum()) / len(settled))

    def policy_at(self, point: Floats) -> TeamPolicy:
        briefing, free = self.briefing, self._free
        problem, (entries, bias) = briefing.problem, briefing.initial
        change = point[: len(entries)] * self.gain_scale
        shift = np.bincount(problem.rows, change * problem.target[problem.columns], len(bias))
        bias = bias.copy()
        bias[free] += briefing.input_scale[free] * point[len(entries) :] - shift[free]
        return TeamPolicy(entries + change, bias)

    def _measure(self, states: Floats) -> None:
        """Samples are few, so all agents' first observations share one size, and so on."""
        problem = self.briefing.problem
        places = np.concatenate([np.tile(np.arange(p), m) for m, p in problem.gain_shapes])
        squares = np.mean((states - problem.target) ** 2, axis=0)[problem.columns]
        sizes = np.sqrt(np.bincount(places, squares) / np.bincount(places))[places]
        scale = self.briefing.input_scale[problem.rows]
        self.gain_scale[:] = scale / np.where(sizes > 0, sizes, 1.0)
        self.measured[...] = True
