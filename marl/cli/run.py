"""`marl run`."""

import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from marl.errors import InputError

EXIT_STATUS = {"faulty": 1, "worse": 3}  # by the status of a result; failures have 1 and 2

_SET = Option("--set", metavar="KEY=VALUE", help="Set a scenario key, such as plant.noise=5.")
Keys = Annotated[list[str] | None, _SET]
Trust = Annotated[bool, Option("--trust", help="Run the code that the stored run names.")]


def run(
    scenario: Annotated[
        str | None, Argument(help="A TOML file or a built-in name.  [default: four-zone]")
    ] = None,
    engine: Annotated[
        str | None, Option(help="actors (over ZeroMQ; the default), virtual or batch.")
    ] = None,
    method: Annotated[str | None, Option(help="The learning method, such as zodpo.")] = None,
    steps: Annotated[int | None, Option(help="Plant steps in the run. Every step counts.")] = None,
    seed: Annotated[int | None, Option(help="Of all noise, probes and faults.")] = None,
    loss: Annotated[float | None, Option(help="The chance of losing each message.")] = None,
    out: Annotated[
        Path | None, Option(help="The run's folder.  [default: a new one under runs/]")
    ] = None,
    keys: Keys = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the run in --out, or the scenario's latest.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    optimum: Annotated[
        bool | None, Option(help="Wait for exact costs and the optimum.  [default: if quick]")
    ] = None,
    trust: Trust = False,
) -> None:
    """Learn controllers for a scenario, and write result.json and the history."""
    from marl.experiments.runner import Request, option_keys, perform

    _show_plant_logs()
    overrides = dict(map(assignment, keys or ())) | option_keys(engine, method, steps, seed, loss)
    request = Request(scenario, overrides, out, resume, overwrite, optimum, True, trust)
    result, received = perform(replace(request, always_saves=True))
    with suppress(OSError):  # after a hang-up there is no terminal to tell
        print(result.summary(), flush=True)
        folder = shlex.quote(str(result.out))
        if received is not None:
            print(f"Go on with: marl run --resume --out {folder}", file=sys.stderr)
    if received is not None:
        raise typer.Exit(128 + received)
    raise typer.Exit(EXIT_STATUS.get(result.status, 0))


def assignment(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML, or else plain text."""
    import tomllib

    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set {text}: write KEY=VALUE, such as plant.noise=5")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key, value


def _show_plant_logs() -> None:
    """A live plant tells what it writes or would write, and who has taken a zone."""
    import logging

    class ToStandardError(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # Looked up each time, because the progress bar replaces the stream while it shows.
            with suppress(OSError):
                print(self.format(record), file=sys.stderr)

    handler = ToStandardError()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("plant_adapters")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
