"""`marl.run`: results, folders, resuming, interruption and divergence."""

import json
import signal

import networkx as nx
import numpy as np
import pytest
from own_plants import Tanks
from scipy import sparse

import marl
from marl import analysis
from marl.analysis import stability
from marl.experiments import folder, history, scoring
from marl.learners.zodpo import Zodpo
from marl.wiring import build_job, build_plant
from plant_adapters.interface import PlantError
from plant_adapters.linear.lti import LtiAgent, lti_plant

SHORT = {"learner.episode_steps": 20, "learner.reset_each_episode": False}
TANKS = {
    "learner.episode_steps": 10,
    "learner.step_size": 1e-4,
    "learner.radius": 0.05,
    "learner.cost_cap": 50,
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(steps=100, keys=None, **options):
    options.setdefault("engine", "virtual")
    return marl.run("four-zone-zodpo", steps=steps, overrides=SHORT | (keys or {}), **options)


def run_tanks(plant, steps=100, **options):
    return marl.run(plant, method="zodpo", steps=steps, overrides=TANKS, **options)


def test_the_folder_holds_the_result_and_all_that_a_report_needs(tmp_path):
    result = run(450, {"plant.change": [{"step": 200, "outdoor_c": 20}]}, out="o", loss=0.25)
    saved = json.loads((tmp_path / "o" / "result.json").read_text())
    assert (saved["version"], saved["steps"], saved["building_time_s"]) == (2, 450, 27_000)
    assert [agent["name"] for agent in saved["agents"]] == [f"zone-{i}" for i in range(4)]
    assert saved["agents"][0]["observations"] == ["temperature_c"]
    gains, biases = ([np.array(a[key]) for a in saved["agents"]] for key in ("gain", "bias"))
    cooled = build_plant(marl.load("four-zone-zodpo", {"plant.outdoor_c": 20})).model
    assert saved["cost_after"] == pytest.approx(analysis.cost(cooled, gains, biases))
    assert saved["gap"] == pytest.approx(saved["cost_after"] / saved["optimum"] - 1)

    record = marl.read_record("o")
    steps = record.history.steps
    assert (steps[0], steps[-1], len(steps)) == (0, 450, 151)
    assert record.history.exact_cost[[0, -1]] == pytest.approx([441.605, result.cost_after], 1e-5)
    assert (record.history.gain[-1] == gains).all()
    paid = np.average(record.history.measured_cost[1:], weights=np.diff(steps))
    assert paid == pytest.approx(record.cost_sum.sum() / 450) == result.running_cost
    assert record.link_sender[record.link_receiver == 0].tolist() == [1, 2]
    assert record.link_arrivals / 450 == pytest.approx(0.75, abs=0.08)
    assert [(e["step"], e["kind"]) for e in record.manifest.events] == [
        (200, "plant"),
        (450, "finished"),
    ]
    assert marl.load(record.manifest.scenario).faults.loss == 0.25
    table = np.genfromtxt(tmp_path / "o" / "history.csv", delimiter=",", names=True)
    assert table["exact_cost"] == pytest.approx(record.history.exact_cost)


async def test_actors_run_inside_a_running_loop_and_write_nothing_unasked(tmp_path):
    result = run(engine="actors", graph=nx.star_graph(3))
    assert (result.cost_before, result.optimum) == pytest.approx((441.605, 4.46031), 1e-5)
    assert result.cost_after != result.cost_before
    assert "Gap to optimum" in repr(result)
    assert not list(tmp_path.iterdir())


def test_one_agent_alone_learns():
    keys = {"plant.zones": 1, "plant.walls": None, "plant.heat_gain_kw": 1}
    result = run(1000, keys | {"learner.step_size": 1e-4})
    assert result.cost_after < result.cost_before / 2


def test_an_earlier_run_is_replaced_only_on_request_and_only_by_a_valid_one(tmp_path):
    run(out="o")
    (tmp_path / "o" / "mine.txt").touch()
    before = (tmp_path / "o" / "result.json").read_text()
    with pytest.raises(marl.InputError, match="holds an earlier run"):
        run(out="o")
    with pytest.raises(marl.InputError, match="dt_s"):
        run(keys={"plant.dt_s": 999}, out="o", overwrite=True)
    with folder.claimed(tmp_path / "o", "", reuse=True), pytest.raises(marl.InputError, match="an"):
        run(out="o", overwrite=True)
    assert (tmp_path / "o" / "result.json").read_text() == before
    assert run(40, out="o", overwrite=True).steps == marl.read_record("o").history.steps[-1] == 40
    assert (tmp_path / "o" / "mine.txt").exists()


def test_bad_input_leaves_no_folder(tmp_path):
    with pytest.raises(marl.InputError):
        run(keys={"plant.dt_s": 999}, out="a/b")
    assert not list(tmp_path.iterdir())


def test_a_resumed_run_ends_where_an_unbroken_one_does():
    keys = {"policy.integral": True, "learner.step_size": 1e-7, "learner.radius": 0.01}
    whole = run(130, keys, seed=3, loss=0.2)
    run(57, keys, seed=3, loss=0.2, out="o")
    resumed = marl.run(out="o", resume=True, steps=130)
    assert np.array_equal(resumed.gains, whole.gains)
    assert resumed.running_cost == whole.running_cost
    assert resumed.cost_before == whole.cost_before
    assert resumed.history.steps.tolist() == list(range(131))
    with pytest.raises(marl.InputError, match=r"run.seed was 3 and is now 4"):
        marl.run(out="o", resume=True, seed=4)
    with pytest.raises(marl.InputError, match="130 steps already"):
        marl.run(out="o", resume=True, steps=100)
    with pytest.raises(marl.InputError, match="holds no run"):
        marl.run(out="elsewhere", resume=True)


def test_resuming_uses_the_older_checkpoint_if_need_be_and_never_starts_over_a_result(tmp_path):
    whole = run(out="o")
    (tmp_path / "o" / "checkpoint").write_bytes(b"torn")
    resumed = marl.run(out="o", resume=True)
    assert np.array_equal(resumed.gains, whole.gains)
    assert "damaged" in resumed.summary()
    for path in (tmp_path / "o").glob("checkpoint*"):
        path.unlink()
    with pytest.raises(marl.InputError, match="has no checkpoint"):
        marl.run(out="o", resume=True)


def test_an_optimum_of_zero_gives_no_gap():
    assert run(keys={"plant.noise": 0, "plant.effort_weight": 0}).gap is None


def test_history_stays_bounded_however_often_a_run_is_resumed(monkeypatch):
    monkeypatch.setattr(history, "POINTS", 10)
    run(30, out="o")
    result = marl.run(out="o", resume=True, steps=90)
    assert result.history.steps[[0, -1]].tolist() == [0, 90]
    assert len(result.history.steps) <= 21
    assert np.diff(result.history.steps).max() <= 20
    assert result.running_cost == pytest.approx(run(90).running_cost)


def test_a_run_starts_from_an_earlier_policy_by_name(tmp_path):
    earlier = run(out="o")
    wider = {"policy.start": "o", "policy.feedforward": ["outdoor_c"], "policy.integral": True}
    later = run(0, wider, out="p")
    assert later.agents[2].observations == ("temperature_c", "outdoor_c", "temperature_c_integral")
    assert later.gains[2].tolist() == [[earlier.gains[2].item(), 0, 0]]
    assert later.cost_before == pytest.approx(earlier.cost_after)
    saved = json.loads((tmp_path / "o" / "result.json").read_text())
    for change, cause in [
        ({"name": "attic"}, "no agent 'zone-0'"),
        ({"inputs": ["offset_k"]}, "it set offset_k"),
        ({"observations": ["outdoor_c"]}, "uses 'outdoor_c', which is not observed"),
        ({"gain": [[1, 2]]}, "needs a 1×1 gain"),
        ({"gain": [[50]]}, "does not stabilise"),
    ]:
        agents = [saved["agents"][0] | change, *saved["agents"][1:]]
        (tmp_path / "r.json").write_text(json.dumps({"agents": agents}))
        with pytest.raises(marl.InputError, match=f"policy.start: .*{cause}"):
            run(keys={"policy.start": "r.json"})


@pytest.mark.parametrize("file", ["result.json", "run.json"])
def test_a_newer_format_is_refused(tmp_path, file):
    run(out="o")
    path = tmp_path / "o" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(marl.InputError, match="newer"):
        marl.read_record("o"), run(keys={"policy.start": "o"})


@pytest.mark.parametrize("steps", [45, 2000])
def test_a_run_that_diverges_fails_and_reports_no_result(tmp_path, steps):
    with pytest.raises(marl.RunError, match="diverged"):
        run(steps, {"learner.step_size": 1.0}, out="o")
    assert not (tmp_path / "o" / "result.json").exists()
    assert marl.read_record("o").manifest.status == "failed"


def test_a_plant_without_a_model_that_runs_away_fails_too():
    def grow(step, plant):
        plant.target *= 1.1

    with pytest.raises(marl.RunError, match="diverged: its cost rose"):
        run_tanks(Tanks(at_step=grow), engine="virtual")


def test_a_users_simulator_learns_and_is_closed():
    plant = Tanks()
    result = run_tanks(plant, 1500, engine="virtual")
    assert (result.cost_basis, result.optimum, plant.closed) == ("simulated", None, True)
    assert result.cost_after < result.cost_before / 2
    assert plant.steps == 1500


def test_a_users_method_runs_as_a_class_or_by_reference():
    class Timid(Zodpo):
        step_size: float = 0.0

    assert marl.run("four-zone", method=Timid, steps=0).method.endswith("Timid")
    named = run(method="marl.learners.zodpo:Zodpo")
    assert np.array_equal(named.gains, run().gains)
    with pytest.raises(marl.InputError, match=r"learner.method: cannot load method 'nowhere:M'"):
        run(method="nowhere.py:M")


def test_mistakes_in_a_users_simulator_are_named():
    def flatten(step, plant):
        plant.level = plant.level[:, 0]

    with pytest.raises(marl.RunError, match=r"observation of shape \(2,\), and must give \(2, 1\)"):
        run_tanks(Tanks(at_step=flatten))
    with pytest.raises(marl.InputError, match="is no plant: it lacks zones"):
        run_tanks(object())
    with pytest.raises(marl.InputError, match="reset the plant"):
        marl.run(Tanks(), method="zodpo", overrides={"learner.reset_each_episode": True})


def test_a_plant_that_fails_is_closed_and_the_run_can_be_resumed():
    def fail(step, plant):
        if step == 30:
            raise PlantError("the pump broke")

    plant = Tanks(at_step=fail)
    with pytest.raises(marl.RunError, match="the plant failed: the pump broke"):
        run_tanks(plant, out="o")
    assert plant.closed
    assert marl.run(Tanks(), out="o", resume=True).steps == 100


def test_ctrl_c_returns_what_was_learned():
    def interrupt(step, plant):
        if step == 55:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)  # as a launcher echoes it

    handler = signal.getsignal(signal.SIGINT)
    with pytest.warns(UserWarning, match="interrupted"):
        result = run_tanks(Tanks(at_step=interrupt), 100_000, out="o")
    assert result.status == marl.read_record("o").manifest.status == "interrupted"
    assert np.array_equal(result.biases, run_tanks(Tanks(), result.steps).biases)
    assert signal.getsignal(signal.SIGINT) is handler


