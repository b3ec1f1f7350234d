"""What a killed process leaves, and how it is found and released."""

import asyncio
import copy
import json
import shutil
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

from marl.cli import build_app
from marl.scenario.kinds import Context
from marl.scenario.kinds.bacnet import Bacnet
from plant_adapters.bacnet.journal import user_folder
from plant_adapters.bacnet.names import Bind
from plant_adapters.bacnet.network.routing import NetworkAccess
from plant_adapters.bacnet.release import deadline, release_site
from plant_adapters.bacnet.zone import GRACE_S
from plant_adapters.interface import PlantError

EMPTY = [None] * 16


async def release(room, **keys):
    plant = room.build(**keys)
    return await release_site(plant.network, plant.journal, plant.setups, plant.safety)


def impatience():
    return mock.patch.multiple("plant_adapters.bacnet.release", PATIENCE_RANGE_S=(0.2, 0.2))


async def killed(room, *points, **keys):
    await room.open(*points, **keys)
    await room.step(0.5)
    await room.kill()
    assert room.cooling.present_value == 24.5


def pages(room):
    return [*(room.folder / "out/journal").glob("*.json"), *user_folder().glob("*.json")]


async def test_a_point_is_in_the_journal_before_it_is_written(room):
    listed = []

    def look(*write):
        listed.append([json.loads(page.read_text())["held"][0]["point"] for page in pages(room)])
        room.obey(*write)

    room.quirk = look
    await room.open()
    await room.step(0.5)
    assert listed == [[[room.device.address, "analog-value,1"]] * 2]


async def test_nothing_is_written_that_cannot_be_journalled(room, caplog):
    await room.open()
    shutil.rmtree(room.folder / "out")
    assert not (await room.step(0.5)).valid[0]
    assert room.cooling.slots == EMPTY and "journal cannot be written" in caplog.text
    assert all(value is None for _, _, value, _ in room.written)


async def test_an_unwritable_user_folder_is_no_obstacle(room):
    (room.folder / "user").write_text("a file in the way")
    await killed(room)
    assert (await release(room)).released and room.cooling.slots == EMPTY


@pytest.mark.parametrize("commandable", [True, False])
@pytest.mark.parametrize("out", ["out", None, "elsewhere"])
async def test_release_finds_the_journal_with_or_without_the_folder(make_room, commandable, out):
    room = make_room(commandable=commandable)
    await killed(room, "heartbeat", command="overwrite")
    # The site file has been edited since, and the journal is what counts.
    outcome = await release(room, out=out, write=False, priority=14)
    assert len(outcome.released) == 2 and not outcome.failures
    assert room.cooling.present_value == 24 and room.points["heartbeat"].slots == EMPTY
    again = await release(room, write=False)
    assert not again.released and not again.failures


async def test_release_finds_a_zone_that_the_site_file_no_longer_lists(room, make_room):
    await killed(room)
    await release(make_room(), out=None)
    assert room.cooling.slots == EMPTY


async def test_release_without_any_journal_empties_our_slot_and_no_other(room):
    room.cooling.slots[7] = room.cooling.slots[11] = room.cooling.slots[15] = 25.0
    assert not (await release(room, write=False)).released and room.written == []
    assert (await release(room)).released
    assert room.cooling.slots == [25.0 if k in (7, 15) else None for k in range(16)]


async def test_a_runs_folder_leaves_other_hosts_zones_alone(room, make_room):
    other = make_room()
    other.cooling.slots[11] = 25.0
    await killed(room)
    await release(other)
    assert room.cooling.slots == EMPTY and other.written == []


async def test_release_keeps_what_a_person_has_set_since(make_room):
    room = make_room(commandable=False)
    await killed(room, command="overwrite")
    room.cooling.value = 25.0
    assert not (await release(room)).failures and room.cooling.value == 25.0


async def test_the_next_run_restores_before_it_takes_a_baseline(make_room):
    room = make_room(commandable=False)
    await killed(room, command="overwrite")
    await room.open(command="overwrite", out="another")
    assert room.cooling.value == 24
    await room.step(1.0)
    assert room.cooling.value == 25


async def test_a_silent_device_fails_the_release_and_stays_in_the_journal(room):
    await room.open()
    await room.step(0.5)
    room.device.loss = 1.0
    with impatience():
        with pytest.raises(PlantError, match=r"may still hold our value.*marl release"):
            await room.plant.aclose()
        assert (await release(room)).failures
    room.device.loss = 0.0
    assert (await release(room, write=False)).released and room.cooling.slots == EMPTY


async def test_an_acknowledged_null_that_changes_nothing_is_a_failure(room):
    await killed(room)
    room.quirk = lambda *write: None
    with impatience():
        assert "may still hold our value" in (await release(room)).failures[0]


async def test_a_running_process_keeps_its_zone_to_itself(room):
    await room.open()
    await room.step(0.5)
    second = room.build(out="second")
    with pytest.raises(PlantError, match="a running process"):
        await second.open(0)
    await second.aclose()
    assert "a running process" in (await release(room, out=None)).failures[0]
    assert room.cooling.present_value == 24.5


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 3}', "version 3 is newer"), ('{"vers', "damaged")]
)
async def test_an_unreadable_journal_is_named_and_our_slot_is_still_emptied(room, text, message):
    await killed(room)
    for page in pages(room):
        page.write_text(text)
    with pytest.raises(ValueError, match=message):
        await room.open()
    assert message in (await release(room)).failures[0] and room.cooling.slots == EMPTY


