"""A learner that takes late messages gets each link's newest, once, on every engine."""

from contextlib import closing
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
import pytest
from runtime_toys import Idle, toy_job

from marl.core.learner import Learner
from marl.runtime import wire
from marl.runtime.inbox import Inbox
from marl.sim.job import ENGINES
from marl.sim.schedule import FaultSchedule

STEPS, MAX_AGE = 120, 4
EVERYTHING = {
    "loss": 0.1,
    "burst_loss": 0.1,
    "burst_steps": 3,
    "delay_steps": 0.5,
    "jitter_steps": 1.5,
    "reorder": 0.2,
    "duplicate": 0.4,
    "downtime": 0.1,
    "downtime_steps": 2,
    "link": [{"sender": 0, "receiver": 1, "delay_steps": 3}],
    "partition": [{"groups": [[0]], "start": 60, "end": 75}],
    "crash": [{"agent": 1, "start": 90, "end": 95}],
}


class Log(NamedTuple):
    heard: np.ndarray  # (n, STEPS, 3) the tick of the message from each agent, or −1


def emit(block, state, tick, payload):
    payload[:, 0], payload[:, 1] = tick, block.ids


def advance(block, state, tick, readings, mail, arrived):
    receiver = np.repeat(np.arange(len(block.ids)), np.diff(block.link_start))
    sent, sender = mail[block.link_row[arrived]].T
    assert (sender == block.link_peer[arrived]).all()
    state.heard[receiver[arrived], tick, block.link_peer[arrived]] = sent


LISTENER = Learner(
    width=2,
    init=lambda block: Log(np.full((len(block.ids), STEPS, 3), -1.0)),
    act=lambda *_: None,
    emit=emit,
    advance=advance,
    policy=lambda state: (np.zeros((len(state.heard), 1, 1)), np.zeros((len(state.heard), 1))),
    counters=lambda state: {},
    default_steps=STEPS,
    extras={"heard": lambda state, a: state.heard[a]},
    max_age_ticks=MAX_AGE,
)


def heard(engine, faults, pauses=()):
    """Each pause is a save, and a restore into a new engine."""
    saved = None
    for steps in (*pauses, STEPS):
        job = toy_job(Idle(3), learner=LISTENER, **faults)
        with closing(resolve_name(ENGINES[engine])(job)) as running:
            if saved:
                running.restore(saved)
            running.run_until(steps)
            saved, snapshot = running.save(), running.snapshot()
    log = np.array(snapshot.extras["heard"])
    assert snapshot.link_arrivals.sum() == (log >= 0).sum()
    return log


def by_the_rule(faults):
    job = toy_job(Idle(3), **faults)
    ticks = list(map(FaultSchedule(job.faults, job.team, 0).at, range(STEPS)))
    log = np.full((3, STEPS, 3), -1.0)
    for link, (sender, receiver) in enumerate([(1, 0), (0, 1), (2, 1), (1, 2)]):
        for now in range(STEPS):
            for sent in range(max(0, now - MAX_AGE), now + 1):
                lags = np.floor([ticks[sent].delay[link], ticks[sent].copy_delay[link]])
                is_news = sent > log[receiver, :now, sender].max(initial=-1)
                if now - sent in lags and is_news and not ticks[now].down[receiver]:
                    log[receiver, now, sender] = sent
    return log


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fixed_delay_delivers_every_message_that_late(engine):
    log = heard(engine, {"delay_steps": 3})
    assert log[1, :, 0].tolist() == log[1, :, 2].tolist() == [-1, -1, -1, *range(STEPS - 3)]
    assert (heard(engine, {"delay_steps": MAX_AGE + 1}) == -1).all()


@pytest.mark.parametrize("pauses", [(), (1, 30, 31, 64, 92)], ids=["whole", "resumed"])
@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_keeps_the_rule_under_all_faults(engine, pauses):
    expected = by_the_rule(EVERYTHING)
    ages = np.arange(STEPS)[:, None] - expected
    assert set(ages[expected >= 0]) == set(range(MAX_AGE + 1))
    np.testing.assert_array_equal(heard(engine, EVERYTHING, pauses), expected)


def test_on_a_site_a_late_message_is_not_taken_for_a_wrong_clock():
    inbox = Inbox([1], width=1, max_skew_s=30)  # steps of a minute
    inbox.max_age_ticks = MAX_AGE
    inbox.open(10)
    for tick in (5, 7, 6, 7):
        message = wire.pack(0, 1, tick, 60.0 * tick, 0, np.array([tick], "<f8").tobytes())
        inbox.receive(message, now_s=610.0)
    mail, arrived = inbox.collect()
    assert arrived[0] and mail[0, 0] == 7
    assert inbox.dropped == {"skewed": 1, "overtaken": 1, "repeated": 1}
