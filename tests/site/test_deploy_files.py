"""The files in deploy/, checked by the tools that read them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from marl.scenario import load
from marl.site.bundling import write_bundles

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "marl-agent.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/marl/bin/marl", sys.executable))  # it must exist
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0
    assert unit.name not in done.stderr


def compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version"], capture_output=True)
            if version.returncode == 0:
                return command
    pytest.skip("needs Docker Compose")


def test_compose_mounts_the_bundles_of_its_hosts_file(tmp_path):
    line = [*compose(), "--profile", "operator", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(line, cwd=DEPLOY))["services"]
    write_bundles(load("four-zone"), DEPLOY / "hosts.toml", tmp_path)
    mounted = {name: Path(s["volumes"][0]["source"]).name for name, s in services.items()}
    assert mounted == {path.parent.name: path.parent.name for path in tmp_path.glob("*/site.toml")}
