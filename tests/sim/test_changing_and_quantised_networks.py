"""Graphs that change over time, and messages of limited precision."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from teams import link_ends, ring

import marl
from marl.sim.faults import Faults
from marl.sim.quantiser import quantiser
from marl.sim.schedule import FaultSchedule
from marl.site.bundle import Bundle
from marl.site.bundling import write_bundles
from marl.wiring import build_job

GRAPHS = [[(0, 1), (2, 3)], [("zone-1", 2)], [(3, 0)]]
EDGES = [{(0, 1), (2, 3)}, {(1, 2)}, {(0, 3)}]


def graphs_heard(first, end, **keys):
    """Each tick's edges, having checked that every link works both ways or neither."""
    arrived = FaultSchedule(Faults(**keys), ring(), 3).between(first, end)[1]
    links = np.transpose(link_ends(ring()))
    heard = [set(map(tuple, links[row].tolist())) for row in arrived]
    assert all((b, a) in graph for graph in heard for a, b in graph)
    return [{(a, b) for a, b in graph if a < b} for graph in heard]


def test_graphs_take_turns():
    assert graphs_heard(3, 9, graphs=GRAPHS, graph_steps=2) == [
        EDGES[k] for k in (1, 2, 2, 0, 0, 1)
    ]


def test_random_graphs_last_their_steps_with_equal_chances_from_wherever_one_looks():
    keys = {"graphs": GRAPHS, "graph_steps": 2, "graph_order": "random"}
    heard = graphs_heard(0, 6000, **keys)
    assert heard[::2] == heard[1::2]
    assert heard[4321:4400] == graphs_heard(4321, 4400, **keys)
    turns = np.array([EDGES.index(graph) for graph in heard[::2]])
    assert np.bincount(3 * turns[1:] + turns[:-1]) / 3000 == pytest.approx([1 / 9] * 9, abs=0.02)


@pytest.mark.parametrize(("steps", "mean_steps"), [(1, 1 / 0.7), (5, 5)])
def test_links_are_absent_both_ways_for_their_share_of_the_time(steps, mean_steps):
    heard = graphs_heard(0, 10_000, link_downtime=0.3, link_downtime_steps=steps)
    absent = np.array([[edge not in graph for edge in [(0, 1), (1, 2)]] for graph in heard])
    assert absent.mean() == pytest.approx(0.3, abs=0.03)
    assert absent.all(axis=1).mean() == pytest.approx(0.09, abs=0.02)
    assert absent.sum() / (absent[1:] & ~absent[:-1]).sum() == pytest.approx(mean_steps, rel=0.1)


def test_the_network_is_the_union_of_the_graphs_unless_it_is_given():
    star = {"faults.graphs": [[[0, 1]], [[0, 2], [0, 3]]], "network": None}
    assert build_job(marl.load("four-zone", star), 0).team.link_peer.tolist() == [1, 2, 3, 0, 0, 0]
    for keys, cause in [
        (star | {"network.shape": "line"}, "faults.graphs.1: there is no link from agent 0 to"),
        (star | {"faults.graphs": [[[0, 1]], [[2, 3]]]}, "faults.graphs: the graph is disconn"),
        ({"faults.graph_steps": 5}, "need graphs"),
    ]:
        with pytest.raises(marl.InputError, match=cause):
            build_job(marl.load("four-zone", keys), 0)


def quantised(values, **keys):
    payload = np.array([values], np.float64)
    quantiser(Faults(**keys))(payload)
    return payload[0].tolist()


def test_numbers_are_rounded_and_ticks_and_ids_are_not():
    values = [0.3, -0.7, 12.34, 0, -1, 1_000_003, 1e300]
    assert quantised(values, message_step=0.25) == [0.25, -0.75, 12.25, *values[3:]]
    assert quantised(values, message_bits=3) == [0.3125, -0.75, 12, *values[3:]]
    assert quantised(values, message_bits=3, message_step=0.5) == [0.5, -0.5, 12, *values[3:]]


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6).filter(lambda x: abs(x - round(x)) > 1e-5), st.integers(1, 30))
def test_a_number_keeps_its_bits_and_its_error_is_bounded(value, bits):
    (rounded,) = quantised([value], message_bits=bits)
    assert abs(rounded - value) <= 1.001 * 2.0**-bits * abs(value)
    odd_part = abs(Fraction(rounded).numerator)
    assert (odd_part // (odd_part & -odd_part)).bit_length() <= bits


@pytest.mark.parametrize("method", ["local-models", "local-q"])
@pytest.mark.parametrize(
    "faults",
    [{"message_bits": 10, "graphs": GRAPHS}, {"message_step": 0.01, "link_downtime": 0.2}],
    ids=["bits and graphs", "step and downtime"],
)
def test_every_engine_meets_the_same_network_and_still_learns(method, faults):
    def run(engine, faults):
        overrides = {"faults": faults, "network": {"shape": "ring"}}
        return marl.run("four-zone", method=method, steps=250, engine=engine, overrides=overrides)

    first, *others = (run(engine, faults) for engine in ("actors", "virtual", "batch"))
    assert first.gap < 0.2
    exact = {key: value for key, value in faults.items() if not key.startswith("message")}
    assert first.cost_after != run("batch", exact).cost_after
    for other in others:
        np.testing.assert_allclose(other.gains, first.gains, atol=1e-7)
        np.testing.assert_allclose(other.biases, first.biases, atol=1e-7)


def test_a_rehearsal_of_a_site_quantises_too(tmp_path):
    write_bundles(marl.load("four-zone-zodpo", {"faults.message_step": 0.25}), None, tmp_path)
    bundle = Bundle.read(tmp_path / "host-0")
    block, payload = bundle.team.block(0, 0), np.zeros((1, bundle.learner.width))
    state = bundle.learner.init(block)
    state.mass[:] = 0.3
    bundle.learner.emit(block, state, 0, payload)
    assert payload[0, 0] == 0.25
