"""What a run learned: as an object, as result.json, and in words."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from marl.core.learner import Method
from marl.experiments.history import History
from marl.scenario.start import RESULT_VERSION
from marl.sim.job import Snapshot
from plant_adapters.interface import Floats, ZoneSpec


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


def agent_policies(zones: Sequence[ZoneSpec], snapshot: Snapshot) -> list[AgentPolicy]:
    """The snapshot's policies, unpadded."""
    return [
        AgentPolicy.of(
            zone,
            snapshot.gain[a],
            snapshot.bias[a],
            {name: tables[a] for name, tables in snapshot.extras.items()},
        )
        for a, zone in enumerate(zones)
    ]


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
            from marl.experiments.evaluation import table  # which imports this module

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


def time_unit(seconds: float) -> tuple[str, float]:
    """The largest unit of which a span of time has two or more, and its size in seconds."""
    units = (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("min", 60))
    return next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))


def duration(seconds: float) -> str:
    unit, size = time_unit(seconds)
    return f"{seconds:.3g} s" if unit == "s" else f"{seconds / size:,.1f} {unit}"
