"""Prints, as JSON, PyWake's power for each turbine of Horns Rev 1 in some winds and settings.

It needs only PyWake, so `benchmarks.wind_farm` can run it under another environment's Python.
"""

import json
import time

import numpy as np
from py_wake import NOJ
from py_wake.deficit_models.utils import ct2a_mom1d
from py_wake.examples.data.hornsrev1 import wt_x, wt_y
from py_wake.site import UniformSite
from py_wake.wind_turbines import WindTurbine
from py_wake.wind_turbines.power_ct_functions import PowerCtFunction

DIAMETER_M, WIND_M_PER_S, WAKE_DECAY = 80.0, 8.0, 0.04


def actuator_disc(ws, run_only, induction):
    """Power in watts if `run_only` is 0, and otherwise the thrust coefficient."""
    thrust = 4 * induction * (1 - induction) * np.ones_like(ws)
    if run_only:
        return thrust
    return 0.5 * 1.225 * np.pi * (DIAMETER_M / 2) ** 2 * thrust * (1 - induction) * ws**3


def main():
    curve = PowerCtFunction(["ws", "induction"], actuator_disc, "w", additional_models=[])
    turbine = WindTurbine("disc", DIAMETER_M, 70.0, curve)
    model = NOJ(UniformSite(), turbine, k=WAKE_DECAY, ct2a=ct2a_mom1d)
    random = np.random.default_rng(0)
    cases = []
    for wind_from_deg in (270, 274, 221, 312, 173, 90, 38):
        for induction in (np.full(len(wt_x), 1 / 3), random.uniform(0.05, 0.45, len(wt_x))):
            began = time.process_time()
            flow = model(wt_x, wt_y, wd=wind_from_deg, ws=WIND_M_PER_S, induction=induction)
            cases.append(
                {
                    "seconds": time.process_time() - began,
                    "wind_from_deg": wind_from_deg,
                    "induction": induction.tolist(),
                    "power_mw": (flow.Power.values.ravel() / 1e6).tolist(),
                }
            )
    print(json.dumps({"layout": np.column_stack([wt_x, wt_y]).tolist(), "cases": cases}))


if __name__ == "__main__":
    main()