async def test_one_good_copy_is_enough(make_room):
    room = make_room(commandable=False)
    await killed(room, command="overwrite")
    pages(room)[0].write_text("")
    assert not (await release(room)).failures and room.cooling.value == 24


@pytest.mark.parametrize("write", [True, False])
@pytest.mark.parametrize(
    ("command", "commandable"), [("overwrite", False), ("relinquish-default", True)]
)
async def test_with_no_journal_an_overwritten_point_is_never_called_free(
    make_room, command, commandable, write
):
    room = make_room(commandable=commandable)
    await killed(room, command=command)
    for page in pages(room):
        page.unlink()
    (failure,) = (await release(room, command=command, write=write)).failures
    assert "reads 24.5, and no journal says" in failure and room.cooling.present_value == 24.5


async def test_an_overwritten_point_is_free_on_the_word_of_this_sites_journal_alone(make_room):
    room = make_room(commandable=False)
    await room.open(command="overwrite")
    await room.step(0.5)
    await room.plant.aclose()
    assert not (await release(room, command="overwrite", out=None)).failures
    room.folder = room.folder / "another site"
    assert (await release(room, command="overwrite", out=None)).failures


async def test_a_copy_that_cannot_be_kept_up_does_not_say_all_clear(make_room):
    room = make_room(commandable=False)
    await room.open(command="overwrite")
    (user_folder() / f".{pages(room)[0].name}.partial").mkdir()  # in the way of every save
    await room.step(0.5)
    assert (await release(room, command="overwrite", out="out")).failures  # it is running
    await room.kill()
    assert (await release(room, command="overwrite", out=None)).failures


async def test_what_no_journal_lists_is_looked_at(room):
    room.cooling.slots[11] = 25.0
    assert "holds 25 at priority 12" in (await release(room, write=False)).failures[0]
    room.device.loss = 1.0
    with impatience():
        assert "cannot be checked" in (await release(room, write=False)).failures[0]
    assert room.written == []


async def test_stopping_is_bounded_behind_a_silent_gateway(room, tmp_path):
    """Every request would wait for a minute, so only the deadline can end this within the limit."""
    zones = []
    for k in range(10, 50):
        room.device.objects[f"analog-value,{k}"] = copy.deepcopy(room.cooling)
        points = {"temperature": "AI1", "effort": "AI2", "cooling_setpoint": f"AV{k}"}
        zones.append({"name": f"box {k}", "address": room.device.address, **points})
    kind = Bacnet(bind="127.0.0.1:0", write=True, timeout_s=60, zone=zones)
    plant = kind.build(Context(tmp_path, tmp_path / "out"))
    handles = [await plant.open(k) for k in range(40)]
    for zone in handles:
        await zone.read()
        await zone.write(np.array([0.5]))
    room.device.loss = 1.0
    polls = asyncio.gather(*(zone.read() for zone in handles), return_exceptions=True)
    await asyncio.sleep(0)
    hurry = mock.patch("plant_adapters.bacnet.zone.GRACE_S", 0.1)
    with impatience(), hurry, pytest.raises(PlantError, match="may still hold our value"):
        await asyncio.wait_for(plant.aclose(), 50)
    assert all(isinstance(end, PlantError) for end in await polls)
    room.device.loss = 0.0
    outcome = await release_site(plant.network, plant.journal, plant.setups, plant.safety)
    assert len(outcome.released) == 40 and not outcome.failures


async def test_the_bounds_on_stopping_add_up_to_less_than_systemd_allows():
    end_s = deadline(NetworkAccess(Bind("127.0.0.1", 0), timeout_s=60))
    assert end_s - asyncio.get_running_loop().time() + 2 * GRACE_S < 70


async def test_a_hosts_bundle_releases_only_that_hosts_zones(make_room, tmp_path):
    rooms = {"east": make_room(), "west": make_room()}
    site = '[plant]\nkind = "bacnet"\nbind = "127.0.0.1:0"\nwrite = true\n'
    hosts = ""
    for name, room in rooms.items():
        room.cooling.slots[11] = 25.0
        site += f'[[zone]]\nname = "{name}"\naddress = "{room.device.address}"\n'
        site += 'temperature = "AI1"\neffort = "AI2"\ncooling_setpoint = "AV1"\n'
        site += f'heartbeat = "AV3 @ {rooms["west"].device.address}"\n'
        hosts += f'[[host]]\nname = "{name}"\naddress = "127.0.0.{room.device.number}"\n'
        hosts += f'agents = ["{name}"]\n'
    (tmp_path / "site.toml").write_text(site)
    (tmp_path / "hosts.toml").write_text(hosts)
    (tmp_path / "empty").mkdir()
    for line in (
        "bundle {0}/site.toml {0}/hosts.toml --out {0}/bundles",
        "release {0}/bundles/east/scenario.toml --out {0}/empty",
    ):
        result = await asyncio.to_thread(
            CliRunner().invoke, build_app(), line.format(tmp_path).split()
        )
        assert result.exception is None, result.output
    assert rooms["east"].cooling.slots == EMPTY and rooms["west"].written == []
