"""The conditioned zones of an EnergyPlus model, their thermostats, and which of them touch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import networkx as nx

from plant_adapters.buildings.energyplus.idf import Fields, Idf

# For each kind of setpoint object: the value of the control-type schedule that selects it, and the
# fields that name its cooling and its heating schedule. Field 9 is beyond them all, and reads "".
_SETPOINTS = {
    "THERMOSTATSETPOINT:SINGLEHEATING": (1, 9, 2),
    "THERMOSTATSETPOINT:SINGLECOOLING": (2, 2, 9),
    "THERMOSTATSETPOINT:SINGLEHEATINGORCOOLING": (3, 2, 2),
    "THERMOSTATSETPOINT:DUALSETPOINT": (4, 3, 2),
}
_CUT_OUT = 12  # among the fields of a thermostat
_ADJUSTERS = {
    "OperativeTemperature": "operative-temperature control",
    "TemperatureAndHumidity": "overcooling against humidity",
}

# The field that names a surface's zone. Its space and then its outside boundary follow.
_DETAILED = {
    "BuildingSurface:Detailed": 4,
    "Wall:Detailed": 3,
    "Floor:Detailed": 3,
    "RoofCeiling:Detailed": 3,
}
_INTERZONE = ("Wall:Interzone", "Floor:Interzone", "Ceiling:Interzone")


@dataclass(frozen=True)
class ConditionedZone:
    """A zone with a thermostat. Schedules are given by name."""

    name: str  # as the model spells it
    key: str  # as EnergyPlus does
    control_schedule: str
    setpoint_schedules: dict[int, tuple[str, str]]  # cooling and heating, or "", by control type
    obstacle: str | None = None  # why an offset would do nothing there, or the wrong thing


def conditioned_zones(idf: Idf) -> list[ConditionedZone]:
    """The zones that have a thermostat, in the model's order."""
    lists = {fields.key(1): fields for fields in idf.objects("ZoneList")}
    setpoints = {(fields.key(0), fields.key(1)): fields for fields in idf.objects(*_SETPOINTS)}
    thermostats: dict[str, Fields] = {}
    for thermostat in idf.objects("ZoneControl:Thermostat"):
        listed = lists.get(thermostat.key(2))
        members = map(listed.key, range(2, len(listed))) if listed else [thermostat.key(2)]
        thermostats.update(dict.fromkeys(members, thermostat))

    def schedules(thermostat: Fields) -> Iterator[tuple[int, tuple[str, str]]]:
        for place in (4, 6, 8, 10):
            if thermostat.get(place):
                found = setpoints.get((thermostat.key(place), thermostat.key(place + 1)))
                if found is None:
                    raise ValueError(
                        f"{idf.path}: thermostat {thermostat.get(1)!r} names the missing "
                        f"{thermostat.get(place)} {thermostat.get(place + 1)!r}"
                    )
                control_type, cooling, heating = _SETPOINTS[found.key(0)]
                yield control_type, (found.key(cooling), found.key(heating))

    return [
        ConditionedZone(
            zone.get(1),
            zone.key(1),
            thermostat.key(3),
            dict(schedules(thermostat)),
            _obstacle(idf, zone.key(1), thermostat, lists),
        )
        for zone in idf.objects("Zone")
        if (thermostat := thermostats.get(zone.key(1), Fields()))
    ]


def _obstacle(idf: Idf, zone: str, thermostat: Fields, lists: Mapping[str, Fields]) -> str | None:
    """EnergyPlus's setpoint actuators know of none of these."""
    if thermostat.get(_CUT_OUT).strip("0.+"):
        return "a thermostat with a cut-out difference, which ignores an offset"
    # A thermostat on a list of zones is also known by each zone's name and its own.
    names = thermostat.key(1), f"{zone} {thermostat.key(1)}"
    for kind, cause in _ADJUSTERS.items():
        if any(fields.key(1) in names for fields in idf.objects(f"ZoneControl:Thermostat:{kind}")):
            return f"{cause}, which an offset would switch off"
    for fields in idf.objects("ZoneControl:Thermostat:ThermalComfort"):
        listed = lists.get(fields.key(2), Fields())
        if zone in (fields.key(2), *map(listed.key, range(2, len(listed)))):
            return "thermal-comfort control, which sets its own setpoints"
    for fields in idf.objects("EnergyManagementSystem:Actuator"):
        if (fields.key(2), fields.key(3)) == (zone, "ZONE TEMPERATURE CONTROL"):
            return f"a program of the model's own on its setpoints ({fields.get(1)})"
    return None


def neighbours(idf: Idf, zones: Sequence[ConditionedZone]) -> list[tuple[int, int]]:
    """A connected graph on `zones`, in which all that share a surface are joined.

    Parts that this leaves apart, such as the storeys between plenums, are joined across the other
    zones that lie between them, and failing that, in the order of `zones`.
    """
    places = {zone.key: place for place, zone in enumerate(zones)}
    model = nx.Graph(pair for pair in _shared_surfaces(idf) if pair[0] != pair[1])
    model.add_nodes_from(places)
    graph = nx.relabel_nodes(model.subgraph(places), places)
    passages = nx.connected_components(model.subgraph(model.nodes - places.keys()))
    beside = sorted(sorted(places[key] for key in nx.node_boundary(model, p)) for p in passages)
    parts = nx.utils.UnionFind()
    for pair in graph.edges:
        parts.union(*pair)
    for group in (*beside, range(len(zones))):
        for i, j in pairwise(group):
            if parts[i] != parts[j]:
                parts.union(i, j)
                graph.add_edge(i, j)
    return sorted((min(pair), max(pair)) for pair in graph.edges)


def _shared_surfaces(idf: Idf) -> Iterator[tuple[str, str]]:
    """The zones on the two sides of each wall, floor or ceiling that has two."""
    sides = [
        (fields.key(1), fields.key(zone), fields.key(zone + 2), fields.key(zone + 3))
        for name, zone in _DETAILED.items()
        for fields in idf.objects(name)
    ]
    surfaces = {name: zone for name, zone, _, _ in sides}
    surfaces |= {fields.key(1): fields.key(3) for fields in idf.objects(*_INTERZONE)}
    zone_of = {
        "SURFACE": surfaces,
        "SPACE": {fields.key(1): fields.key(2) for fields in idf.objects("Space")},
        "ZONE": {fields.key(1): fields.key(1) for fields in idf.objects("Zone")},
    }
    for _, zone, boundary, other in sides:
        if other in zone_of.get(boundary, {}):
            yield zone, zone_of[boundary][other]
    anything = zone_of["SPACE"] | zone_of["ZONE"] | surfaces
    for fields in idf.objects(*_INTERZONE):
        if fields.key(5) in anything:
            yield fields.key(3), anything[fields.key(5)]
