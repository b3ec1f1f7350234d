"""Scenario files: what they may say, and the one message for each way of getting them wrong."""

import json
import pickle
import re
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marl
from marl.scenario.loader import BUILTIN
from marl.wiring import build_job

BUILDING = (BUILTIN / "four-zone-zodpo.toml").read_text()
CHAIN = (BUILTIN / "unstable-chain.toml").read_text() + 'method = "zodpo"\n'


def job(source="four-zone-zodpo", **keys):
    overrides = {key.replace("__", "."): value for key, value in keys.items()}
    return build_job(marl.load(source, overrides), 0)


def mixing(team):
    matrix = np.diag(team.self_weight)
    for agent in range(len(matrix)):
        matrix[agent, team.link_peer[team.links(agent)]] = team.link_weight[team.links(agent)]
    return matrix


@pytest.mark.parametrize("name", marl.builtin_names())
def test_every_built_in_loads_and_survives_being_resolved_or_pickled(name):
    scenario = marl.load(name)
    resolved = json.loads(json.dumps(scenario.resolved(), allow_nan=False))
    assert marl.load(resolved).resolved() == resolved
    assert pickle.loads(pickle.dumps(scenario)).resolved() == resolved


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (BUILDING, "noise =", "nosie =", "plant.nosie: unknown key; did you mean 'noise'?"),
        (BUILDING, "dt_s", "dt", "plant.dt: unknown key; did you mean 'dt_s'?"),
        (BUILDING, "radius", "radios", "learner.radios: unknown key; did you mean 'radius'?"),
        (BUILDING, "[learner]", "[lerner]", "lerner: unknown table or key; did you mean 'learner'"),
        (
            BUILDING,
            "[plant]",
            "loss=1\n[plant]",
            "loss: unknown table or key; did you mean 'faults",
        ),
        (BUILDING, "[plant]", "dt_s=1\n[plant]", "dt_s: unknown table or key; did you mean 'plant"),
        (BUILDING, "noise =", "a" + ".a" * 64 + " =", "its lists or tables are nested too deeply"),
        (BUILDING, '"building"', '"bulding"', "plant.kind: unknown kind 'bulding'; did you mean"),
        (BUILDING, '"zodpo"', '"zodp"', "learner.method: unknown method 'zodp'; did you mean"),
        (BUILDING, "[plant]", "version = 2\n[plant]", "version: format 2 is newer"),
        (BUILDING, "noise = 2.5", "noise = nan", "plant.noise: should be a finite number"),
        (BUILDING, "noise = 2.5", "noise = true", "plant.noise: must be a number, not true"),
        (BUILDING, "noise = 2.5", "noise = 2,5", "not valid TOML: "),
        (BUILDING, "dt_s = 60", "dt_s = -1", "plant.dt_s: should be greater than 0, not -1"),
        (BUILDING, "dt_s = 60", "dt_s = 600", "plant.dt_s: 600 s is too long"),
        (BUILDING, "[1, 2, 3, 4]", "[1, 2]", "plant.heat_gain_kw: needs one number, or one per"),
        (BUILDING, "[1, 2, 3, 4]", "[1, 2, 3, nan]", "plant.heat_gain_kw: holds NaN"),
        (BUILDING, "= 200", "= 0", "plant.capacity_kj_per_k: must be above 0"),
        (BUILDING, "[2, 3]]", "[2, 4]]", "plant.walls[3]: there is no zone 4"),
        (BUILDING, "[2, 3]]", "[1, 0]]", "plant.walls[3]: zones 1 and 0 already share a wall"),
        (BUILDING, "[2, 3]]", "[2]]", "plant.walls[3]: [2] is too short"),
        (BUILDING, ", [1, 3], [2, 3]", "", "network: agents talk where their zones touch, but"),
        (BUILDING, "zones = 4", "grid = [2, 2]", "plant.grid: give either grid, or zones and"),
        (BUILDING, "zones = 4", "grid = [9999, 9999]", "plant.grid: makes 99,980,001 zones"),
        (BUILDING, "zones = 4", 'zones = 4\nnames = ["a", "b", "a", "c"]', "plant: 2 agents have"),
        (BUILDING, "[learner]", "[faults]\nloss = 30\n[learner]", "faults.loss: should be less"),
        (BUILDING, "[learner]", "[[faults.crash]]\nagent = 9\n[learner]", "faults.crash"),
        (BUILDING, "[learner]", '[policy]\nfeedforward = ["outdoor"]\n[learner]', "policy.feedf"),
        (BUILDING, "[learner]", "[[agent]]\n[learner]", "agent: a plant of kind 'building' takes"),
        (CHAIN, "controls = [1]", "controls = [0]", "agent[1].controls: input 0 has two owners"),
        (CHAIN, "observes = [1]", "observes = [3]", "agent[1].observes: there is no state 3"),
        (CHAIN, "observes = [1]", "observe = [1]", "agent[1].observe: unknown key; did you mean"),
        (CHAIN, "observes = [1]", "", "agent[1].observes: is missing"),
        (CHAIN, "observes = [1]", "observes = [1, 2]", "agent[1].Q: must be 2×2"),
        (CHAIN, "R = [[1.0]]", "R = [[-1.0]]", "agent[0].R: is not positive semidefinite"),
        (CHAIN, "[[-0.3]]", "[[-0.3, 1]]", "agent[0].gain: must be 1×1"),
        (CHAIN, "[[-0.3]]", "[[0.3]]", "agent.gain: the initial policy does not stabilise"),
        (CHAIN, "[1.01, 0.01, 0.0]", "[1.01, 0.01]", "plant.A: its rows differ in length"),
        (CHAIN, "[1.01, 0.01, 0.0]", "[inf, 0.01, 0]", "plant.A: holds infinity"),
        (CHAIN, "[1.01, 0.01, 0.0]", '["a", 0.01, 0]', "plant.A: must hold real numbers"),
        (CHAIN, "B = [[1.0, 0.0, 0.0], ", "B = [", "plant.B: needs one row per state (3)"),
        (CHAIN, '"lti"', '"lti"\ncontinuous = true', "plant.dt_s: a continuous model needs"),
        (CHAIN, "[[0, 1], [1, 2]]", "[[0, 1]]", "network.edges: the graph is"),
        (CHAIN, "[1, 2]]", '[1, "a3"]]', "network.edges: there is no agent 'a3'"),
        (CHAIN, "[network]", '[network]\nshape = "ring"', "network: give only one of edges and"),
        (CHAIN, "[network]", '[network]\nweights = "best"', "network.weights: unknown weights"),
        (CHAIN, "[network]", "[network]\nweights = [[1]]", "network.weights: must be 3×3"),
    ],
    ids=lambda value: "" if "[plant]\nkind" in value else value[:24],
)
def test_bad_input_names_file_key_and_cause(tmp_path, text, old, new, message):
    assert old in text
    path = tmp_path / "mine.toml"
    path.write_text(text.replace(old, new))
    with pytest.raises(marl.InputError, match=f"^{re.escape(f'{path}: {message}')}[^\n]*$"):
        job(path)


