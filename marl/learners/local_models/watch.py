"""A model cannot vouch for itself, so agents check what it foretold against what then happens."""

import numpy as np

from marl.learners.local_models.dynamics import fit_dynamics
from marl.learners.local_models.outcome import Outcome
from marl.learners.local_models.reading import Reader
from marl.learners.local_models.records import MISSING
from marl.learners.local_models.regression import ROUNDING, inverses, listed
from marl.learners.local_models.state import State, publish_policy
from plant_adapters.interface import Floats

_CHECKED_SAMPLES = 48  # from which the noise is known well enough to call an error surprising
_BOUND = 6.0  # times the spread that an observation was expected to keep to
_WIDENING = 4.0  # of the bound after a retreat, so that only further growth causes another
# Page's test on squared errors in units of their variance: each counts for up to _SPIKE, less
# _ALLOWANCE. Three spikes in a row do not reach the alarm, nor does noise that has doubled in size.
_ALLOWANCE, _SPIKE, _ALARM = 5.0, 50.0, 150.0
# A signal moves by at least its noise. So many moves of a quarter of it have a chance of 1e-11.
_CALM_SAMPLES, _CALM = 24, 4.0
_GROSS = 0.1  # of a reading: errors below this may be those of a plant that is not linear


def expect(state: State, a: int, reader: Reader, planned: Outcome, predictor: Floats) -> None:
    """Note what should happen until the next lesson."""
    hood, dynamics, watch, p = reader.hood, reader.dynamics, state.watch, reader.hood.p
    scale, moved = dynamics.scale[:p], (~hood.exogenous & dynamics.varies)[:p]
    checked = (hood.inner & reader.present)[hood.owner[:p]] & ~hood.exogenous[:p]
    checked &= dynamics.samples >= _CHECKED_SAMPLES
    watch.predictor[a, :p, : predictor.shape[1]] = predictor
    watch.precision[a, :p] = checked / (np.maximum(dynamics.noise.diagonal(), 1e-6) * scale**2)
    own = np.flatnonzero(hood.owner[:p] == hood.me)
    settled, swing = planned.rest.signals[own], np.sqrt(np.abs(planned.swings.covariance[own, own]))
    latest = (state.evidence.memory[a, 0, own] - dynamics.mean[own]) / scale[own]
    spread = np.maximum(np.maximum(swing, np.abs(latest - settled)), 1.0) * scale[own]
    watch.centre[a, : len(own)] = reader.zero[own] + scale[own] * settled
    watch.bound[a, : len(own)] = _BOUND * spread * moved[own]


def is_surprised(state: State, a: int, rows: Floats) -> bool:
    """Whether these samples (steps, 1 + d + p) show that the plant is no longer the one fitted."""
    watch, p = state.watch, state.fixed.hoods[a].p
    features, predictor = rows[:, :-p], watch.predictor[a, :p, : rows.shape[1] - p]
    squares = (rows[:, -p:] - features @ predictor.T) ** 2 * watch.precision[a, :p]
    if squares.max() > _SPIKE / 2:
        squares /= 1 + _leverage(state.evidence.sums[a], features, predictor)
    surprise = watch.surprise[a, :p]
    totals = surprise + (np.minimum(squares, _SPIKE) - _ALLOWANCE).cumsum(0)
    totals -= np.minimum(np.minimum.accumulate(totals), 0.0)
    surprise[:], alarmed = totals[-1], totals.max(0) > _ALARM
    if not alarmed.any():
        return False
    # The fit may only have lacked a term. If so, a new one explains old and new samples alike.
    setup, size = state.fixed.setup, rows.shape[1]
    sums = state.evidence.sums[a, :size, :size] + rows.T @ rows
    fit = fit_dynamics(
        state.fixed.hoods[a], sums, state.evidence.origin[a], setup.spans, setup.doubted
    )
    growth = fit.noise.diagonal() * fit.scale[:p] ** 2 * watch.precision[a, :p] - 1
    changed = alarmed & (growth * fit.samples > _ALARM / 2)
    surprise[:] = watch.precision[a] = state.next_lesson[a] = 0
    return bool(changed.any())


def was_misled(state: State, a: int, rows: Floats) -> bool:
    """Whether these samples are so much calmer than the fit's noise that this was a fault's."""
    p = state.fixed.hoods[a].p
    if len(rows) < _CALM_SAMPLES:
        return False
    moves = np.sqrt(((rows[:, -p:] - rows[:, 1 : 1 + p]) ** 2).mean(0))
    size = np.abs(rows[:, -p:] + state.evidence.origin[a, :p]).mean(0)
    noise_shares = np.maximum(_CALM * moves, _GROSS * size) ** 2 * state.watch.precision[a, :p]
    return bool(((noise_shares > 0) & (noise_shares < 1) & (moves > 0)).any())


def _leverage(sums: Floats, features: Floats, predictor: Floats) -> Floats:
    """(steps, p) a fit's error variance this far from its samples, over that of the noise."""
    columns, used = listed(predictor != 0)
    inverse = inverses(sums, columns, used, ROUNDING * sums[columns, columns] + 1e-300)
    picked = (features[:, columns] * used).transpose(1, 0, 2)
    return np.asarray(np.abs(((picked @ inverse) * picked).sum(2)).T)


def check_bounds(state: State, tick: int) -> None:
    """Have any agent whose observations are out of bounds return to a policy that it trusts.

    That is the one before its last change, and after that the initial one.
    """
    watch, fixed = state.watch, state.fixed
    sample = fixed.samples[(*fixed.own, tick % fixed.samples.shape[2])][:, : watch.bound.shape[1]]
    beyond = (np.abs(sample - watch.centre) > watch.bound) & (watch.bound > 0) & (sample != MISSING)
    for a in np.flatnonzero(beyond.any(1)).tolist():
        zone = fixed.hoods[a].zones[fixed.hoods[a].me]
        m, p = zone.gain.shape
        if (state.gain[a, :m, :p] == zone.gain).all():  # only feedback can destabilise
            continue
        state.gain[a], state.bias[a] = watch.gain[a], watch.bias[a]
        watch.gain[a, :m, :p], watch.bias[a, :m] = zone.gain, zone.bias
        watch.bound[a] *= _WIDENING
        state.next_lesson[a] = tick + 1
        state.retreats[a] += 1
        publish_policy(state, a)
