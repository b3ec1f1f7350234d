import csv
import math

import numpy as np
import pytest
from scipy import stats

import marl
from marl.experiments.bills import measured_bills, trial_verdict
from plant_adapters.buildings.objective import Tariff
from plant_adapters.buildings.trend import TrendError, TrendRow, append_trend, read_trend
from plant_adapters.buildings.trial import AS_FOUND, OURS, Day, change_in, days_of, kind_of_day

NAN = math.nan


def row(step, zone="east", kw=NAN, outside_k=0.0, trial=""):
    return TrendRow(
        step, zone, 1800 * (step + 1), 22, 21, 24, 1, outside_k, 5, 30, kw, NAN, "", trial
    )


def table(folder):
    with (folder / "trend.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_run_writes_the_setpoints_in_force_and_a_resumed_one_the_same(tmp_path):
    keys = {"objective.comfort_c": [20, 25]}
    whole = marl.run(
        "four-thermostats", steps=30, overrides=keys, out=tmp_path / "a", engine="batch"
    )
    marl.run("four-thermostats", steps=12, overrides=keys, out=tmp_path / "b", engine="batch")
    append_trend(tmp_path / "b", [row(12)])  # as if killed between the trend and the checkpoint
    assert marl.run(steps=30, out=tmp_path / "b", resume=True).bills == whole.bills
    rows = table(tmp_path / "a")
    assert rows == table(tmp_path / "b")
    assert [(r["step"], r["zone"]) for r in rows[3:5]] == [("0", "south"), ("1", "north")]
    assert len(rows) == 120 and {r["cooling_setpoint_c"] for r in rows} == {
        "22.2",
        "24",
        "22.5",
        "22.3",
    }


def test_a_new_run_replaces_the_trend_and_the_quadratic_cost_has_one_too(tmp_path):
    for _ in range(2):
        marl.run("four-thermostats", steps=5, out=tmp_path, overwrite=True, engine="virtual")
    assert len(table(tmp_path)) == 20


def test_names_stay_text_and_half_a_row_spoils_no_other(tmp_path):
    names = ["=1+1", 'a, "b"', "Büro"]
    append_trend(tmp_path, [row(0, name) for name in names])
    assert table(tmp_path)[0]["zone"] == "'=1+1"
    with (tmp_path / "trend.csv").open("a") as file:
        file.write('1,"ea')
    append_trend(tmp_path, [row(2)])
    assert [r.zone for r in read_trend(tmp_path)] == [*names, "east"]
    np.testing.assert_equal(tuple(list(read_trend(tmp_path))[-1]), tuple(row(2)))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (",", ";", "line 1: .*header differs"),
        ("temperature_c,heating_setpoint_c", "heating_setpoint_c,temperature_c", "header differs"),
        ("1970-01-01 00:30:00", "1/1/1970 0:30", "line 2: .*1/1/1970"),
    ],
)
def test_a_trend_that_a_spreadsheet_has_rewritten_is_refused(tmp_path, old, new, said):
    append_trend(tmp_path, [row(0), row(1)])
    path = tmp_path / "trend.csv"
    text = path.read_text()
    path.write_bytes(("\ufeff" + text + text.splitlines()[0]).replace("\n", "\r\n").encode())
    assert [r.step for r in read_trend(tmp_path)] == [0, 1]
    path.write_text(text.replace(old, new))
    with pytest.raises(TrendError, match=said):
        list(read_trend(tmp_path))


def test_a_host_keeps_the_latest_rows_within_its_limit(tmp_path):
    for step in range(500):
        append_trend(tmp_path, [row(step)], max_bytes=4000)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 4200
    steps = [r.step for r in read_trend(tmp_path)]
    assert len(steps) > 30 and steps == list(range(500 - len(steps), 500))


def test_days_by_hand_and_one_that_was_not_seen_whole():
    rows = [row(k, kw=34 if k == 20 else 10, trial=OURS) for k in range(60)]
    rows += [row(k, "west", outside_k=1.0 * (k < 4), trial=OURS) for k in range(60)]
    tariff = Tariff((0.1,) * 48, 0, 28)
    first, second = days = days_of(rows, tariff)
    assert first[2:] == pytest.approx((252, NAN, 25.2, 34, 30, 1, 1, 10, 0), nan_ok=True)
    assert first.trial == OURS and math.isnan(second.energy_kwh)
    assert measured_bills(days, tariff)[0].bill == pytest.approx(25.2 + 34)


def test_each_weekday_is_ours_once_a_fortnight_and_seeds_differ():
    draws = [[kind_of_day(seed, 86_400 * d + 5) == OURS for d in range(140)] for seed in range(9)]
    assert (np.reshape(draws, (9, 10, 2, 7)).sum(axis=2) == 1).all()
    assert len({tuple(draw) for draw in draws}) == 9


def lived(seed, direct, carried, count=56):
    """Days that follow the weather and the week. Control also moves energy into the next day."""
    chance, days, before = np.random.default_rng(seed), [], False
    below_k = 8 + np.cumsum(chance.normal(0, 1.5, count))
    for number in range(count):
        kind, weekday = kind_of_day(seed, 86_400 * number), number % 7 < 5
        kwh = 100 + 200 * weekday + 6 * below_k[number] + chance.normal(0, 10 if weekday else 3)
        kwh += direct * (kind == OURS) * (0.6 if weekday else 2) + carried * before
        days.append(Day(number, kind, kwh, NAN, 0, 20, 1, 0, 0, below_k[number] + 30, 0))
        before = kind == OURS
    return days


def test_the_interval_covers_the_effect_of_control_on_every_day():
    changes = [change_in("energy_kwh", lived(seed, -30, 12)) for seed in range(300)]
    assert 0.87 <= np.mean([c.low <= -18 <= c.high for c in changes]) <= 0.99
    assert np.mean([c.change for c in changes]) == pytest.approx(-18, abs=1)
    assert np.mean([c.high < 0 for c in changes]) > 0.7


def test_control_that_does_nothing_is_seldom_credited():
    claims = sum(change_in("energy_kwh", lived(seed, 0, 0, 28)).high < 0 for seed in range(300))
    assert claims <= stats.binom.ppf(0.99, 300, 0.05)
    assert not change_in("peak_kw", lived(0, 0, 0)).measurable


def test_the_verdict_in_words():
    assert trial_verdict([day._replace(trial="") for day in lived(0, 0, 0)]) is None
    assert "nothing is measurable yet" in trial_verdict(lived(0, -90, 0, 10))
    assert "lowers energy by 3" in trial_verdict(lived(0, -100, 0))
    assert "raises energy" in trial_verdict(lived(0, 90, 0))
    one_sided = [day._replace(trial=AS_FOUND) for day in lived(0, 0, 0)]
    assert "nothing is measurable yet" in trial_verdict(one_sided)
