"""A policy as it is saved, and as it is applied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from marl.core.kernel import kernel
from marl.core.learner import Learner
from marl.core.team import Block, padded
from plant_adapters.interface import Floats, Readings, ZoneSpec

Controller = Callable[[int, Readings], Floats]  # from a tick and its readings to inputs (n, m)


@dataclass(frozen=True, eq=False)
class AgentPolicy:
    """One agent's u = gain @ y + bias, in the plant's own units and without the probe."""

    name: str
    observations: tuple[str, ...]  # (p,) what y holds
    inputs: tuple[str, ...]  # (m,)
    gain: Floats  # (m, p)
    bias: Floats  # (m,)
    extras: Mapping[str, Floats]  # the tables of a policy that is not affine

    @classmethod
    def of(cls, zone: ZoneSpec, gain: Floats, bias: Floats, extras: Mapping[str, Floats]) -> Self:
        """The policy of `zone`, from arrays that may be padded."""
        m, p = len(zone.inputs), len(zone.observations)
        return cls(zone.name, zone.observations, zone.inputs, gain[:m, :p], bias[:m], extras)

    @classmethod
    def from_plain(cls, agent: Mapping[str, Any]) -> Self:
        """The inverse of `plain`."""
        observations, inputs = tuple(agent["observations"]), tuple(agent["inputs"])
        gain = np.array(agent["gain"], np.float64).reshape(len(inputs), len(observations))
        bias = np.array(agent["bias"], np.float64).reshape(len(inputs))
        extras = {name: np.array(x, np.float64) for name, x in agent.get("extras", {}).items()}
        return cls(agent["name"], observations, inputs, gain, bias, extras)

    def plain(self) -> dict[str, Any]:
        extras = {name: table.tolist() for name, table in self.extras.items()}
        return {
            "name": self.name,
            "observations": self.observations,
            "inputs": self.inputs,
            "gain": self.gain.tolist() if self.gain.size else [],
            "bias": self.bias.tolist(),
        } | ({"extras": extras} if extras else {})


@kernel
def limited(block: Block, a: int, i: int, value: float) -> float:
    """`value` held within the limits of agent a's input i. NaN stays NaN."""
    if value < block.low[a, i]:
        return float(block.low[a, i])
    if value > block.high[a, i]:
        return float(block.high[a, i])
    return value


@kernel
def apply_policy(
    block: Block, gain: Floats, bias: Floats, observation: Floats, inputs: Floats
) -> None:
    """Fill `inputs` (n, m) with gain · observation + bias, within the limits."""
    for a in range(inputs.shape[0]):
        # Loops over the padded shape, which the compiler knows, run on several agents at once.
        for i in range(inputs.shape[1]):
            if i < block.n_inputs[a]:
                value = bias[a, i]
                for k in range(observation.shape[1]):
                    if k < block.n_observations[a]:
                        value += gain[a, i, k] * observation[a, k]
                inputs[a, i] = limited(block, a, i, value)


def affine(zones: Sequence[ZoneSpec]) -> Controller:
    """The zones' own gain · observation + bias, within the limits. NaN stays NaN."""
    gain, bias, low, high = (
        padded([getattr(zone, part) for zone in zones]) for part in ("gain", "bias", "low", "high")
    )

    def control(tick: int, readings: Readings) -> Floats:
        inputs = np.einsum("nmp,np->nm", gain, readings.observation) + bias
        return np.asarray(np.minimum(np.maximum(inputs, low), high))

    return control


def frozen(learner: Learner[Any], block: Block, state: Any) -> Controller:
    """The policy in `state`, as its learner applies it without probing or learning."""

    def control(tick: int, readings: Readings) -> Floats:
        inputs = np.zeros_like(block.low)
        if learner.apply is None:
            apply_policy(block, *learner.policy(state), readings.observation, inputs)
        else:
            learner.apply(block, state, tick, readings, inputs)
        return inputs

    return control


def loaded(zones: Sequence[ZoneSpec], name: str, defaults: Sequence[Floats]) -> list[Floats]:
    """For `init`: each zone's saved array `name`, or else its default, whose shape it must have."""
    arrays = [zone.extras.get(name, default) for zone, default in zip(zones, defaults, strict=True)]
    for zone, array, default in zip(zones, arrays, defaults, strict=True):
        if array.shape != default.shape:
            raise ValueError(
                f"agent {zone.name!r}: its {name} has shape {array.shape}, not {default.shape}"
            )
    return arrays
