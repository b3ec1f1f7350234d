"""A frozen policy against a baseline, on the same weather and the same noise."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from marl import wiring
from marl.core.policy import Controller, affine, frozen
from marl.errors import InputError, RunError
from marl.experiments.bills import months
from marl.experiments.record import RECORD_FILE
from marl.experiments.result import Result
from marl.experiments.rollout import Outcome, rollout
from marl.experiments.stored_run import StoredRun
from marl.experiments.wording import LABELS, duration, table
from marl.learners import METHODS
from marl.scenario import Scenario, Source, load
from marl.scenario.fields import MAX_STEPS
from marl.scenario.kinds.setpoints import BAND_METHOD
from marl.scenario.start import read_result, with_policy
from plant_adapters.buildings.record import Bill
from plant_adapters.interface import PlantError, Simulator, ZoneSpec

# A run's result, its folder, its result.json, or the content of one.
PolicySource: TypeAlias = "Result | str | os.PathLike[str] | Mapping[str, Any]"

_WEEK_S = 7 * 86_400
_FEWEST_STEPS, _MOST_STEPS = 1000, 20_000  # of an evaluation whose length nobody chose


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What a policy and its baseline cost over the same `steps` steps."""

    scenario: str
    held_out: bool  # whether these are conditions that the scenario keeps from learning
    steps: int
    seed: int
    dt_s: float | None
    zones: Sequence[ZoneSpec]
    policy: Outcome
    baseline: Outcome

    @property
    def saving(self) -> float | None:
        """The share that the policy saves of the baseline's bill, or failing that, its cost."""
        before, after = self.baseline.cost, self.policy.cost
        if self.policy.bill and self.baseline.bill and self.baseline.bill.bill > 0:
            before, after = self.baseline.bill.bill, self.policy.bill.bill
        return (before - after) / abs(before) if before else None

    def plain(self) -> dict[str, Any]:
        """The figures that are known, as result.json holds them."""
        figures = {
            prefix + key: getattr(outcome, key)
            for key in LABELS
            if key not in Bill._fields
            for prefix, outcome in (("", self.policy), ("baseline_", self.baseline))
        }
        if self.policy.bill and self.baseline.bill:
            metered = months([self.policy.bill], [self.baseline.bill])[0]
            # Under a comfort band, the cost per step leaves out comfort and the demand charge.
            figures = {**metered, **(figures if self.policy.comfort_cost is not None else {})}
        figures |= {"saving": self.saving, "steps": self.steps, "seed": self.seed}
        return {key: value for key, value in figures.items() if value is not None}

    def summary(self) -> str:
        """A small table for a person."""
        span = f" ({duration(self.steps * self.dt_s)})" if self.dt_s else ""
        steps = f"{self.steps:,} {'held-out ' * self.held_out}steps{span}"
        return "\n".join([f"{self.scenario}: {steps}, seed {self.seed}", *table(self.plain())])

    def __repr__(self) -> str:
        return self.summary()


def evaluate(
    policy: PolicySource,
    scenario: "Source | None" = None,
    *,
    baseline: "PolicySource | None" = None,
    steps: int | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    traced_steps: int = 0,
    trust: bool = False,
) -> Evaluation:
    """Run a learned policy, with no probing or learning, and a baseline on a simulated plant.

    The scenario defaults to the one that the run's folder records, and the baseline to the plant's
    own initial policy. The plant is the scenario's held-out one, if it has one. The seed defaults
    to the one after the scenario's, so that the noise is new to the policy. Each outcome keeps a
    trace of its first `traced_steps` steps. Code that only the record names runs only with `trust`.
    Raises `InputError` or `RunError`.
    """
    if steps is not None and not 1 <= steps <= MAX_STEPS:
        raise InputError(f"steps: must be from 1 to {MAX_STEPS:,}, not {steps}")
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"seed: must be from 0 to 2**63 - 1, not {seed}")
    learned = _content(policy)
    if scenario is None:
        scenario = _recorded(policy, learned, trust)
    # Where learning began plays no part, and that file may be gone.
    loaded = load(scenario, {**(overrides or {}), "policy.start": None})
    if loaded.method == BAND_METHOD and "objective" not in loaded.tables and _is_affine(learned):
        loaded = load(loaded, {"learner.method": "local-q"})  # gains are for the quadratic cost
    held_out = wiring.build_held_out(loaded)
    plant, usual_steps = held_out or _learning_plant(loaded)
    seed = loaded.run.seed + 1 if seed is None else seed
    zones, control = _frozen(loaded, plant, policy, learned, seed)
    base = affine(plant.zones)
    if baseline is not None:
        base = _frozen(loaded, plant, baseline, _content(baseline), seed)[1]
    steps = steps or usual_steps

    def outcome(name: str, controller: Controller) -> Outcome:
        try:
            return rollout(plant, controller, steps, seed, traced_steps)
        except (PlantError, RunError) as error:
            raise RunError(f"{loaded.source}: evaluating the {name}: {error}") from error

    outcomes = outcome("policy", control), outcome("baseline", base)
    return Evaluation(loaded.name, held_out is not None, steps, seed, plant.dt_s, zones, *outcomes)


