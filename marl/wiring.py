"""Where a scenario's plant, graph, learner and engine meet. Bad input raises `InputError`.

SciPy and networkx load only inside the functions that need them, because an agent on a site comes
here for its live plant and must stay small.
"""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from marl.core.learner import Learner
from marl.core.team import Team
from marl.scenario import Scenario
from marl.scenario.kinds import Context
from marl.scenario.start import read_result, with_policy
from marl.scenario.validation import spelled, suggestion
from marl.sim.job import ENGINES, Engine, Job
from marl.sim.schedule import FaultSchedule
from plant_adapters.interface import LivePlant, Plant, Resettable, Simulator, ZoneSpec
from plant_adapters.linear.integral import IntegralLivePlant, IntegralSimulator

if TYPE_CHECKING:
    import networkx as nx
    from scipy.sparse import csr_array

    from marl.baselines.centralised import Centralised

MAX_PARAMETERS = 20_000_000  # with every agent padded to the widest


def build_job(scenario: Scenario, seed: int, out: Path | None = None) -> Job:
    """All that an engine needs. Nothing is opened or written yet."""
    plant = build_plant(scenario, out)
    team = build_team(scenario, plant)
    if scenario.settings.centralised:
        with scenario.blaming("learner", ["method"]):
            job = cast("Centralised", scenario.settings).job(plant, team, seed)
    else:
        job = Job(plant, team, build_learner(scenario, team), scenario.faults, seed)
    learner = job.learner
    with scenario.blaming("learner"):
        if learner.reset_every:
            if not isinstance(plant, Resettable):
                raise ValueError(f"{scenario.method} is set to reset the plant, which cannot be")
            plant.reset_every(learner.reset_every)
    with scenario.blaming("faults", type(scenario.faults).model_fields):
        FaultSchedule(scenario.faults, team, seed)
    _check_initial_policy(scenario, plant, team.zones)
    return job


def build_learner(scenario: Scenario, team: Team) -> Learner[Any]:
    """The scenario's method, which must be able to load the policies that the team starts from."""
    with scenario.blaming("learner", type(scenario.settings).model_fields):
        learner = scenario.settings.learner(team)
    with scenario.blaming("policy.start"):
        for index in (index for index, zone in enumerate(team.zones) if zone.extras):
            state = learner.init(team.block(0, index))
            for name, saved in team.zones[index].extras.items():
                held = learner.extras[name](state, 0) if name in learner.extras else None
                if held is None or held.shape != saved.shape or not np.allclose(held, saved):
                    raise ValueError(
                        f"{scenario.method} cannot load this policy's {name!r};"
                        " use the method that learned it"
                    )
    return replace(learner, largest_jump=np.inf) if scenario.policy.screen is False else learner


def build_engine(scenario: Scenario, job: Job) -> Engine:
    """The scenario's engine for a simulated plant, ready for its first step."""
    with scenario.blaming():
        engine: Engine = (job.engine or resolve_name(ENGINES[scenario.run.engine]))(job)
    return engine


def run_length(scenario: Scenario, job: Job) -> int:
    """Plant steps in a run: as asked, or else as the plant or the method sees fit."""
    if scenario.run.steps is not None:
        return scenario.run.steps
    return scenario.plant.default_steps() or job.learner.default_steps


def build_plant(scenario: Scenario, out: Path | None = None) -> Simulator | LivePlant:
    """The plant, with the observations that `[policy]` adds."""
    kind, wanted = scenario.plant, scenario.policy.feedforward
    if kind.signals:
        _check_signals(scenario, wanted, kind.signals)
    with scenario.blaming("plant", type(kind).model_fields):
        plant = kind.build(plant_context(scenario, out))
        _check_zones(plant.zones)
    if wanted:
        _check_signals(scenario, wanted, {name for z in plant.zones for name in z.observations})
    if not scenario.policy.integral:
        return plant
    if isinstance(plant, LivePlant):
        plant = IntegralLivePlant(plant, scenario.policy.integral_steps)
    else:
        plant = _with_integrals(scenario, plant)
    with scenario.blaming("policy.integral"):
        if not any(zone.integrals.any() for zone in plant.zones):
            raise ValueError("no observation of this plant has a target, so there is no error")
    return plant


def build_held_out(scenario: Scenario, out: Path | None = None) -> tuple[Simulator, int] | None:
    """The plant and steps on which a result is evaluated, observed as in `build_plant`."""
    with scenario.blaming("plant", type(scenario.plant).model_fields):
        held_out = scenario.plant.held_out(plant_context(scenario, out))
    if held_out is None or not scenario.policy.integral:
        return held_out
    return _with_integrals(scenario, held_out[0]), held_out[1]


def build_team(scenario: Scenario, plant: Plant) -> Team:
    """The agents, with the policies that they start from, and the weights on their links."""
    zones, policy = plant.zones, scenario.policy
    if policy.start is not None:
        with scenario.blaming("policy.start"):
            zones = with_policy(zones, read_result(scenario.folder / policy.start)["agents"])
    if policy.learn_bias is not None:
        zones = [replace(zone, learns_bias=policy.learn_bias) for zone in zones]
    links = _weights(scenario, plant)
    self_weight = links.diagonal()
    links.setdiag(0.0)
    links.eliminate_zeros()
    links.sort_indices()
    start, peer = links.indptr.astype(np.int64), links.indices.astype(np.int64)
    return Team(zones, self_weight, start, peer, links.data, plant.dt_s)


