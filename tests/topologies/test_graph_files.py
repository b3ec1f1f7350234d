import networkx as nx
import pytest

from topologies import from_networkx, read_graph

NAMES = ["hall", "Küche 1", "east", "west"]
EXPECTED = {(0, 1), (1, 2), (1, 3)}


def edges(path, names=NAMES):
    return {tuple(sorted(edge)) for edge in read_graph(path, names).edges}


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n1 3\n",
        "1\t2\n2\t3\n2\t4",
        "0 1 {}\n1 2 {'weight': 2, 'colour': 'red'}\n1 3 {'weight': 2, 'colour': 'red'}\n",
        "# walls\n0,1,0.5 \n\n1,2,0.5\n2,1,0.5\n3,1,0.5\n3,3,1\n",
        "0 1 # the door, mostly shut\n1 2\n1  3\n",
        "\ufeffFloor walls;;\r\n;;\r\nA;B;Area\r\n0;1;2,5\r\n1;2;3,5\r\nA;B;Area\r\n1;3;1\r\n",
        ",0,,1,4.5\n,1,,2,3\n,1,,3,1\n,Total,,,8.5\n",
        "Id,Source,Target\n7,0,1\n8,1,2\n9,1,3\n",
        "sep=;\n0.0;1.0\n1.0;2.0\n1.0;3.0\n",
        "room, next room\nHALL, küche 1\nKu\u0308che 1, East\nKüche 1, west\n",
        '"hall" "Küche 1"\n"Küche 1" east\n"Küche 1" west\n',
        "East wing walls\nhall,Küche 1\neast,Küche 1\nwest,Küche 1\n",
        '"","V1","V2"\n"1",2,1\n"2",2,3\n"3",4,2\n',
        '"V1" "V2"\n"1" 2 1\n"2" 2 3\n"3" 4 2\n',
        '"to" "from"\n"1" "east" "Küche 1"\n"2" "Küche 1" "west"\n"3" "hall" "Küche 1"\n',
        ",0,1\n0,1,0\n1,1,2\n2,3,1\n",
        "Walls\n,area,from,to\n0,9,1,0\n4,9,1,2\n7,9,3,1\n",
        "weight,a,b\n3,0,1\n2,1,2\n1,1,3\n",
        "Floor walls\n1 2 1\n2 3 1\n2 4 1\n",
    ],
)
def test_an_edge_list_reads_the_same_however_it_was_saved(tmp_path, text):
    path = tmp_path / "walls.txt"
    path.write_bytes(text.encode())
    assert edges(path) == EXPECTED


@pytest.mark.parametrize("labels", [range(4), NAMES, ["n0", "n1", "n2", "n3"]])
def test_graphml_nodes_go_by_number_or_name(tmp_path, labels):
    graph = nx.DiGraph((labels[b], labels[a]) for a, b in sorted(EXPECTED, reverse=True))
    nx.write_graphml(graph, tmp_path / "plan.GraphML")
    assert edges(tmp_path / "plan.GraphML") == EXPECTED


def test_a_label_typed_in_an_editor_outranks_its_made_up_id(tmp_path):
    graph = nx.Graph((f"n{3 - a}", f"n{3 - b}") for a, b in EXPECTED)
    nx.set_node_attributes(graph, {f"n{3 - k}": name for k, name in enumerate(NAMES)}, "label")
    nx.write_graphml(graph, tmp_path / "plan.graphml")
    assert edges(tmp_path / "plan.graphml") == EXPECTED


def labelled(tmp_path, labels, ids=("n0", "n1", "n2", "n3"), attribute="label"):
    graph = nx.Graph((ids[a], ids[b]) for a, b in EXPECTED)
    nx.set_node_attributes(graph, dict(zip(ids, labels, strict=False)), attribute)
    nx.write_graphml(graph, tmp_path / "plan.graphml")
    return tmp_path / "plan.graphml"


@pytest.mark.parametrize("attribute", ["label", "Name"])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["hall", "Küche 1", "west", "eats"], "'eats' is not an agent's name.*'east'"),
        (["A", "B", "C", "D"], "is not an agent's name"),
        (["hall", "east", "east", "west"], "2 nodes have the label 'east'"),
        (["west", "Küche 1", "east"], "is not an agent's name.*'hall'"),
    ],
)
def test_labels_that_do_not_match_are_never_read_by_position(tmp_path, labels, cause, attribute):
    path = labelled(tmp_path, labels, attribute=attribute)
    with pytest.raises(ValueError, match=cause):
        read_graph(path, NAMES)
    with pytest.raises(ValueError, match=cause):
        from_networkx(nx.convert_node_labels_to_integers(nx.read_graphml(path)), NAMES)


def test_labels_may_be_numbers_or_ids_or_mere_descriptions(tmp_path):
    assert edges(labelled(tmp_path, "2134")) == {(0, 1), (0, 2), (0, 3)}
    assert edges(labelled(tmp_path, ["n0", "n1", "n2", "n3"])) == EXPECTED
    assert edges(labelled(tmp_path, ["office"] * 4, ids=NAMES)) == EXPECTED


def test_arrows_that_could_be_one_way_links_are_refused(tmp_path):
    nx.write_graphml(nx.cycle_graph(4, nx.DiGraph), tmp_path / "ring.graphml")
    with pytest.raises(ValueError, match=r"ring.graphml: the graph is directed"):
        read_graph(tmp_path / "ring.graphml", NAMES)


def test_one_agent_needs_no_edges(tmp_path):
    (tmp_path / "none.csv").write_text("source,target\n")
    assert list(read_graph(tmp_path / "none.csv", ["alone"])) == [0]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "", "found no edges"),
        ("a.csv", "0,1\n2\n", "line 2: an edge needs two nodes"),
        ("a.csv", "0,1\n1,2\n1,7\n", "node 7 is not an index from 0 to 3"),
        ("a.csv", "hal,east\neast,west\n", "'hal' is not an agent's name"),
        ("a.csv", "O,1\n1,2\n2,3\n3,0\n", "'O' is not an agent's name"),
        ("a.csv", "0,1\n1,2\n", "no path joins west to hall"),
        ("a.csv", "0,1,0,0\n1,0,1,1\n0,1,0,0\n0,1,0,0\n", "disconnected"),
        ("a.graphml", "<graphml><graph>", "not usable as GraphML"),
        ("a.csv", "ID,a,b\n1,2,1\n2,2,3\n3,4,2\n", "line 1: 'ID' may number the rows"),
        ("a.graphml", "<svg/>", "not usable as GraphML"),
        ("missing.csv", None, "cannot be read"),
        ("missing.graphml", None, "cannot be read"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, text, cause):
    if text is not None:
        (tmp_path / name).write_bytes(text.encode())
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_graph(tmp_path / name, NAMES)
