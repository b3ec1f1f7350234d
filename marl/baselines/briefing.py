"""What a centralised method is told about a linear plant before its first step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marl import analysis
from marl.analysis.exact import noise_part
from marl.analysis.matrices import check_dense_size
from marl.analysis.problem import Problem, problem_of
from plant_adapters.interface import Floats, ZoneSpec
from plant_adapters.linear.plant import LinearPlant

_LONGEST_SETTLING = 50  # steps; a slower mode would leave a run of usual length too few trials
_QUIET_SHARE = 0.01  # of the cost, which probes may take on a plant that has no noise


class TeamPolicy(NamedTuple):
    """Every agent's u = gain · y + bias, in the flat form of `Problem`."""

    entries: Floats  # of the gains, agent by agent
    bias: Floats  # (m,) over all of the plant's inputs


@dataclass(frozen=True, eq=False)
class Briefing:
    """The plant, the policy to start from, and the scenario's hints, if it has them.

    A missing hint is worked out from the true model, as the scenario's author could have.
    """

    plant: LinearPlant
    zones: Sequence[ZoneSpec]
    given_input_scale: float | None
    given_settle_steps: int | None

    @cached_property
    def problem(self) -> Problem:
        return problem_of(self.plant.model)

    def policy(self, gains: Sequence[Floats], biases: Sequence[Floats]) -> TeamPolicy:
        """From one gain and one bias per agent."""
        return TeamPolicy(self.problem.entries(gains), self.problem.bias(biases))

    @cached_property
    def initial(self) -> TeamPolicy:
        return self.policy([z.gain for z in self.zones], [z.bias for z in self.zones])

    @cached_property
    def initial_cost(self) -> float:
        """The initial policy's exact cost, under the dearest of the plant's conditions."""
        gains, biases = [z.gain for z in self.zones], [z.bias for z in self.zones]
        models = (self.plant.model_at(step) for step in {0, *self.plant.changes})
        return max(analysis.cost(model, gains, biases) for model in models)

    @cached_property
    def noise_cost(self) -> float:
        """The part of that cost which is due to noise, and not to a wrong steady state."""
        zeros = np.zeros_like(self.problem.offset)
        centred = replace(self.plant.model, offset=zeros, target=zeros)
        return analysis.cost(centred, [zone.gain for zone in self.zones])

    @cached_property
    def settle_steps(self) -> int:
        """The hint, or else the time constant of the initial policy's slowest mode."""
        told = max(zone.settle_steps for zone in self.zones)
        if self.given_settle_steps or told != ZoneSpec.settle_steps:
            return self.given_settle_steps or told
        check_dense_size(len(self.problem.offset), "working out settle_steps")
        margin = analysis.stability_margin(self.plant.model, [z.gain for z in self.zones])
        return min(max(math.ceil(1 / max(margin, 1e-12)), told), _LONGEST_SETTLING)

    @cached_property
    def input_scale(self) -> Floats:
        """(m,) the hint, or else sizes at which white probes cost as much as the noise does."""
        problem, zones = self.problem, self.zones
        told = [self.given_input_scale or zone.input_scale for zone in zones]
        scale = problem.bias([np.full(len(z.inputs), x) for z, x in zip(zones, told, strict=True)])
        if self.given_input_scale or set(told) != {ZoneSpec.input_scale}:
            return scale
        check_dense_size(len(problem.offset), "working out input_scale")
        noise = noise_part(problem, problem.gain(self.initial.entries))
        if noise is None:
            raise ValueError("the initial policy does not stabilise the plant")
        allowed = noise.cost or _QUIET_SHARE * self.initial_cost
        prices = np.diag(noise.curvature) * len(problem.controls)
        priced = (scale > 0) & (prices > 0) & (allowed > 0)
        scale[priced] = np.sqrt(allowed / prices[priced])
        return scale
