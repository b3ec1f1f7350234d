"""A site is changed and bundled again, and shows what is wrong with it. It is simulated."""

import json

import pytest
from simulated_site import DT_S, site_test

from marl.site import table
from marl.site.metrics import Agents


def start_from(site, **biases):
    agents = [{"name": name, "gain": [[0]], "bias": [bias]} for name, bias in biases.items()]
    (site.folder / "start.json").write_text(json.dumps({"agents": agents}))
    site.tables["policy"] = {"start": "start.json"}
    site.bundle()


def last_start(site, zone):
    return [event for event in site.events(zone) if event[0] in ("resumed", "restarted")][-1]


@site_test
async def test_after_a_change_of_mode_every_zone_starts_as_found_and_says_so(site):
    await site.start(*"abc")
    await site.run(5)
    site.plant["mode"] = "both"
    site.bundle()
    await site.start(*"abc")
    assert site.status("east").bias == [0, 0]
    event, message = last_start(site, "east")
    assert event == "restarted" and message.endswith("learning restarts from the plant as found")
    assert await site.run(3) == set(site.zones)
    assert site.status("east").state == "learning"


@site_test
async def test_a_new_start_is_taken_by_the_zones_whose_start_has_changed(site):
    start_from(site, east=0.1, middle=0.2, west=0.3)
    await site.start(*"abc")
    await site.run(5)
    start_from(site, east=0.1, middle=-0.5, west=0.3)
    await site.start(*"abc")
    assert [last_start(site, zone)[0] for zone in site.zones] == ["resumed", "restarted", "resumed"]
    assert site.status("middle").bias == [-0.5]
    assert site.status("east").bias[0] > 0.1
    await site.run(3)
    await site.start("b")
    assert site.status("middle").bias[0] > -0.5
    await site.order("freeze")
    await site.order("revert", "middle")
    await site.run(2)
    assert site.status("middle").bias == [0]


def samples(site, zone):
    families = Agents(lambda: [site.status(zone)]).collect()
    found = (sample for family in families for sample in family.samples)
    return {(s.name, *list(s.labels.values())[1:]): s.value for s in found}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("silent", "fault"),
        ("bad-sensor", "fault"),
        ("override", "override"),
        ("unoccupied", "empty"),
        ("disabled", "disabled"),
    ],
)
@site_test
async def test_a_zone_tells_why_it_is_not_ours_and_only_a_fault_is_trouble(site, fault, reason):
    await site.start(*"abc")
    await site.run(2)
    site.set_fault("east", fault)
    await site.run(2)
    before = samples(site, "east")
    await site.run(3)
    now, is_fault = samples(site, "east"), reason == "fault"
    assert now["marl_zone_reason", reason] == 1
    assert now["marl_troubles",] == is_fault
    assert now["marl_ticks_total",] > before["marl_ticks_total",]
    assert (now["marl_steps_total",] == before["marl_steps_total",]) == is_fault
    assert site.status("middle").trouble == []
    site.set_fault("east", None)
    await site.run(3)
    assert (site.status("east").reason, site.status("east").trouble) == ("", [])


@site_test
async def test_status_and_metrics_give_a_room_and_its_time_outside_the_band(site):
    site.plant["write"] = False
    site.bundle()
    await site.start(*"abc")
    await site.run(3)
    assert (site.status("east").reason, site.status("east").outside_band_s) == ("shadow", 0)
    site.devices["east"].points["temperature"].value = 26.0
    await site.run(4)
    status, now = site.status("east"), samples(site, "east")
    assert now["marl_zone_temperature_celsius",] == 26
    assert [now["marl_zone_setpoint_celsius", key] for key in ("heating", "cooling")] == [20, 24]
    assert now["marl_zone_outside_band_seconds_total",] == pytest.approx(4 * DT_S, abs=DT_S)
    row = [
        str(next(iter(column.cells)))
        for column in table.as_table({"east": status}).renderables[0].columns
    ]
    assert row[3:7] == ["shadow", "26.0", "20.0", "24.0"]


@site_test
async def test_a_full_disk_hands_a_bacnet_zone_back_even_at_the_start_and_that_passes(site):
    site.machines["a"].disk = "full"
    await site.start(*"abc")
    assert await site.run(3) == {"middle", "west"}
    assert "No space left" in site.status("east").trouble[0]
    site.machines["a"].disk = "free"
    assert "east" in await site.run(3)
    site.machines["a"].disk = "full"
    await site.run(2)
    assert (site.commanded("east"), site.status("east").reason) == ([], "fault")
