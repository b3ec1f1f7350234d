"""`marl init` and `marl schema`: help with writing a scenario."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marl.cli.new_file import write_new
from marl.errors import InputError

_SCENARIOS = Path(__file__).parent.parent / "scenario"


def init(
    file: Annotated[Path, Argument(help="The file to write.")] = Path("scenario.toml"),
    like: Annotated[
        str, Option(help="building or lti, or a built-in scenario to copy.")
    ] = "building",
) -> None:
    """Write a commented scenario to start from."""
    from marl.scenario.validation import spelled, suggestion

    samples = {
        path.stem: path
        for folder in ("templates", "builtin")
        for path in sorted((_SCENARIOS / folder).glob("*.toml"))
    }
    sample = samples.get(spelled(like, samples))
    if sample is None:
        raise InputError(f"--like: there is no {like!r}; {suggestion(like, samples)}")
    file = file / "scenario.toml" if os.path.isdir(file) else file
    write_new(file, sample.read_text(encoding="utf-8"))
    print(f"Wrote {file}. Edit it, then: marl run {shlex.quote(str(file))}")


def schema() -> None:
    """Print the JSON Schema of scenario files, for an editor."""
    from marl.scenario.schema import json_schema

    print(json_schema(), end="")
