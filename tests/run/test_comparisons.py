"""Several scenarios and methods in one sweep, and results and sweeps in a notebook."""

import csv
import io
import math

import numpy as np
import pytest
from commands import run_marl

import marl

SCENARIOS, METHODS = ["four-zone", "gusty"], ["local-q", "zodpo"]
KEYS = {"zodpo.episode_steps": 20, "learner.step_size": 1e-6}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    vary, out = {"zodpo.radius": [0.1, 0.2]}, tmp_path_factory.mktemp("study")
    options = {"overrides": KEYS, "seeds": 2, "steps": 800, "workers": 1, "out": out}
    return marl.sweep(SCENARIOS, vary, method=METHODS, **options)


def test_each_method_gets_its_own_keys(found):
    cells = [tuple(cell.values.values()) for cell in found.plan.cells]
    each = [("local-q", None), ("zodpo", 0.1), ("zodpo", 0.2)]
    assert cells == [(name, *cell) for name in SCENARIOS for cell in each]
    keys = {"learner.episode_steps": 20, "learner.step_size": 1e-6, "learner.radius": 0.2}
    alone = marl.run("gusty", method="zodpo", engine="batch", steps=800, seed=1, overrides=keys)
    assert found.rows[-1]["cost_after"] == alone.cost_after
    assert found.policy(-1)["agents"][0]["gain"] == alone.gains[0].tolist()
    *_, last = csv.DictReader(io.StringIO((found.out / "sweep.csv").read_text()))
    replayed = marl.evaluate(found.out / last["policy"], "gusty", steps=20)
    assert replayed.plain() == marl.evaluate(alone, "gusty", steps=20).plain()


def test_the_curves_are_those_of_the_runs(found):
    rows = list(csv.DictReader(io.StringIO((found.out / "curves.csv").read_text())))
    assert list(rows[0])[:5] == ["scenario", "learner.method", "zodpo.radius", "seed", "steps"]
    own = [row for row in rows if [*row.values()][:4] == ["four-zone", "local-q", "", "0"]]
    alone = marl.run("four-zone", method="local-q", engine="batch", steps=200).history
    for row in (row for row in own if int(row["steps"]) <= 200):
        assert float(row["cost"]) == pytest.approx(alone.exact_cost[int(row["steps"])], 1e-5)
    steps, gap, paid = (np.array([float(r[k] or 0) for r in own]) for k in ("steps", "gap", "paid"))
    first = found.rows[0]
    assert paid[1:] @ np.diff(steps) / 800 == pytest.approx(first["running_cost"], 1e-5)
    there = steps >= first["steps_to_5_percent"]
    assert there.any() and (gap[there] <= 0.05).all() and gap[~there][-1] > 0.05
    assert found.rows[2]["steps_to_5_percent"] == math.inf
    assert marl.read_sweep(found.out).curves == found.curves


def test_the_report_compares_the_methods(found):
    report = marl.make_report(found.out)
    assert report.headline == "local-q ends with the lowest median cost on 2 of 2 scenarios."
    assert {"learning", "steps-to-5-percent", "paid-over-start"} <= report.figures.keys()
    panels = report.figures["learning"].axes
    assert [axes.get_title("left") for axes in panels] == SCENARIOS
    ends = [line.get_ydata()[-1] for line in panels[0].lines[:3]]
    assert ends == pytest.approx([band.median for band in found.bands("gap")[:3]], 1e-3)
    assert "never" in report.html


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("learner.radios", "did you mean|unknown key"),
        ("zfo.radius", "zfo is not among the methods"),
    ],
)
def test_a_key_that_no_method_takes_is_refused(key, cause):
    with pytest.raises(marl.InputError, match=cause):
        marl.sweep(SCENARIOS, method=METHODS, overrides={key: 1})


def test_the_command_takes_several_of_each(tmp_path):
    options = "--method local-q,zodpo --seeds 1 --steps 30 --engine virtual --workers 1"
    done = run_marl("sweep", *SCENARIOS, *options.split(), "--out", tmp_path)
    assert done.returncode == 0 and "2-scenarios: 4 runs" in done.stdout
    assert len(list(tmp_path.glob("policies/*.json"))) == 4


def test_a_result_and_a_sweep_show_and_plot_themselves(found):
    result = marl.run("four-zone", engine="virtual", steps=40, method="zodpo")
    object.__setattr__(result, "scenario", "<i>$x$")
    assert "&lt;i&gt;$x$" in result._repr_html_() and "441.605" in result._repr_html_()
    assert "<th>median gap</th>" in found._repr_html_()
    for figure in (result.plot(), found.plot()):
        assert figure._repr_png_().startswith(b"\x89PNG")
    pytest.importorskip("pandas")
    assert result.to_frame()["exact_cost"].iloc[-1] == result.cost_after
    assert found.to_frame().groupby("scenario").size().tolist() == [6, 6]
    assert len(found.to_frame(curves=True)) == len(found.curves)