def test_ctrl_c_while_waiting_for_the_optimum_returns_the_policy(monkeypatch):
    expected = run().gains
    monkeypatch.setattr(
        analysis, "best_decentralised", lambda *_: signal.default_int_handler(2, None)
    )
    with pytest.warns(UserWarning, match="interrupted"):
        result = run()
    assert result.optimum is None
    assert np.array_equal(result.gains, expected)


def test_what_is_slow_is_computed_only_on_request(monkeypatch):
    monkeypatch.setattr(scoring, "_STATES_FOR_CURVE_AND_OPTIMUM", 3)
    quick = run(20)
    assert (quick.cost_basis, quick.optimum) == ("exact", None)
    assert "--optimum" in quick.summary()
    assert run(20, optimum=True).optimum == pytest.approx(4.46031, 1e-5)


def test_ten_thousand_zones_need_no_analysis(monkeypatch):
    monkeypatch.setattr(scoring, "analysis", None)
    job = build_job(
        marl.load("grid-1024", {"plant.grid": [100, 100], "learner.method": "zodpo"}), 0
    )
    job.plant.start(0)
    assert job.plant.step(np.zeros((10_000, 1))).cost.sum() == 640_000
    assert len(job.team.link_peer) == 4 * 100 * 99


@pytest.mark.parametrize(("pole", "stable"), [(0.99, True), (1.05, False)])
def test_one_unstable_state_in_a_large_plant_is_found_without_eigenvalues(
    monkeypatch, pole, stable
):
    monkeypatch.setattr(stability, "stability_margin", None)
    A = sparse.diags_array([[*[0.5] * 1999, pole], [1e6, *[0.1] * 1998]], offsets=[0, 1])
    plant = lti_plant(A, np.eye(2000, 1), [LtiAgent([0], [0], 1, 1)])
    radius = stability.instability(plant, [np.zeros((1, 1))])
    assert radius is None if stable else radius == pytest.approx(pole)


def test_costs_are_simulated_where_limits_would_make_exact_ones_wrong():
    result = run(keys={"plant.low_kw": -1})
    assert (result.cost_basis, result.gap) == ("simulated", None)
    assert np.isnan(result.history.exact_cost).all()


def test_a_held_out_plant_gives_the_evaluation(tmp_path, monkeypatch):
    def held_out(self, context):
        return self.model_copy(update={"outdoor_c": 22, "noise": 0}).build(context), 50

    monkeypatch.setattr("marl.scenario.kinds.building.Building.held_out", held_out)
    result = run(keys={"plant.heat_gain_kw": 0}, out="o")
    evaluation = json.loads((tmp_path / "o" / "result.json").read_text())["evaluation"]
    assert evaluation["baseline_cost"] == pytest.approx(0)
    assert evaluation["cost"] > 1
    assert "held-out" in result.summary()
