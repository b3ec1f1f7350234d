"""What a killed process leaves, and how it is found and released."""

import json
import shutil
from unittest import mock

import pytest

from plant_adapters.bacnet.journal import user_folder
from plant_adapters.bacnet.release import release_site
from plant_adapters.interface import PlantError

EMPTY = [None] * 16


async def release(room, **keys):
    plant = room.build(**keys)
    return await release_site(plant.network, plant.journal, plant.setups, plant.safety)


def impatience():
    return mock.patch.multiple("plant_adapters.bacnet.release", PATIENCE_S=0.2, PATIENCE_TIMEOUTS=0)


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
    ("text", "message"), [('{"version": 2}', "version 2 is newer"), ('{"vers', "damaged")]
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
