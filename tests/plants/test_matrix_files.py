"""Matrices as NumPy, SciPy, MATLAB and spreadsheets save them."""

import numpy as np
import pytest
from scipy import io, sparse

import marl
from marl.wiring import build_plant
from plant_adapters.files import matrices
from plant_adapters.files.matrices import read_matrix

A = np.array([[0.5, -0.25], [0.0, 0.75]])
ARRAYS = {"A": A, "B": np.array([[0.0], [1.0]]), "noise_cov": 2.0, "offset": np.array([1.0, 2.0])}
AGENT = {"observes": [0, 1], "controls": [0], "Q": 1, "R": 1}


def model(**keys):
    return build_plant(marl.load({"plant": {"kind": "lti", **keys}, "agent": [AGENT]})).model


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("file", ["m.npz", "m.mat", "lower.MAT"])
def test_one_file_gives_every_array(file):
    np.savez("m.npz", **ARRAYS)
    io.savemat("m.mat", ARRAYS | {"A": sparse.csc_array(A), "note": "text"}, do_compression=True)
    io.savemat("lower.MAT", {k.lower(): v for k, v in ARRAYS.items()}, appendmat=False)
    found = model(file=file, x0=[3, 4])
    assert (found.A.toarray() == A).all()
    assert (found.offset.tolist(), found.x0.tolist()) == ([1, 2], [3, 4])
    assert (found.noise_factor**2).toarray() == pytest.approx(2 * np.eye(2))


@pytest.mark.parametrize("keys", [{"file": "m.mat"}, {"A": "m.mat:A", "B": "m.mat"}])
def test_a_files_descriptor_matrix_is_never_left_behind_unasked(keys):
    io.savemat("m.mat", ARRAYS | {"E": np.diag([2.0, 4.0])})
    with pytest.raises(marl.InputError, match=r'plant.E: m.mat holds E .* E = "m.mat:E"'):
        model(**keys)
    assert model(**keys, E="m.mat:E").A.toarray().tolist() == [[0.25, -0.125], [0, 0.1875]]
    assert (model(**keys, E=1).A.toarray() == A).all()


@pytest.mark.parametrize("reference", ["m.npz", "m.npz:Ad", "sparse.npz", "plain.npy"])
def test_a_key_may_name_its_own_file(reference):
    np.savez("m.npz", A=A, Ad=A)
    sparse.save_npz("sparse.npz", sparse.csr_array(A))
    np.save("plain.npy", A)
    assert (model(A=reference, B=[0, 1]).A.toarray() == A).all()


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-0.25\n0,0.75\n",
        "\ufeff0,5;-0,25\r\n\r\n0;0,75\r\n",
        "5e-1 -2.5e-1\n  0  .75",
        "Model A\n\nx0\tx1\n0.5\t-0.25\n0\t0.75\n",
        ",a,b\na,0.5,-0.25\nb,0,0.75\n",
        ",0,1\n0,0.5,-0.25\n1,0,0.75\n",
        ",a,b\na,0.5,-0.25\nb,0,0.75\nTotal,0.5,0.5\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "A.csv").write_text(text, encoding="utf-8", newline="")
    assert read_matrix(tmp_path, "A.csv", "A").tolist() == A.tolist()


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("a.npz", b"not a zip", "cannot read"),
        ("a.npy", b"", "cannot read"),
        ("a.mat", b"not MATLAB's" * 20, "cannot read"),
        ("a.csv", b"1,2\n3\n", "line 2"),
        ("a.csv", b"1,oops\n3,4\n5,6\n", "line 1"),
        ("a.csv", b"1,2\n3,nan\n", "line 2"),
        ("a.csv", b"V2,V1\n1,2\n3,4\n", "'V2', 'V1' out of order"),
        ("a.csv", b",b,a\na,1,2\nb,3,4\n", "columns run 'b', 'a', and its rows 'a', 'b'"),
        ("a.csv", b"", "no numbers"),
    ],
)
def test_a_bad_file_names_the_key_and_the_cause(tmp_path, file, content, cause):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(marl.InputError, match=f"plant.A: .*{cause}"):
        model(A=file, B=[0, 1])


def test_nothing_is_unpickled_and_size_is_checked_before_unpacking(monkeypatch):
    np.savez("objects.npz", A=np.array([{}], object))
    with pytest.raises(marl.InputError, match="save_npz"):
        model(file="objects.npz")
    monkeypatch.setattr(matrices, "MAX_BYTES", 2**20)
    np.savez_compressed("big.npz", A=np.zeros((400, 400)))
    io.savemat("big.mat", {"A": np.zeros((400, 400))}, do_compression=True)
    for file in ("big.npz", "big.mat"):
        with pytest.raises(marl.InputError, match="over 1 MB"):
            model(file=file)


def test_a_files_sensors_count_only_when_asked_for_and_without_feedthrough():
    io.savemat("m.mat", ARRAYS | {"C": [[0, 2], [3, 0]], "D": np.zeros((2, 1))})
    assert model(file="m.mat").sensors is None
    assert model(file="m.mat", C="m.mat").sensors.C.toarray().tolist() == [[0, 2], [3, 0]]
    io.savemat("m.mat", ARRAYS | {"C": np.eye(2), "D": np.ones((2, 1))})
    with pytest.raises(marl.InputError, match=r"plant.C: m.mat holds a D that is not zero"):
        model(file="m.mat", C="m.mat")
