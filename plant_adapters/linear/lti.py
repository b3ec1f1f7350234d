"""Any linear time-invariant plant, from its matrices and each agent's share of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from plant_adapters import arrays
from plant_adapters.interface import Bools, Floats, Ints, ZoneSpec
from plant_adapters.linear.coupling import coupled_agents, out_of_reach
from plant_adapters.linear.discretise import discretise, explicit, factored
from plant_adapters.linear.model import LinearModel, LinearZone, Sensors
from plant_adapters.linear.plant import LinearPlant
from plant_adapters.linear.sensors import with_sensors

MAX_ENTRIES = 20_000_000


@dataclass(frozen=True)
class LtiAgent:
    """What one agent sees, sets and pays for. Indices point into y, x and u, from 0.

    With e = (x − target)[cost_states] and v = u[cost_inputs], it pays eᵀ Q e + 2 eᵀ N v + vᵀ R v.
    """

    observes: Sequence[int]
    controls: Sequence[int]
    Q: Any
    R: Any = None  # may be left out if there are no cost inputs
    name: str | None = None
    cost_states: Sequence[int] | None = None  # by default, e is what it observes, without noise
    cost_inputs: Sequence[int] | None = None  # by default, `controls`
    gain: Any = 0.0
    bias: Any = None
    low: Any = None  # input limits
    high: Any = None
    N: Any = None


def lti_plant(
    A: Any,
    B: Any,
    agents: Sequence[LtiAgent],
    *,
    C: Any = None,
    E: Any = None,
    noise_cov: Any = 0.0,
    sensor_cov: Any = None,
    offset: Any = 0.0,
    target: Any = 0.0,
    x0: Any = 0.0,
    dt_s: float | None = None,
    continuous: bool = False,
    feedforward: Sequence[int] = (),
) -> LinearPlant:
    """x' = E⁻¹ (A x + B u + offset) + w and y = C x + v, or `ValueError` naming the argument.

    If `continuous`, x' is dx/dt, `noise_cov` is an intensity, and inputs are held for `dt_s`.
    Every agent also observes the `feedforward` entries of y, which no input may reach.
    """
    A, B = _dynamics(A, B)
    n = A.shape[0]
    sensors = _sensors(C, sensor_cov, n)
    zones = _linear_zones(agents, n, B.shape[1], sensors, feedforward)
    offset = arrays.vector("offset", offset, n, "state")
    E = None if E is None else sparse.csr_array(arrays.square("E", E, n, "state"))
    seen = [_states_behind(zone.observes, sensors) for zone in zones]
    # From the equations as written: the inverse of E would have everyone touch everyone.
    edges = coupled_agents(A if E is None else abs(A) + abs(E), B, zones, seen)
    if E is not None:
        A, B, constant = explicit(E, A, B, sparse.csr_array(offset[:, None]))
        offset = constant.toarray().ravel()
    exogenous = _exogenous(A, B, sensors, feedforward)
    covariance = sparse.csr_array(arrays.square("noise_cov", noise_cov, n, "state"))
    covariance, factor = factored("noise_cov", covariance)
    if continuous:
        if dt_s is None:
            raise ValueError("dt_s: a continuous model needs the length of a step")
        drive = sparse.hstack([B, sparse.csr_array(offset[:, None])], format="csr")
        A, drive, covariance = discretise(A, drive, covariance, dt_s)
        B, offset = drive[:, :-1], drive[:, [-1]].toarray().ravel()
        _, factor = factored("noise_cov", covariance)
    target, x0 = arrays.vector("target", target, n, "state"), arrays.vector("x0", x0, n, "state")
    model = LinearModel(A, B, offset, factor, target, x0, zones)
    specs = _zone_specs(agents, model, sensors, exogenous)
    if sensors is not None:
        zones = tuple(replace(zone, observes=n + zone.observes) for zone in zones)
        model = with_sensors(replace(model, zones=zones), sensors)
    return LinearPlant(model, specs, edges, dt_s)


def _dynamics(A: Any, B: Any) -> tuple[sparse.csr_array, sparse.csr_array]:
    A, B = arrays.matrix("A", A), arrays.matrix("B", B)
    n = A.shape[0]
    if A.shape[1] != n:
        raise ValueError(f"A: must be square, but is {n}×{A.shape[1]}")
    if B.shape[0] != n:
        raise ValueError(f"B: needs one row per state ({n}), but is {B.shape[0]}×{B.shape[1]}")
    return A, B


def _sensors(C: Any, covariance: Any, n: int) -> Sensors | None:
    """None if agents observe the states themselves."""
    if C is None and covariance is None:
        return None
    if C is None:
        C = sparse.eye_array(n, format="csr")
    else:
        is_row = n > 1 and not sparse.issparse(C) and arrays.numbers("C", C).ndim == 1
        C = arrays.matrix("C", [C] if is_row else C)
    if C.shape[1] != n:
        raise ValueError(f"C: needs one column per state ({n}), but is {C.shape[0]}×{C.shape[1]}")
    given = arrays.square(
        "sensor_cov", 0.0 if covariance is None else covariance, C.shape[0], "output"
    )
    return Sensors(C, factored("sensor_cov", sparse.csr_array(given))[1])


def _states_behind(outputs: Ints, sensors: Sensors | None) -> Ints:
    """The states on which these entries of y depend."""
    if sensors is None:
        return outputs
    starts, states = sensors.C.indptr, sensors.C.indices
    rows = [states[starts[k] : starts[k + 1]] for k in outputs]
    return np.unique(np.concatenate([outputs[:0], *rows]))


def _exogenous(
    A: sparse.csr_array, B: sparse.csr_array, sensors: Sensors | None, feedforward: Sequence[int]
) -> Bools:
    """Which entries of y no input moves."""
    exogenous = out_of_reach(A, B)
    if sensors is not None:
        exogenous = np.asarray(abs(sensors.C) @ ~exogenous == 0)
    for k in feedforward:
        if not exogenous[k]:
            raise ValueError(
                f"policy.feedforward: inputs move {_output_name(k, sensors)},"
                " so it is no outside signal"
            )
    return exogenous


def _output_name(index: int, sensors: Sensors | None) -> str:
    return f"x{index}" if sensors is None else f"y{index}"


def _indices(key: str, given: Sequence[int], size: int, what: str) -> Ints:
    for index in given:
        if not 0 <= index < size:
            raise ValueError(f"{key}: there is no {what} {index}; they run from 0 to {size - 1}")
    if len(set(given)) < len(given):
        raise ValueError(f"{key}: lists the same {what} twice")
    return np.array(given, np.int64)


def _linear_zones(
    agents: Sequence[LtiAgent], n: int, m: int, sensors: Sensors | None, feedforward: Sequence[int]
) -> tuple[LinearZone, ...]:
    """Each agent's share, with `observes` pointing into y."""
    if not any(len(agent.controls) for agent in agents):
        raise ValueError("agent: the plant needs at least one that controls an input")
    outputs = (n, "state") if sensors is None else (sensors.C.shape[0], "output")
    _indices("policy.feedforward", feedforward, *outputs)
    owners: dict[int, int] = {}
    zones, entries = [], 0
    for a, agent in enumerate(agents):
        key = f"agent[{a}]"
        signals = [k for k in feedforward if k not in agent.observes]
        observes = _indices(f"{key}.observes", [*agent.observes, *signals], *outputs)
        controls = _indices(f"{key}.controls", agent.controls, m, "input")
        for index in agent.controls:
            if owners.setdefault(index, a) != a:
                raise ValueError(
                    f"{key}.controls: input {index} has two owners: agent[{owners[index]}]"
                    " controls it too"
                )
        own = observes[: len(agent.observes)]
        if agent.cost_states is None:
            states = _states_behind(own, sensors)
        else:
            states = _indices(f"{key}.cost_states", agent.cost_states, n, "state")
        inputs = controls
        if agent.cost_inputs is not None:
            inputs = _indices(f"{key}.cost_inputs", agent.cost_inputs, m, "input")
        entries += max(len(states), len(own) * (agent.cost_states is None)) ** 2
        entries += len(inputs) ** 2 + len(observes) * len(controls)
        if entries > MAX_ENTRIES:
            raise ValueError(
                f"{key}: takes the agents' Q, R and gains past the limit of {MAX_ENTRIES:,} entries"
            )
        if sensors is not None and agent.cost_states is None:
            Q, R, N = _weights(key, agent, len(own), len(inputs), "observed output")
            seen = sensors.C[own][:, states].toarray()
            Q, N = seen.T @ Q @ seen, None if N is None else seen.T @ N
        else:
            Q, R, N = _weights(key, agent, len(states), len(inputs), "cost state")
        zones.append(LinearZone(observes, controls, states, inputs, Q, R, N))
    return tuple(zones)


