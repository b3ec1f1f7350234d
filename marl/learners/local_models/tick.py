"""The three functions of a tick. They treat a block's agents all at once, but for their fits."""

from contextlib import suppress

import numpy as np

from marl.core.team import Block
from marl.learners.local_models import probes
from marl.learners.local_models.costs import Grade
from marl.learners.local_models.evidence import FIRST_LESSON, call_roll, start_afresh, take_in
from marl.learners.local_models.lesson import learn
from marl.learners.local_models.own_cost import cost_has_changed
from marl.learners.local_models.records import INTAKE_STEPS, MISSING, WINDOW
from marl.learners.local_models.state import State
from marl.learners.local_models.watch import check_bounds
from plant_adapters.interface import Bools, Floats, Readings

_LESSON_SHARE = 4  # the next lesson comes once an agent is older by one part in this many
_LONGEST_WAIT = 8192  # steps between lessons
_LONGEST_STAY = WINDOW - INTAKE_STEPS - 4  # of a sample, with room for a member that runs ahead


def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    batch, row = divmod(tick, probes.BATCH_STEPS)
    if batch != state.probe_batch[0]:
        state.probes[:] = probes.draw(block, tick - row, state.probe_size)
        state.probe_batch[0] = batch
    m, observation = inputs.shape[1], readings.observation
    wanted = state.probes[:, row] * (readings.valid & state.in_touch)[:, None]
    wanted += state.bias
    for k in range(observation.shape[1]):  # in one order, however a block is padded
        wanted += state.gain[:, :, k] * observation[:, k, None]
    limited = np.minimum(np.maximum(wanted[:, :m], block.low), block.high)
    np.copyto(inputs, limited, where=state.fixed.real_inputs)


def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    payload[:] = state.records.reshape(payload.shape)


def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    _record(state, tick, readings)
    state.fixed.relay.take_newest(block, state.records, mail, arrived)
    if (tick + 1) % INTAKE_STEPS:
        return
    heard = (state.fixed.ticks > max(tick - WINDOW, 0)).sum(1)
    state.in_touch[:] = (heard > 1) | (block.team_size == 1)
    check_bounds(state, tick)
    recanted = state.fixed.recanted.sum(1)
    for a in np.flatnonzero(recanted != state.evidence.recanted).tolist():
        state.evidence.recanted[a], state.evidence.next_tick[a] = recanted[a], tick
        state.evidence.whole_steps[a] = -1
        start_afresh(state, a, tick)
    # Samples cost less to take in many at a time, so they wait for as long as they safely can.
    pressing = state.evidence.next_tick <= tick - _LONGEST_STAY
    for a in np.flatnonzero(pressing | (state.next_lesson <= tick)).tolist():
        with suppress(np.linalg.LinAlgError):  # a check that cannot be made costs its samples
            take_in(block, state, a, tick)
        call_roll(state, a, tick)
        if tick >= state.next_lesson[a]:
            _lesson(state, a, tick)


def forget(block: Block, state: State, a: int) -> None:
    """Agent a's first samples were a fault's. Its members start afresh too, when they hear so."""
    fixed = state.fixed
    fixed.samples[a, fixed.hoods[a].me] = MISSING
    fixed.setup.format.field(state.records[a, fixed.hoods[a].me], "grade")[...] = Grade.NONE
    fixed.recanted[a, fixed.hoods[a].me] += 1


def _record(state: State, tick: int, readings: Readings) -> None:
    """Put the step into each agent's own record."""
    fixed, p = state.fixed, state.gain.shape[2]
    if fixed.ticks[0, fixed.hoods[0].me] != tick or tick == 0:
        _rejoin(state, tick)
    sample = np.zeros((len(readings.cost), fixed.samples.shape[3]))
    sample[:, : readings.observation.shape[1]] = readings.observation
    sample[:, p : p + readings.applied.shape[1]] = readings.applied
    sound = readings.valid & (np.abs(sample).sum(1) + np.abs(readings.cost) < 1e100)
    fixed.samples[(*fixed.own, tick % WINDOW)] = np.where(sound[:, None], sample, MISSING)
    fixed.ticks[fixed.own] = tick + 1
    state.evidence.own_costs[:, tick % WINDOW] = np.where(sound, readings.cost, 0.0)


def _rejoin(state: State, tick: int) -> None:
    """The first tick, or the first after some that the block missed."""
    fixed = state.fixed
    for missed in range(max(int(fixed.ticks[0, fixed.hoods[0].me]), tick - WINDOW), tick):
        fixed.samples[(*fixed.own, missed % WINDOW)] = MISSING
    for a in np.flatnonzero(state.began < 0).tolist():
        state.evidence.next_tick[a] = tick
        start_afresh(state, a, tick)


def _lesson(state: State, a: int, tick: int) -> None:
    if cost_has_changed(state, a):
        start_afresh(state, a, tick)
        return
    try:
        learned = learn(state, a)
    except np.linalg.LinAlgError:  # a fit that happens to be singular; the next has more samples
        learned = False
    age = tick + 1 - state.began[a]
    state.updates[a] += learned and state.in_touch[a]
    state.skipped[a] += not (learned and state.in_touch[a]) and age > WINDOW + FIRST_LESSON
    # Steps that gave no sample, as in a pause, make an agent no wiser.
    age = min(age, 2 * (int(state.evidence.sums[a, 0, 0]) + WINDOW))
    state.next_lesson[a] = tick + min(age // _LESSON_SHARE, _LONGEST_WAIT)
