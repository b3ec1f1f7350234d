"""Drafts choose only what is clear, and `marl check` catches what does not fit."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plant_adapters.bacnet.commissioning.draft import draft_site
from plant_adapters.bacnet.commissioning.pointlists import ListedPoint, read_points
from plant_adapters.bacnet.commissioning.survey import survey

UNITS = {"F": "degrees-fahrenheit", "%": "percent", "cfm": "cubic-feet-per-minute", "": None}
KINDS = {"av": "analog-value", "bv": "binary-value", "mv": "multi-state-value"}
ROLES = ("temperature", "cooling_setpoint", "heating_setpoint", "effort", "occupancy")
OPEN = "FILL IN"


def listed(*entries):
    """From "name|units|kind|notes", where all but the name may be left off."""
    points = []
    for k, entry in enumerate(entries):
        name, units, kind, notes = entry.split("|") + ["F", "av", ""][entry.count("|") :]
        points.append(ListedPoint(name, f"{KINDS[kind]},{k}", UNITS[units], 9, notes=notes))
    return points


def drafted(*entries):
    """Each zone's choices, by the names of the points."""
    points = listed(*entries)
    names = {point.object: point.name for point in points} | {OPEN: OPEN}

    def name(value):
        return names[value] if isinstance(value, str) else " + ".join(map(names.get, value))

    zones = tomllib.loads(draft_site(points, None))["zone"]
    return {zone["name"]: [zone.get(key) and name(zone[key]) for key in ROLES] for zone in zones}


VENDORS = [
    ["ZN-T", "CLGOCC-SP", "HTGOCC-SP"],
    ["ROOM TEMP", "DAY CLG STPT", "DAY HTG STPT"],
    ["Space Temperature", "Occupied Cool Setpoint", "Occupied Heat Setpoint"],
    ["zone_temp_1", "occ_clg_stpt_1", "occ_htg_stpt_1"],
    ["Raumtemperatur Istwert", "Kühlsollwert", "Heizsollwert"],
    ["B2.FCU14.RmTmp", "B2.FCU14.OccClgSp", "B2.FCU14.OccHtgSp"],
]
DECOYS = [
    "Zone Temp Trim",
    "Room Temp Sensor Offset",
    "Space Temperature High Alarm",
    "Room Temp Yesterday",
    "Raumtemperatur Korrektur",
    "DA-T",
    "Return Air Temperature",
    "Discharge Air Cooling Setpoint",
    "SAT Heating Setpoint",
    "Max Heating Setpoint",
    "Cooling Setpoint Low Limit",
    "EFFCLG-SP",
    "CLGUNOCC-SP",
    "NGT HTG STPT",
    "Boiler Heating Setpoint",
    "Cooling Tower Setpoint",
    "Cooling Flow Setpoint|cfm",
    "Cooling Demand Ceiling|%",
    "Heating Demand Limit|%",
    "Fan Speed|%",
    "Occupancy Override||bv",
]


@pytest.mark.parametrize("names", VENDORS)
def test_the_right_points_are_found_among_look_alikes(names):
    assert drafted(*DECOYS, *names) == {"device-9": [*names, OPEN, None]}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(DECOYS), min_size=1, unique=True))
def test_look_alikes_alone_are_never_chosen(decoys):
    for choices in drafted(*decoys).values():
        assert set(choices) <= {OPEN, None}


def test_rivals_are_left_open_and_shown():
    points = listed("Room Temp", "Zone Temp", "Zone Setpoint", "Airflow|cfm", "Cooling Load|%")
    text = draft_site(points, None)
    (zone,) = tomllib.loads(text)["zone"]
    assert [zone[key] for key in ("temperature", "cooling_setpoint", "effort")] == [OPEN] * 3
    assert all(f'"{point.object}"  # {point.name}' in text for point in points)
    assert zone["device"] == 9


def test_notes_name_what_the_name_does_not_and_can_veto_it():
    entries = ["P1|F|av|Zone temperature", "P2|F|av|Occupied cooling setpoint"]
    entries += ["HtgSp|F|av|Discharge air heating setpoint"]
    assert drafted(*entries) == {"device-9": ["P1", "P2", OPEN, OPEN, None]}


@pytest.mark.parametrize(
    ("pattern", "boxes"),
    [
        ("VAV-{}_{}", {"101": "vav-101", "102": "vav-102"}),
        ("{} {}", {"East": "east", "Lobby": "lobby"}),
        ("{1} {0}", {"1": "device-9-1", "2": "device-9-2"}),
    ],
)
def test_each_box_on_a_shared_controller_gets_a_zone(pattern, boxes):
    own = ["Zone Temp", "Cooling Setpoint", "Airflow|cfm", "Occupied||bv"]
    entries, expected = ["Outdoor Temp", "Heating Demand|%"], {}
    for box, name in boxes.items():
        room, cooling, flow, occupied = (pattern.format(box, e.partition("|")[0]) for e in own)
        entries += [room, cooling, f"{flow}|cfm", f"{occupied}||bv"]
        expected[name] = [room, cooling, None, flow, occupied]
    assert drafted(*entries) == expected


def test_a_box_never_borrows_anothers_setpoint():
    names = ["VAV1 Room Temp", "VAV1 Cool SP", "VAV2 Room Temp", "Cooling Setpoint"]
    found = drafted(*names)
    assert found["vav-1"][:2] == names[:2] and found["vav-2"][:2] == [names[2], OPEN]