def plant_context(scenario: Scenario, out: Path | None) -> Context:
    """What a kind needs to build its plant, beyond its own table."""
    return Context(scenario.folder, out, tuple(dict.fromkeys(scenario.policy.feedforward)))


def _with_integrals(scenario: Scenario, plant: Simulator) -> Simulator:
    from plant_adapters.linear.plant import LinearPlant

    if type(plant) is LinearPlant:
        return plant.with_integrals(scenario.policy.integral_steps)
    return IntegralSimulator(plant, scenario.policy.integral_steps)


def _check_signals(scenario: Scenario, wanted: Sequence[str], measured: Collection[str]) -> None:
    with scenario.blaming("policy.feedforward"):
        for name in wanted:
            if name not in measured:
                hint = suggestion(name, sorted(measured))
                raise ValueError(f"this plant measures no {name!r}; {hint}")


def _check_zones(zones: Sequence[ZoneSpec]) -> None:
    if not len(zones) or not all(isinstance(zone, ZoneSpec) for zone in zones):
        raise ValueError("its zones must be a list of one ZoneSpec or more")
    name, count = Counter(zone.name for zone in zones).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} agents have the name {name!r}; names must differ")
    inputs = max(len(zone.inputs) for zone in zones)
    size = len(zones) * inputs * (1 + max(len(zone.observations) for zone in zones))
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"{len(zones):,} agents as wide as the widest have {size:,} parameters,"
            f" and the limit is {MAX_PARAMETERS:,}"
        )


def _check_initial_policy(scenario: Scenario, plant: Plant, zones: Sequence[ZoneSpec]) -> None:
    from marl.analysis.stability import instability

    radius = instability(plant, [zone.gain for zone in zones])
    if radius is not None:
        with scenario.blaming("agent.gain" if scenario.policy.start is None else "policy.start"):
            raise ValueError(
                f"the initial policy does not stabilise the plant: the closed loop's spectral"
                f" radius is {radius:.6g}, and must be below 1. Learning needs a stable start;"
                " mind the sign in u = gain · y + bias"
            )


def _weights(scenario: Scenario, plant: Plant) -> "csr_array":
    import topologies
    from plant_adapters import arrays
    from plant_adapters.files.matrices import read_matrix

    weights, graph = scenario.network.weights, _chosen_graph(scenario, plant)
    if isinstance(weights, str) and "." not in weights:
        graph = _default_graph(scenario, plant) if graph is None else graph
        with scenario.blaming("network.weights"):
            return topologies.mixing_weights(graph, weights.strip().lower())
    with scenario.blaming("network.weights"):
        if isinstance(weights, str | os.PathLike):
            weights = read_matrix(scenario.folder, os.fspath(weights), "W")
    with scenario.blaming("network", ["weights"]):
        given = arrays.matrix("weights", weights)
        given = arrays.square("weights", given, len(plant.zones), "agent")
    with scenario.blaming("network.weights"):
        return topologies.validate_weights(given, graph)


def _chosen_graph(scenario: Scenario, plant: Plant) -> "nx.Graph | None":
    """The graph that `[network]` gives, or else the union of those in `[faults]`, if any."""
    import networkx as nx

    import topologies

    network, names = scenario.network, [zone.name for zone in plant.zones]
    listed, key = network.edges, "network.edges"
    if (
        scenario.faults.graphs
        and (listed, network.file, network.graph, network.shape) == (None,) * 4
    ):
        listed, key = [edge for graph in scenario.faults.graphs for edge in graph], "faults.graphs"
    if listed is not None:
        with scenario.blaming(key):
            places = {name: place for place, name in enumerate(names)}
            edges = [[_place(end, places) for end in edge] for edge in listed]
            return topologies.from_edges(len(names), edges, names)
    if network.file is not None:
        with scenario.blaming("network.file"):
            return topologies.read_graph(scenario.folder / network.file, names)
    if network.graph is not None:
        with scenario.blaming("network.graph"):
            if not isinstance(network.graph, nx.Graph):
                raise ValueError("must be a networkx graph; a file takes edges, shape or file")
            return topologies.from_networkx(network.graph, names)
    if network.shape == "walls":
        return _default_graph(scenario, plant)
    if network.shape is not None:
        with scenario.blaming("network.shape"):
            options: dict[str, Any] = network.model_dump(include={"sides", "radius", "seed"})
            return topologies.build(network.shape, len(names), **options)
    return None


def _default_graph(scenario: Scenario, plant: Plant) -> "nx.Graph":
    import topologies

    names = [zone.name for zone in plant.zones]
    with scenario.blaming("network"):
        try:
            return topologies.from_edges(len(names), plant.edges, names)
        except ValueError as error:
            raise ValueError(
                f"agents talk where their zones touch, but {error}; give edges or a shape"
            ) from error


def _place(end: int | str, places: dict[str, int]) -> int:
    if isinstance(end, int):
        return end
    name = spelled(end, places)
    if name not in places:
        raise ValueError(f"there is no agent {end!r}; {suggestion(end, places)}")
    return places[name]
