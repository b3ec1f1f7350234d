"""The members' records, put into the terms of one agent's own fit."""

from dataclasses import dataclass

import numpy as np

from marl.learners.local_models.costs import CostFit, Grade, triangle
from marl.learners.local_models.dynamics import Dynamics
from marl.learners.local_models.features import PREDICTED
from marl.learners.local_models.loop import Costs
from marl.learners.local_models.neighbourhood import Neighbourhood
from marl.learners.local_models.records import Format
from marl.learners.local_models.steady import Policy
from plant_adapters.interface import Bools, Floats, Ints

_FLAT = 1e-9  # of a cost: a fit that varies by less is a constant


def variable_codes(layout: Format, hood: Neighbourhood, signal: Ints, kind: Ints) -> Ints:
    """Numbers from 1 up for features, by which another agent can find them among its own."""
    places: Ints = hood.owner[signal] * layout.slots + hood.slot[signal]
    return 1 + places * (PREDICTED + 1) + kind


def write_cost(layout: Format, record: Floats, fit: CostFit) -> None:
    """`fit` has codes for variables, and its centre in the plant's units."""
    parts = {"variables": fit.variables, "centre": fit.centre}
    for name, values in (parts | {"form": fit.form[triangle(len(fit.form))]}).items():
        field = layout.field(record, name)
        field[: len(values)], field[len(values) :] = values, 0.0
    layout.field(record, "grade")[...] = fit.grade


def read_costs(layout: Format, records: Floats) -> tuple[Ints, Floats, Floats]:
    """The codes (k, v), centres (k, v) and forms (k, 1 + v, 1 + v), for the largest v in use."""
    codes = layout.field(records, "variables").astype(np.int64)
    v = int((codes > 0).sum(1).max())
    rows, columns = triangle(1 + v)
    forms = np.empty((len(records), 1 + v, 1 + v))
    forms[:, rows, columns] = forms[:, columns, rows] = layout.field(records, "form")[
        :, : len(rows)
    ]
    return codes[:, :v], layout.field(records, "centre")[:, :v], forms


@dataclass(eq=False)
class Reader:
    """A signal in the plant's units is zero + scale · its standard value."""

    layout: Format
    hood: Neighbourhood
    records: Floats  # (k, length)
    present: Bools  # (k,)
    zero: Floats  # (s,)
    dynamics: Dynamics

    def __post_init__(self) -> None:
        # A last row of −1 stands for members' members who are not in this neighbourhood.
        self._signal = np.full((len(self.hood.ids) + 1, self.layout.slots), -1)
        self._signal[self.hood.owner, self.hood.slot] = np.arange(len(self.zero))

    def standard(self, values: Floats) -> Floats:
        """Of the signals (s,), or of the inputs alone (m,)."""
        first = len(self.zero) - len(values)
        return (values - self.zero[first:]) / self.dynamics.scale[first:]

    def standard_policy(self, gain: Floats, bias: Floats) -> Policy:
        p, scale = self.hood.p, self.dynamics.scale
        steered = self.present[self.hood.owner[p:]]
        return Policy(
            gain * scale[:p] * (steered / scale[p:])[:, None],
            self.standard(bias + gain @ self.zero[:p]) * steered,
        )

    def plain_policy(self, policy: Policy) -> Policy:
        p, scale = self.hood.p, self.dynamics.scale
        gain = policy.gain * scale[p:, None] / scale[:p]
        return Policy(gain, self.zero[p:] + scale[p:] * policy.bias - gain @ self.zero[:p])

    def policy(self) -> Policy:
        """The members' policies as they last told them."""
        hood, p = self.hood, self.hood.p
        owner, slot = hood.owner[p:], hood.slot[p:] - self.layout.observations
        gain = self.layout.field(self.records, "gain")[owner, slot][:, hood.slot[:p]]
        bias = self.layout.field(self.records, "bias")[owner, slot]
        return self.standard_policy(gain * hood.structure(), bias)

    def costs(self) -> Costs:
        """The present members' costs. A variable beyond the neighbourhood stays at its centre."""
        codes, centres, forms = read_costs(self.layout, self.records)
        rest, kind = np.divmod(np.maximum(codes - 1, 0), PREDICTED + 1)
        member, slot = np.divmod(rest, self.layout.slots)
        signal = self._signal[np.take_along_axis(self.hood.translate, member, 1), slot]
        known = (codes > 0) & (signal >= 0)
        signal, kind = signal * known, kind * known
        change = np.tile(np.eye(forms.shape[1]), (len(forms), 1, 1))
        change[:, 1:, 1:] *= (self.dynamics.scale[signal] * known)[:, :, None]
        change[:, 1:, 0] = (self.zero[signal] - centres) * known
        change *= self.present[:, None, None]
        return Costs(signal, kind, change.transpose(0, 2, 1) @ forms @ change)

    def stuck(self, costs: Costs) -> Bools:
        """(k,) members whose sensors all stand still, or whose cost does, unless at zero.

        Their zones would seem free to use as the others please.
        """
        hood, k = self.hood, len(self.present)
        watched = ~hood.exogenous[: hood.p]
        sensors = np.bincount(hood.owner[: hood.p], watched, k)
        moving = np.bincount(hood.owner[: hood.p], watched & self.dynamics.varies[: hood.p], k)
        flat = np.abs(costs.form[:, 1:]).sum((1, 2)) < _FLAT * np.abs(costs.form[:, 0, 0])
        metered = self.layout.field(self.records, "grade") == Grade.EXACT
        stuck: Bools = (sensors > 0) & (moving == 0) | flat & metered
        return stuck

    def mean_cost(self) -> float:
        return float(self.layout.field(self.records, "mean_cost")[self.present].mean())

    def costs_are(self, grade: Grade) -> bool:
        return bool((self.layout.field(self.records, "grade")[self.present] >= grade).all())

    def plans(self) -> Floats:
        """(s,) where each member means its signals to settle, or else their means so far."""
        hood = self.hood
        planned = (self.layout.field(self.records, "planned") > 0) & self.present
        steady = self.standard(self.layout.field(self.records, "steady")[hood.owner, hood.slot])
        return steady * (planned[hood.owner] & ~hood.exogenous)

    def charges(self, payers: Bools) -> Floats:
        """(s,) what the members `payers` say that each signal costs them."""
        translate = self.hood.translate[payers]
        prices = self.layout.field(self.records, "prices")[payers, : translate.shape[1]]
        totals = np.bincount(
            self._signal[translate].ravel() + 1, prices.ravel(), len(self.zero) + 1
        )
        return totals[1:] * self.dynamics.scale
