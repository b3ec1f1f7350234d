"""The `marl` command as a process of its own."""

import subprocess
import sys

MARL = [sys.executable, "-m", "marl"]


def run_marl(*arguments, cwd=None):
    line = [*MARL, *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True, timeout=300)
