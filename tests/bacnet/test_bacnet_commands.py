"""From the emulator through discovery, a check and shadow mode, and learning over UDP."""

import json
import subprocess
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from commands import MARL
from typer.testing import CliRunner

import marl
from marl.cli import build_app
from marl.errors import InputError, RunError
from marl.scenario import load
from marl.wiring import build_plant
from plant_adapters.bacnet.emulation.emulator import FAULTS, Emulator, Fault


def command(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)))
    return result.stdout, result.exception


def test_commissioning_against_the_emulator_writes_nothing(tmp_path):
    site, draft = tmp_path / "site.toml", tmp_path / "draft.toml"
    options = ["--port", "0", "--dt-s", "0.05", "--site", site, "--fahrenheit"]
    for fault in ("east:override", "west:no-priority-array", "south:no-read-multiple"):
        options += ["--fault", fault]
    start = [*MARL, "emulate", *options]
    with subprocess.Popen(start, stdout=subprocess.PIPE, text=True) as emulator:
        try:
            addresses = [emulator.stdout.readline().split()[1] for _ in range(4)]
            listed, _ = command(
                "discover", "--bind", "127.0.0.1:0", *addresses, "--json", "--site", draft
            )
            report, error = command("check", site)
            shadow = marl.run(load(draft, {"plant.dt_s": 0.05}), steps=3, out=tmp_path / "shadow")
            dead = site.read_text().replace('"analog-input,2"', '"analog-input,9"', 1)
            site.write_text(dead)
            _, unread = command("check", site)
        finally:
            emulator.terminate()
        assert emulator.stdout.read().endswith("and 0 writes.\n")
    assert emulator.returncode == 0 and shadow.steps == 3
    assert "shadow mode" in shadow.summary()

    devices = json.loads(listed)
    assert [device["number"] for device in devices] == [1001, 1002, 1003, 1004]
    assert devices[0]["points"][3] == {
        "name": "Cooling setpoint",
        "object": "analog-value,1",
        "units": "degrees-fahrenheit",
        "value": pytest.approx(70.16),
    }
    assert [zone["address"] for zone in tomllib.loads(draft.read_text())["zone"]] == addresses

    assert error is None and isinstance(unread, RunError)
    for line in ("north: ready", "east: not ready", "priority 8 holds 77", "not commandable"):
        assert line in report
    assert "2 of 4 zones ready" in report and "days of building time" in report


def test_points_prints_json_and_never_overwrites_a_site_file(tmp_path):
    points, site = tmp_path / "points.csv", tmp_path / "site.toml"
    points.write_text("device,object-name,object-type,object-instance,unit-code\n5,Room T,0,3,64\n")
    printed, _ = command("points", points, "--json", "--site", site, "--address", "1002:5")
    (item,) = json.loads(printed)
    assert (item["name"], item["object"]) == ("Room T", "analog-input,3")
    assert item["units"] == "degrees-fahrenheit" and 'address = "1002:5"' in site.read_text()
    assert "exists already" in str(command("points", points, "--site", site)[1])
    assert "choose from 5" in str(command("points", points, "--address", "6=127.0.0.1")[1])
    points.write_text("object-name,object-type,object-instance\nRoom T,0,3\n")
    assert "address alone" in str(command("points", points, "--address", "6=127.0.0.1")[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("points missing.csv", "missing.csv: cannot be read"),
        ("check four-zone", 'only "bacnet"'),
        ("emulate four-zone", 'must be "thermostat"'),
        ("emulate --fault attic:silent", "the zones are north"),
        ("emulate --fault east:fire", "KIND is one of"),
        ("emulate --dt-s nan", "--dt-s"),
        ("discover --bind 127.0.0.1:0", "name the devices to ask"),
        ("discover --bind eth0", "--bind: 'eth0' should be"),
    ],
)
def test_bad_input(arguments, message):
    _, error = command(*arguments.split())
    assert isinstance(error, InputError) and message in str(error)


def test_release_of_a_simulated_plant_is_no_error():
    printed, error = command("release", "four-zone")
    assert error is None and "Nothing to release" in printed


async def test_faults_come_and_go_on_their_steps():
    building = build_plant(load("four-thermostats")).building
    kinds = [kind for kind in FAULTS if kind not in ("no-priority-array", "stuck-sensor")]
    faults = [Fault.parse(f"east:{kind}:1-3", building.names) for kind in kinds]
    emulator = Emulator(building, faults=[*faults, Fault("west", "stuck-sensor", range(99))])
    east, west, seen, stuck = *emulator.devices[1:3], [], set()
    for _ in range(6):
        keys = ("cooling_setpoint", "occupancy", "enable")
        shown = [east.points[key].present_value for key in keys]
        seen.append([*shown, east.points["temperature"].value > 99, east.loss, east.reads_multiple])
        stuck.add(west.points["temperature"].value)
        emulator.step()
    emulator.close()
    well, ill = [23, 1, 1, False, 0, True], [25, 0, 0, True, 1, False]
    assert seen == [well, ill, ill, well, well, well] and len(stuck) == 1


def test_over_udp_the_plant_is_the_thermostat_plant():
    """Given the same limits, and a cap that does not bind, every reading agrees."""
    keys = {"plant.mode": "both", "plant.occupied_hours": [1, 3], "plant.max_change_k": 0.6}
    keys |= {"plant.resolution_k": 0.1, "policy.feedforward": ["outdoor_c"]}
    direct = build_plant(load("four-thermostats", keys))
    udp = build_plant(load("four-thermostats-bacnet", keys | {"plant.max_writes_per_day": 9999}))
    inputs = np.random.default_rng(0).integers(-12, 13, (48, 4, 2)) / 10
    try:
        pairs = [(direct.start(3), udp.start(3))]
        pairs += [(direct.step(row), udp.step(row)) for row in inputs]
    finally:
        udp.close()
    assert sum(got.valid.sum() for _, got in pairs) == 4 * 23
    for expected, got in pairs[1:]:
        assert (expected.valid == got.valid).all()
        for a, b in zip(expected[:3], got[:3], strict=True):
            np.testing.assert_allclose(b[got.valid], a[got.valid], atol=1e-4)


def test_learning_over_udp_beats_the_untouched_thermostats(tmp_path):
    result = marl.run("four-thermostats-bacnet", steps=800, out=tmp_path / "run")
    assert result.evaluation["cost"] < 0.85 * result.evaluation["baseline_cost"]


def test_a_live_run_stopped_within_its_first_step_has_a_mean_cost():
    history = marl.run("four-thermostats", steps=0).history
    stopped = replace(history, samples=np.array([2]), cost_sum=np.array([3.0]))
    assert stopped.mean_cost() == 4 * 3.0 / 2
