"""What a run learned: as an object, as result.json, and in words."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from marl.core.learner import Method
from marl.core.policy import AgentPolicy
from marl.experiments.history import History
from marl.experiments.wording import duration, table
from marl.scenario.start import RESULT_VERSION
from plant_adapters.interface import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The end of a run. Costs are per step, for the whole plant, and None where not known."""

    status: Literal["finished", "interrupted"]
    scenario: str
    method: str
    engine: str
    seed: int
    steps: int
    building_time_s: float | None
    # Exact costs are those of the first and the learned policy in the long run. Measured ones are
    # what the plant paid, probing included, in the first and the last tenth of the run.
    cost_basis: Literal["exact", "measured"]
    cost_before: float | None
    cost_after: float | None
    optimum: float | None  # the lowest cost of any policy of this structure
    running_cost: float | None  # measured over the whole run
    messages_lost: float  # the share that did not come in time
    counters: Mapping[str, int]  # summed over the agents, with "updates" and "skipped"
    figures: Mapping[str, float]  # that the kind of plant adds
    evaluation: Mapping[str, Any] | None  # of the frozen policy on held-out conditions
    notes: Sequence[str]
    agents: Sequence[AgentPolicy]
    history: History = field(metadata={"stored": False})
    out: Path | None = field(metadata={"stored": False})
    settings: Method | None = field(default=None, metadata={"stored": False})  # the method's keys

    @property
    def gains(self) -> list[Floats]:
        return [agent.gain for agent in self.agents]

    @property
    def biases(self) -> list[Floats]:
        return [agent.bias for agent in self.agents]

    @property
    def gap(self) -> float | None:
        """How far the learned policy's cost is above the optimum, as a share of it."""
        return gap_of(self.cost_before, self.cost_after, self.optimum)

    def to_json(self) -> str:
        """The text of result.json, with one key or one agent on each line."""
        keys = {f.name: getattr(self, f.name) for f in fields(self) if f.metadata.get("stored", 1)}
        agents = keys.pop("agents")
        if self.evaluation is None:
            del keys["evaluation"]
        encode = json.JSONEncoder(allow_nan=False).encode
        head = {"version": RESULT_VERSION, **keys, "gap": self.gap}
        lines = "".join(f"  {encode(key)}: {encode(value)},\n" for key, value in head.items())
        listed = ",\n".join(f"    {encode(agent.plain())}" for agent in agents)
        return f'{{\n{lines}  "agents": [\n{listed}\n  ]\n}}\n'

    def summary(self) -> str:
        """A few plain lines for a person."""
        count = len(self.agents)
        title = (
            f"{self.scenario}: {count:,} agent{'s' * (count != 1)}, {self.method},"
            f" {self.engine} engine, seed {self.seed}"
        )
        steps = f"{self.steps:,}" + " (interrupted)" * (self.status == "interrupted")
        rows = [("Plant steps", steps)]
        if self.building_time_s is not None:
            rows.append(("Building time", duration(self.building_time_s)))
        rows += self._cost_rows()
        if self.running_cost is not None:
            rows.append(("Cost while learning", f"{self.running_cost:,.6g}"))
        rows += [(k.replace("_", " ").capitalize(), f"{x:,.6g}") for k, x in self.figures.items()]
        if self.messages_lost:
            rows.append(("Messages lost", f"{self.messages_lost:.1%}"))
        if skipped := self.counters.get("skipped"):
            rows.append(
                ("Updates skipped", f"{skipped:,} of {skipped + self.counters['updates']:,}")
            )
        if self.out is not None:
            rows.append(("Saved in", str(self.out)))
        width = max(len(label) for label, _ in rows)
        lines = [f"  {label:{width}}  {text}" for label, text in rows]
        if self.evaluation is not None:
            lines += ["Frozen, on held-out conditions:", *table(self.evaluation)]
        return "\n".join([title, *lines, *self.notes])

    def _cost_rows(self) -> list[tuple[str, str]]:
        if self.cost_before is None or self.cost_after is None:
            return []
        before, after = f"{self.cost_before:,.6g}", f"{self.cost_after:,.6g}"
        if self.cost_basis == "measured":
            if self.evaluation is not None:
                return []  # they differ in their weather, and the evaluation does not
            before += " (measured early in the run)"
            after += " (measured at its end, with probing)"
        rows = [("Cost before", before), ("Cost after", after)]
        if self.optimum is not None:
            rows.append(("Optimum", f"{self.optimum:,.6g}"))
        if self.gap is not None:
            rows.append(("Gap to optimum", f"{self.gap:,.2%}"))
        return rows

    def __repr__(self) -> str:
        return self.summary()


def gap_of(before: float | None, after: float | None, optimum: float | None) -> float | None:
    """How far the cost `after` learning is above the optimum, as a share of it."""
    if before is None or after is None or optimum is None:
        return None
    if abs(optimum) <= 1e-15 * abs(before):
        return None  # zero but for rounding, as on a plant without noise
    return (after - optimum) / abs(optimum)
