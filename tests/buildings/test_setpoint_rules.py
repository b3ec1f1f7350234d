import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plant_adapters.buildings.measurements import Measurements
from plant_adapters.buildings.objective import Quadratic
from plant_adapters.buildings.setpoints import INPUTS, SetpointRules

TOLERANCE = 1e-9


def limited(rules, wanted, cooling=24.0, heating=20.0, previous=0.0):
    wanted = np.array(wanted, float)
    return rules.limit(wanted, np.full_like(wanted, previous), cooling, heating).tolist()


def test_the_spec_starts_from_the_building_as_found():
    spec = Quadratic(22.0, feedforward=("occupied", "outdoor_c")).spec(
        0, "east", SetpointRules("both", max_offset_k=3), 6
    )
    assert spec.observations == ("temperature_c", "occupied", "outdoor_c")
    assert spec.inputs == ("cooling_offset_k", "heating_offset_k")
    assert spec.exogenous.tolist() == [False, True, True]
    assert spec.target[0] == 22 and np.isnan(spec.target[1:]).all()
    assert not spec.gain.any() and not spec.bias.any()
    assert (spec.low.tolist(), spec.high.tolist()) == ([-3, -3], [3, 3])


# Three rooms: in use, empty, and in use with its cooling set back.
ROOMS = Measurements(
    *np.array([[24, 20, 24], [1, 0, 1], [31] * 3, [50] * 3, [2] * 3, [24, 24, 29], [20] * 3], float)
)


def test_signals_are_observed_in_the_order_given():
    seen = Quadratic(22.0, feedforward=("outdoor_c", "occupied")).observe(ROOMS)
    assert seen.tolist() == [[24, 31, 1], [20, 31, 0], [24, 31, 1]]


def test_comfort_counts_only_while_occupied():
    assert Quadratic(22.0, 0.001).cost(ROOMS).tolist() == [6.5, 2.5, 6.5]


def test_empty_and_set_back_rooms_are_left_to_their_thermostats():
    assert SetpointRules("both").controls(ROOMS).tolist() == [True, False, False]
    assert SetpointRules("heating").controls(ROOMS).tolist() == [True, False, True]
    assert SetpointRules("both", control_unoccupied=True).controls(ROOMS).all()


@pytest.mark.parametrize(
    ("keys", "wanted", "baselines", "expected"),
    [
        ({}, [0.4], {}, [0.4]),
        ({}, [7], {}, [1]),
        ({}, [math.nan], {}, [0]),
        ({}, [1], {"cooling": 27.6}, [0.4]),
        ({}, [1], {"cooling": 30}, [0]),
        ({}, [-1], {"cooling": 30}, [-1]),
        ({}, [-1], {"heating": 23.2}, [-0.3]),
        ({}, [-1], {"heating": -math.inf}, [-1]),
        ({"min_gap_k": 2}, [-1], {"heating": 21.5}, [-0.5]),
        ({"resolution_k": 0.5}, [0.3], {}, [0.5]),
        ({"resolution_k": 0.1}, [-1], {"heating": 23.2}, [-0.3]),
        ({"max_change_k": 0.2}, [1], {"previous": 0.5}, [0.7]),
        ({"mode": "heating"}, [1], {"cooling": 21}, [0.5]),
        ({"mode": "both"}, [-1, 1], {"heating": 22.5}, [-1, 0]),
        ({"mode": "both"}, [-1, -1], {"heating": 23.5}, [-1, -1]),
    ],
)
def test_limits(keys, wanted, baselines, expected):
    assert limited(SetpointRules(**keys), wanted, **baselines) == pytest.approx(expected)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    mode=st.sampled_from(list(INPUTS)),
    resolution=st.sampled_from([0, 0.1, 0.25, 5 / 9]),
    change=st.sampled_from([0.6, math.inf]),
    wanted=st.tuples(*[st.floats() | st.floats(-2, 2)] * 2),
    previous=st.floats(-1, 1),
    cooling=st.floats(15, 32),
    gap=st.floats(-1, 4),
)
def test_no_offset_breaks_a_limit(mode, resolution, change, wanted, previous, cooling, gap):
    rules = SetpointRules(mode, resolution_k=resolution, max_change_k=change)
    baselines = cooling, cooling - gap
    offsets = np.array(limited(rules, wanted[: len(INPUTS[mode])], *baselines, previous))
    assert np.abs(offsets).max() <= 1
    moved = rules.setpoints(offsets, *baselines)
    assert moved[0] - moved[1] >= min(gap, 0.5) - TOLERANCE
    for setpoint, baseline in zip(moved, baselines, strict=True):
        assert min(baseline, 18) - TOLERANCE <= setpoint <= max(baseline, 28) + TOLERANCE
    if resolution:
        assert offsets / resolution == pytest.approx(np.rint(offsets / resolution), abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"min_setpoint_c": 29}, "min_setpoint_c"),
        ({"resolution_k": 2}, "nothing can move"),
    ],
)
def test_rules_that_make_no_sense_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        SetpointRules(**keys)


def test_the_shared_keys_load_nothing_heavy():
    code = "import sys, marl.scenario.kinds.setpoints; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
