"""Checkpoints through damage, full disks and kills."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from marl.errors import InputError, RunError
from marl.files import write_atomic
from marl.runtime import checkpoint


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "checkpoint"
    for number in (1, 2):
        checkpoint.write(path, {"x": np.full(3, number)}, {"number": number})
    return path


def test_what_is_written_is_read(tmp_path):
    arrays = {
        "floats": np.array([[np.nan, 1e-300], [-np.inf, 2]]).T,
        "empty": np.zeros((2, 0)),
        "flags": np.array([True, False]),
        "count": np.array(2**62),
    }
    assert checkpoint.read(tmp_path / "c") is None
    checkpoint.write(tmp_path / "c", checkpoint.nested("a", arrays), {"names": ["é"]})
    found = checkpoint.read(tmp_path / "c")
    for name, array in checkpoint.section("a", found.arrays).items():
        np.testing.assert_array_equal(array, arrays.pop(name), strict=True)
    assert (arrays, found.meta, found.warning) == ({}, {"names": ["é"]}, None)


def test_any_cut_or_flipped_byte_falls_back_to_the_one_before(path):
    good = path.read_bytes()
    for at in range(len(good)):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 0x10]) + good[at + 1 :]):
            path.write_bytes(bad)
            found = checkpoint.read(path)
            assert found.meta == {"number": 1}
            assert "damaged" in found.warning


def test_a_damaged_file_never_pushes_out_a_good_one(path):
    path.write_bytes(b"junk")
    checkpoint.write(path, {}, {"number": 3})
    path.write_bytes(b"junk")
    assert checkpoint.read(path).meta == {"number": 1}


def test_with_every_copy_damaged_it_says_so(path):
    for copy in path.parent.iterdir():
        copy.write_bytes(b"")
    with pytest.raises(InputError, match=r"damaged.*start afresh"):
        checkpoint.read(path)


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "VERSION", 99)
        checkpoint.write(path, {}, {})
    with pytest.raises(InputError, match="format 99 is newer"):
        checkpoint.read(path)


def test_a_full_disk_loses_nothing(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    for _ in range(3):
        with pytest.raises(RunError, match="No space left"):
            checkpoint.write(path, {}, {"number": 3})
    assert checkpoint.read(path).meta == {"number": 2}
    assert not list(path.parent.glob("*partial"))


def test_a_private_file_is_private_from_the_start(tmp_path):
    write_atomic(tmp_path / "key", "public")
    write_atomic(tmp_path / "key", "secret", private=True)
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0


KILLS = """
import os, pathlib, random, signal, sys, time
import numpy as np
from marl.runtime import checkpoint

path, last = pathlib.Path(sys.argv[1]), 2
random.seed(0)
for _ in range(100):
    started, starting = os.pipe()
    if not (writer := os.fork()):
        os.write(starting, b"!")
        for number in range(last + 1, 10**9):
            checkpoint.write(path, {"x": np.full(50_000, number)}, {"number": number})
    os.read(started, 1)
    time.sleep(random.uniform(0, 0.02))
    os.kill(writer, signal.SIGKILL)
    os.waitpid(writer, 0)
    found = checkpoint.read(path)
    assert found.warning is None and found.meta["number"] >= last
    last = found.meta["number"]
    assert (found.arrays["x"] == last).all()
print(last)
"""


def test_a_hundred_kills_leave_a_readable_checkpoint(path):
    done = subprocess.run([sys.executable, "-c", KILLS, path], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 2
    assert len(list(path.parent.iterdir())) <= 3
