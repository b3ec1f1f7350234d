"""Every Python example of the released manual runs unchanged."""

import subprocess
import sys
from pathlib import Path

import pytest
from test_docs import PAGES, examples

PROGRAMS = sorted(Path(__file__).with_name("manual").glob("*.txt"))
RUN_WITH_THE_DOCS = {"\n".join(examples(page)) for page in PAGES}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_a_released_example_runs(program, tmp_path):
    text = program.read_text("utf-8")
    if text in RUN_WITH_THE_DOCS:
        pytest.skip("today's manual has the same example, and test_docs.py runs it")
    script = tmp_path / "example.py"
    script.write_text(text, "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
