"""A trial and the trend on a whole site, in virtual time, where a day lasts about nine steps."""

from simulated_site import HOST_OF, site_test

from marl.report.making import make_report
from plant_adapters.buildings.trend import read_trend
from plant_adapters.buildings.trial import AS_FOUND, OURS


def trend(site):
    return [row for host in "abc" for row in read_trend(site.state(host))]


@site_test
async def test_all_zones_share_a_trials_days_through_a_restart_and_the_trend_tells(site):
    await site.start("a", "b", "c")
    await site.run(4)
    assert len((await site.order("start-trial")).confirmed) == 3
    await site.run(60)
    await site.start("b")
    await site.run(60)
    kinds = {}
    for row in trend(site):
        if row.trial:
            kinds.setdefault(row.time // 3600, set()).add(row.trial)
            assert (row.reason == "trial") == (row.trial == AS_FOUND)
            assert (row.cooling_setpoint_c == 24) if row.trial == AS_FOUND else row.reason == ""
    assert {frozenset(kind) for kind in kinds.values()} == {
        frozenset([OURS]),
        frozenset([AS_FOUND]),
    }
    assert "nothing is measurable yet" in make_report(site.folder).headline

    await site.order("stop-trial")
    await site.run(12)
    assert all(site.status(zone).reason == "" for zone in site.zones)
    assert not any(row.trial for row in trend(site)[-10:])


@site_test
async def test_a_host_in_shadow_mode_keeps_a_trend(site):
    site.plant["write"] = False
    site.bundle()
    await site.start("a")
    await site.run(14)
    rows = trend(site)
    assert [row.step for row in rows] == list(range(len(rows))) and HOST_OF[rows[0].zone] == "a"
    assert rows[-1][3:6] == (23, 20, 24) and rows[-1].reason == "shadow"
