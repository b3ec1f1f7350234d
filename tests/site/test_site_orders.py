"""Orders stick. The site is simulated, and itself fails on any write that follows a pause."""

import asyncio
import json
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_site import DT_S, site_test

from marl.errors import InputError
from marl.site.health import SILENT_TICKS
from marl.site.operation import give_order
from marl.site.orders import TOPICS, Order, OrderBook, SignedOrder

ALL = {"east", "middle", "west"}


async def running(site, steps=2):
    await site.start(*"abc")
    assert await site.run(steps) == ALL


async def crash_alone(site, name):
    """Kill a host, and start it again where nobody can tell it of any order."""
    site.kill(name)
    site.machines[name].side = 1
    await site.start(name)


@site_test
async def test_a_pause_hands_its_zones_back_at_once_and_leaves_the_others(site):
    await running(site)
    await asyncio.sleep(DT_S / 4)
    assert (await site.order("pause", "east", "west")).confirmed == ["east", "west"]
    assert [zone for zone in site.zones if site.commanded(zone)] == ["middle"]
    assert await site.run(2) == {"middle"}
    await site.order("resume", "west")
    await site.order("freeze", "middle")
    assert await site.run(3) == {"middle", "west"}
    assert [site.status(zone).state for zone in site.zones] == ["paused", "frozen", "learning"]
    assert [site.status(zone).reason for zone in site.zones] == ["paused", "", ""]
    await site.order("resume")
    assert await site.run(2) == ALL
    assert len(list(site.state("a").glob("orders/*.order"))) == 1


@pytest.mark.parametrize("disk", ["full", "no inodes"])
@site_test
async def test_a_full_disk_confirms_no_pause_and_still_keeps_it(site, disk):
    await running(site)
    site.machines["a"].disk = disk
    delivery = await site.order("pause")
    assert delivery.confirmed == ["middle", "west"]
    assert "No space left" in delivery.unconfirmed["east"]
    site.kill("a")
    site.machines["a"].disk = "free"
    await crash_alone(site, "a")
    assert not await site.run(SILENT_TICKS + 3)
    assert "may be a pause" in site.status("east").trouble[0]
    site.machines["a"].side = 0  # a neighbour has the order whole
    await site.run(1)
    assert (site.status("east").state, site.status("east").trouble) == ("paused", [])


@pytest.mark.parametrize("files", ["agent-east/checkpoint", "orders/*.order"])
@site_test
async def test_a_pause_outlasts_a_damaged_file(site, files):
    await running(site, 14)
    assert (await site.order("pause")).confirmed == site.zones
    site.kill("a")
    (damaged,) = site.state("a").glob(files)
    damaged.write_bytes(damaged.read_bytes().replace(b"pause", b"p4use")[:-1])
    await crash_alone(site, "a")
    assert not await site.run(SILENT_TICKS + 3)
    site.machines["a"].side = 0
    await site.order("resume")
    assert await site.run(2) == ALL


@pytest.mark.parametrize("flaw", ["none", "clock", "bundle", "state"])
@site_test
async def test_a_host_that_was_down_hears_of_a_pause_before_it_writes(site, flaw):
    await running(site)
    await site.stop("c")
    if flaw == "bundle":
        site.zones.insert(0, "extra")
        site.plant["mode"] = "both"
        site.bundle()
        await site.start("a", "b")
    elif flaw == "state":
        shutil.rmtree(site.state("c"))
    site.machines["c"].skew_s = -86_400 * (flaw == "clock")
    assert (await site.order("pause")).unconfirmed == {"west": "no answer"}
    await site.start("c", new_bundle=False)
    assert not await site.run(SILENT_TICKS + 3)
    assert site.status("west").reason == "paused"


@site_test
async def test_hosts_that_start_together_hear_of_a_pause_from_afar(site):
    await site.start("c")
    await site.order("pause")
    await site.start("a", "b")
    assert not await site.run(3)


