"""Any linear time-invariant plant, from its matrices and each agent's share of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from plant_adapters import arrays
from plant_adapters.interface import Bools, Ints, ZoneSpec
from plant_adapters.linear.discretise import discretise, explicit, factored
from plant_adapters.linear.model import LinearModel, LinearZone
from plant_adapters.linear.plant import LinearPlant

MAX_ENTRIES = 20_000_000


@dataclass(frozen=True)
class LtiAgent:
    """What one agent sees, sets and pays for. Indices point into x and u, from 0."""

    observes: Sequence[int]
    controls: Sequence[int]
    Q: Any  # weighs (x − target)[cost_states]
    R: Any  # weighs u[cost_inputs]
    name: str | None = None
    cost_states: Sequence[int] | None = None  # by default, `observes`
    cost_inputs: Sequence[int] | None = None  # by default, `controls`
    gain: Any = 0.0
    bias: Any = None
    low: Any = None  # input limits
    high: Any = None


def lti_plant(
    A: Any,
    B: Any,
    agents: Sequence[LtiAgent],
    *,
    E: Any = None,
    noise_cov: Any = 0.0,
    offset: Any = 0.0,
    target: Any = 0.0,
    x0: Any = 0.0,
    dt_s: float | None = None,
    continuous: bool = False,
    feedforward: Sequence[int] = (),
) -> LinearPlant:
    """The plant x' = A x + B u + offset + w, or `ValueError` naming the argument at fault.

    Given `E`, the right side but for w is multiplied by its inverse.
    If `continuous`, that is dx/dt, `noise_cov` is an intensity, and inputs are held for `dt_s`.
    Every agent also observes the `feedforward` states, which no input may reach.
    """
    A, B = arrays.matrix("A", A), arrays.matrix("B", B)
    n = A.shape[0]
    if A.shape[1] != n:
        raise ValueError(f"A: must be square, but is {n}×{A.shape[1]}")
    if B.shape[0] != n:
        raise ValueError(f"B: needs one row per state ({n}), but is {B.shape[0]}×{B.shape[1]}")
    zones = _linear_zones(agents, n, B.shape[1], feedforward)
    offset = arrays.vector("offset", offset, n, "state")
    E = None if E is None else sparse.csr_array(arrays.square("E", E, n, "state"))
    # From the equations as written: the inverse of E would have everyone touch everyone.
    edges = _coupled_agents(A if E is None else abs(A) + abs(E), B, zones)
    if E is not None:
        A, B, constant = explicit(E, A, B, sparse.csr_array(offset[:, None]))
        offset = constant.toarray().ravel()
    exogenous = _out_of_reach(A, B)
    for state in feedforward:
        if not exogenous[state]:
            raise ValueError(
                f"policy.feedforward: inputs move x{state}, so it is no outside signal"
            )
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
    return LinearPlant(model, _zone_specs(agents, model, exogenous), edges, dt_s)


def _indices(key: str, given: Sequence[int], size: int, what: str) -> Ints:
    for index in given:
        if not 0 <= index < size:
            raise ValueError(f"{key}: there is no {what} {index}; they run from 0 to {size - 1}")
    if len(set(given)) < len(given):
        raise ValueError(f"{key}: lists the same {what} twice")
    return np.array(given, np.int64)


def _linear_zones(
    agents: Sequence[LtiAgent], n: int, m: int, feedforward: Sequence[int]
) -> tuple[LinearZone, ...]:
    if not agents:
        raise ValueError("agent: the plant needs at least one")
    _indices("policy.feedforward", feedforward, n, "state")
    owners: dict[int, int] = {}
    zones, entries = [], 0
    for a, agent in enumerate(agents):
        key = f"agent[{a}]"
        signals = [state for state in feedforward if state not in agent.observes]
        observes = _indices(f"{key}.observes", [*agent.observes, *signals], n, "state")
        controls = _indices(f"{key}.controls", agent.controls, m, "input")
        if not len(controls):
            raise ValueError(f"{key}.controls: an agent needs at least one input")
        for index in agent.controls:
            if owners.setdefault(index, a) != a:
                raise ValueError(
                    f"{key}.controls: input {index} has two owners: agent[{owners[index]}]"
                    " controls it too"
                )
        states = agent.observes if agent.cost_states is None else agent.cost_states
        inputs = agent.controls if agent.cost_inputs is None else agent.cost_inputs
        cost_states = _indices(f"{key}.cost_states", states, n, "state")
        cost_inputs = _indices(f"{key}.cost_inputs", inputs, m, "input")
        entries += len(states) ** 2 + len(inputs) ** 2 + len(observes) * len(controls)
        if entries > MAX_ENTRIES:
            raise ValueError(
                f"{key}: takes the agents' Q, R and gains past the limit of {MAX_ENTRIES:,} entries"
            )
        Q = arrays.weight(f"{key}.Q", agent.Q, len(states), "cost state")
        R = arrays.weight(f"{key}.R", agent.R, len(inputs), "cost input")
        zones.append(LinearZone(observes, controls, cost_states, cost_inputs, Q, R))
    return tuple(zones)


def _zone_specs(agents: Sequence[LtiAgent], model: LinearModel, exogenous: Bools) -> list[ZoneSpec]:
    biases = [
        arrays.vector(f"agent[{a}].bias", agent.bias, len(agent.controls), "input")
        for a, agent in enumerate(agents)
        if agent.bias is not None
    ]
    # Anywhere else the best bias is zero, and probing for it would only waste steps.
    off_centre = bool(model.offset.any() or model.target.any() or any(map(np.any, biases)))
    given = iter(biases)
    specs = []
    for a, (agent, zone) in enumerate(zip(agents, model.zones, strict=True)):
        key, m = f"agent[{a}]", len(zone.controls)
        gain = np.zeros((m, len(zone.observes)))
        gain[:, : len(agent.observes)] = arrays.gain(
            f"{key}.gain", agent.gain, m, len(agent.observes)
        )
        low, high = arrays.limits(f"{key}.low", agent.low, "high", agent.high, m, "input")
        weighed = set(zone.cost_states[zone.Q.diagonal() > 0].tolist())
        specs.append(
            ZoneSpec.of(
                agent.name or f"agent-{a}",
                [f"x{state}" for state in zone.observes],
                [f"u{index}" for index in zone.controls],
                gain=gain,
                bias=0.0 if agent.bias is None else next(given),
                target=[model.target[s] if s in weighed else np.nan for s in zone.observes],
                exogenous=exogenous[zone.observes],
                low=low,
                high=high,
                learns_bias=off_centre or agent.bias is not None or bool((low != -high).any()),
                stationary=True,
            )
        )
    return specs


def _influence(A: sparse.csr_array, B: sparse.csr_array) -> sparse.csr_array:
    """The graph on the states and then the inputs, with an arc to each state that one moves."""
    effect, cause = sparse.hstack([A, B], format="csr").nonzero()
    nodes = A.shape[0] + B.shape[1]
    return sparse.csr_array((np.ones(len(cause)), (cause, effect)), shape=(nodes, nodes))


def _out_of_reach(A: sparse.csr_array, B: sparse.csr_array) -> Bools:
    """Which states no input moves, even by way of others."""
    n, m = B.shape
    hops = csgraph.dijkstra(_influence(A, B), indices=n + np.arange(m), min_only=True)
    unreached: Bools = np.isinf(hops[:n])
    return unreached


def _coupled_agents(
    A: sparse.csr_array, B: sparse.csr_array, zones: Sequence[LinearZone]
) -> list[tuple[int, int]]:
    """Agents that touch, when each state belongs to the agent whose inputs are fewest hops away."""
    n, m = B.shape
    owner = np.full(n + m, -1)
    for a, zone in enumerate(zones):
        owner[n + zone.controls] = a
    influence = _influence(A, B)
    *_, nearest = csgraph.dijkstra(
        influence, indices=np.flatnonzero(owner >= 0), min_only=True, return_predecessors=True
    )
    owner = np.where(nearest >= 0, owner[np.maximum(nearest, 0)], -1)
    used = [np.concatenate([z.observes, z.cost_states, n + z.cost_inputs]) for z in zones]
    users = np.repeat(np.arange(len(zones)), [len(nodes) for nodes in used])
    cause, effect = influence.nonzero()
    pairs = np.sort(np.hstack([owner[[cause, effect]], [users, owner[np.concatenate(used)]]]), 0)
    pairs = pairs[:, (pairs[0] >= 0) & (pairs[0] != pairs[1])]
    return [divmod(code, len(zones)) for code in np.unique([len(zones), 1] @ pairs).tolist()]
