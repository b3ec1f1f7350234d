"""The bundles of a site with many hosts, each of which holds only its share."""

import shutil

import numpy as np
import pytest
from simulated_site import site_test
from site_helpers import write_toml

from marl import wiring
from marl.errors import InputError
from marl.scenario import load
from marl.site import bundling
from marl.site.bundle import Bundle


def bundle_bacnet(folder, n, **more):
    """A zone on each host, and each host with an address of its own to bind."""
    folder.mkdir(exist_ok=True)
    points = {"temperature": "AI1", "cooling_setpoint": "AV1", "heating_setpoint": "AV2"}
    zones = [{"name": f"vav-{i}", "address": f"127.0.9.1:{1000 + i}", **points} for i in range(n)]
    tables = {
        "plant": {"kind": "bacnet", "bind": "127.0.0.1:0", "electricity_meter": "AV9"},
        "zone": zones,
        "objective": {"comfort_c": [21, 24], "zones": {"VAV-7": {"comfort_c": [19, 26]}}},
    }
    hosts = [
        {"name": f"h{i}", "address": "127.0.0.1", "port": 2000 + 3 * i, "agents": [i]}
        | {"plant": {"bind": f"127.0.0.1:{9000 + i}"}}
        for i in range(n)
    ]
    scenario = load(write_toml(folder / "building.toml", tables | more))
    hosts_file = write_toml(folder / "hosts.toml", {"host": hosts})
    bundling.write_bundles(scenario, hosts_file, folder / "site")
    return scenario


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def listed(bundle):
    return [config.host for config in bundle.site.agent if config.key]


def test_ten_times_the_hosts_take_about_ten_times_the_bytes(tmp_path):
    for n in (20, 200):
        bundle_bacnet(tmp_path / str(n), n)
    assert size(tmp_path / "200" / "site") < 11 * size(tmp_path / "20" / "site")


def test_a_copied_bundle_has_the_whole_team_and_its_own_zone(tmp_path):
    team = wiring.build_job(bundle_bacnet(tmp_path, 20), 0).team
    other = Bundle.read(tmp_path / "site" / "h12")
    ids = other.config_id, other.learning_id(7)
    shutil.copytree(tmp_path / "site" / "h7", tmp_path / "copy")
    shutil.rmtree(tmp_path / "site")
    bundle = Bundle.read(tmp_path / "copy")
    np.testing.assert_equal(list(map(vars, bundle.team.zones)), list(map(vars, team.zones)))
    for name in ("self_weight", "link_start", "link_peer", "link_weight"):
        np.testing.assert_array_equal(getattr(bundle.team, name), getattr(team, name))
    assert (bundle.config_id, bundle.learning_id(7)) == ids
    assert (bundle.own_agents(), listed(bundle)) == ([7], ["h6", "h7", "h8"])
    plant = wiring.build_plant(bundle.scenario)
    assert plant.network.bind.port == 9007
    assert [(s.name, bool(s.electricity)) for s in plant.setups] == [("vav-0", 1), ("vav-7", 0)]
    assert plant.setups[1].objective.comfort_c.tolist() == [[19, 26]]


def test_a_former_neighbour_stays_listed_for_one_more_bundle(tmp_path):
    bundle_bacnet(tmp_path, 20, network={"shape": "ring"})
    for expected in (["h0", "h1", "h19"], ["h0", "h1"]):
        bundle_bacnet(tmp_path, 20)
        assert listed(Bundle.read(tmp_path / "site" / "h0")) == expected


def test_a_change_to_a_far_zone_shows_on_every_host(tmp_path):
    zones = bundle_bacnet(tmp_path, 20).tables["zone"]
    before = Bundle.read(tmp_path / "site" / "h3").config_id
    bundle_bacnet(tmp_path, 20, zone=[*zones[:-1], zones[-1] | {"temperature": "AI2"}])
    assert Bundle.read(tmp_path / "site" / "h3").config_id != before


def test_a_rehearsal_stores_its_data_once(tmp_path):
    np.savez(tmp_path / "model.npz", A=0.5 * np.eye(20), B=np.eye(20))
    agents = [{"observes": [i], "controls": [i], "Q": 1, "R": 1} for i in range(20)]
    tables = {"plant": {"kind": "lti", "file": "model.npz"}, "agent": agents}
    scenario = load(write_toml(tmp_path / "s.toml", tables | {"network": {"shape": "line"}}))
    for _ in range(2):
        bundling.write_bundles(scenario, None, tmp_path / "site")
    copies = list((tmp_path / "site").glob("*/files/0/model.npz"))
    assert (len(copies), len({path.stat().st_ino for path in copies})) == (21, 1)
    plant, host = (Bundle.read(tmp_path / "site" / name) for name in ("plant", "host-5"))
    assert plant.config_id == host.config_id
    assert len(listed(plant)) == 20


@pytest.mark.parametrize(("content", "said"), [(None, "cannot be read"), (b"x", "copy the whole")])
def test_a_missing_or_foreign_team_is_refused(tmp_path, content, said):
    bundle_bacnet(tmp_path, 20)
    team = tmp_path / "site" / "h3" / "team.json.xz"
    team.unlink()
    if content:
        team.write_bytes(content)
    with pytest.raises(InputError, match=f"team.json.xz: .*{said}"):
        Bundle.read(team.parent)


@site_test
async def test_hosts_with_only_their_share_learn_and_take_orders(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundling, "LISTED_HOSTS", 0)
        site.bundle()
    assert listed(Bundle.read(site.folder / "site" / "c")) == ["b", "c"]
    await site.start(*"abc")
    assert await site.run(5) == set(site.zones)
    assert {site.status(zone).state for zone in site.zones} == {"learning"}
    assert all(site.commanded(zone) for zone in site.zones)
    await site.order("pause")
    await site.run(2)
    assert not any(site.commanded(zone) for zone in site.zones)
