"""The centralised methods, against the plant's own simulator and the exact analysis."""

import json
from contextlib import closing

import numpy as np
import pytest
from method_plants import UNEQUAL

import marl
from marl import analysis
from marl.baselines.briefing import Briefing
from marl.baselines.engine import CentralEngine
from marl.baselines.indirect import fitted
from marl.baselines.planner import Planner, Trial
from marl.core.policy import affine
from marl.learners import CENTRALISED
from marl.sim.batch import BatchEngine, run_jobs
from marl.site.bundling import write_bundles
from marl.wiring import build_engine, build_job, build_plant

each_method = pytest.mark.parametrize("method", CENTRALISED)


def job_of(source, method, seed=0, **keys):
    return build_job(marl.load(source, {"learner.method": method, **keys}), seed)


def briefing_of(source, **keys):
    plant = build_plant(marl.load(source, keys))
    return Briefing(plant, plant.zones, None, None)


class Holding(Planner):
    """Tries one policy again and again, and keeps what it is shown."""

    longest_trial = watched_steps = 50

    def __init__(self, briefing, policy, dither=0.0):
        super().__init__(briefing, 0)
        self.asked, self.outcomes = [Trial(policy, 50, dither)], []

    def trial(self, step):
        return self.asked[0]

    def learn(self, outcome):
        self.outcomes.append(type(outcome)(*map(np.copy, outcome)))


def held(source, steps, change=lambda policy: policy, dither=0.0, **keys):
    briefing = briefing_of(source, **keys)
    planner = Holding(briefing, change(briefing.initial), dither)
    with closing(CentralEngine(job_of(source, "spsa", 5, **keys), planner)) as engine:
        engine.run_until(steps)
        return planner, engine.snapshot()


@pytest.mark.parametrize(
    ("source", "keys"),
    [(UNEQUAL, {}), ("canal", {}), ("tanks-limited", {"agent.0.bias": [9.0], "agent.0.high": 0.5})],
)
def test_trials_meet_the_noise_limits_and_costs_that_agents_do(source, keys):
    planner, snapshot = held(source, 100, **keys)
    plant = build_plant(marl.load(source, keys))
    readings, control, costs = plant.start(5), affine(plant.zones), []
    for tick in range(100):
        readings = plant.step(control(tick, readings))
        costs.append(readings.cost)
    seen = np.concatenate([outcome.costs for outcome in planner.outcomes])
    np.testing.assert_allclose(seen, np.sum(costs, axis=1), rtol=1e-9)
    np.testing.assert_allclose(snapshot.cost_sum, np.sum(costs, axis=0), rtol=1e-9)
    np.testing.assert_allclose(planner.outcomes[-1].states[-1], plant.save()["x"], atol=1e-9)


def test_a_trial_that_runs_away_is_cut_short_and_the_plant_brought_back():
    planner, snapshot = held("canal", 2_000, lambda p: p._replace(entries=p.entries + 3))
    outcomes, usual = planner.outcomes, planner.briefing.initial_cost
    assert len(outcomes) > 3 and all(outcome.ran_away for outcome in outcomes)
    assert all(o.costs[-1] > 30 * usual >= o.costs[:-1].max(initial=0) for o in outcomes)
    assert snapshot.counters["retreats"][0] == len(outcomes)
    assert snapshot.cost_sum.sum() / 2_000 < 100 * usual


def test_probes_without_a_hint_cost_as_much_as_the_noise():
    planner, snapshot = held("canal", 200_000, dither=1.0)
    paid = snapshot.cost_sum.sum() / snapshot.steps
    assert paid == pytest.approx(2 * planner.briefing.initial_cost, rel=0.1)


def test_the_fit_finds_a_plant_with_correlated_noise():
    planner, _ = held("tanks", 100_000, dither=1.0)
    rows = [
        (o.states[:-1], o.inputs, np.ones(len(o.inputs)), o.states[1:]) for o in planner.outcomes
    ]
    samples, model = np.vstack(list(map(np.column_stack, rows))), planner.briefing.plant.model
    fit = fitted(model, samples.T @ samples)
    for part in (lambda m: m.A, lambda m: m.B, lambda m: m.noise_factor @ m.noise_factor.T):
        ours, true = part(fit).toarray(), part(model).toarray()
        np.testing.assert_allclose(ours, true, atol=0.02 * true.max())