def _recorded(policy: PolicySource, content: Mapping[str, Any], trust: bool) -> Scenario:
    """The scenario of the run that learned `policy`. A `Result` is of the caller's own run."""
    path = Path(policy) if isinstance(policy, str | os.PathLike) else getattr(policy, "out", None)
    folder = path.parent if path is not None and path.is_file() else path
    is_own = isinstance(policy, Result)
    has_record = folder is not None and (folder / RECORD_FILE).exists()
    stored = StoredRun(folder, trust=trust or is_own) if folder and has_record else None
    if stored is None or stored.manifest.source is None:
        raise InputError(f"{_label(policy)}: its scenario is not on record, so name one")
    return stored.for_evaluating(learner=not _is_affine(content))


def _is_affine(content: Mapping[str, Any]) -> bool:
    return content.get("affine", True) and not any(a.get("extras") for a in content["agents"])


def _learning_plant(scenario: Scenario) -> tuple[Simulator, int]:
    plant = wiring.build_plant(scenario)
    if not isinstance(plant, Simulator):
        raise InputError(
            f"{scenario.source}: a real plant cannot live the same days twice; name a simulated "
            'scenario with the same zones, such as one of kind "thermostat"'
        )
    week = round(_WEEK_S / plant.dt_s) if plant.dt_s else 0
    return plant, scenario.plant.default_steps() or min(max(week, _FEWEST_STEPS), _MOST_STEPS)


def _content(source: PolicySource) -> Mapping[str, Any]:
    """The "agents" of a result, and its "method" if it names one."""
    if isinstance(source, Result):
        agents = [agent.plain() for agent in source.agents]
        return {"method": source.method, "affine": source.affine, "agents": agents}
    try:
        return source if isinstance(source, Mapping) else read_result(Path(source))
    except ValueError as error:
        raise InputError(str(error)) from error


def _frozen(
    scenario: Scenario,
    plant: Simulator,
    source: PolicySource,
    content: Mapping[str, Any],
    seed: int,
) -> tuple[list[ZoneSpec], Controller]:
    """The plant's zones under a result's policy, and that policy as its own learner applies it.

    A result is data, so it cannot bring in a user's method that the scenario does not name.
    """
    try:
        zones = with_policy(plant.zones, content["agents"])
    except ValueError as error:
        raise InputError(f"{_label(source)}: {error}") from error
    if _is_affine(content):
        return zones, affine(zones)
    method = str(content.get("method") or scenario.method)
    if isinstance(source, Result) and source.settings is not None:
        scenario = replace(scenario, method=method, settings=source.settings)
    elif method != scenario.method:
        if method not in METHODS:
            raise InputError(f"{_label(source)}: name its method, {method!r}, in the scenario")
        scenario = load(scenario, {"learner.method": method})
    team = replace(wiring.build_team(scenario, plant), zones=zones)
    learner, block = wiring.build_learner(scenario, team), team.block(seed)
    return zones, frozen(learner, block, learner.init(block))


def _label(source: PolicySource) -> str:
    if isinstance(source, Mapping):
        return "the policy"
    return f"the result of {source.scenario}" if isinstance(source, Result) else os.fspath(source)
