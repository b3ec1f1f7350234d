"""Which variables an agent offers to the fit of its own cost, and how it tells the result."""

import numpy as np

from marl.learners.local_models.costs import RUN_STEPS, Grade, fit_cost
from marl.learners.local_models.dynamics import TIER
from marl.learners.local_models.features import EXPECTED, LAGS, PREDICTED
from marl.learners.local_models.reading import read_costs, variable_codes, write_cost
from marl.learners.local_models.state import State
from plant_adapters.interface import Floats

_MISMATCH = 1e-5  # of the mean cost, by which an exact fit may miss for rounding


def cost_has_changed(state: State, a: int) -> bool:
    """Whether an exact fit misses all the newest samples. If it misses any, it is withdrawn."""
    hood, evidence, layout = state.fixed.hoods[a], state.evidence, state.fixed.setup.format
    record, latest = state.records[a, hood.me], evidence.latest[a]
    grade = layout.field(record, "grade")
    if grade != Grade.EXACT or evidence.sums[a, 0, 0] < len(latest):
        return False
    named, centre, form = (part[0] for part in read_costs(layout, record[None]))
    known = named[:, None] == variable_codes(layout, hood, hood.feature_signal, hood.feature_kind)
    columns = known.argmax(1)
    values = latest[:, 1 + columns] + evidence.origin[a, hood.feature_signal[columns]] - centre
    z = np.column_stack([np.ones(len(latest)), values])
    errors = np.abs(((z @ form) * z).sum(1) - latest[:, 0])
    missed = errors > _MISMATCH * layout.field(record, "mean_cost")
    if missed.any() or not known.any(1).all():
        grade[...] = Grade.ROUGH
    return bool(missed.all() and known.any(1).all())


def fit_own_cost(state: State, a: int, predictor: Floats) -> None:
    """On offer are the features, and what `predictor` (p, 1 + d) makes of them nearby."""
    setup, hood, evidence = state.fixed.setup, state.fixed.hoods[a], state.evidence
    layout, record, d = setup.format, state.records[a, hood.me], len(hood.feature_signal)
    kept = evidence.kept[a, : int(evidence.sums[a, 0, 0]), : 1 + d]
    costs, features = kept[:, 0], kept[:, 1:]
    layout.field(record, "mean_cost")[...] = np.abs(costs).mean()
    if layout.field(record, "grade") == Grade.EXACT:
        return
    near = np.flatnonzero(hood.hops[hood.owner[: hood.p]] <= 1)
    signal = np.concatenate([hood.feature_signal, near, near])
    kind = np.append(hood.feature_kind, np.repeat([EXPECTED, PREDICTED], len(near)))
    codes, origin = variable_codes(layout, hood, signal, kind), evidence.origin[a, signal]
    predicted = predictor[near, 0] + features @ predictor[near, 1:].T
    values = np.column_stack([features, np.roll(predicted, 1, 0), predicted])
    # A run's first sample follows no other, so its second counts twice.
    rows = np.arange(len(costs))
    rows[:-1:RUN_STEPS] += len(costs) >= 3 * RUN_STEPS
    values, costs = values[rows], costs[rows]
    owner, now, span = hood.owner[signal], kind == 0, np.append(setup.spans, [0, 0])[kind]
    tier = 1 + np.minimum(hood.hops[owner], 2) + 2 * (span > 0) + 4 * (span > LAGS)
    # An integral would take the blame for weather, so it may be part of an exact fit only.
    summed = np.isin(signal, np.flatnonzero(np.concatenate([z.integrals for z in hood.zones])))
    penalty = np.where((span <= setup.memory_steps) & ~summed, TIER * tier, np.inf)
    own, observed = now & (owner == hood.me), now & (signal < hood.p)
    aimless = np.flatnonzero(own & observed)[np.isnan(hood.zones[hood.me].target)]
    first = own & ~summed & ~np.isin(np.arange(len(own)), aimless)
    guesses = [np.flatnonzero(guess) for guess in (first, own, own | observed, now)]
    enough = min(setup.samples, max(2 * setup.feedback_samples, 3 * RUN_STEPS)) - RUN_STEPS
    fit = fit_cost(values, costs, guesses, penalty, layout.variables, enough)
    if fit is not None:
        named, centre = codes[fit.variables], fit.centre + origin[fit.variables]
        write_cost(layout, record, fit._replace(variables=named, centre=centre))
