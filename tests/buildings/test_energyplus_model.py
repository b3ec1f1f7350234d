"""Reading and editing IDF files, which needs no EnergyPlus."""

from datetime import date
from pathlib import Path

import networkx as nx
import pytest

from plant_adapters.buildings.energyplus.idf import Idf, Period
from plant_adapters.buildings.energyplus.zones import conditioned_zones, neighbours

MODEL = """! Bürogebäude; a comment, with separators
SimulationControl, Yes, Yes, No, Yes, No;
RunPeriod, Annual, 1, 1, , 12, 31, , Sunday, No, No, No, Yes, Yes;
Output:SQLite, Simple;
Zone, Büro;  zone, Hall;  ZONE, Plenum;  Zone, Annex;  Zone, Upstairs;  Zone, Store;
Space, Hall space, Hall;
ZoneList, Most, BüRO, hall, Upstairs, Annex;
ZoneControl:Thermostat, Many, MOST, Type,
  ThermostatSetpoint:DualSetpoint, Dual,  !- Control 1
  ThermostatSetpoint:SingleHeating, Winter;
ZoneControl:Thermostat, One, Store, Type, ThermostatSetpoint:SingleHeating, Winter;
ThermostatSetpoint:DualSetpoint, Dual, Heat, Cool;
ThermostatSetpoint:SingleHeating, Winter, Frost;
BuildingSurface:Detailed, A, Wall, C, Büro, , Space, Hall space;
BuildingSurface:Detailed, B, Ceiling, C, Hall, , Surface, b2;
Floor:Detailed, B2, C, Plenum, , Surface, B;
Floor:Detailed, D, C, Upstairs, , Zone, Plenum;
Wall:Detailed, E, C, Annex, , Surface, E;
Wall:Interzone, F, C, Store, , Annex;
"""


def idf(tmp_path, text=MODEL, encoding="utf-8"):
    (tmp_path / "model.idf").write_bytes(text.encode(encoding))
    return Idf(tmp_path / "model.idf")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("cp1252", "\r\n")])
def test_conditioned_zones_keep_the_order_and_spelling_of_the_model(tmp_path, encoding, newline):
    zones = conditioned_zones(idf(tmp_path, MODEL.replace("\n", newline), encoding))
    assert [zone.name for zone in zones] == ["Büro", "Hall", "Annex", "Upstairs", "Store"]
    assert zones[0].setpoint_schedules == {4: ("COOL", "HEAT"), 1: ("", "FROST")}


def test_the_graph_follows_surfaces_then_plenums_and_is_connected(tmp_path):
    model = idf(tmp_path)
    by_surface, by_plenum, by_order = [(0, 1), (2, 4)], [(1, 3)], [(1, 2)]
    assert neighbours(model, conditioned_zones(model)) == sorted(by_surface + by_plenum + by_order)


def test_a_model_that_runs_only_design_days_is_set_to_run_the_period(tmp_path):
    text = idf(tmp_path).for_run(Period(date(2001, 6, 1), date(2001, 7, 31), 6), 4)
    edited = idf(tmp_path, text)
    assert [f[1:] for f in edited.objects("SimulationControl", "RunPeriod", "Timestep")] == [
        ["Yes", "Yes", "No", "No", "Yes"],
        ["Learning", "6", "1", "", "7", "31", "", "sunday", "No", "No", "No", "Yes", "Yes"],
        ["4"],
    ]
    assert not list(edited.objects("Output:SQLite"))


def test_periods_share_one_calendar():
    summer = Period(date(2025, 6, 1), date(2025, 7, 31), date(2025, 6, 1).weekday())
    august = summer.other(date(2025, 8, 1), date(2025, 8, 31))
    assert (summer.days, august.days, august.weekday) == (61, 31, august.first.weekday())
    assert august.extended(4).weekday == date(2025, 7, 28).weekday()
    assert Period(date(2001, 12, 30), date(2001, 1, 2), 0).days == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Building, Empty;", "has no Zone objects"),
        (MODEL.replace("Dual, Heat", "Other, Heat"), "'Many' names the missing .* 'Dual'"),
    ],
    ids=["no zones", "missing setpoint"],
)
def test_a_broken_model_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        conditioned_zones(idf(tmp_path, text))


def test_the_storeys_of_the_medium_office_are_joined_across_their_plenums():
    dataset = pytest.importorskip("pyenergyplus.dataset", reason="needs the energyplus extra")
    model = Idf(Path(dataset.ref_models["medium_office"]))
    graph = nx.Graph(neighbours(model, conditioned_zones(model)))
    assert nx.is_connected(graph)
    assert (len(graph), graph.number_of_edges()) == (15, 3 * 8 + 2)
