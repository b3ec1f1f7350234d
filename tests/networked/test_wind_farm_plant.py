"""The Park model against hand calculations, and the scenario keys of a wind farm."""

import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from marl.errors import InputError
from marl.scenario import load
from marl.wiring import build_plant
from plant_adapters.examples.wind_farm import WindFarm, grid_layout

ALONE_MW = 0.5 * 1.225 * math.pi * 40**2 * 16 / 27 * 8**3 / 1e6


def farm(**keys):
    return build_plant(load({"plant": {"kind": "wind-farm", **keys}}))


def test_the_built_in_farm_stands_upwind_first_and_starts_at_the_reference_share():
    plant = build_plant(load("wind-farm"))
    power = plant.power_mw(np.full(80, 1 / 3)).reshape(8, 10)
    assert power[:, 0] == pytest.approx(ALONE_MW)
    assert (np.diff(power) < 0).all()
    assert power.sum() / plant.best_power_mw == pytest.approx(0.7464, abs=5e-5)
    assert len(plant.edges) == 8 * 9 + 7 * 10


@pytest.mark.parametrize("aside_m", [0, 22.4, 30, 62.4, 95, 103])
def test_a_wake_slows_the_part_of_the_rotor_that_it_covers(aside_m):
    y, z = np.meshgrid(*[np.linspace(-40, 40, 801)] * 2)
    covered = (np.hypot(y + aside_m, z) < 62.4)[np.hypot(y, z) < 40].mean()
    speed = 1 - 2 * 0.2 * (40 / 62.4) ** 2 * covered
    power = WindFarm(np.array([[0, 0], [560, aside_m]])).power_mw(np.array([0.2, 1 / 3]))
    assert power[1] == pytest.approx(ALONE_MW * speed**3, rel=1e-3)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 1000), st.floats(-360, 360))
def test_turning_the_farm_with_the_wind_changes_nothing(seed, degrees):
    random = np.random.default_rng(seed)
    places = grid_layout(4, 6, 400, 250) + random.uniform(-60, 60, (24, 2))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turned = WindFarm(places @ [[cos, -sin], [sin, cos]], wind_from_deg=270 + degrees)
    induction = random.uniform(0, 0.5, 24)
    assert turned.power_mw(induction) == pytest.approx(WindFarm(places).power_mw(induction))
    graph = nx.Graph(turned.edges)
    assert len(graph) == 24 and nx.is_connected(graph) and graph.size() < 2 * 24


def test_distant_clusters_are_joined():
    cluster = grid_layout(5, 5, 300, 300)
    assert nx.is_connected(nx.Graph(WindFarm(np.vstack([cluster, cluster + 50_000])).edges))


def test_the_best_power_matches_a_search_without_gradients():
    plant = farm(rows=2, turbines_per_row=3, spacing_m=250, row_spacing_m=90, wind_from_deg=262)
    found = minimize(
        lambda a: -plant.power_mw(a).sum(), np.full(6, 0.3), method="Powell", bounds=[(0, 0.5)] * 6
    )
    assert plant.best_power_mw == pytest.approx(-found.fun, rel=1e-4)


def test_noise_has_its_stated_size_and_goes_on_after_a_restore():
    plant, greedy = farm(noise=0.1), np.full((80, 1), 1 / 3)
    plant.start(3)
    costs = np.array([plant.step(greedy).cost for _ in range(50)])
    assert (costs - plant.costs(greedy[:, 0])).std() == pytest.approx(0.1 * ALONE_MW, rel=0.05)
    other = farm(noise=0.1)
    other.start(3)
    other.restore(plant.save())
    assert (other.step(greedy).cost == plant.step(greedy).cost).all()


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y\nA,0,0\nB,560.5,30\n",
        "\ufeffSite plan\r\n\r\nTurbine;Northing (m);Easting (m)\r\nA;0;0\r\n;;\r\nB;30;560,5\r\n",
    ],
)
def test_a_layout_file_gives_places_and_names(tmp_path, text):
    (tmp_path / "layout.csv").write_bytes(text.encode())
    plant, listed = farm(layout=str(tmp_path / "layout.csv")), farm(layout=[[0, 0], [560.5, 30]])
    assert [zone.name for zone in plant.zones] == ["A", "B"]
    assert plant.best_power_mw == listed.best_power_mw


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layout": [[55.5, 7.8], [55.6, 7.8]]}, "plant.layout: .*positions are in metres"),
        ({"layout": [1, 2, 3]}, "plant.layout: needs an"),
        ({"layout": "nowhere.csv"}, "plant.layout: .*nowhere.csv"),
        ({"layout": [[0, 0]], "rows": 3}, "plant.rows: describes a grid"),
        ({"rows": 10**6}, "plant.rows: .*the limit is 2,000"),
    ],
)
def test_bad_farms_are_refused_by_key(keys, message):
    with pytest.raises(InputError, match=message):
        farm(**keys)