@pytest.mark.parametrize(
    ("method", "source", "steps"),
    [
        ("indirect", "four-zone", 60),
        ("indirect", "hidden-mass", 1_000),
        ("indirect", "one-knows-comfort", 100),
        ("indirect", UNEQUAL, 300),
        ("spsa", "four-zone", 4_000),
        ("spsa", "pays-for-neighbour", 20_000),
    ],
)
def test_it_comes_near_the_optimum(method, source, steps):
    job = job_of(source, method)
    (end,) = run_jobs([job], steps)
    agents, model = end.policies(job.team.zones), job.plant.model
    cost = analysis.cost(model, [a.gain for a in agents], [a.bias for a in agents])
    assert cost < 1.05 * analysis.best_decentralised(model, job.team.zones).cost


@each_method
def test_neither_pauses_nor_a_checkpoint_change_a_run(method):
    keys = {"learner.method": method, "learner.input_scale": 40.0}
    keys |= {"learner.probe": 1.0} if method == "spsa" else {}
    scenario = marl.load("four-zone", keys)
    whole, paused = (build_engine(scenario, build_job(scenario, 2)) for _ in range(2))
    whole.run_until(150)
    for step in range(1, 151, 7):
        paused.run_until(step)
        saved, paused = paused.save(), build_engine(scenario, build_job(scenario, 2))
        paused.restore(saved)
    paused.run_until(150)
    assert whole.snapshot().counters["retreats"].all(), "some pauses should fall in a recovery"
    for name in ("gain", "bias", "cost_sum"):
        assert np.array_equal(getattr(whole.snapshot(), name), getattr(paused.snapshot(), name))


@each_method
def test_it_gives_the_same_numbers_without_numba(method, monkeypatch):
    (compiled,) = run_jobs([job_of(UNEQUAL, method)], 40)
    monkeypatch.setattr("marl.baselines.engine.find_spec", lambda name: None)
    (plain,) = run_jobs([job_of(UNEQUAL, method)], 40)
    np.testing.assert_allclose(plain.gain, compiled.gain, 1e-6, 1e-9)
    assert compiled.gain.any()


@each_method
def test_a_saved_run_is_marked_and_resumes(method, tmp_path):
    options = {"method": method, "optimum": False}
    marl.run("four-zone", steps=30, engine="virtual", loss=0.5, out=tmp_path, **options)
    resumed = marl.run(out=tmp_path, resume=True, steps=60, optimum=False)
    assert np.array_equal(resumed.gains, marl.run("four-zone", steps=60, **options).gains)
    assert f"{method} (centralised), batch engine" in resumed.summary()
    assert json.loads((tmp_path / "result.json").read_text())["centralised"] is True


def test_a_sweep_marks_the_centralised_methods():
    found = marl.sweep("four-zone", method=["independent", "spsa"], seeds=1, steps=20, workers=1)
    assert [row["centralised"] for row in found.rows] == [False, True]
    assert found.summary().count("(centralised)") == 1
    assert [band.line for band in found.curve_bands()] == ["independent", "spsa (centralised)"]
    assert "centralised" in marl.sweep(method="spsa", seeds=1, steps=20, workers=1).summary()


@each_method
def test_it_is_refused_where_there_is_no_model_or_no_centre(method, tmp_path):
    for source in ("four-thermostats", "four-thermostats-bacnet", "wind-farm"):
        with pytest.raises(marl.InputError, match="centralised, and needs a simulated linear"):
            job_of(source, method)
    with pytest.raises(marl.InputError, match="has no agents to run"):
        BatchEngine(job_of("four-zone", method))
    with pytest.raises(marl.InputError, match="no site can run it"):
        write_bundles(marl.load("four-zone", {"learner.method": method}), None, tmp_path / "site")
    assert not (tmp_path / "site").exists()
