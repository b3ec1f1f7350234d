"""The page of a site, from its agents' state folders."""

import csv
import json
import shutil

import numpy as np
import pytest
from report_reader import ODD_NAMES, figure_texts, formulas, soup

import marl
from marl import InputError, analysis, wiring
from marl.report import site_state
from marl.report.words import number
from marl.site.status import AgentStatus, LinkStatus
from marl.site.store import AgentStore

pytestmark = pytest.mark.filterwarnings("error")
STEPS = 400
ROOM = {
    "reason": "override",
    "temperature_c": 25.5,
    "cooling_setpoint_c": 27,
    "outside_band_s": 5400,
}
SCENARIO = f"""
[plant]
kind = "building"
grid = [4]
noise = 1
names = {json.dumps(ODD_NAMES)}
"""


def write_agent(state, place):
    """Zone k pays k + 1 at each step but the first ten, and its gain falls steadily to −1."""
    name, store = ODD_NAMES[place], AgentStore(state, ODD_NAMES[place])
    store.make()
    for tick in range(STEPS):
        step = {"tick": 7000 + tick, "observation": [22.0], "bias": [3.0]}
        step["gain"] = [[-tick / (STEPS - 1)]]
        cost = place + 1.0 if tick >= 10 else None
        store.history.append({**step, "cost": cost, "applied": [0.5]})
    store.event("warning", "link_silent", f"{ODD_NAMES[0]} has gone silent")
    store.close()
    peers = [ODD_NAMES[k] for k in (place - 1, place + 1) if 0 <= k < 4]
    link = {"state": "silent" if place == 3 else "up", "arrivals": 300 + 4 * place, "loss": 0}
    status = AgentStatus(
        **step,
        name=name,
        host=f"@host-{place % 2}",
        config=1,
        order=0,
        state="learning",
        time_s=1e9,
        dt_s=60,
        steps=STEPS,
        valid_steps=STEPS - 10,
        cost_sum=(STEPS - 10) * (place + 1),
        recent_cost=None,
        counters={"updates": 5},
        observations=["temperature_c"],
        inputs=["heat_kw"],
        links=[LinkStatus(peer=peer, skew_s=0, **link) for peer in peers],
        dropped={},
        clock_jumps=0,
        **ROOM,
        trouble=["the disk is <b>full</b>"] * (place == 1),
    )
    store.status.write_text(status.model_dump_json())
    return store.folder


@pytest.fixture
def folders(tmp_path):
    return [write_agent(tmp_path / f"host-{k % 2}" / "state", k) for k in range(4)]


def grid(report, title):
    return next(section for section in report.sections if section.title == title).grids[0]


def paid(report):
    costs = report.figures["learning"].axes[0].lines[0].get_ydata()
    return costs[np.isfinite(costs)]


def test_state_folders_alone_give_the_curve_the_links_and_the_events(tmp_path, folders):
    report = marl.make_report(tmp_path)
    assert report.facts == ["a site of 4 agents on 2 hosts", "as of 2001-09-09 01:46:40 UTC"]
    assert report.tiles[0][1:] == ("6.7 hours", "400 plant steps")
    assert paid(report) == pytest.approx([1 + 2 + 3 + 4] * 195)
    assert grid(report, "Network").rows[0] == [ODD_NAMES[2], ODD_NAMES[3], "22.0%", "silent"]
    assert len(grid(report, "Events").rows) == 4
    assert report.notes == ["$x$: the disk is <b>full</b>"]

    east = next(csv.DictReader(report.tables["agents.csv"].splitlines()))
    shown = ("reason", "temperature_c", "cooling_setpoint_c", "hours_outside_band")
    assert [east[key] for key in shown] == ["override", "25.5", "27.0", "1.5"]

    report.save(tmp_path / "report")
    assert not soup(report).select("script, b")
    assert set(ODD_NAMES) <= set(figure_texts(report, "gains"))
    assert formulas(tmp_path / "report") == []


def test_a_rehearsal_beside_its_bundle_gets_exact_costs_and_a_replay(tmp_path, folders):
    (tmp_path / "host-1" / "scenario.toml").write_text(SCENARIO)
    plant = wiring.build_plant(marl.load(tmp_path / "host-1" / "scenario.toml"))
    exact = analysis.cost(plant.model, [-np.ones((1, 1))] * 4, [np.full(1, 3.0)] * 4)
    report = marl.make_report(tmp_path)
    assert f"to {number(exact)}," in report.headline
    assert "before-and-after" in report.figures
    assert [row[0] for row in grid(report, "Agents").rows] == ODD_NAMES


def test_rotated_torn_and_long_histories_give_the_same_costs(tmp_path, folders, monkeypatch):
    log = folders[0] / "history.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    (folders[0] / "history.1.jsonl").write_bytes(b"".join([*lines[:90], b'{"tick": 7\n']))
    log.write_bytes(b"".join([*lines[90:], lines[-1][:30]]))
    assert paid(marl.make_report(tmp_path)) == pytest.approx([10] * 195)
    monkeypatch.setattr(site_state, "_PARSED_BYTES", 40_000)
    report = marl.make_report(tmp_path)
    assert "about one step in" in report.notes[-1]
    assert paid(report).mean() == pytest.approx(10, rel=0.05)


def test_a_missing_host_is_named_and_a_missing_history_is_borne(tmp_path, folders):
    shutil.rmtree(tmp_path / "host-1")
    (folders[0] / "history.jsonl").unlink()
    report = marl.make_report(tmp_path)
    assert "no state folder here for $x$" in report.notes[0]
    assert len(grid(report, "Agents").rows) == 2


@pytest.mark.parametrize(("content", "cause"), [("{", "damaged"), ('{"version": 9}', "format 9")])
def test_a_bad_status_is_named(tmp_path, folders, content, cause):
    (folders[2] / "status.json").write_text(content)
    with pytest.raises(InputError, match=f"status.json: {cause}"):
        marl.make_report(tmp_path)