_VALUES = st.recursive(
    st.sampled_from([0, 1, -1, 3, 10**30, 0.5, 1e308, 1e-320, float("nan"), True, "", "x", "a.b"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("step"), inner),
    max_leaves=6,
)


def _keys(name):
    scenario = marl.load(name)
    tables = {key: getattr(scenario, key) for key in ("plant", "network", "policy", "run")}
    keys = [f"{table}.{key}" for table, t in tables.items() for key in type(t).model_fields]
    if hasattr(scenario.plant, "agent"):
        keys += [f"agent.1.{key}" for key in type(scenario.plant.agent[0]).model_fields]
    return [(name, key) for key in [*keys, *tables, "agent", "version", "learner"]]


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.sampled_from(_keys("four-zone-zodpo") + _keys("unstable-chain")), _VALUES)
def test_any_value_under_any_key_is_either_taken_or_refused_in_one_line(place, value):
    name, key = place
    try:
        found = build_job(marl.load(name, {"learner.method": "zodpo", key: value}), 0)
    except marl.InputError as error:
        assert re.fullmatch(f"{name}: [^\n]+", str(error))
    else:
        model = found.plant.model
        assert np.isfinite(
            [
                model.A.sum(),
                *model.offset,
                model.noise_factor.max() if model.noise_factor.nnz else 0,
            ]
        ).all()


