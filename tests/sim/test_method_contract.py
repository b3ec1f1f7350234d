"""What `marl.core.learner` promises, for every method. A new one is picked up from METHODS."""

from dataclasses import replace

import numpy as np
import pytest
from method_plants import LEARNERS, tables_for

from marl import load
from marl.runtime.agent import row_of
from marl.runtime.checkpoint import arrays_in
from marl.sim.faults import Faults
from marl.sim.schedule import FaultSchedule
from marl.wiring import build_job
from plant_adapters.interface import Readings

STEPS = 150

pytestmark = pytest.mark.parametrize("method", LEARNERS)


class Rig:
    """A method on its plant, as one block of all or as blocks of one."""

    def __init__(self, method, *, apart=False, loss=0.0, limit=None):
        scenario = load(tables_for(method, episode_steps=12))
        job = build_job(scenario, 3)
        self.plant, self.team = job.plant, job.team
        if limit is not None:
            self.team = replace(self.team, zones=[narrowed(z, limit) for z in self.team.zones])
        self.learner = scenario.settings.learner(self.team)
        self.agents = range(len(self.team.zones)) if apart else [None]
        self.blocks = [self.team.block(3, agent) for agent in self.agents]
        self.states = [self.learner.init(block) for block in self.blocks]
        self.schedule = FaultSchedule(Faults(loss=loss), self.team, 3)
        self.readings = self.plant.start(3)
        self.trace = []  # of inputs and payloads

    def run(self, ticks, spoil=lambda tick, readings: None):
        for tick in ticks:
            inputs = np.zeros_like(Readings.blank(self.team.zones).applied)
            payload = np.full((len(inputs), self.learner.width), np.nan)
            for block, state, readings in self._blocks(tick, spoil):
                rows, own = slice(block.ids[0], block.ids[-1] + 1), np.zeros_like(readings.applied)
                self.learner.act(block, state, tick, readings, own)
                self.learner.emit(block, state, tick, payload[rows])
                inputs[rows, : own.shape[1]] = own
            self.trace.append((inputs, payload))
            self.readings = self.plant.step(np.nan_to_num(inputs))
            for block, state, readings in self._blocks(tick, spoil):
                self._advance(block, state, tick, readings, payload)
        return self

    def _blocks(self, tick, spoil):
        whole = Readings._make(array.copy() for array in self.readings)
        spoil(tick, whole)
        for agent, block, state in zip(self.agents, self.blocks, self.states, strict=True):
            own = whole if agent is None else row_of(whole, agent, self.team.zones[agent])
            yield block, state, own

    def _advance(self, block, state, tick, readings, payload):
        arrived, mail = self.schedule.at(tick).arrived, payload
        if len(self.blocks) > 1:
            arrived = arrived[self.team.links(block.ids[0])]
            mail = np.where(arrived[:, None], payload[block.link_peer], np.nan)
        self.learner.advance(block, state, tick, readings, mail, arrived)

    def policy(self):
        """Every agent's gain and bias, unpadded, end to end."""
        parts = []
        for block, state in zip(self.blocks, self.states, strict=True):
            gain, bias = self.learner.policy(state)
            for a, (m, p) in enumerate(zip(block.n_inputs, block.n_observations, strict=True)):
                parts += [gain[a, :m, :p].ravel(), bias[a, :m]]
                parts += [np.ravel(extra(state, a)) for extra in self.learner.extras.values()]
        return np.concatenate(parts)

    def count(self, name):
        return np.concatenate([self.learner.counters(state)[name] for state in self.states])

    def inputs(self):
        return np.array([inputs for inputs, _ in self.trace])

    def payloads(self):
        return np.array([payload for _, payload in self.trace])

    def is_finite(self):
        return np.isfinite(self.payloads()).all() and np.isfinite(self.policy()).all()