def test_a_second_reading_of_a_box_is_no_box():
    points = ("Room Temp", "Cool SP", "Room Temp Trend", "Cool SP Trend")
    found = drafted(*(f"{box} {point}" for box in ("VAV1", "VAV1A") for point in points))
    assert {name: choices[:2] for name, choices in found.items()} == {
        "vav-1": ["VAV1 Room Temp", "VAV1 Cool SP"],
        "vav-1-a": ["VAV1A Room Temp", "VAV1A Cool SP"],
    }


@pytest.mark.parametrize(
    ("entries", "taken", "values"),
    [
        (["Occupancy Sensor||bv"], True, None),
        (["Occ Mode||mv|1=Unoccupied, 2=Occupied, 3=Standby"], True, [2]),
        (["Occ Mode||mv|1=Auto, 2=Off"], False, None),
        (["Unoccupied||bv"], False, None),
        (["Occupied||bv", "Occ Schedule||mv"], False, None),
    ],
)
def test_a_lone_occupancy_point_is_taken(entries, taken, values):
    (zone,) = tomllib.loads(draft_site(listed("Room Temp", *entries), None))["zone"]
    assert ("occupancy" in zone, zone.get("occupied_values")) == (taken, values)


NIAGARA = """\
Slot Path,Name,Type,Out,Object ID,Property ID,Index
slot:/Drivers/BacnetNetwork/VAV$2d1/points/Space$20Temp,Space$20Temp,Numeric Point,21.5 °C {ok},analogInput:2,Present Value,-1
slot:/Drivers/BacnetNetwork/VAV$2d1/points/Extras,Extras,Bacnet Point Folder,,,,
slot:/Drivers/BacnetNetwork/VAV$2d1/points/Slot8,Slot8,Numeric Point,- {null},analogValue:5,Priority Array,8
slot:/Drivers/BacnetNetwork/VAV$2d1/points/ClgSp,ClgSp,Numeric Writable,24.0 °C {ok} @ def,analogValue:5,Present Value,-1
slot:/Drivers/BacnetNetwork/VAV$2d2/points/Space$20Temp,Space$20Temp,Numeric Point,70.1 °F {stale},analogInput:2,Present Value,-1
"""  # noqa: E501


def test_a_niagara_export_keeps_its_devices_apart(tmp_path):
    (tmp_path / "list.csv").write_text(NIAGARA, "utf-8")
    points = read_points(tmp_path / "list.csv")
    assert [(p.controller, p.name, p.object, p.units) for p in points] == [
        ("VAV-1", "Space Temp", "analog-input,2", "degrees-celsius"),
        ("VAV-1", "ClgSp", "analog-value,5", "degrees-celsius"),
        ("VAV-2", "Space Temp", "analog-input,2", "degrees-fahrenheit"),
    ]
    zones = tomllib.loads(draft_site(points, None))["zone"]
    assert [(zone["name"], zone["cooling_setpoint"]) for zone in zones] == [
        ("VAV-1", "analog-value,5"),
        ("VAV-2", OPEN),
    ]


def test_a_niagara_export_of_several_devices_must_say_which(tmp_path):
    rows = [f"VAV{box} P{k},analogInput:{k}" for box in (1, 2) for k in (1, 2, 3)]
    (tmp_path / "list.csv").write_text("\n".join(["Name,Object ID", *rows]))
    with pytest.raises(ValueError, match="seems to cover several devices"):
        read_points(tmp_path / "list.csv")


def test_a_niagara_discovery_table_and_a_bad_object_in_one(tmp_path):
    path = tmp_path / "list.csv"
    for text in (
        "Object Name;Object ID;Value\nZN-T;Analog Input 3;21,5\n",
        "Station Name,Description,BACnet Object Id\nJace,ZN-T,analogInput:3\n",
        "Object Name,Type,Object Type,Inst Number\nZN-T,Descriptor,Analog Input,3\n",
    ):
        path.write_text(text)
        assert [(p.name, p.object) for p in read_points(path)] == [("ZN-T", "analog-input,3")]
    path.write_text("Name,Type,Object ID,Index\nZN-T,Numeric Point,kettle:3,-1\n")
    with pytest.raises(ValueError, match="line 2: 'kettle' is not a BACnet object type"):
        read_points(path)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("temperature", {"value": 1.5}, "1.5 °C, which is unlike a room"),
        ("temperature", {"units": "delta-degrees-kelvin"}, "a difference"),
        ("cooling_setpoint", {"value": 12.8}, "unlike a room's cooling setpoint"),
        ("cooling_setpoint", {"units": "percent"}, "no temperature"),
        ("heating_setpoint", {"value": 35.0}, "unlike a room's heating setpoint"),
        ("effort", {"units": "degrees-celsius"}, "no demand, flow or power"),
        ("effort", {"units": "kilowatt-hours"}, "no demand, flow or power"),
        ("heartbeat", {"units": "degrees-celsius"}, "no switch"),
        ("heartbeat", {"value": 21.5}, "in other use"),
    ],
)
async def test_a_check_catches_a_point_that_does_not_fit(room, key, change, message):
    plant = room.build("heating_setpoint", "heartbeat", "occupancy", "enable", "outdoor")
    assert not (await survey(plant))[0].problems
    vars(room.points[key]).update(change)
    (zone,) = await survey(plant)
    assert [found.key for found in zone.findings if found.misfit] == [key]
    assert message in zone.problems[0]
