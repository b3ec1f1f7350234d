"""What an agent says of itself: to `marl status`, to Prometheus, and in its `status.json`."""

from enum import IntEnum

from pydantic import BaseModel, ConfigDict

VERSION = 1


class Mode(IntEnum):
    """What the operator has ordered."""

    LEARNING = 0
    PAUSED = 1  # no learning, and the plant's own controls have the zones
    FROZEN = 2  # no learning, and the learned policies have the zones

    @classmethod
    def of(cls, order: int) -> "Mode":
        """An order is a serial number times four plus a mode, so the greater is the newer."""
        return cls(min(order % 4, cls.FROZEN))

    def order(self, serial: int) -> int:
        return 4 * serial + self


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class LinkStatus(_Record):
    """One link into the agent."""

    peer: str
    state: str  # "up", "silent", "mismatch", "version" or "skewed"
    arrivals: int  # messages that came in time, out of the agent's `steps`
    loss: float  # the share missed lately
    skew_s: float  # how far the peer's clock seems ahead


class AgentStatus(_Record):
    """Counts run from the agent's first start, apart from `dropped`, which is this process's."""

    version: int = VERSION
    name: str
    host: str
    config: int  # agents learn together only if this agrees
    order: int
    state: str  # "learning", "paused", "frozen", or why it is not learning
    time_s: float
    dt_s: float | None
    tick: int
    steps: int
    valid_steps: int
    cost_sum: float  # over the valid steps
    recent_cost: float | None  # a running mean
    counters: dict[str, int]  # the learner's, with "updates" and "skipped"
    observations: list[str]
    inputs: list[str]
    observation: list[float | None]  # the latest
    gain: list[list[float | None]]
    bias: list[float | None]
    extras: dict[str, list[object]] = {}
    links: list[LinkStatus]
    dropped: dict[str, int]  # messages, by reason
    clock_jumps: int
    trouble: list[str]  # what needs a person