def narrowed(zone, limit):
    """`zone` with limits close around its first bias, where it has none."""
    low = np.where(np.isinf(zone.low), zone.bias - limit, zone.low)
    return replace(zone, low=low, high=np.where(np.isinf(zone.high), zone.bias + limit, zone.high))


def failing_sensor(value, *, valid, ticks=range(40, 70)):
    def spoil(tick, readings):
        if tick in ticks:
            readings.observation[1], readings.cost[1], readings.applied[1] = value, value, value
            readings.valid[1] = valid

    return spoil


def test_blocks_of_one_give_the_numbers_of_a_block_of_all(method):
    spoil = failing_sensor(np.nan, valid=False)
    whole, apart = (Rig(method, apart=a, loss=0.2).run(range(STEPS), spoil) for a in (False, True))
    for numbers in (Rig.inputs, Rig.payloads, Rig.policy):
        np.testing.assert_allclose(numbers(apart), numbers(whole), rtol=1e-9, atol=1e-12)
    for name in ("updates", "skipped"):
        assert (apart.count(name) == whole.count(name)).all()
    assert whole.count("updates").all() and (whole.policy() != Rig(method).policy()).any()


def test_the_arrays_of_the_state_are_all_that_changes(method):
    first, second = Rig(method).run(range(50)), Rig(method)
    for (_, array), (_, saved) in zip(
        arrays_in(second.states[0], ""), arrays_in(first.states[0], ""), strict=True
    ):
        array[...] = saved
    for inputs, _ in first.trace:
        second.readings = second.plant.step(inputs)
    assert (first.run(range(50, 100)).policy() == second.run(range(50, 100)).policy()).all()


@pytest.mark.parametrize("resumed_at", [37, 1001, 2**40 + 3])
def test_learning_goes_on_after_a_gap_in_the_ticks(method, resumed_at):
    rig = Rig(method).run(range(5, 31))
    before = rig.count("updates").copy()
    rig.run(range(resumed_at, resumed_at + STEPS))
    assert rig.is_finite() and np.isfinite(rig.inputs()).all()
    assert (rig.count("updates") > before).all()


def test_an_agent_with_invalid_readings_learns_nothing_and_harms_no_one(method):
    rig = Rig(method).run(range(STEPS), failing_sensor(np.nan, valid=False, ticks=range(STEPS)))
    assert rig.is_finite() and rig.count("updates")[1] == 0
    assert np.isfinite(np.delete(rig.inputs(), 1, axis=1)).all()


def test_a_spoiled_cost_changes_nothing_that_the_team_learns(method):
    def overridden(cost):
        def spoil(tick, readings):
            if 40 <= tick < 70:
                readings.cost[1], readings.valid[1] = cost, False

        return Rig(method).run(range(STEPS), spoil)

    first, second = overridden(np.nan), overridden(999.0)
    np.testing.assert_array_equal(first.payloads(), second.payloads())
    np.testing.assert_array_equal(first.policy(), second.policy())


def test_a_team_that_is_not_valid_learns_nothing(method):
    rig = Rig(method).run(range(STEPS), lambda tick, readings: readings.valid.fill(False))
    assert not rig.count("updates").any()
    np.testing.assert_allclose(rig.policy(), Rig(method).policy(), atol=1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e308])
def test_payloads_and_policies_stay_finite_whatever_a_valid_reading_holds(method, value):
    assert Rig(method).run(range(STEPS), failing_sensor(value, valid=True)).is_finite()


def test_inputs_stay_within_their_limits(method):
    rig = Rig(method, limit=0.02).run(range(STEPS), failing_sensor(999.0, valid=False))
    block, inputs = rig.blocks[0], rig.inputs()
    assert ((block.low <= inputs) & (inputs <= block.high)).all()
    assert inputs.std(axis=0).max() > 0


def test_total_loss_leaves_every_number_finite(method):
    rig = Rig(method, loss=1.0).run(range(STEPS))
    assert rig.is_finite() and np.isfinite(rig.inputs()).all()
