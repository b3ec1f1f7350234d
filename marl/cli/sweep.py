"""`marl sweep`."""

import re
import signal
import sys
import warnings
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from marl.cli.run import Keys, assignment
from marl.errors import InputError, RunError

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*"


def sweep(
    scenarios: Annotated[
        list[str] | None, Argument(help="Files or built-ins.  [default: four-zone]")
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUES", help="Such as faults.loss=0,0.3,0.6 or faults.loss=0:0.7:0.1."
        ),
    ] = None,
    seeds: Annotated[int, Option(help="Runs of each combination, with seeds from 0.")] = 10,
    engine: Annotated[str | None, Option(help="batch (the default), virtual or actors.")] = None,
    method: Annotated[
        list[str] | None, Option(help="Learning methods to compare, such as local-q,zodpo.")
    ] = None,
    steps: Annotated[int | None, Option(help="Plant steps in each run.")] = None,
    keys: Keys = None,
    out: Annotated[
        Path | None, Option(help="The sweep's folder.  [default: its own, under runs/]")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the sweep there.")] = False,
    metric: Annotated[
        str | None, Option(help="The column to plot and summarise.  [default: cost_after or gap]")
    ] = None,
    workers: Annotated[int | None, Option(help="Local processes.  [default: one a core]")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
    ] = None,
) -> None:
    """Cross scenarios, methods and keys with seeds, into tables. Run it again to resume."""
    from marl.sweeps import sweeping

    varied = dict(map(_varied, vary or ()))
    if len(varied) < len(vary or ()):
        raise InputError("--vary: a key is given twice; list its values once, with commas")
    methods = [name.strip() for names in method or () for name in names.split(",") if name.strip()]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.filterwarnings("ignore", "the sweep was interrupted")
    found = sweeping.sweep(
        scenarios or None,
        varied,
        seeds=seeds,
        engine=engine,
        method=methods if len(methods) > 1 else next(iter(methods), None),
        steps=steps,
        overrides=dict(map(assignment, keys or ())),
        out=out or sweeping.default_folder,
        overwrite=overwrite,
        metric=metric,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    print(found.summary(metric))
    if found.missing:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(128 + signal.SIGINT)
    if all(row["status"] == "failed" for row in found.rows):
        raise RunError("every run failed")


def _varied(text: str) -> tuple[str, Any]:
    """KEY=A,B,C, where each value is TOML or else plain text, or KEY=FIRST:LAST:STEP."""
    key, _, listed = (part.strip() for part in text.partition("="))
    if not (key and listed):
        raise InputError(f"--vary {text}: write KEY=VALUES, such as faults.loss=0,0.3,0.6")
    if spaced := re.fullmatch(":".join([_NUMBER] * 3), listed):
        first, last, step = map(Decimal, spaced.groups())  # so that 0.1 · 3 is 0.3
        if step <= 0 or last < first:
            raise InputError(f"--vary {text}: FIRST:LAST:STEP must rise, by a step above 0")
        kind = float if re.search("[.eE]", listed) else int
        return key, (kind(first + k * step) for k in range(int((last - first) / step) + 1))
    values = assignment(f"{key}=[{listed}]")[1]
    if isinstance(values, list):
        return key, values
    return key, [assignment(f"{key}={value}")[1] for value in listed.split(",") if value.strip()]
