"""From a scenario and a hosts file to bundles, and back."""

import shutil

import numpy as np
import pytest
from site_helpers import live_site, write_toml

from marl import wiring
from marl.errors import InputError
from marl.scenario import load
from marl.site.bundle import Bundle
from marl.site.bundling import write_bundles

HOSTS = """
[plant]
address = "10.0.0.2"

[[host]]
name = "north"
address = "10.0.0.11"
agents = ["zone-0", "zone-1"]

[[host]]
name = "south"
address = "south.example"
agents = [2, 3]
"""


def bundle_four_zones(folder, hosts=HOSTS):
    (folder / "hosts.toml").write_bytes(hosts.encode())
    write_bundles(load("four-zone"), folder / "hosts.toml", folder / "site")
    return lambda holder: Bundle.read(folder / "site" / holder)


def test_a_bundle_gives_back_the_team_and_the_settings(tmp_path):
    south = bundle_four_zones(tmp_path)("south")
    team = wiring.build_job(load("four-zone"), 0).team
    for name in ("self_weight", "link_start", "link_peer", "link_weight"):
        np.testing.assert_array_equal(getattr(south.team, name), getattr(team, name), strict=True)
    np.testing.assert_equal(list(map(vars, south.team.zones)), list(map(vars, team.zones)))
    assert south.scenario.settings == load("four-zone").settings
    assert (south.own_agents(), south.own_agents(["Zone-3"])) == ([2, 3], [3])
    assert south.site.agent[1].peer().endpoint == "tcp://10.0.0.11:7403"
    assert south.site.agent[2].own_endpoint() == "tcp://0.0.0.0:7400"
    with pytest.raises(InputError, match="no agent 'zone-0' here"):
        south.own_agents(["zone-0"])


@pytest.mark.parametrize("name", ["unstable-chain", "gusty", "wind-farm", "four-thermostats"])
def test_other_plants_survive_bundling(tmp_path, name):
    scenario = load(name)
    n = len(wiring.build_plant(scenario).zones)
    hosts = {"host": [{"name": "all", "address": "127.0.0.1", "agents": list(range(n))}]}
    write_bundles(scenario, write_toml(tmp_path / "hosts.toml", hosts), tmp_path / "site")
    bundle = Bundle.read(tmp_path / "site" / "plant")
    ours, theirs = (wiring.build_plant(s).start(0) for s in (bundle.scenario, scenario))
    np.testing.assert_array_equal(ours.observation, theirs.observation)
    assert bundle.scenario.settings == scenario.settings
    assert len(bundle.team.zones) == n


def test_a_host_gets_its_own_secret_and_no_other(tmp_path):
    read = live_site(tmp_path)
    holders = ["h0", "h1", "h2", "operator"]
    keys = {holder: read(holder).keys for holder in holders}
    assert [config.key for config in read("h0").site.agent] == [
        keys[host].public for host in holders[:3]
    ]
    for holder in holders:
        folder = tmp_path / "site" / holder
        text = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
        assert [other for other in holders if keys[other].secret in text] == [holder]
        assert folder.stat().st_mode & 0o077 == (folder / "secret.key").stat().st_mode & 0o077 == 0


def test_a_bundle_carries_the_files_that_its_scenario_names(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    np.savez(source / "model.npz", A=[[0.5]], B=[[2.0]])
    tables = {
        "plant": {"kind": "lti", "A": "model.npz:A", "B": "model.npz:B", "noise_cov": [[1.0]]},
        "agent": [{"observes": [0], "controls": [0], "Q": [[1.0]], "R": [[1.0]]}],
    }
    write_bundles(load(write_toml(source / "s.toml", tables)), None, tmp_path / "site")
    shutil.rmtree(source)
    plant = wiring.build_plant(Bundle.read(tmp_path / "site" / "plant").scenario)
    assert plant.model.B[0, 0] == 2


def test_bundling_again_keeps_keys_and_learning_but_a_changed_setting_shows(tmp_path):
    before = bundle_four_zones(tmp_path)("north")
    ids = before.learning_id(2), before.config_id
    read = bundle_four_zones(tmp_path, HOSTS.replace("10.0.0.11", "10.0.0.12"))
    assert read("north").keys == before.keys
    assert (read("south").learning_id(2), read("south").config_id) == ids
    edited = tmp_path / "site" / "south" / "scenario.toml"
    edited.write_text(edited.read_text().replace("effort_weight = 0.01", "effort_weight = 1.0"))
    assert read("south").config_id != read("north").config_id


def test_a_host_may_have_plant_keys_of_its_own(tmp_path):
    read = bundle_four_zones(tmp_path, HOSTS + "plant = { noise = 1.5 }")
    assert (read("north").scenario.plant.noise, read("south").scenario.plant.noise) == (2.5, 1.5)
    assert read("north").config_id == read("south").config_id


def test_a_hosts_file_saved_on_windows_reads_the_same(tmp_path):
    typed = "\ufeff" + HOSTS.replace("\n", "\r\n").replace("address", "Address")
    assert bundle_four_zones(tmp_path, typed)("north").site.agent[0].address == "10.0.0.11"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("[2, 3]", "[2]", "no host runs 'zone-3'"),
        ("[2, 3]", "[1, 2, 3]", r"host\[1\].agents: 'zone-1' is already on north"),
        ("[2, 3]", "[2, 3, 4]", "no agent 4"),
        ('"zone-1"', '"zone_one"', "did you mean"),
        ('"south"', '"../south"', "names a folder"),
        ('"south"', '"Plant"', "names a folder"),
        ('"south"', '"NORTH"', "two hosts"),
        ("south.example", "10.0.0.12:7400", "a port goes in"),
        ("south.example", "10.0.0.256", "no IP address"),
        ("south.example", "0.0.0.0", "where the others reach"),
        ('"south.example"', '"10.0.0.11"\nport = 7405', "not all free"),
        ('"south.example"', '"10.0.0.12"\nport = 65535', "not all free"),
        ('[plant]\naddress = "10.0.0.2"', "", "plant: is missing"),
        ("[2, 3]", "[2, 3]\nplant = { nosie = 1 }", "did you mean 'noise'"),
        ("[plant]", "version = 2\n[plant]", "format 2 is newer"),
        ("[plant]", "[plant", "not valid TOML"),
    ],
)
def test_a_bad_hosts_file_is_explained_and_nothing_is_written(tmp_path, old, new, said):
    with pytest.raises(InputError, match=f"hosts.toml: .*{said}"):
        bundle_four_zones(tmp_path, HOSTS.replace(old, new))
    assert not (tmp_path / "site").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        write_bundles(load("four-zone"), None, tmp_path)


@pytest.mark.parametrize(
    ("file", "damage", "said"),
    [
        ("secret.key", lambda path: path.chmod(0o644), "chmod 600"),
        ("secret.key", lambda path: path.write_text("short"), "not a secret key"),
        ("secret.key", lambda path: path.unlink(), "cannot be read"),
        ("site.toml", lambda path: path.write_text("version = 3"), "format 3 is newer"),
        ("site.toml", lambda path: path.write_text("version = 1"), "is missing"),
        ("site.toml", lambda path: path.unlink(), "not a bundle"),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, file, damage, said):
    read = bundle_four_zones(tmp_path)
    damage(tmp_path / "site" / "north" / file)
    with pytest.raises(InputError, match=said):
        read("north")
