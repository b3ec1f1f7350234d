"""A value that a device stores is written less often than a priority slot."""

import pytest

import marl
from marl.wiring import build_plant


@pytest.mark.parametrize(
    ("plant", "zone", "cap"),
    [
        ({}, {}, 96),
        ({"command": "overwrite"}, {}, 24),
        ({}, {"command": "relinquish-default"}, 24),
        ({"command": "overwrite", "max_writes_per_day": 96}, {}, 96),
    ],
)
def test_the_cap_follows_the_way_of_writing(plant, zone, cap):
    points = {"name": "a", "address": "127.0.0.2", "temperature": "AI1", "cooling_setpoint": "AV1"}
    tables = {"plant": {"kind": "bacnet", "bind": "127.0.0.1:0"} | plant, "zone": [points | zone]}
    scenario = marl.load(tables)
    assert build_plant(scenario).safety.max_writes_per_day == cap
    assert scenario.resolved()["plant"]["max_writes_per_day"] == cap
