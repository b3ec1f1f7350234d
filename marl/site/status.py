"""What an agent says of itself: to `marl status`, to Prometheus, and in its `status.json`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

VERSION = 2
# Why a zone is left to its own controls. Only a fault needs a person.
REASONS = (
    "fault",
    "override",
    "disabled",
    "empty",
    "shadow",
    "paused",
    "trial",
    "starting",
    "stopped",
)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class LinkStatus(_Record):
    """One link into the agent."""

    peer: str
    state: str  # "up", "silent", "mismatch", "version" or "skewed"
    arrivals: int  # messages that came in time, out of the agent's `ticks`
    loss: float  # the share missed lately
    skew_s: float  # how far the peer's clock seems ahead


class AgentStatus(_Record):
    """Counts run from the agent's first start, apart from `dropped`, which is this process's."""

    version: int = VERSION
    name: str
    host: str
    config: int  # agents learn together only if this agrees
    order: int  # the zone's mode as `Mode.number` gives it, once it is stored and followed
    confirmed: dict[str, int] = {}  # the serials of its stored orders on other topics
    newest_order: int  # the highest serial that its host has heard
    order_error: str | None = None  # why its host cannot store orders
    state: str  # "learning", "paused", "frozen", or why it is not learning
    reason: str = ""  # one of `REASONS`, or none while the agent has the zone
    detail: str = ""  # the reason in words
    # Of the latest step, on a plant that tells them. The setpoints are those that were in force.
    temperature_c: float | None = None
    heating_setpoint_c: float | None = None
    cooling_setpoint_c: float | None = None
    outside_band_k: float | None = None
    outside_band_s: float = 0.0  # in all, while the room was occupied
    time_s: float
    dt_s: float | None
    tick: int
    ticks: int  # that the agent has taken part in
    steps: int  # those of them in which the zone had no fault
    valid_steps: int
    cost_sum: float  # over the valid steps
    recent_cost: float | None  # a running mean
    counters: dict[str, int]  # the learner's, with "updates" and "skipped"
    observations: list[str]
    inputs: list[str]
    observation: list[float | None]  # the latest
    gain: list[list[float | None]]
    bias: list[float | None]
    extras: dict[str, Any] = {}
    links: list[LinkStatus]
    dropped: dict[str, int]  # messages, by reason
    clock_jumps: int
    trouble: list[str]  # what needs a person

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, keys: Any) -> Any:
        """Format 1 counted every tick as a step, and knew of one order."""
        if isinstance(keys, dict) and isinstance(order := keys.get("order"), int):
            return {"ticks": keys.get("steps"), "newest_order": order // 4} | keys
        return keys
