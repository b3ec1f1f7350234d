"""The plant of a run or a site, built again from its record to show what the policy does."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from marl import wiring
from marl.core.policy import AgentPolicy
from marl.errors import InputError, RunError, UntrustedCode
from marl.experiments.evaluation import Evaluation, evaluate
from marl.experiments.scoring import Scorer
from marl.scenario import Scenario, Source, load
from marl.scenario.kinds.building import Building
from marl.scenario.loader import PLANT_LISTS
from plant_adapters.interface import ZoneSpec
from plant_adapters.units import DAY_S

# A record may come from anyone, so only kinds that run no code of its choosing are built unasked.
_QUICK_KINDS = ("building", "lti", "thermostat", "emulated-bacnet")
_SAFE_KINDS = (*_QUICK_KINDS, "bacnet", "wind-farm")
_HINTS = {
    "energyplus": "To see temperatures before and after, add --replay.",
    "bacnet": "A real building cannot live a day twice. To see before and after, and comfort and"
    " energy, name a simulated one with the same zones as --scenario.",
}
_FEWEST_STEPS, _MOST_STEPS = 200, 2_016  # the latter a week, at five minutes a step
_ZONE_STEPS = 3_000_000  # of a replay that takes about a second
_MOST_TRACED = 600


@dataclass(frozen=True)
class Options:
    """See `make_report`."""

    replay: bool | None = None
    scenario: "Source | None" = None
    trust: bool = False


class Twin:
    """What the recorded `tables` of a scenario add to a report. `notes` says what went missing."""

    def __init__(self, tables: Mapping[str, Any], folder: Path, steps: int, options: Options):
        self.notes: list[str] = []
        self._tables, self._folder, self._steps, self._options = tables, folder, steps, options
        self._kind = tables.get("plant", {}).get("kind")
        self._method = tables.get("learner", {}).get("method")

    @cached_property
    def zones(self) -> Mapping[str, ZoneSpec]:
        """By name, or none if the plant cannot be built here."""
        with suppress(InputError):
            if self._kind in _SAFE_KINDS:
                return {zone.name: zone for zone in wiring.build_plant(self._scenario).zones}
        return {}

    def targets(self) -> list[float]:
        """Of the zones' first observations."""
        return [target for zone in self.zones.values() for target in zone.target[:1].tolist()]

    def scorer(self) -> Scorer | None:
        """For exact costs that are quick, given policies in the order of `zones`."""
        with suppress(InputError):
            if self.zones and self._kind != "bacnet":
                return Scorer(self._scenario, wiring.build_job(self._scenario, 0), None)
        return None

    def replay(
        self, policies: Iterable[AgentPolicy], dt_s: float | None, *, is_evaluated: bool = False
    ) -> Evaluation | None:
        """The frozen policies beside the plant as found, where that is quick or was asked for.

        A policy that `is_evaluated` already needs only the steps that are drawn.
        """
        asked, other = self._options.replay, self._options.scenario
        agents = [policy.plain() for policy in policies]
        if "objective" in self._tables:
            return None  # its page shows the bills and the trend instead
        if asked is False or not (asked or other is not None or self._kind in _QUICK_KINDS):
            if asked is None and self._kind in _HINTS:
                self.notes.append(_HINTS[self._kind])
            return None
        two_days = math.ceil(2 * DAY_S / dt_s) if dt_s else 0
        traced = two_days if _FEWEST_STEPS < two_days <= _MOST_TRACED else _FEWEST_STEPS
        steps = max(traced, min(_MOST_STEPS, _ZONE_STEPS // max(len(agents), 1)))
        steps = traced if is_evaluated else steps
        try:
            scenario = self._settled() if other is None else load(other)
            if held_out := wiring.build_held_out(scenario):
                steps = min(steps, held_out[1])
            steps = min(steps, scenario.plant.default_steps() or steps)
            return evaluate(
                {"agents": agents, "method": self._method},
                scenario,
                steps=steps,
                traced_steps=traced,
            )
        except (InputError, RunError) as error:
            if asked or other is not None:
                raise
            self.notes.append(f"The policy could not be replayed: {error}")
            return None

    @cached_property
    def _scenario(self) -> Scenario:
        """How the agents learned plays no part, and may name files or code, so it is left out."""
        kept = ("version", "plant", *PLANT_LISTS, "policy", "run")
        tables = {key: self._tables[key] for key in kept if key in self._tables}
        keys = {"policy.start": None, "network.shape": "line"}
        try:
            allowed = None if self._options.trust else ()
            return load(tables, keys, allowed_code=allowed, folder=self._folder)
        except UntrustedCode as error:
            raise UntrustedCode(f"{error}; add --trust if you trust whoever made it") from None

    def _settled(self) -> Scenario:
        """The scenario in the conditions for which the policy was last learning."""
        kind = self._scenario.plant
        if not isinstance(kind, Building) or not kind.change:
            return self._scenario
        past = {
            change.step: change.outdoor_c for change in kind.change if change.step < self._steps
        }
        outdoor_c = past[max(past)] if past else kind.outdoor_c
        return load(self._scenario, {"plant.change": None, "plant.outdoor_c": outdoor_c})