@site_test
async def test_a_host_that_nobody_answers_says_so_and_then_follows_its_stored_orders(site):
    await site.start("a")
    assert not await site.run(SILENT_TICKS - 1)
    assert (site.status("east").state, site.status("east").reason) == ("asking", "starting")
    assert await site.run(3) == {"east"}


@site_test
async def test_the_operator_can_spare_a_lone_host_its_wait(site):
    await site.start("a")
    await site.order("resume", "east")
    assert await site.run(2) == {"east"}


@site_test
async def test_a_pause_outranks_an_order_from_a_clock_that_was_ahead(site):
    await running(site)
    site.machines["operator"].skew_s, site.machines["c"].side = 3e8, 1
    site.machines["operator"].side = 1
    await site.order("resume")
    site.machines["operator"].skew_s = site.machines["operator"].side = 0
    await site.order("pause")
    site.machines["c"].side = 0
    await site.run(1)
    assert not await site.run(2)


@site_test
async def test_a_revert_goes_to_a_policy_a_time_or_none_and_happens_once(site):
    def bias(zone):
        return site.status(zone).bias[0]

    await running(site, 6)
    await site.order("freeze")
    await site.start("c")  # which notes its policy, as it does once a day
    await site.run(2)
    then_s, then = time.time(), bias("west")
    await site.order("resume")
    await site.run(4)
    await site.order("freeze")
    assert bias("west") > then > 0

    policy = {"name": "east", "gain": [[0.0]], "bias": [0.25]}
    await site.order("revert", "east", policies={"east": policy})
    await site.order("revert", "middle")
    assert (await site.order("revert", "west", policies_of_s=then_s)).confirmed == ["west"]
    await site.run(2)
    assert list(map(bias, site.zones)) == [0.25, 0, then]
    await site.order("resume")
    await site.run(3)
    await site.start(*"abc")
    await site.run(2)
    assert bias("east") > 0.25 and bias("middle") > 0

    await site.order("freeze")
    await site.order("revert", "west", policies_of_s=0)
    await site.run(2)
    assert bias("west") == 0
    assert "has kept none from before 1970" in site.status("west").trouble[0]


@pytest.mark.parametrize(
    ("zones", "to", "said"),
    [
        (["midle"], None, "no zone 'midle'; did you mean 'middle'"),
        ([], "yesterday", "no such file; give a result.json, a time"),
        ([], "2999-01-01", "not between 1970 and now"),
        (["west"], "east.json", "it has no agent 'west'"),
        (["east"], "east.json", "needs a 1×1 gain"),
    ],
)
@site_test
async def test_an_order_that_cannot_be_followed_is_not_given(site, monkeypatch, zones, to, said):
    monkeypatch.chdir(site.folder)
    agent = {"name": "east", "gain": [[1, 2]], "bias": [0]}
    (site.folder / "east.json").write_text(json.dumps({"agents": [agent]}))
    with pytest.raises(InputError, match=said):
        give_order(site.folder / "site", "revert", zones, 1, to)


ORDERS = st.lists(
    st.tuples(st.sampled_from(sorted(TOPICS)), st.frozensets(st.sampled_from("xyz"))), max_size=8
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(ORDERS, st.randoms())
def test_the_latest_order_stands_in_whatever_sequence_orders_are_heard(given_orders, random):
    orders = [Order(action=a, zones=z, serial=k) for k, (a, z) in enumerate(given_orders)]
    signed = [SignedOrder.sign(order, "secret") for order in orders]
    in_turn, shuffled = OrderBook(), OrderBook()
    in_turn.add(signed)
    for one in random.sample(signed * 2, 2 * len(signed)):
        shuffled.add([one])
    assert shuffled.digest == in_turn.digest
    for topic in set(TOPICS.values()):
        for zone in "wxyz":
            due = [o for o in orders if o.topic == topic and zone in (o.zones or zone)]
            found = shuffled.latest(topic, zone)
            assert ([found.order] if found else []) == due[-1:]
