"""`kind = "networked-mdp"` and `kind = "wireless"`: agents with finite states and actions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, WithJsonSchema

from marl.scenario.fields import MAX_AGENTS, Index, Matrix, Name
from marl.scenario.kinds import Context, PlantKind, Table
from plant_adapters.examples.wireless import WirelessGrid
from plant_adapters.finite import FinitePlant
from plant_adapters.interface import Floats

if TYPE_CHECKING:
    from marl.sim.job import Snapshot
    from plant_adapters.examples.networked_mdp import NetworkedMdp

# The most joint states at which an exact reward takes about a millisecond, and a second.
_STATES_FOR_CURVE, _STATES_FOR_RESULT = 256, 2048


class FiniteKind(PlantKind):
    """The figures of a networked MDP, all per agent and step."""

    default_method: ClassVar[str | None] = "actor-critic"

    def reward(self, plant: Any, policy: Sequence[Floats]) -> float:
        """The long-run mean reward of a policy."""
        raise NotImplementedError

    def figures(self, plant: FinitePlant, snapshot: "Snapshot") -> Mapping[str, float]:
        if "policy" not in snapshot.extras:
            return {}
        return {
            "mean_reward_at_start": self.reward(plant, plant.uniform_policy()),
            "mean_reward": self.reward(plant, snapshot.extras["policy"]),
        }


class Agent(Table):
    """One `[[agent]]`. Its reward table says how many states and actions it has."""

    name: Name | None = None
    neighbours: list[Index] = Field([], description="Whose states its next state depends on.")
    transition: Annotated[Any, WithJsonSchema({"type": "array"})] = Field(
        description="Probabilities by own state, each neighbour's state, action and next state."
    )
    reward: Matrix = Field(description="A row per state and a column per action.")
    start: Index = Field(0, description="Its first state.")


class Mdp(FiniteKind):
    """Any networked MDP, by its tables."""

    agent: list[Agent] = Field(min_length=1, max_length=MAX_AGENTS)

    def build(self, context: Context) -> "NetworkedMdp":
        from plant_adapters import arrays
        from plant_adapters.examples.networked_mdp import MdpAgent, NetworkedMdp

        agents = [
            MdpAgent(
                agent.name or f"agent-{i}",
                agent.neighbours,
                arrays.numbers(f"agent[{i}].transition", agent.transition),
                arrays.numbers(f"agent[{i}].reward", agent.reward),
                agent.start,
            )
            for i, agent in enumerate(self.agent)
        ]
        return NetworkedMdp(agents)

    def reward(self, plant: "NetworkedMdp", policy: Sequence[Floats]) -> float:
        if plant.joint_states <= _STATES_FOR_RESULT:
            return plant.exact_reward(policy)
        return plant.sampled_reward(policy, steps=2_000)

    def exact_cost(
        self,
        plant: "NetworkedMdp",
        gains: Sequence[Floats],
        biases: Sequence[Floats],
        extras: Mapping[str, Sequence[Floats]],
    ) -> float | None:
        if "policy" not in extras or plant.joint_states > _STATES_FOR_CURVE:
            return None
        return -len(plant.zones) * plant.exact_reward(extras["policy"])


class Wireless(FiniteKind):
    """Users on a grid send packets with deadlines to the access points that they share."""

    rows: int = Field(6, ge=2, le=100)
    columns: int = Field(6, ge=2, le=100)
    deadline_steps: int = Field(2, ge=1, le=8, description="How long a packet lives.")
    arrival: Matrix = Field(None, description="Chance of a new packet: one, or rows × columns.")
    success: Matrix = Field(
        None, description="Chance that a point takes a lone packet: one, or one per inner corner."
    )
    rates_seed: Index = Field(0, description="Draws the chances not given, uniformly from 0 to 1.")

    def build(self, context: Context) -> WirelessGrid:
        generator = np.random.default_rng(self.rates_seed)
        arrival = self._chances("arrival", generator.random((self.rows, self.columns)))
        success = self._chances("success", generator.random((self.rows - 1, self.columns - 1)))
        return WirelessGrid(arrival, success, self.deadline_steps)

    def learner_defaults(self, method: str) -> Mapping[str, Any]:
        if method != "actor-critic":
            return {}
        # One table over a user and its eight neighbours would have 5·10¹¹ entries. And no choice
        # outlives its packet, so the critic needs a short view and bears a quicker actor.
        discount = self.deadline_steps / (self.deadline_steps + 1)
        return {"critic": "pairs", "discount": discount, "step_size": 0.2}

    def default_steps(self) -> int:
        return 4_000

    def reward(self, plant: WirelessGrid, policy: Sequence[Floats]) -> float:
        return plant.sampled_reward(policy, steps=400)

    def figures(self, plant: FinitePlant, snapshot: "Snapshot") -> Mapping[str, float]:
        assert isinstance(plant, WirelessGrid)
        aloha = max(self.reward(plant, plant.aloha_policy(send / 10)) for send in range(2, 11))
        return {**super().figures(plant, snapshot), "mean_reward_of_aloha": aloha}

    def _chances(self, key: str, drawn: Floats) -> Floats:
        from plant_adapters import arrays

        if getattr(self, key) is None:
            return drawn
        given = arrays.numbers(key, getattr(self, key))
        if given.shape not in ((), (drawn.size,), drawn.shape):
            raise ValueError(f"{key}: needs one number, or {len(drawn)} rows of {drawn.shape[1]}")
        if given.min() < 0 or given.max() > 1:
            raise ValueError(f"{key}: holds chances, which run from 0 to 1")
        return np.resize(given, drawn.shape)
