"""`marl evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marl.cli.run import Keys, Trust, assignment


def evaluate(
    run: Annotated[Path, Argument(help="A run's folder, or its result.json.")],
    scenario: Annotated[
        str | None, Option(help="A simulated scenario to try it on.  [default: the run's]")
    ] = None,
    baseline: Annotated[
        Path | None, Option(help="Another run to compare with.  [default: the plant as found]")
    ] = None,
    steps: Annotated[
        int | None, Option(help="Plant steps.  [default: the held-out period, or about a week]")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the noise.  [default: the run's, plus 1]")] = None,
    keys: Keys = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    trust: Trust = False,
) -> None:
    """Compare a learned policy, frozen, with a baseline on the same weather and noise."""
    from marl.experiments import evaluation

    overrides = dict(map(assignment, keys or ()))
    found = evaluation.evaluate(
        run, scenario, baseline=baseline, steps=steps, seed=seed, overrides=overrides, trust=trust
    )
    print(json.dumps(found.plain(), indent=2) if as_json else found.summary())
