"""The keys of `kind = "bacnet"`."""

import subprocess
import sys

import pytest

from marl.errors import InputError
from marl.scenario import load
from marl.wiring import build_plant

ZONE = {
    "name": "east",
    "address": "127.0.0.1:47811",
    "temperature": "analog-input,1",
    "cooling_setpoint": "analog-value,1",
    "effort": "analog-input,2",
}
SITE = {"plant": {"kind": "bacnet", "bind": "127.0.0.1:0", "target_c": 22}, "zone": [ZONE]}


def build(overrides):
    return build_plant(load(SITE, overrides))


def test_the_defaults_are_safe():
    plant = build({})
    (zone,) = plant.zones
    assert (plant.safety.write, plant.safety.speedup, plant.dt_s) == (False, 1, 300)
    assert (zone.low, zone.high, zone.bias, zone.gain) == (-1, 1, 0, 0)
    assert plant.setups[0].command == "priority" and plant.network.bind.broadcast is None


def test_a_zone_is_named_as_on_the_thermostat_plant_so_that_a_policy_carries_over():
    both = {"policy.feedforward": ["outdoor_c"], "plant.mode": "both"}
    site = build(both | {"zone.0.heating_setpoint": "AV2", "plant.outdoor": "AI3"}).zones[0]
    model = build_plant(load("four-thermostats", both)).zones[0]
    assert (site.observations, site.inputs) == (model.observations, model.inputs)


def test_only_an_emulator_on_loopback_speeds_the_daily_cap_up():
    assert build({"plant.dt_s": 0.5}).safety.speedup == 600
    assert build({"plant.dt_s": 0.5, "zone.0.address": "192.0.2.7"}).safety.speedup == 1


@pytest.mark.parametrize("text", ["AI3", "ai:3", "analogInput 3", "Analog Input, 3", "0,3"])
def test_objects_as_people_write_them(text):
    assert build({"zone.0.temperature": text}).setups[0].temperature.object == "analog-input,3"


def test_the_resolved_keys_load_again():
    scenario = load(SITE, {"plant.routers": {"1002": "127.0.0.9"}, "zone.0.address": "1002:12"})
    assert build_plant(load(scenario.resolved())).setups == build_plant(scenario).setups


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"plant.bind": None}, "plant.bind"),
        ({"plant.bind": "host"}, "plant.bind: 'host' should be an IPv4 address"),
        ({"plant.priority": 8}, "plant.priority"),
        ({"plant.priority": 17}, "plant.priority"),
        ({"plant.write": "no"}, "plant.write"),
        ({"plant.target_c": 72}, "plant.target_c"),
        ({"plant.units": "percent"}, "plant.units"),
        ({"plant.resolution_k": 2}, "plant.resolution_k"),
        ({"zone.0.address": "255.255.255.255"}, r"zone\[0\].address"),
        ({"zone.0.address": "1002:255"}, r"zone\[0\].address"),
        ({"zone.0.address": "1002:12"}, r"zone\[0\].address: to reach network 1002"),
        ({"plant.bind": "127.0.0.1:47811"}, r"zone\[0\].address: is our own"),
        ({"zone.0.temperature": "kettle,1"}, r"zone\[0\].temperature: 'kettle' is not"),
        ({"zone.0.cooling_setpoint": "AI4"}, r"zone\[0\].cooling_setpoint: is written to"),
        ({"zone.0.cooling_setpoint": None}, r"zone\[0\].cooling_setpoint: is missing"),
        ({"zone.0.effort": None}, r"zone\[0\].effort: is missing"),
        ({"zone.0.output": "AO1"}, "either an output or setpoints"),
        ({"zone.0.output": "AO1", "zone.0.cooling_setpoint": None}, "output_range"),
        ({"zone.0.heartbeat": "AV1"}, "is another key's point"),
        ({"policy.feedforward": ["outdoor_c"]}, r"zone\[0\].outdoor: is needed"),
        ({"zone": [ZONE, ZONE | {"name": "west"}]}, "already written by zone 'east'"),
    ],
)
def test_bad_keys_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        build(overrides)


def test_building_the_plant_loads_nothing_heavy():
    script = (
        "import sys, marl.scenario, marl.wiring\n"
        f"marl.wiring.build_plant(marl.scenario.load({SITE}))\n"
        "assert not {'scipy', 'numba', 'networkx', 'matplotlib'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
