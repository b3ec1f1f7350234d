"""`marl run` as a process: its folders, exit statuses and signals."""

import json
import shutil
import signal
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
from commands import run_marl


@pytest.fixture
def marl(tmp_path):
    return partial(run_marl, cwd=tmp_path)


def own_plant(folder, factory, options=""):
    (folder / "site").mkdir()
    shutil.copy(Path(__file__).with_name("own_plants.py"), folder / "site" / "mine.py")
    (folder / "site" / "own.toml").write_text(
        f'[plant]\nkind = "python"\nfactory = "mine.py:{factory}"\noptions = {{ {options} }}\n'
        '[learner]\nmethod = "zodpo"\nepisode_steps = 10\n'
    )
    return "site/own.toml"


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def test_a_bare_run_works_twice(tmp_path, marl):
    first = marl("run", "--steps", "40")
    second = marl("run", "--steps", "50", "--method", "zodpo", "--set", "plant.outdoor_c=22")
    assert (first.returncode, first.stderr, second.returncode) == (0, "", 0)
    assert "441.605" in first.stdout
    assert "441.605" not in second.stdout
    runs = sorted((tmp_path / "runs").iterdir())
    assert {run.name: result_in(run)["steps"] for run in runs} == {
        "four-zone": 40,
        "four-zone-2": 50,
    }


def test_bad_input_and_divergence_each_get_one_line_and_their_own_status(tmp_path, marl):
    bad = marl("run", "--loss", "1.5")
    assert (bad.returncode, bad.stdout, bad.stderr.count("\n")) == (2, "", 1)
    assert "four-zone: faults.loss" in bad.stderr
    assert not list(tmp_path.iterdir())
    failed = marl("run", "four-zone-zodpo", "--steps", "2000", "--set", "learner.step_size=1")
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (1, "", 1)
    assert "diverged" in failed.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_releases_a_live_plant_and_keeps_the_result(tmp_path, marl, name):
    if name == "SIGHUP" and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        pytest.skip("under nohup, a hang-up is rightly ignored")
    done = marl("run", own_plant(tmp_path, "Heater", f'signal_name = "{name}"'), "--out", "o")
    assert done.returncode == 128 + getattr(signal, name)
    assert done.stderr == "Go on with: marl run --resume --out o\n"
    assert (tmp_path / "released").exists()
    assert result_in(tmp_path / "o")["status"] == "interrupted"


def test_a_killed_run_resumes_from_its_folder_under_runs(tmp_path, marl):
    scenario = own_plant(tmp_path, "killed_tanks")
    assert marl("run", scenario, "--steps", "80", "--seed", "5").returncode == -signal.SIGKILL
    assert marl("run", scenario, "--resume").returncode == 0
    result = result_in(tmp_path / "runs" / "own")
    assert (result["status"], result["steps"], result["seed"]) == ("finished", 80, 5)


def test_the_version_and_whole_descriptions_are_at_hand(marl):
    assert marl("--version").stdout == f"marl-lqr {version('marl-lqr')}\n"
    listed = marl("-h").stdout.partition("Commands:")[2]
    assert "release" in listed
    assert "..." not in listed


def test_running_out_of_memory_gets_one_line(tmp_path, marl):
    (tmp_path / "vast.py").write_text(f"def plant():\n    return bytes({sys.maxsize // 2})\n")
    (tmp_path / "vast.toml").write_text('[plant]\nkind = "python"\nfactory = "vast.py:plant"\n')
    done = marl("run", "vast.toml")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "out of memory" in done.stderr


def test_a_binary_table_gets_one_line(tmp_path, marl):
    (tmp_path / "list.xls").write_bytes(bytes(range(256)))
    done = marl("points", "list.xls")
    assert (done.returncode, done.stderr) == (
        2,
        "marl: list.xls: not a text file; save it as CSV\n",
    )
