"""A stored run is data: it runs no code unasked, and later edits do not change it."""

import json
import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import marl
from marl.cli import build_app
from marl.errors import UntrustedCode

LTI = """
[plant]
kind = "lti"
A = "A.csv"
B = [[1]]
noise_cov = 1
[[agent]]
observes = [0]
controls = [0]
Q = 1
R = 1
[run]
engine = "virtual"
steps = 60
"""
CODE = """
from pathlib import Path
import marl.wiring
from marl.learners.zodpo import Zodpo
Path("ran").touch()
class Method(Zodpo): pass
def plant(): return marl.wiring.build_plant(marl.load("four-zone"))
"""
OWN_PLANT = {"plant": {"kind": "python", "factory": "own.py:plant"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("s.toml").write_text(LTI)
    Path("A.csv").write_text("0.9\n")
    Path("own.py").write_text(CODE)
    yield
    sys.modules.pop("own", None)


def edit_record(change):
    record = json.loads(Path("o/run.json").read_text())
    change(record)
    Path("o/run.json").write_text(json.dumps(record))


def as_format_1(record):
    del record["files"]
    record["version"] = 1


def resume(*scenario, **options):
    return marl.run(*scenario, out="o", resume=True, steps=80, **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["scenario"].update(OWN_PLANT) or record.update(source="/gone.toml"),
        lambda record: record["overrides"].update(OWN_PLANT),
        lambda record: record["overrides"].update({"learner.method": "own.py:Method"}),
        lambda record: record["scenario"]["learner"].update(method="own.py:Method"),
        lambda record: record.update(source=str(Path("own.toml").absolute())),
    ],
    ids=["plant", "overridden plant", "overridden method", "method", "source"],
)
def test_no_part_of_a_record_can_bring_in_code(change):
    Path("own.toml").write_text('[plant]\nkind = "python"\nfactory = "own.py:plant"')
    marl.run("four-zone", method="zodpo", steps=40, out="o")
    edit_record(change)
    for use in (resume, lambda: resume("four-zone"), lambda: marl.evaluate("o", steps=9)):
        try:
            use()
        except marl.InputError as error:
            assert "--trust" in str(error) or "cannot resume" in str(error)
        assert not Path("ran").exists()


def test_a_users_own_code_runs_with_consent_or_from_a_scenario_that_is_named():
    Path("own.toml").write_text('[plant]\nkind = "python"\nfactory = "own.py:plant"')
    result = marl.run("own.toml", method="own.py:Method", steps=40, out="o")
    for use in (resume, lambda: resume("own.toml"), lambda: marl.evaluate("o")):
        with pytest.raises(UntrustedCode, match=r"o: its record names code to run, 'own.py:"):
            use()
    with pytest.raises(UntrustedCode, match="--trust"):
        marl.make_report("o", replay=True)
    assert "before-and-after" in marl.make_report("o", replay=True, trust=True).figures
    costs = [
        marl.evaluate(*source, steps=9, trust=trust).policy.cost
        for *source, trust in [("o", True), ("o", "own.toml", False), (result, False)]
    ]
    assert costs[0] == costs[1] == costs[2]
    assert resume(trust=True).steps == resume("own.toml", method="own.py:Method").steps == 80


@pytest.mark.parametrize("command", ["check", "release"])
def test_commands_on_a_site_file_run_none_of_its_code(command):
    site = """
        learner = { method = "own.py:Method" }
        plant = { kind = "bacnet", bind = "127.0.0.1:0", timeout_s = 0.05, retries = 0 }
        [[zone]]
        name = "a"
        address = "127.0.0.1:%d"
        temperature = "analog-input,1"
        cooling_setpoint = "analog-value,1"
        effort = "analog-input,2"
    """
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        Path("site.toml").write_text(site % silent.getsockname()[1])
        done = CliRunner().invoke(build_app(), [command, "site.toml"])
    assert not Path("ran").exists()
    assert ("could not be read" if command == "check" else "") in str(done.exception)
    assert not isinstance(done.exception, marl.InputError)


def test_an_edited_scenario_changes_no_evaluation_and_is_not_resumed():
    marl.run("s.toml", out="o")
    before = marl.evaluate("o").plain()
    Path("s.toml").write_text(LTI.replace("Q = 1", "Q = 50"))
    assert marl.evaluate("o").plain() == before != marl.evaluate("o", "s.toml").plain()
    with pytest.raises(marl.InputError, match=r"cannot resume .*s.toml, because agent was"):
        resume()
    Path("s.toml").unlink()
    assert marl.evaluate("o").plain() == before and resume().steps == 80


@pytest.mark.parametrize("change", [lambda record: None, as_format_1], ids=["new", "format 1"])
def test_an_edited_matrix_file_is_named(change):
    marl.run("s.toml", out="o")
    edit_record(change)
    os.utime("A.csv", (2e9, 2e9))  # touched, or copied later
    marl.evaluate("o", steps=9)
    Path("A.csv").write_text("0.2\n")
    for use in (resume, lambda: resume("s.toml"), lambda: marl.evaluate("o")):
        with pytest.raises(marl.InputError, match=r"A.csv has changed since this run"):
            use()
    assert "A.csv has changed" in " ".join(marl.make_report("o").notes)


@pytest.mark.parametrize("named", [(), ("s.toml",)])
def test_a_run_goes_on_with_its_method_when_the_default_is_another(monkeypatch, named):
    with monkeypatch.context() as patch:
        patch.setattr("marl.scenario.loader.DEFAULT_METHOD", "local-q")
        whole = marl.run("s.toml", steps=80)
        marl.run("s.toml", out="o")
    monkeypatch.setattr("marl.scenario.loader.DEFAULT_METHOD", "zodpo")
    resumed = resume(*named)
    assert resumed.method == "local-q" and np.array_equal(resumed.gains, whole.gains)


def test_a_run_goes_on_as_recorded_when_a_built_in_has_changed():
    whole = marl.run("four-zone-zodpo", steps=80, overrides={"plant.outdoor_c": 25})
    marl.run("four-zone-zodpo", steps=40, overrides={"plant.outdoor_c": 25}, out="o")
    edit_record(lambda record: record["overrides"].pop("plant.outdoor_c"))
    assert resume("four-zone-zodpo").running_cost == pytest.approx(whole.running_cost)
