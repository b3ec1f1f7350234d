import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from teams import link_ends, ring, team_on

from marl.sim.faults import Faults
from marl.sim.schedule import FaultSchedule

TICKS = 40_000
EVERYTHING = Faults(
    loss=0.1,
    burst_loss=0.2,
    burst_steps=900,
    burst_depth=0.8,
    delay_steps=0.1,
    jitter_steps=0.4,
    reorder=0.1,
    duplicate=0.2,
    downtime=0.1,
    downtime_steps=3000,
    link=[{"sender": 0, "receiver": 1, "loss": 0.5}],
    partition=[{"groups": [[0, 1]], "start": 10, "end": 40, "every": 700}],
    crash=[{"agent": 2, "start": 4090, "end": 4100}],
)


def arrivals(ticks=TICKS, **keys):
    return FaultSchedule(Faults(**keys), ring(), 0).between(0, ticks)[1]


def mean_run(flags):
    """The mean length of the runs of True down the columns."""
    return flags.sum() / (flags[0].sum() + (flags[1:] & ~flags[:-1]).sum())


def test_the_default_network_is_perfect():
    faults = FaultSchedule(Faults(), ring(), 0).at(10**12)
    assert faults.arrived.all() and not faults.down.any()
    assert (faults.delay == 0).all() and np.isinf(faults.copy_delay).all()


@pytest.mark.parametrize("loss", [0.05, 0.3, 1.0])
def test_loss_has_its_rate_on_every_link(loss):
    np.testing.assert_allclose(1 - arrivals(loss=loss).mean(axis=0), loss, atol=0.01)


def test_loss_is_independent_between_links_directions_and_ticks():
    arrived = arrivals(loss=0.3)
    correlation = np.corrcoef(np.hstack([arrived[1:], arrived[:-1]]).T)
    assert np.abs(correlation - np.eye(16)).max() < 0.025


@pytest.mark.parametrize(("share", "length"), [(0.3, 10), (0.7, 25), (0.05, 2)])
def test_bursts_have_their_share_and_length(share, length):
    lost = ~arrivals(burst_loss=share, burst_steps=length)
    assert lost.mean() == pytest.approx(share, rel=0.05)
    assert mean_run(lost) == pytest.approx(length, rel=0.05)


def test_shallow_bursts_add_to_independent_loss():
    arrived = arrivals(loss=0.1, burst_loss=0.4, burst_depth=0.5)
    assert arrived.mean() == pytest.approx(0.9 * (1 - 0.4 * 0.5), abs=0.01)


@pytest.mark.parametrize(
    ("keys", "share"),
    [
        ({"delay_steps": 0.99}, 1),
        ({"delay_steps": 1.0}, 0),
        ({"delay_steps": 0.5, "jitter_steps": 0.5}, 1 - np.exp(-1)),
        ({"jitter_steps": 1.0, "duplicate": 1.0}, 1 - np.exp(-2)),
        ({"reorder": 0.25}, 0.75),
        ({"loss": 0.5, "duplicate": 1.0}, 0.5),
    ],
)
def test_only_what_comes_before_the_deadline_arrives(keys, share):
    assert arrivals(**keys).mean() == pytest.approx(share, abs=0.005)


def test_a_link_has_its_own_settings_in_one_direction_or_both():
    senders, receivers = link_ends(ring())
    links = [
        {"sender": "zone-0", "receiver": 1, "loss": 1},
        {"sender": 2, "receiver": 3, "both_ways": True, "loss": 0},
    ]
    share = arrivals(loss=0.5, link=links).mean(axis=0)
    expected = np.where(senders + receivers == 5, 1, 0.5)
    expected[(senders == 0) & (receivers == 1)] = 0
    np.testing.assert_allclose(share, expected, atol=0.01)


def test_a_partition_cuts_the_links_across_it_and_repeats():
    senders, receivers = link_ends(ring())
    arrived = arrivals(30, partition=[{"groups": [[0, 1]], "start": 5, "end": 8, "every": 20}])
    expected = np.ones_like(arrived)
    expected[np.ix_([5, 6, 7, 25, 26, 27], (senders < 2) != (receivers < 2))] = False
    assert (arrived == expected).all()


def test_a_down_agent_is_cut_off_both_ways():
    senders, receivers = link_ends(ring())
    faults = Faults(crash=[{"agent": "zone-2", "start": 3, "end": 6}, {"agent": 0, "start": 9}])
    down, arrived = FaultSchedule(faults, ring(), 0).between(0, 11)
    assert np.argwhere(down).tolist() == [[3, 2], [4, 2], [5, 2], [9, 0], [10, 0]]
    assert (arrived == ~(down[:, senders] | down[:, receivers])).all()


def test_random_outages_have_their_share_and_length():
    down, _ = FaultSchedule(Faults(downtime=0.2, downtime_steps=8), ring(), 0).between(0, TICKS)
    assert down.mean() == pytest.approx(0.2, rel=0.05)
    assert mean_run(down) == pytest.approx(8, rel=0.05)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 12_000), st.integers(1, 300)), min_size=1, max_size=4))
def test_fates_do_not_depend_on_what_was_asked_before(spans):
    down, arrived = FaultSchedule(EVERYTHING, ring(), 5).between(0, 12_300)
    schedule = FaultSchedule(EVERYTHING, ring(), 5)
    for first, length in spans:
        span = slice(first, first + length)
        part = schedule.between(span.start, span.stop)
        assert (part[0] == down[span]).all() and (part[1] == arrived[span]).all()
        faults = schedule.at(first)
        assert (faults.down == down[first]).all() and (faults.arrived == arrived[first]).all()
        assert (faults.arrived == (np.minimum(faults.delay, faults.copy_delay) < 1)).all()


def test_seeds_differ():
    first, second = (FaultSchedule(Faults(loss=0.5), ring(), s).between(0, 500)[1] for s in (0, 1))
    assert 0.45 < (first == second).mean() < 0.55


def test_one_agent_alone_has_no_links_to_fail():
    faults = Faults(loss=0.5, burst_loss=0.5, jitter_steps=1, duplicate=0.5, downtime=0.5)
    assert FaultSchedule(faults, team_on(nx.empty_graph(1)), 0).at(9000).arrived.shape == (0,)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"crash": [{"agent": 4}]}, r"faults.crash.0.agent: no agent 4"),
        ({"crash": [{"agent": -1}]}, r"no agent -1"),
        ({"link": [{"sender": "attic", "receiver": 0}]}, r"faults.link.0.sender: no agent 'attic'"),
        ({"link": [{"sender": 0, "receiver": 2}]}, r"no link from agent 0 to agent 2"),
        ({"partition": [{"groups": [[0, 1], [1]]}]}, r"agent 1 is in two groups"),
        ({"partition": [{"groups": [[0, 1, 2, 3]]}]}, r"nothing is cut"),
    ],
)
def test_faults_that_do_not_fit_the_team_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        FaultSchedule(Faults(**keys), ring(), 0)


@pytest.mark.parametrize(
    "keys",
    [
        {"loss": 30},
        {"loss": float("nan")},
        {"burst_steps": 0},
        {"crash": [{"agent": 0, "start": 5, "end": 5}]},
        {"crash": [{"agent": 0, "start": 0, "end": 10, "every": 10}]},
        {"partition": [{"groups": [[]]}]},
    ],
)
def test_impossible_faults_are_refused(keys):
    with pytest.raises(ValidationError):
        Faults(**keys)
