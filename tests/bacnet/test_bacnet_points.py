"""Point lists as engineers bring them, and the site file drafted from one."""

import tomllib

import pytest

from marl.errors import InputError
from marl.scenario import load
from marl.wiring import build_plant
from plant_adapters.bacnet.commissioning.draft import draft_site
from plant_adapters.bacnet.commissioning.pointlists import ListedPoint, read_points

REGISTRY = """\
Reference Point Name,Volttron Point Name,Units,BACnet Object Type,Property,Writable,Index,Notes
Night cooling,UnoccupiedCoolingSetPoint,degreesFahrenheit,analogValue,presentValue,TRUE,4,
Day cooling slots,CoolingSlots,,analogValue,priorityArray,FALSE,5,
Day cooling,OccupiedCoolingSetPoint,degreesFahrenheit,analogValue,presentValue,FALSE,5,
Day heating,OccupiedHeatingSetPoint,degreesFahrenheit,analogValue,presentValue,TRUE,6,
Supply,SupplyTemperature,degreesFahrenheit,analogInput,presentValue,FALSE,1,
Room,ZoneTemperature,degreesFahrenheit,analogValue,presentValue,TRUE,3000100,
Heat PI,HeatingDemand,percent,analogOutput,presentValue,TRUE,1,
Cool PI,CoolingDemand,percent,analogOutput,presentValue,TRUE,2,
Volts,Volts,UNKNOWN UNIT ENUM VALUE: 300,analogInput,presentValue,FALSE,2,
State,Occupancy,State,multiStateInput,presentValue,FALSE,3,"1=In, 2=Out"
"""
EDE = """\
PROJECT_NAME;Südflügel
# mandatory;mandatory;mandatory;mandatory;mandatory;optional
# keyname;{device};object-name;object-type;object-instance;unit-code
A;7;Raumtemperatur;0;1;°C
B;7;Sollwert Kühlen;2;1200;62
;;;;;
# keyname;{device};object-name;object-type;object-instance;unit-code
C;7;Vendor;300;3;---
D;8;Raumtemperatur;0;1;95
"""
IN_EDE = [
    ListedPoint("Raumtemperatur", "analog-input,1", "degrees-celsius", 7),
    ListedPoint("Sollwert Kühlen", "analog-value,1200", "degrees-celsius", 7),
    ListedPoint("Vendor", "300,3", None, 7),
    ListedPoint("Raumtemperatur", "analog-input,1", None, 8),
]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return read_points(tmp_path / "list.csv")

    return read


@pytest.mark.parametrize("name", ["Point Name", "Reference Point Name", "Name"])
def test_any_one_column_of_names_is_enough(read, name):
    (point,) = read(f"{name},BACnet Object Type,Index\nZone Temp,analogInput,4\n")
    assert (point.name, point.object) == ("Zone Temp", "analog-input,4")


def test_a_registry_gives_each_object_once(read):
    found = {point.name: (point.object, point.units) for point in read(REGISTRY)}
    assert len(found) == 9 and "CoolingSlots" not in found
    assert found["ZoneTemperature"] == ("analog-value,3000100", "degrees-fahrenheit")
    assert found["Volts"] == ("analog-input,2", None)
    assert found["Occupancy"] == ("multi-state-input,3", None)


@pytest.mark.parametrize(
    "device", ["device obj.-instance", "device-obj-instance", "Device-Object-Instance"]
)
def test_ede_under_each_spelling_of_its_device_column(read, device):
    assert read(EDE.format(device=device)) == IN_EDE


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        (";", ",", "utf-8-sig"),
        (";", "\t", "utf-16"),
        ("\n", "\r\n", "cp1252"),
        (";1200;62", ";1.200;62,0", "utf-8"),
        (";2;1200", ";AV;1200.0", "utf-8"),
        ("C;7;", "First floor\nC;7;", "utf-8"),
    ],
)
def test_ede_as_spreadsheets_save_it(read, old, new, encoding):
    assert read(EDE.format(device="device-obj-instance").replace(old, new), encoding) == IN_EDE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (";2;1200", ";kettle;1200", "line 5: 'kettle' is not a BACnet object type"),
        (";1200", ";12,5", "line 5: object-instance should be a whole number"),
        (";1200", ";4194304", "line 5: object-instance should be a whole number"),
        (";1200", ";", "line 5: object-instance should be a number"),
        ("object-type", "sort", "no header row with the columns: 'object-type'"),
    ],
)
def test_a_bad_list_is_refused_by_line(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(EDE.format(device="device").replace(old, new))


def test_a_draft_chooses_the_points_and_starts_in_shadow_mode(read, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text(draft_site(read(REGISTRY), "127.0.0.1:0"))
    with pytest.raises(InputError, match=r"zone\[0\].address: 'FILL IN'"):
        load(site)
    site.write_text(site.read_text().replace('= "FILL IN"', '= "127.0.0.1"'))
    plant = build_plant(load(site))
    (setup,) = plant.setups
    assert not plant.safety.write and setup.occupancy is None
    assert [point.object for point in (*setup.sensors, *setup.controls)] == [
        "analog-value,3000100",
        "analog-output,2",
        "analog-output,1",
        "analog-value,5",
        "analog-value,6",
    ]


def test_a_points_name_stays_a_comment():
    name = 'Room temp"\nwrite = true\r\x1b[2J\u2028'
    text = draft_site([ListedPoint(name, "analog-input,1", "degrees-celsius")], None)
    assert "write" not in tomllib.loads(text)["zone"][0] and "\x1b" not in text
