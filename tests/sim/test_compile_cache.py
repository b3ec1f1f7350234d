import os
import subprocess
import sys
from typing import NamedTuple

import numba.core.caching
import numpy as np

from marl.core.kernel import kernel
from marl.core.random import normal, normals, sign, stream, uniform
from marl.sim.compiler import UNTUNED, compiled, tuned

SCRIPT = """
import numba.core.event
import inner
from marl.sim.compiler import compiled

def outer(x):
    return inner.scaled(x)

with numba.core.event.install_recorder("numba:compile") as compilations:
    print(compiled(outer, 1.0)(2.0), "compiled" if compilations.buffer else "loaded")
"""
INNER = """
from marl.core.kernel import kernel
FACTOR = {}

@kernel
def scaled(x):
    return x * FACTOR
"""


def start(folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    return subprocess.Popen(
        [sys.executable, "-B", "script.py"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def said(process):
    return process.communicate(timeout=300)[0].split()


def test_the_cache_is_shared_and_follows_edits_to_a_kernel_in_another_file(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "inner.py").write_text(INNER.format(3))
    assert [said(process)[0] for process in [start(tmp_path), start(tmp_path)]] == ["6.0"] * 2
    assert said(start(tmp_path)) == ["6.0", "loaded"]
    for entry in (tmp_path / "cache").rglob("*.nbc"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert said(start(tmp_path)) == ["6.0", "compiled"]
    (tmp_path / "inner.py").write_text(INNER.format(5))
    assert said(start(tmp_path)) == ["10.0", "compiled"]


def test_it_compiles_where_no_folder_can_be_written(monkeypatch):
    def refuse(_):
        raise PermissionError

    # Root may write anywhere, so permissions cannot stand in for a read-only install.
    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled(lambda x: x + 1, 1)(41) == 42


def test_the_order_of_a_states_fields_counts():
    def first_of(fields):
        state = NamedTuple("State", [(name, float) for name in fields])(1.0, 2.0)
        return compiled(lambda state: state.a, state)(state)

    assert (first_of("ab"), first_of("ba")) == (1.0, 2.0)


@kernel
def draws(seed, out):
    for k in range(len(out)):
        out[k] = uniform(stream(seed, 7, 0, k), 3 * k), normal(stream(seed, 7, k, 2**40), k)


def test_compiled_random_numbers_are_pythons():
    plain, fast = np.zeros((2, 50, 2))
    draws(2**62, plain)
    compiled(lambda seed, out: draws(seed, out), 0, fast)(2**62, fast)
    np.testing.assert_allclose(fast, plain, rtol=1e-14)


def test_arrays_of_owners_and_indices_get_the_draws_that_each_gets_alone():
    keys = stream(2**63 - 1, 7, np.arange(5)[:, None], 2**40)
    for together, alone in ((uniform, uniform), (sign, sign), (normals, normal)):
        each = [[alone(stream(2**63 - 1, 7, a, 2**40), k) for k in range(9)] for a in range(5)]
        np.testing.assert_allclose(together(keys, np.arange(9)), each, rtol=1e-14)


def test_arrays_that_overlap_are_not_tuned():
    table = np.arange(6.0).reshape(2, 3)
    overlapping = (table, table[0])
    assert tuned(overlapping)[0] is overlapping and tuned(overlapping)[1] == UNTUNED
    (copy,), axes = tuned((table,))
    assert (copy == table).all() and copy.ctypes.data % 64 == 0 and axes != UNTUNED
