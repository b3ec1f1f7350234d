import csv
import io
import json
import math
import os
import signal
import socket
import subprocess
import time

import networkx as nx
import numpy as np
import pytest
from commands import MARL
from typer.testing import CliRunner

import marl
from marl.cli import build_app
from marl.cli.sweep import _varied
from marl.experiments.sweep_result import Cell, Plan, Sweep
from marl.report.sweep_plot import plot_sweep
from marl.sweeps import workers as sweep_workers

SCENARIO = "four-zone-zodpo"
VARY = {"faults.loss": [0, 0.4], "learner.consensus": ["ratio", "plain"]}


def sweep(vary=VARY, **options):
    return marl.sweep(SCENARIO, vary, **{"seeds": 2, "steps": 1500, "workers": 1, **options})


def made_up(key, costs_by_value):
    cells = [Cell(values={key: value}, digest=str(value)) for value in costs_by_value]
    outcomes = {
        (str(value), seed): (
            {"status": "failed", "error": "diverged"}
            if cost is None
            else {"status": "finished", "cost_after": cost}
        )
        for value, costs in costs_by_value.items()
        for seed, cost in enumerate(costs)
    }
    return Sweep(Plan(scenario="made-up", cells=cells, seeds=list(range(5))), outcomes)


@pytest.fixture
def runs_done(monkeypatch):
    done, run_task = [], sweep_workers.run_task
    monkeypatch.setattr(sweep_workers, "run_task", lambda t: done.append(t) or run_task(t))
    return done


def test_each_row_is_the_run_that_its_keys_and_seed_give(tmp_path):
    found = sweep(out=tmp_path)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "sweep.csv").read_text())))
    assert [(r["faults.loss"], r["learner.consensus"], r["seed"]) for r in rows] == [
        (loss, consensus, seed)
        for loss in ("0", "0.4")
        for consensus in ("ratio", "plain")
        for seed in "01"
    ]
    keys = {"learner.consensus": "plain"}
    alone = marl.run(SCENARIO, engine="batch", steps=1500, loss=0.4, seed=1, overrides=keys)
    for name in ("cost_after", "gap", "messages_lost"):
        assert float(rows[-1][name]) == getattr(alone, name)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert marl.read_sweep(tmp_path).rows == found.rows


def test_a_sweep_takes_a_graph_as_a_run_does():
    options = {"engine": "virtual", "steps": 60, "graph": nx.star_graph(2)}
    (row,) = marl.sweep(
        "unstable-chain", {"faults.loss": [0.3]}, seeds=1, workers=1, **options
    ).rows
    assert row["cost_after"] == marl.run("unstable-chain", loss=0.3, **options).cost_after
    with pytest.raises(marl.InputError, match="disconnected"):
        marl.sweep("unstable-chain", graph=nx.empty_graph(3))


def test_a_wider_sweep_does_only_the_new_runs(tmp_path, runs_done):
    sweep({"faults.loss": [0.4]}, out=tmp_path)
    wider = sweep({"faults.loss": np.array([0, 0.4])}, seeds=3, out=tmp_path)
    assert len(runs_done) == 6
    assert wider.rows == sweep({"faults.loss": [0, 0.4]}, seeds=3).rows


def test_a_torn_entry_is_run_again(tmp_path, runs_done):
    whole = sweep({}, seeds=3, out=tmp_path)
    journal = tmp_path / "runs.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert sweep({}, seeds=3, out=tmp_path).rows == whole.rows
    assert len(runs_done) == 4 and not marl.read_sweep(tmp_path).missing


def test_other_runs_are_neither_reused_nor_silently_replaced(tmp_path):
    out, edges = tmp_path / "out", tmp_path / "edges.csv"
    edges.write_text("0,1\n1,2\n2,3\n")
    options = {"out": out, "overrides": {"network.file": str(edges)}}
    first = sweep({}, **options)
    with pytest.raises(marl.InputError, match="--overwrite"):
        sweep({}, steps=900, **options)
    edges.write_text("0,1\n0,2\n0,3\n")
    with pytest.raises(marl.InputError, match="--overwrite"):
        sweep({}, **options)
    assert marl.read_sweep(out).rows == first.rows
    assert sweep({}, overwrite=True, **options).rows != first.rows


def test_runs_of_other_code_are_not_passed_off_as_todays(tmp_path):
    sweep({}, out=tmp_path)
    plan = json.loads((tmp_path / "sweep.json").read_text())
    (tmp_path / "sweep.json").write_text(json.dumps(plan | {"code": {"marl-lqr": "older"}}))
    with pytest.raises(marl.InputError, match=r"code of marl-lqr has changed.*--overwrite"):
        sweep({}, out=tmp_path)
    assert sweep({}, out=tmp_path, overwrite=True).plan.code == plan["code"]


