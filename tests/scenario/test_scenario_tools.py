"""`marl init` and the JSON Schema."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

import marl
from marl.cli import build_app
from marl.scenario.loader import BUILTIN
from marl.scenario.schema import json_schema
from marl.wiring import build_job


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(json_schema())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def init(*arguments):
    return CliRunner().invoke(build_app(), ["init", *map(str, arguments)])


@pytest.mark.parametrize("like", ["building", "lti"])
def test_a_new_scenario_is_valid_with_and_without_its_optional_keys(tmp_path, validator, like):
    path = tmp_path / "new.toml"
    assert init(path, "--like", like).exit_code == 0
    plain = path.read_text(encoding="utf-8")
    full = re.sub(r"^# (?=\w+ = )", "", plain, flags=re.MULTILINE)
    assert len(tomllib.loads(full)["run"]) == 3
    for text in (plain, full):
        path.write_text(text, encoding="utf-8")
        validator.validate(tomllib.loads(text))
        assert len(build_job(marl.load(path), 0).team.zones) > 1


def test_init_overwrites_nothing(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text("mine")
    assert "exists already" in str(init(path).exception)
    assert path.read_text() == "mine"


def test_the_published_schema_is_current():
    published = Path(__file__).parents[2] / "docs" / "scenario.schema.json"
    current = json.loads(json_schema())
    assert json.loads(published.read_bytes()) == current, f"run: marl schema > {published}"


@pytest.mark.parametrize("name", marl.builtin_names())
def test_the_schema_accepts_every_built_in(validator, name):
    validator.validate(tomllib.loads((BUILTIN / f"{name}.toml").read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("four-zone", "noise", "nosie"),
        ("four-zone", "dt_s = 60", "dt_s = -1"),
        ("four-zone", "settle_steps", "settle"),
        ("four-zone-zodpo", "radius", "radios"),
        ("unstable-chain", "observes", "sees"),
    ],
)
def test_the_schema_refuses_mistakes(validator, name, old, new):
    text = (BUILTIN / f"{name}.toml").read_text()
    assert not validator.is_valid(tomllib.loads(text.replace(old, new)))
