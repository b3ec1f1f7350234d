"""The page of a sweep, the talk's figures, and where agents are drawn."""

import networkx as nx
import numpy as np
import pytest
from report_reader import ODD_NAMES, figure_texts, formulas, rows, soup, tiles

import marl
from marl.experiments.sweep_result import Cell, Plan, Sweep
from marl.report.layout import positions
from marl.report.talk import talk_figures
from marl.report.words import number, percent


def test_a_sweep_shows_its_medians_and_keeps_names_as_text(tmp_path):
    room = {"plant": {"kind": "building", "zones": 1, "noise": 1}}
    vary = {"plant.names": [[name] for name in ODD_NAMES[:3]], "plant.outdoor_c": [25, 30]}
    found = marl.sweep(room, vary, seeds=3, steps=5, engine="virtual", workers=1, out=tmp_path)
    report = marl.make_report(tmp_path)
    report.save(tmp_path / "report")
    assert tiles(report) == {
        "Runs": "18",
        "Combinations": "6",
        "Failed runs": "0",
        "Worse runs": "0",
    }
    median = np.median([row["cost_after"] for row in found.rows[:3]])
    assert rows(report, "Combinations")[0][2].startswith(number(median))
    assert '["$x$"]' in figure_texts(report, "gap")
    assert not soup(report).select("script")
    assert formulas(tmp_path) == []


def test_a_sweep_that_failed_or_is_unfinished_says_so(tmp_path):
    cells = [Cell(values={"=key": value}, digest=value) for value in ("=SUM(A1)", "b")]
    outcomes = {("=SUM(A1)", seed): {"status": "failed", "error": "=<b>"} for seed in (0, 1)}
    report = marl.make_report(Sweep(Plan(scenario="s", cells=cells, seeds=[0, 1]), outcomes))
    report.save(tmp_path)
    assert rows(report, "Failures") == [["2", "=<b>"]]
    assert rows(report, "Runs that did harm") == [["=SUM(A1)", "2", "2", "0", "0"]]
    assert report.notes[0].startswith("2 runs to go")
    assert formulas(tmp_path) == []


def test_the_talks_figures_come_from_its_algorithm():
    report = talk_figures(seeds=1)
    assert list(report.figures) == ["cost-curves", "thermal-dynamics", "stage-cost"]
    *curves, _ = (line.get_ydata() for line in report.figures["cost-curves"].axes[0].lines)
    assert len({curve[0] for curve in curves}) == 4
    assert all(curve[-1] < curve[0] / 2 for curve in curves)
    alone = marl.run("four-zone-zodpo", engine="batch", seed=0)
    assert curves[0][[0, -1]] == pytest.approx([alone.cost_before, alone.cost_after])
    first, *_, last = (a.lines[0].get_ydata()[50:] for a in report.figures["thermal-dynamics"].axes)
    assert first.mean() > 30
    assert last.mean() == pytest.approx(22, abs=1.5)
    stage = report.figures["stage-cost"].axes[0].lines[-1].get_ydata()
    assert stage[50:].mean() == pytest.approx(alone.cost_after, rel=0.1)


@pytest.mark.parametrize(
    "graph",
    [
        nx.empty_graph(3),
        nx.path_graph(40),
        nx.cycle_graph(5),
        nx.cycle_graph(2000),
        nx.star_graph(9),
        nx.star_graph(500),
        nx.complete_graph(7),
        nx.grid_2d_graph(5, 7),
        nx.balanced_tree(3, 3),
        nx.disjoint_union(nx.cycle_graph(6), nx.cycle_graph(7)),
    ],
    ids=str,
)
def test_every_agent_gets_a_place_of_its_own(graph):
    links = np.array(nx.convert_node_labels_to_integers(graph).edges, np.int64).reshape(-1, 2)
    places = positions(len(graph), *links.T)
    assert np.isfinite(places).all()
    assert len(np.unique(places.round(2), axis=0)) == len(graph)


def test_a_grid_is_drawn_as_one_even_if_its_numbers_are_shuffled():
    links = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(6, 9)).edges)
    for ends, slack in ((links, 0), (np.random.default_rng(0).permutation(54)[links], 0.4)):
        places = positions(54, *ends.T)
        lengths = np.linalg.norm(places[ends[:, 0]] - places[ends[:, 1]], axis=1)
        assert lengths == pytest.approx(1, abs=slack)


def test_numbers_read_well():
    assert [number(x) for x in (112904.2, 4.46031, -0.0, -1e-7, np.nan)] == [
        "112,904",
        "4.46",
        "0",
        "−1e−07",
        "–",
    ]
    assert [percent(x) for x in (0, 0.0043, 0.101, 16.48)] == ["0%", "0.43%", "10.1%", "1,648%"]
