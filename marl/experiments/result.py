"""What a run learned: as an object, as result.json, and in words."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from marl.core.learner import Method
from marl.core.policy import AgentPolicy
from marl.experiments import bills, notebook
from marl.experiments.bills import Month
from marl.experiments.history import History
from marl.experiments.wording import duration, table
from marl.learners import CENTRALISED, marked
from marl.scenario.start import RESULT_VERSION
from plant_adapters.files.text import printable
from plant_adapters.interface import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOLERATED_RISE = 0.1  # of the cost, before a run counts as having done harm
_ROUNDING = 1e-12  # a rise from a cost of zero that means nothing
_MOST_NAMED = 5  # zones, in a note


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The end of a run. Costs are per step, for the whole plant, and None where not known."""

    status: Literal["finished", "worse", "faulty", "interrupted"]
    scenario: str
    method: str
    engine: str
    seed: int
    steps: int
    building_time_s: float | None
    # Both costs are of a frozen policy, the first and the learned one: exactly and in the long run,
    # or simulated on the same noise. A real plant cannot live the same days twice.
    cost_basis: Literal["exact", "simulated", "unknown"]
    cost_before: float | None
    cost_after: float | None
    optimum: float | None  # the lowest cost of any policy of this structure
    running_cost: float | None  # measured over the whole run
    messages_lost: float  # the share that did not come in time
    counters: Mapping[str, int]  # summed over the agents, with "updates" and "skipped"
    figures: Mapping[str, float]  # that the kind of plant adds
    evaluation: Mapping[str, Any] | None  # of the frozen policy on held-out conditions
    first_unstable_step: int | None  # at which the recommended policy was seen to be unstable
    implausible: Mapping[str, int]  # by zone, the readings that no agent was let learn from
    troubles: Sequence[str]  # lasting faults of a real plant's zones
    notes: Sequence[str]
    affine: bool  # whether gain and bias are the whole policy, which any program can then apply
    agents: Sequence[AgentPolicy]
    history: History = field(metadata={"stored": False})
    out: Path | None = field(metadata={"stored": False})
    settings: Method | None = field(default=None, metadata={"stored": False})  # the method's keys
    bills: Sequence[Month] = ()  # of a building

    @property
    def gains(self) -> list[Floats]:
        return [agent.gain for agent in self.agents]

    @property
    def biases(self) -> list[Floats]:
        return [agent.bias for agent in self.agents]

    @property
    def centralised(self) -> bool:
        """Whether one decision maker learned these policies, and not the agents."""
        return self.settings.centralised if self.settings else self.method in CENTRALISED

    @property
    def gap(self) -> float | None:
        """How far the learned policy's cost is above the optimum, as a share of it."""
        return gap_of(self.cost_before, self.cost_after, self.optimum)

    def judged(self) -> "Result":
        """This result, with the status "worse" after harm, or "faulty" after a zone's fault."""
        if self.status == "finished" and self.troubles:
            return replace(self, status="faulty")
        harmed = is_worse(self.cost_before, self.cost_after) or bills.is_worse(self.bills)
        return replace(self, status="worse") if harmed and self.status == "finished" else self

    def warnings(self) -> list[str]:
        """What went wrong in a run that did not fail."""
        found = [f"FAULT: {printable(trouble)}." for trouble in self.troubles[:_MOST_NAMED]]
        if len(self.troubles) > _MOST_NAMED:
            found.append(f"{len(self.troubles) - _MOST_NAMED:,} more zones have a fault.")
        if self.status == "worse" and bills.is_worse(self.bills):
            found.append("WORSE: the building was less comfortable, or much dearer, than as found.")
        elif self.status == "worse":
            found.append("WORSE: the learned policy costs over 10% more than the first one did.")
        if self.first_unstable_step is not None:
            found.append(f"A policy on the way was unstable, at step {self.first_unstable_step:,}.")
        found += [
            f"{name} gave {count:,} implausible readings, which taught no agent. Check its sensor"
            " and meter, or set [policy] screen = false if they are true."
            for name, count in list(self.implausible.items())[:_MOST_NAMED]
        ]
        more = len(self.implausible) - _MOST_NAMED
        return found + [f"So did {more:,} more zones: see result.json."] * (more > 0)

    def to_json(self) -> str:
        """The text of result.json, with one key or one agent on each line."""
        keys = {f.name: getattr(self, f.name) for f in fields(self) if f.metadata.get("stored", 1)}
        agents = keys.pop("agents")
        if self.evaluation is None:
            del keys["evaluation"]
        if not self.bills:
            del keys["bills"]
        encode = json.JSONEncoder(allow_nan=False).encode
        head = {"version": RESULT_VERSION, **keys, "gap": self.gap, "warnings": self.warnings()}
        head["centralised"] = self.centralised
        lines = "".join(f"  {encode(key)}: {encode(value)},\n" for key, value in head.items())
        listed = ",\n".join(f"    {encode(agent.plain())}" for agent in agents)
        return f'{{\n{lines}  "agents": [\n{listed}\n  ]\n}}\n'

    def summary(self) -> str:
        """A few plain lines for a person."""
        count = len(self.agents)
        title = (
            f"{self.scenario}: {count:,} agent{'s' * (count != 1)}, {marked(self.method)},"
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
        return "\n".join(
            [title, *bills.bill_lines(self.bills), *lines, *self.warnings(), *self.notes]
        )

    def _cost_rows(self) -> list[tuple[str, str]]:
        if self.cost_before is None or self.cost_after is None:
            return []
        before, after = f"{self.cost_before:,.6g}", f"{self.cost_after:,.6g}"
        if self.cost_basis == "simulated":
            before, after = f"{before} (simulated)", f"{after} (simulated)"
        rows = [("Cost before", before), ("Cost after", after)]
        if self.optimum is not None:
            rows.append(("Optimum", f"{self.optimum:,.6g}"))
        if self.gap is not None:
            rows.append(("Gap to optimum", f"{self.gap:,.2%}"))
        return rows

    def plot(self) -> "Figure":
        """The cost paid and the policy's own cost, against steps."""
        return notebook.learning_curve(self.scenario, self.history, self.optimum)

    def to_frame(self) -> Any:
        """The history's costs as a pandas DataFrame, with a row per point."""
        names = ("steps", "measured_cost", "exact_cost")
        return notebook.frame({name: getattr(self.history, name) for name in names})

    def _repr_html_(self) -> str:
        return notebook.summary_html(self.summary())

    def __repr__(self) -> str:
        return self.summary()


def is_worse(before: float | None, after: float | None) -> bool:
    """Whether a cost is known to have risen by more than a tenth."""
    if before is None or after is None:
        return False
    return after - before > max(_TOLERATED_RISE * abs(before), _ROUNDING)


def gap_of(before: float | None, after: float | None, optimum: float | None) -> float | None:
    """How far the cost `after` learning is above the optimum, as a share of it."""
    if before is None or after is None or optimum is None:
        return None
    if abs(optimum) <= 1e-15 * abs(before):
        return None  # zero but for rounding, as on a plant without noise
    return (after - optimum) / abs(optimum)
