"""The page of a run: what it says, for each kind of plant, and what it never does."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from commands import run_marl
from report_reader import ODD_NAMES, figure_texts, formulas, rows, soup, table, tiles, titles

import marl
from marl import InputError
from marl.report.words import number

pytestmark = pytest.mark.filterwarnings("error")


def learn(out, scenario="four-zone", steps=120, **keys):
    overrides = {key.replace("__", "."): value for key, value in keys.items()}
    return marl.run(scenario, engine="virtual", steps=steps, out=out, overrides=overrides)


def edit(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def sections(report):
    return {section.title: section for section in report.sections}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out = tmp_path_factory.mktemp("odd") / "run"
    return learn(out, plant__names=ODD_NAMES, faults__loss=0.2)


@pytest.fixture(scope="module")
def report(result):
    made = marl.make_report(result)
    made.save(result.out / "report")
    return made


@pytest.fixture
def copy(result, tmp_path):
    return shutil.copytree(result.out, tmp_path / "run", ignore=shutil.ignore_patterns("report"))


def test_a_building_has_every_section_and_the_figures_of_its_result(result, report):
    assert titles(report) == [
        "Learning",
        "Before and after",
        "Comfort and load",
        "While learning",
        "Network",
        "Policies",
        "Agents",
        "Events",
        "Settings",
    ]
    assert tiles(report)["Building time"] == "2.0 hours"
    assert tiles(report)["Cost before"] == "441.6"
    assert tiles(report)["Cost after"] == number(result.cost_after)
    assert tiles(report)["Messages lost"] == f"{result.messages_lost:.1%}"
    _, exact, optimum = report.figures["learning"].axes[0].lines
    assert exact.get_xdata() == pytest.approx(result.history.steps / 60)
    assert exact.get_ydata() == pytest.approx(result.history.exact_cost)
    assert optimum.get_ydata() == pytest.approx([4.46031] * 2, rel=1e-5)


def test_before_is_the_building_as_found_and_after_follows_the_policy(result, report):
    before, after, unheated, heat = report.figures["before-and-after"].axes
    assert before.lines[0].get_ydata()[50:].min() > 30
    assert not unheated.lines[0].get_ydata().any()
    for agent, room, power in zip(result.agents, after.lines, heat.lines, strict=False):
        expected = agent.gain[0, 0] * room.get_ydata() + agent.bias[0]
        assert power.get_ydata() == pytest.approx(expected)


def test_the_tables_hold_each_agent_and_each_link(result, report):
    header, *agents = table(result.out / "report" / "agents.csv")
    assert [float(row[header.index("Bias")]) for row in agents] == [b[0] for b in result.biases]
    record = marl.read_record(result.out)
    _, *links = table(result.out / "report" / "links.csv")
    assert [float(row[2]) for row in links] == pytest.approx(1 - record.link_arrivals / 120)
    worst = record.link_arrivals.argmin()
    ends = record.link_sender[worst], record.link_receiver[worst]
    assert rows(report, "Network")[0][:2] == [ODD_NAMES[end] for end in ends]


def test_names_stay_text_in_the_page_the_figures_and_every_csv(result, report):
    assert not soup(report).select("script")
    assert [row[0] for row in rows(report, "Agents")] == ODD_NAMES
    for name in ("before-and-after", "while-learning", "gains"):
        assert set(ODD_NAMES) <= set(figure_texts(report, name))
    assert set(ODD_NAMES[1:]) <= set(figure_texts(report, "network"))
    assert formulas(result.out) == []
    assert table(result.out / "report" / "agents.csv")[3][0] == "'=SUM(A1)"
    assert "<script" not in report._repr_html_()


def test_the_page_needs_no_other_file_and_each_figure_is_also_png_and_svg(result, report):
    page = soup(report)
    assert all(node["src"].startswith("data:") for node in page.select("[src]"))
    assert all(page.select(node["href"]) for node in page.select("[href]"))
    assert len(report.figures) == 6
    for name in report.figures:
        assert (result.out / "report" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"<svg" in (result.out / "report" / f"{name}.svg").read_bytes()


def test_chromium_shows_every_image_and_finds_no_script(result, report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("no Chromium on the PATH")
    # The page forbids scripts, so a copy without that rule carries the probe.
    probe = """<script>onload = () => document.title = JSON.stringify([document.scripts.length,
        [...document.images].filter(image => image.naturalWidth).length,
        document.documentElement.scrollWidth <= innerWidth])</script>"""
    page = tmp_path / "probed.html"
    page.write_text(report.html.replace("Content-Security-Policy", "none") + probe, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom window-size=500,800"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/p"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=180).stdout
    assert b"<title>[1,6,true]</title>" in shown


def test_a_report_replaces_an_earlier_one_and_no_other_file(result, report, tmp_path):
    out = shutil.copytree(result.out / "report", tmp_path / "again")
    (out / "mine.png").write_text("mine")
    empty = marl.make_report(learn(tmp_path / "none", steps=0))
    assert empty.headline == "No step has been taken yet."
    empty.save(out)
    assert not (out / "learning.png").exists()
    (out / "learning.png").write_text("mine")
    with pytest.raises(InputError, match=r"learning\.png: exists, and is no report's"):
        report.save(out)
    assert (out / "learning.png").read_text() == (out / "mine.png").read_text() == "mine"
    with pytest.raises(InputError, match="cannot hold the report"):
        report.save(out / "mine.png")


@pytest.mark.parametrize(
    ("status", "note", "is_replayed"),
    [("running", "still going", True), ("failed", "failed after 120", False)],
)
def test_a_run_without_a_result_shows_its_latest_policy(report, copy, status, note, is_replayed):
    (copy / "result.json").unlink()
    edit(copy / "run.json", status=status, events=[{"step": 9, "kind": "failed", "text": "<b>"}])
    made = marl.make_report(copy)
    assert note in made.notes[0]
    assert ("before-and-after" in made.figures) == is_replayed
    assert sections(made)["Agents"].grids == sections(report)["Agents"].grids


def test_an_interrupted_run_says_how_far_it_came(copy):
    edit(copy / "run.json", status="interrupted", planned_steps=900)
    assert "after 120 of its 900 steps" in marl.make_report(copy, replay=False).notes[0]


def test_a_record_cannot_make_the_report_run_its_code(copy):
    (copy / "theirs.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    scenario = json.loads((copy / "run.json").read_text())["scenario"]
    scenario["learner"]["method"] = "theirs.py:Method"
    edit(copy / "run.json", scenario=scenario, folder=str(copy))
    assert "before-and-after" in marl.make_report(copy).figures
    scenario["plant"] = {"kind": "python", "factory": "theirs.py:plant"}
    edit(copy / "run.json", scenario=scenario)
    assert "before-and-after" not in marl.make_report(copy).figures
    assert not (copy / "ran").exists()


def test_the_replay_is_of_the_plant_that_ran_and_as_it_ended_up(tmp_path):
    file = tmp_path / "room.toml"
    file.write_text(
        '[plant]\nkind = "building"\nzones = 1\nchange = [{step = 30, outdoor_c = 15}]\n'
    )
    learn(tmp_path / "run", file, steps=60)
    file.write_text("no longer a scenario")
    made = marl.make_report(tmp_path / "run")
    assert made.figures["before-and-after"].axes[0].lines[0].get_ydata() == pytest.approx(15)
    assert "network" not in made.figures


def test_matrix_gains_of_unequal_sizes(tmp_path):
    agents = [
        {"observes": [0, 1], "controls": [0, 1], "Q": np.eye(2), "R": np.eye(2)},
        {"observes": [2], "controls": [2], "Q": [[1.0]], "R": [[1.0]], "gain": [[-0.25]]},
    ]
    plant = {"kind": "lti", "A": 0.5 * np.eye(3), "B": np.eye(3), "noise_cov": np.eye(3)}
    scenario = {"plant": plant, "agent": agents, "network": {"edges": [[0, 1]]}}
    made = marl.make_report(learn(tmp_path, scenario, steps=4))
    assert [row[1] for row in sections(made)["Agents"].grids[0].rows] == [
        "u0 = 0 · x0 + 0 · x1\nu1 = 0 · x0 + 0 · x1",
        "u2 = −0.25 · x2",
    ]
    drawn = [np.isfinite(axes.lines[1].get_ydata()).any() for axes in made.figures["gains"].axes]
    assert drawn == [True, False, False, False]
    assert "before-and-after" in made.figures
    assert "comfort-and-energy" not in made.figures
    assert "building time" not in made.headline


@pytest.mark.parametrize(
    ("scenario", "keys", "figures"),
    [
        ("wind-farm", {"plant__rows": 2}, ["learning", "network", "gains", "gain-maps"]),
        ("infection-line", {}, ["learning", "network", "policies"]),
    ],
)
def test_plants_that_are_no_buildings_leave_out_what_does_not_apply(
    tmp_path, scenario, keys, figures
):
    made = marl.make_report(learn(tmp_path, scenario, steps=30, **keys))
    assert list(made.figures) == figures
    assert made.figures["learning"].axes[0].get_yscale() == "linear"
    assert "Plant steps" in figure_texts(made, "learning")
    (tmp_path / "result.json").unlink()
    assert "learning" in marl.make_report(tmp_path).figures


def test_thermostats_are_judged_frozen_and_a_real_building_on_a_named_twin(tmp_path):
    learn(tmp_path, "four-thermostats", steps=60, learner__method="local-q")
    found = marl.evaluate(tmp_path)
    made = marl.make_report(tmp_path)
    assert f"from {number(found.baseline.cost)} to {number(found.policy.cost)}" in made.headline
    energy = ["Heat moved, kWh", number(found.baseline.energy_kwh), number(found.policy.energy_kwh)]
    assert sections(made)["Comfort and load"].grids[0].rows[3][:3] == energy

    scenario = json.loads((tmp_path / "run.json").read_text())["scenario"]
    edit(tmp_path / "run.json", scenario=scenario | {"plant": {"kind": "bacnet"}})
    real = marl.make_report(tmp_path)
    assert list(real.figures) == ["learning", "while-learning", "network", "gains"]
    assert "--scenario" in real.notes[0]
    assert marl.make_report(tmp_path, scenario="four-thermostats").headline == made.headline


def test_a_large_run_makes_a_small_page_and_waits_for_no_optimum(tmp_path):
    keys = {"plant__grid": [32, 32], "learner__method": "zodpo", "faults__loss": 0.1}
    made = marl.make_report(learn(tmp_path, "grid-1024", steps=3, **keys))
    assert len(made.html) < 600_000
    assert "--optimum" in made.notes[0]
    assert len(rows(made, "Agents")) == 100
    assert made.tables["agents.csv"].count("\n") == 1025


def test_a_result_that_was_never_saved():
    made = marl.make_report(learn(None, steps=20))
    assert list(made.figures) == ["learning", "while-learning", "gains"]
    assert "not saved" in made.notes[-1]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("run.json", "{", "cannot be read as the record"),
        ("run.json", '{"version": 99}', "newer"),
        ("history.npz", "", "history.npz: cannot be read"),
        ("result.json", "[]", "is no result"),
        ("result.json", '{"agents": []}', "not those of the run"),
    ],
)
def test_damaged_files_are_named(copy, file, content, message):
    (copy / file).write_text(content)
    with pytest.raises(InputError, match=message):
        marl.make_report(copy)


def test_the_command_takes_the_latest_run_and_explains_a_wrong_folder(tmp_path):
    def command(*words):
        return run_marl("report", *words, cwd=tmp_path)

    learn(tmp_path / "runs" / "first", steps=0)
    done = command()
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[-1] == "Saved in runs/first/report/report.html"
    assert (tmp_path / "runs/first/report/report.html").is_file()
    wrong = command("runs")
    assert wrong.returncode == 2
    assert wrong.stderr.endswith("name one inside it: first\n")


def test_a_scenario_file_is_not_taken_for_its_run(tmp_path):
    (tmp_path / "office.toml").touch()
    with pytest.raises(marl.InputError, match=r"name the folder of a run, such as runs.office"):
        marl.make_report(tmp_path / "office.toml")
