"""Sensors y = C x + v, as further states of a linear model.

    x' = A x + B u + offset + F w
    y' = C (A x + B u + offset + F w) + G v

Agents then observe states as on any other plant, so simulators and analysis need nothing new.
"""

import numpy as np
from scipy import sparse

from plant_adapters.linear.model import LinearModel, Sensors


def with_sensors(model: LinearModel, sensors: Sensors) -> LinearModel:
    """`model` with y after x in its state. The first y is C x0, without noise."""
    outputs, n = sensors.C.shape
    lift = sparse.vstack([sparse.eye_array(n), sensors.C], format="csr")
    quiet = sparse.csr_array((n, sensors.noise_factor.shape[1]))
    sensor_noise = sparse.vstack([quiet, sensors.noise_factor])
    return LinearModel(
        A=sparse.hstack([lift @ model.A, sparse.csr_array((n + outputs, outputs))], format="csr"),
        B=sparse.csr_array(lift @ model.B),
        offset=np.asarray(lift @ model.offset),
        noise_factor=sparse.hstack([lift @ model.noise_factor, sensor_noise], format="csr"),
        target=np.asarray(lift @ model.target),
        x0=np.asarray(lift @ model.x0),
        zones=model.zones,
        sensors=sensors,
    )
