"""What is known of one team's learning, whether it was a run or a site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marl.core.policy import AgentPolicy
from marl.experiments.evaluation import Evaluation
from marl.experiments.history import History
from marl.report.building import BuildingStory
from marl.report.layout import positions
from plant_adapters.buildings.measurements import BandObservation
from plant_adapters.interface import Floats, Ints


def ratio(total: ArrayLike, count: ArrayLike) -> Floats:
    """A mean, which is NaN where nothing was counted."""
    return np.asarray(np.divide(total, np.where(np.greater(count, 0), count, np.nan)))


class LinkLosses(NamedTuple):
    """E directed links between places in the team."""

    sender: Ints
    receiver: Ints
    loss: Floats  # the share of messages that did not come in time; NaN before the first
    state: Sequence[str] = ()  # on a site, the latest


class Event(NamedTuple):
    when: str
    kind: str
    text: str


@dataclass(frozen=True, eq=False)
class Story:
    """N agents. Whatever was not recorded is empty or None, and is left out of the page."""

    names: Sequence[str]
    dt_s: float | None
    history: History
    policies: Mapping[int, AgentPolicy]  # the latest, by place in the team
    costs: Mapping[str, Any]  # under the keys of a result.json
    links: LinkLosses | None = None
    zone_cost: Floats | None = None  # (N,) per valid step
    zone_columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # (N,) each
    events: Sequence[Event] = ()
    changes: Sequence[int] = ()  # steps at which the plant's conditions changed
    targets: Sequence[float] = ()  # of the zones' first observations
    replay: Evaluation | None = None
    building: BuildingStory | None = None

    @property
    def steps(self) -> int:
        return int(self.history.steps[-1])

    @property
    def evaluation(self) -> Mapping[str, Any]:
        """The frozen policy against the plant as found, from the run itself if it has that."""
        return self.costs.get("evaluation") or (self.replay.plain() if self.replay else {})

    @property
    def is_tabular(self) -> bool:
        """Whether policies are tables, so that gains and biases mean nothing."""
        return any(policy.extras for policy in self.policies.values())

    @property
    def has_band(self) -> bool:
        """Whether the objective is a comfort band, under which a step's cost tells little."""
        return tuple(self.signals("observations")) == BandObservation._fields

    @cached_property
    def places(self) -> Floats:
        """(N, 2) where each agent is drawn."""
        none = np.zeros(0, np.int64)
        ends = (self.links.sender, self.links.receiver) if self.links else (none, none)
        return positions(len(self.names), *ends)

    def signals(self, part: str) -> list[str | None]:
        """For "observations" or "inputs", each column's name, or None where agents differ."""
        lists = {getattr(policy, part) for policy in self.policies.values()}
        width = max(map(len, lists), default=0)
        columns = ({names[k] for names in lists if k < len(names)} for k in range(width))
        return [names.pop() if len(names) == 1 else None for names in columns]
