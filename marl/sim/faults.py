"""The scenario's `[faults]` table: what goes wrong in the network, for every engine alike.

Times count plant steps, from 0. Agents are given by index or by name.
`marl.sim.schedule` turns the table into the fate of each message.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, model_validator

Share = Annotated[float, Field(ge=0, le=1)]
Lag = Annotated[float, Field(ge=0, le=1e6)]
Length = Annotated[float, Field(ge=1, le=1e9)]
Step = Annotated[int, Field(ge=0, le=2**62)]
AgentRef = StrictInt | StrictStr


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Channel(_Table):
    """How one direction of a link treats its messages."""

    loss: Share = Field(default=0.0, description="Chance of losing each message, independently.")
    burst_loss: Share = Field(default=0.0, description="Share of the time spent in bursts.")
    burst_steps: Length = Field(default=10.0, description="Mean length of a burst.")
    burst_depth: Share = Field(default=1.0, description="Chance of losing a message in a burst.")
    delay_steps: Lag = Field(default=0.0, description="Fixed delay. One step or more is late.")
    jitter_steps: Lag = Field(default=0.0, description="Mean of a further, exponential delay.")
    reorder: Share = Field(default=0.0, description="Chance of falling behind the next message.")
    duplicate: Share = Field(default=0.0, description="Chance of a copy, with its own jitter.")


class Link(Channel):
    """One link's own settings. Keys that it leaves out keep the network's values."""

    sender: AgentRef
    receiver: AgentRef
    both_ways: bool = False

    def settings(self) -> dict[str, float]:
        """The `Channel` keys that this link sets."""
        return {k: getattr(self, k) for k in Channel.model_fields if k in self.model_fields_set}


class StepRange(_Table):
    """The steps from `start` up to but not including `end`, repeated if `every` is given."""

    start: Step = 0
    end: Step | None = Field(default=None, description="Left out: for good.")
    every: Step | None = Field(default=None, description="Steps from one start to the next.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"end ({self.end}) must come after start ({self.start})")
        if self.every is not None and (self.end is None or self.every <= self.end - self.start):
            raise ValueError("every needs an end, and must be longer than end − start")
        return self


class Partition(StepRange):
    """No message passes between groups. The agents that no group lists form one more."""

    groups: list[Annotated[list[AgentRef], Field(min_length=1)]] = Field(min_length=1)


class Crash(StepRange):
    """The agent neither sends, hears nor learns, and comes back with the state that it had."""

    agent: AgentRef


class Faults(Channel):
    """Every link's settings, and the exceptions. The defaults are a perfect network."""

    downtime: Share = Field(default=0.0, description="Share of the time each agent is down.")
    downtime_steps: Length = Field(default=100.0, description="Mean length of such an outage.")
    link_downtime: Share | None = Field(
        default=None, description="Share of the time each link is absent."
    )
    link_downtime_steps: Length | None = Field(
        default=None, description="Mean length of such an absence. By default 1."
    )
    graphs: list[list[tuple[AgentRef, AgentRef]]] | None = Field(
        default=None, description="Lists of edges, of which one at a time carries messages."
    )
    graph_steps: Annotated[int, Field(ge=1, le=2**62)] | None = Field(
        default=None, description="How long each one lasts. By default 1."
    )
    graph_order: Literal["cyclic", "random"] | None = Field(
        default=None, description="Whether they come in turn, as by default, or are drawn."
    )
    message_bits: int | None = Field(
        default=None, ge=1, le=52, description="Significant bits that a message's numbers keep."
    )
    message_step: float | None = Field(
        default=None, gt=0, description="A message's numbers are rounded to multiples of this."
    )
    link: list[Link] = []
    partition: list[Partition] = []
    crash: list[Crash] = []

    @model_validator(mode="after")
    def _has_graphs(self) -> Self:
        if not self.graphs and (self.graph_steps or self.graph_order):
            raise ValueError("graph_steps and graph_order need graphs")
        return self