def test_a_file_as_windows_and_people_write_it_reads_the_same(tmp_path):
    typed = BUILDING.replace("[plant]", "[Plant]").replace('kind = "building"', 'Kind = "Building"')
    typed = typed.replace("dt_s", "DT-S").replace('"zodpo"', '"ZODPO"').replace("radius", "Radius")
    path = tmp_path / "typed.toml"
    path.write_bytes(typed.replace("\n", "\r\n").encode("utf-8-sig"))
    assert marl.load(path).resolved() == marl.load("four-zone-zodpo").resolved()
    assert marl.load(path, {"plant.dt_s": 30}).plant.dt_s == 30


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * (2**24 + 1), "larger than the limit of 16 MB"),
        (b"\0\xff\xfe\0", "line 1 is not UTF-8"),
        (b"", "plant: is missing"),
    ],
    ids=["deep", "large", "binary", "empty"],
)
def test_files_that_are_no_scenario(tmp_path, content, cause):
    (tmp_path / "odd.toml").write_bytes(content)
    with pytest.raises(marl.InputError, match=cause):
        marl.load(tmp_path / "odd.toml")


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(marl.InputError, match="did you mean 'twenty-zone'"):
        marl.load("twenty-zones")


def test_overrides_leave_the_scenario_they_start_from_alone():
    chain = marl.load("unstable-chain")
    changed = marl.load(chain, {"agent.1.gain": [[-0.5]], "faults.loss": 0.3})
    assert (changed.plant.agent[1].gain, changed.faults.loss) == ([[-0.5]], 0.3)
    assert marl.load(chain).resolved() == chain.resolved()


def test_switching_method_drops_the_other_methods_keys_but_not_typos(tmp_path):
    assert marl.load("four-zone", {"learner.method": "zodpo"}).settings.radius == 0.5
    assert marl.load("four-zone-zodpo", {"learner.method": "zodpo"}).settings.reset_each_episode
    assert marl.load("four-zone-zodpo", {"learner.method": "local-q"}).method == "local-q"
    (tmp_path / "typo.toml").write_text(BUILDING.replace("cost_cap", "cost_cup"))
    with pytest.raises(marl.InputError, match="cost_cup: unknown key"):
        job(tmp_path / "typo.toml", learner__method="local-q")


def test_every_way_to_give_a_graph_agrees(tmp_path):
    (tmp_path / "edges.csv").write_text("from,to\nzone-0,zone-1\nzone-1,zone-2\nzone-2,zone-3\n")
    expected = np.array([[2, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 2]]) / 3
    np.save(tmp_path / "w.npy", expected)
    for network in (
        {"shape": "Line"},
        {"edges": [[0, 1], ["zone-1", "zone-2"], [3, 2]]},
        {"file": str(tmp_path / "edges.csv")},
        {"graph": nx.path_graph(4)},
        {"weights": expected.tolist()},
        {"shape": "complete", "weights": str(tmp_path / "w.npy")},
    ):
        assert mixing(job(network=network).team) == pytest.approx(expected)
    fastest = mixing(job(network={"shape": "line", "weights": "fastest"}).team)
    assert np.linalg.eigvalsh(fastest)[-2] < np.linalg.eigvalsh(expected)[-2]


def test_a_users_weights_keep_their_direction_and_must_mix():
    one_way = (np.eye(4) + np.roll(np.eye(4), 1, axis=1)) / 2
    assert mixing(job(network__weights=one_way).team) == pytest.approx(one_way)
    swinging = (np.roll(np.eye(4), 1, axis=1) + np.roll(np.eye(4), -1, axis=1)) / 2
    with pytest.raises(marl.InputError, match=r"network.weights: W does not mix"):
        job(network__weights=swinging)


def test_learn_bias_overrules_the_plant():
    assert not any(zone.learns_bias for zone in job(policy__learn_bias=False).team.zones)
    chain = job("unstable-chain", policy__learn_bias=True, learner__method="zodpo")
    assert all(zone.learns_bias for zone in chain.team.zones)


def test_reading_a_scenario_loads_nothing_heavy():
    code = (
        "import sys, marl, marl.wiring; marl.load('four-zone-zodpo'); marl.load('unstable-chain');"
        "print(*{'scipy', 'networkx', 'numba', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