def test_a_newer_or_damaged_plan_is_refused(tmp_path):
    for text, message in (
        (json.dumps({"version": 99}), "newer"),
        ("{", "damaged"),
        ("[]", "damaged"),
    ):
        (tmp_path / "sweep.json").write_text(text)
        with pytest.raises(marl.InputError, match=message):
            marl.read_sweep(tmp_path)


def test_a_run_that_diverges_is_a_row_that_says_so():
    calm, wild = sweep({"learner.step_size": [2.5e-5, 1.0]}, seeds=1).rows
    assert calm["status"] != "failed" and math.isfinite(calm["cost_after"])
    assert wild["status"] == "failed" and "diverged" in wild["error"] and "cost_after" not in wild


def test_failed_runs_count_as_the_worst():
    found = made_up("x", {1: [1, 2, 3, 4, 5], 2: [1, 2, 3, None, None], 3: [1, None, None]})
    assert [band[1:6] for band in found.bands()] == [
        (5, 0, 2, 3, 4),
        (5, 2, 2, 3, math.inf),
        (3, 2, math.inf, math.inf, math.inf),
    ]
    medians = plot_sweep(found).axes[0].lines[0].get_xydata()
    assert medians[:2].tolist() == [[1, 3], [2, 3]]


def test_a_users_text_stays_text():
    found = made_up("=key", {"=SUM(A1)": [1], "$\\frac$": [2]})
    assert found.to_csv().startswith("'=key,seed,status,cost_after\n'=SUM(A1),0,")
    plot_sweep(found).savefig(io.BytesIO())  # as mathematics, that label would not parse


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        ({"faults.los": [0.1]}, {}, "faults.los.*loss"),
        ({"faults.loss": [0.1, 30]}, {}, "faults.loss"),
        ({"faults.loss": 0.1}, {}, "list of values"),
        ({"faults.loss": []}, {}, "give from 1"),
        ({"faults.loss": [math.nan]}, {}, "finite"),
        ({"run.seed": [0, 1]}, {}, "give seeds"),
        ({"plant.noise": range(200), "plant.outdoor_c": range(200)}, {}, "too many"),
        ({}, {"seeds": 10**15}, "seeds"),
        ({}, {"seeds": [-1]}, "seeds"),
        ({}, {"workers": 0}, "workers"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, runs_done, vary, options, message):
    with pytest.raises(marl.InputError, match=message):
        sweep(vary, out=tmp_path / "out", **options)
    assert not runs_done and not list(tmp_path.iterdir())


def test_a_real_building_is_never_swept():
    points = {"temperature": "analog-input,1", "cooling_setpoint": "analog-value,1"}
    zone = {"name": "east", "address": "127.0.0.1:47811", "effort": "analog-input,2", **points}
    site = {"plant": {"kind": "bacnet", "dt_s": 300, "bind": "127.0.0.1:0"}, "zone": [zone]}
    with pytest.raises(marl.InputError, match="simulated plant"):
        marl.sweep(site)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0:0.3:0.1", [0, 0.1, 0.2, 0.3]),
        ("2:7:2", [2, 4, 6]),
        (" 1e-3, 2 ", [0.001, 2]),
        ("ratio, plain,", ["ratio", "plain"]),
        ("[2,2],[4,4]", [[2, 2], [4, 4]]),
        ("mine.py:Method", ["mine.py:Method"]),
    ],
)
def test_values_on_the_command_line(text, values):
    assert list(_varied(f"key={text}")[1]) == values


def test_the_same_command_resumes_after_ctrl_c(tmp_path, monkeypatch):
    words = ["sweep", SCENARIO, "--vary", "faults.loss=0,0.4", "--seeds", "40", "--steps", "30000"]
    process = subprocess.Popen(
        [*MARL, *words, "--workers", "2"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    while process.poll() is None and not list(tmp_path.glob("runs/*/runs.jsonl")):
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=300)
    (out,) = tmp_path.glob("runs/*")
    assert process.returncode == 130 and "Traceback" not in errors
    assert marl.read_sweep(out).missing

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert "80 runs" in CliRunner().invoke(build_app(), [*words, "--workers", "1"]).output
    expected = sweep({"faults.loss": [0]}, seeds=3, steps=30_000).rows
    assert marl.read_sweep(out).rows[:3] == expected


def test_a_dask_cluster_gives_the_same_rows():
    from distributed import Client, LocalCluster

    expected = sweep(seeds=4).rows
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert sweep(seeds=4, scheduler=cluster.scheduler_address).rows == expected
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_scheduler_that_does_not_answer_is_bad_input(monkeypatch):
    monkeypatch.setattr(sweep_workers, "_CONNECT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(marl.InputError, match="cannot connect"):
            sweep(scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
