"""From the members' records to one agent's sums: samples are lined up, screened and added."""

import numpy as np

from marl.core.random import purpose, stream, uniform
from marl.core.team import Block
from marl.learners.local_models.costs import RUN_STEPS
from marl.learners.local_models.features import filtered
from marl.learners.local_models.records import INTAKE_STEPS, MISSING, WINDOW
from marl.learners.local_models.state import State
from marl.learners.local_models.watch import is_surprised, was_misled
from plant_adapters.interface import Bools, Floats

FIRST_LESSON = 16
_WHOLE_STEPS = 2  # samples in a row, from which one step can be learned
_ROLL_CALL = 48  # own samples, at least, over which a member's absence is judged
_KEEP = purpose("local-models keep")


def take_in(block: Block, state: State, a: int, tick: int) -> None:
    """Add the samples that every member has reported, or that cannot be waited for any longer."""
    evidence, hood = state.evidence, state.fixed.hoods[a]
    k = len(hood.ids)
    reported, present = state.fixed.ticks[a, :k], ~evidence.absent[a, :k]
    first = max(int(evidence.next_tick[a]), tick + 1 - WINDOW)
    due = tick + 1 + INTAKE_STEPS - WINDOW  # older samples will be gone by the next intake
    end = max(int(reported[present | (reported > max(due, 0))].min()), due)
    if end <= first:
        return
    if first > evidence.next_tick[a]:
        evidence.whole_steps[a] = -1
    evidence.next_tick[a] = end
    ticks = np.arange(first, end)
    window = state.fixed.samples[a, :k][:, ticks % WINDOW]
    given = (window[:, :, 0] != MISSING) & (ticks < reported[:, None])
    given &= ticks >= reported[:, None] - WINDOW
    evidence.attendance[a, :k] += (given & given[hood.me]).sum(1)
    values, whole = window[hood.owner, :, hood.slot].T, given[present].all(0)
    if evidence.whole_steps[a] < 0:
        if not whole.any():
            return
        begin = int(whole.argmax())
        ticks, values, whole, given = ticks[begin:], values[begin:], whole[begin:], given[:, begin:]
        _prime(state, a, values[0], given[hood.owner, 0])
    rows = _rows(state, a, values, (given & present[:, None])[hood.owner].T)
    usable = _usable(state, a, whole)
    if usable.any():
        rows = rows[usable]
        if was_misled(state, a, rows) or is_surprised(state, a, rows):
            start_afresh(state, a, tick)
            return
        _add(block, state, a, rows, evidence.own_costs[a, ticks[usable] % WINDOW])


def start_afresh(state: State, a: int, tick: int) -> None:
    """Forget the samples, and learn as quickly as at the start. The policy stays."""
    state.restarts[a] += state.began[a] >= 0
    state.evidence.sums[a] = state.watch.precision[a] = state.watch.surprise[a] = 0.0
    state.evidence.attendance[a] = 0
    state.began[a], state.next_lesson[a] = tick, tick + FIRST_LESSON - 1


def call_roll(state: State, a: int, tick: int) -> None:
    """Leave out members that give too few samples, and take back those that give enough again.

    Either means a fresh start, so a member is waited for as long as the samples took to gather,
    and longer each time that one has come back, as a zone does that is off every night.
    """
    evidence, hood = state.evidence, state.fixed.hoods[a]
    attendance, absent = (
        evidence.attendance[a, : len(hood.ids)],
        evidence.absent[a, : len(hood.ids)],
    )
    chances = attendance[hood.me]
    if chances < _ROLL_CALL:
        return
    patience = max(evidence.sums[a, 0, 0], _ROLL_CALL * 4.0 ** min(evidence.returns[a], 4))
    missing = attendance < np.where(absent, 0.9, 0.2) * chances
    if (missing & ~absent).any() and (chances < patience or not state.in_touch[a]):
        return
    if (missing != absent).any():
        evidence.returns[a] += (absent & ~missing).any()
        absent[:] = missing
        evidence.whole_steps[a] = -1
        start_afresh(state, a, tick)
    attendance[:] = 0


def _prime(state: State, a: int, values: Floats, given: Bools) -> None:
    """Take the signals to have stood at these values for ever."""
    evidence, s = state.evidence, len(values)
    if not evidence.sums[a, 0, 0]:
        evidence.origin[a, :s] = np.where(given, values, evidence.origin[a, :s])
    evidence.memory[a, :, :s] = np.where(given, values - evidence.origin[a, :s], 0.0)
    evidence.whole_steps[a] = 0


def _rows(state: State, a: int, values: Floats, given: Bools) -> Floats:
    """(steps, 1 + d + p) a one, the features and the next observations. A gap repeats a value."""
    hood, s = state.fixed.hoods[a], values.shape[1]
    memory, p = state.evidence.memory[a, :, :s], hood.p
    values = values - state.evidence.origin[a, :s]
    if not given.all():
        latest = np.maximum.accumulate(given * np.arange(1, len(values) + 1)[:, None])
        values = np.concatenate([memory[:1], values])[latest, np.arange(s)]
    features = filtered(memory, values, state.fixed.setup.settling)
    after = features[:, 0, :p]
    # A sample holds a step's input and the observation after it, so observations lag by one row.
    aligned = features.copy()
    aligned[0, :, :p], aligned[1:, :, :p] = memory[:, :p], features[:-1, :, :p]
    memory[:] = features[-1]
    chosen = aligned[:, hood.feature_kind, hood.feature_signal]
    return np.concatenate([np.ones((len(values), 1)), chosen, after], 1)


def _usable(state: State, a: int, whole: Bools) -> Bools:
    """Which samples end a long enough run of whole ones."""
    steps, before = np.arange(1, len(whole) + 1), state.evidence.whole_steps[a]
    runs = steps - np.maximum.accumulate(np.where(whole, -before, steps))
    state.evidence.whole_steps[a] = runs[-1]
    usable: Bools = runs >= _WHOLE_STEPS
    return usable


def _add(block: Block, state: State, a: int, rows: Floats, costs: Floats) -> None:
    """Add to the sums, and keep some runs of samples.

    A run's chance to stay falls with the root of its number, as what its probes can tell does.
    """
    sums, kept, size = state.evidence.sums[a], state.evidence.kept[a], rows.shape[1]
    places = int(sums[0, 0]) + np.arange(len(rows))
    sums[:size, :size] += rows.T @ rows
    if places[-1] >= len(kept):
        run, step = np.divmod(places, RUN_STEPS)
        key = stream(block.seed, _KEEP, int(block.ids[a]), 0)
        drawn = [int(2 * uniform(key, r) * (r + 1)) for r in range(run[0], run[-1] + 1)]
        places = np.where(
            places < len(kept), places, np.take(drawn, run - run[0]) * RUN_STEPS + step
        )
    d = size - state.fixed.hoods[a].p - 1
    samples, stays = np.column_stack([costs, rows[:, 1 : 1 + d]]), places < len(kept)
    kept[places[stays], : 1 + d] = samples[stays]
    latest = state.evidence.latest[a, :, : 1 + d]
    latest[:] = np.concatenate([latest, samples])[-INTAKE_STEPS:]
