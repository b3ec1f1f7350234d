"""A small plant for each method, for the tests that run every one of them."""

import functools

import numpy as np
import pytest

from marl import InputError, load
from marl.learners import CENTRALISED, METHODS, method_class
from marl.wiring import build_job

LEARNERS = [name for name in METHODS if name not in CENTRALISED]  # those that agents run

# Agents of unequal sizes, so that a block of one and a padded block of all differ in shape.
UNEQUAL = {
    "plant": {
        "kind": "lti",
        "A": [[0.6, 0.1, 0, 0], [0.1, 0.5, 0.1, 0], [0, 0.1, 0.7, 0.1], [0, 0, 0.1, 0.4]],
        "B": np.eye(4).tolist(),
        "noise_cov": (0.01 * np.eye(4)).tolist(),
        "offset": [0.5, 0.2, -0.3, 0.1],
    },
    "agent": [
        {"observes": [0, 1], "controls": [0, 1], "Q": np.eye(2), "R": 0.1 * np.eye(2)},
        {"observes": [2], "controls": [2], "Q": [[1.0]], "R": [[0.1]]},
        {"observes": [2, 3], "controls": [3], "Q": np.eye(2), "R": [[0.1]]},
    ],
    "network": {"edges": [[0, 1], [1, 2]]},
}
PLANTS = [
    UNEQUAL,
    {"plant": {"kind": "wind-farm", "rows": 2, "turbines_per_row": 2, "noise": 0.01}},
    {"plant": {"kind": "wireless", "rows": 2, "columns": 2}},
    {
        "plant": {"kind": "thermostat", "grid": [1, 3], "dt_s": 1800, "outdoor_c": 0, "noise": 1}
        | {"occupied_hours": [8, 18]},
        "objective": {"comfort_c": [21, 24], "setback_c": [16, 28], "demand_per_kw": 15},
    },
]


@functools.cache
def tables_for(method, episode_steps):
    """The method on the first plant that it accepts, with short episodes if its own are long."""
    quick = {"episode_steps": episode_steps, "step_size": 1e-4}
    hints, known = {"input_scale": 0.3, "settle_steps": 3}, method_class(method).model_fields.keys()
    keys = next((keys for keys in (quick, hints) if keys.keys() <= known), {})
    refusals = []
    for plant in PLANTS:
        tables = plant | {"learner": {"method": method, **keys}}
        try:
            build_job(load(tables), seed=0)
        except InputError as refusal:
            refusals.append(str(refusal))
        else:
            return tables
    pytest.fail(f"add a plant that suits {method}: {refusals}")