def _weights(
    key: str, agent: LtiAgent, states: int, inputs: int, each: str
) -> tuple[Floats, Floats, Floats | None]:
    """An agent's Q, R and N, whose cost is never negative."""
    if agent.R is None and inputs:
        raise ValueError(f"{key}.R: is missing")
    Q = arrays.weight(f"{key}.Q", agent.Q, states, each)
    R = arrays.weight(f"{key}.R", 0.0 if agent.R is None else agent.R, inputs, "cost input")
    if agent.N is None:
        return Q, R, None
    N = arrays.rectangle(f"{key}.N", agent.N, (states, inputs), (each, "cost input"))
    whole = np.block([[Q, N], [N.T, R]])
    whole = arrays.weight(f"{key}.N: the whole weight [Q N; Nᵀ R]", whole, len(whole), each)
    return whole[:states, :states], whole[states:, states:], whole[:states, states:]


def _zone_specs(
    agents: Sequence[LtiAgent], model: LinearModel, sensors: Sensors | None, exogenous: Bools
) -> list[ZoneSpec]:
    biases = [
        arrays.vector(f"agent[{a}].bias", agent.bias, len(agent.controls), "input")
        for a, agent in enumerate(agents)
        if agent.bias is not None
    ]
    # Anywhere else the best bias is zero, and probing for it would only waste steps.
    off_centre = bool(model.offset.any() or model.target.any() or any(map(np.any, biases)))
    target = model.target if sensors is None else sensors.C @ model.target
    given = iter(biases)
    specs = []
    for a, (agent, zone) in enumerate(zip(agents, model.zones, strict=True)):
        key, m, p = f"agent[{a}]", len(zone.controls), len(agent.observes)
        gain = np.zeros((m, len(zone.observes)))
        gain[:, :p] = arrays.rectangle(f"{key}.gain", agent.gain, (m, p), ("input", "observation"))
        low, high = arrays.limits(f"{key}.low", agent.low, "high", agent.high, m, "input")
        weighed = set(zone.cost_states[zone.Q.diagonal() > 0].tolist())
        has_target = [
            weighed.issuperset(_states_behind(k, sensors)) for k in zone.observes[:, None]
        ]
        specs.append(
            ZoneSpec.of(
                agent.name or f"agent-{a}",
                [_output_name(k, sensors) for k in zone.observes],
                [f"u{index}" for index in zone.controls],
                gain=gain,
                bias=0.0 if agent.bias is None else next(given),
                target=np.where(has_target, target[zone.observes], np.nan),
                exogenous=exogenous[zone.observes],
                low=low,
                high=high,
                learns_bias=off_centre or agent.bias is not None or bool((low != -high).any()),
                stationary=True,
            )
        )
    return specs
