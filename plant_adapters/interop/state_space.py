"""Plants from python-control and SciPy models."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from plant_adapters import arrays
from plant_adapters.linear.lti import LtiAgent, lti_plant
from plant_adapters.linear.plant import LinearPlant


def from_state_space(
    system: Any,
    agents: Sequence[LtiAgent | Mapping[str, Any]],
    *,
    dt_s: float | None = None,
    noise_cov: Any = 0.0,
    offset: Any = 0.0,
    target: Any = 0.0,
    x0: Any = 0.0,
) -> LinearPlant:
    """The plant of a python-control or SciPy system, or `ValueError` naming the cause.

    The agents' indices and `target` refer to the system's outputs; `noise_cov`, `offset` and `x0`
    to its states. A continuous system needs `dt_s`. Unless the outputs are the states, the plant's
    own state is the outputs followed by the system's states.
    """
    if not hasattr(system, "A") and hasattr(system, "to_ss"):
        system = system.to_ss()
    if not all(hasattr(system, part) for part in ("A", "B", "C", "D", "dt")):
        raise ValueError(f"system: a {type(system).__name__} is no python-control or SciPy model")
    if np.any(system.D):
        raise ValueError(
            "system: D is not zero, so an agent's observation would depend on the input that it is"
            " about to choose; delay or filter those outputs"
        )
    team = [LtiAgent(**agent) if isinstance(agent, Mapping) else agent for agent in agents]
    continuous, dt_s = _timing(system, dt_s)
    C = arrays.matrix("C", system.C)
    outputs, states = C.shape
    target = arrays.vector("target", target, outputs, "output")
    given = {"noise_cov": noise_cov, "offset": offset, "x0": x0, "dt_s": dt_s}
    if outputs == states and abs(C - sparse.eye_array(states)).max() == 0:
        return lti_plant(system.A, system.B, team, target=target, continuous=continuous, **given)
    for a, agent in enumerate(team):
        for index in (*agent.observes, *(() if agent.cost_states is None else agent.cost_states)):
            if not 0 <= index < outputs:
                raise ValueError(
                    f"agent[{a}]: there is no output {index}; they run from 0 to {outputs - 1}"
                )
    stand_in = [LtiAgent([0], [0], Q=0.0, R=0.0)]
    stepped = lti_plant(system.A, system.B, stand_in, continuous=continuous, **given).model
    lift = sparse.vstack([C, sparse.eye_array(states)], format="csr")
    noise = lift @ stepped.noise_factor
    return lti_plant(
        sparse.hstack([sparse.csr_array((outputs + states, outputs)), lift @ stepped.A]),
        lift @ stepped.B,
        team,
        noise_cov=noise @ noise.T,
        offset=lift @ stepped.offset,
        target=np.append(target, np.zeros(states)),
        x0=lift @ stepped.x0,
        dt_s=dt_s,
    )


def _timing(system: Any, dt_s: float | None) -> tuple[bool, float | None]:
    """Whether the system is continuous, and its seconds per step."""
    if dt_s is not None and not 0 < dt_s < math.inf:
        raise ValueError(f"dt_s: must be above 0, not {dt_s}")
    # None means continuous to SciPy, but "either" to python-control, which has isctime.
    if system.dt is None and hasattr(system, "isctime"):
        raise ValueError("system: its dt is None; give it 0 if continuous, or else its step")
    if not system.dt or system.dt is True:
        return not system.dt, dt_s
    if dt_s is not None and not math.isclose(dt_s, system.dt):
        raise ValueError(f"dt_s: is {dt_s:g}, but the system steps every {system.dt:g}")
    return False, float(system.dt)
