"""A progress bar on a terminal or in a notebook, and an occasional line anywhere else."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

Progress = Callable[[int, int, float], None]  # steps done, steps in all, and the latest cost or NaN

_LINE_EVERY_S = 30.0


@contextmanager
def progress_bar(title: str, *, shown: bool, unit: str = "step") -> Iterator[Progress]:
    """Report on standard error. A terminal that has gone away does not fail the run."""
    if not shown:
        yield lambda done, total, cost: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        yield from _bar(title, unit)
    else:
        yield _lines(title, unit)


def _cost(cost: float) -> str:
    return f"cost {cost:,.4g}" if math.isfinite(cost) else ""


def _bar(title: str, unit: str) -> Iterator[Progress]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn(unit + "s  {task.fields[cost]}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
    task = bar.add_task(title, total=None, cost="")
    bar.start()
    try:
        yield lambda done, total, cost: bar.update(
            task, completed=done, total=total, cost=_cost(cost)
        )
    finally:
        with suppress(OSError):
            bar.stop()


def _lines(title: str, unit: str) -> Progress:
    last_s = time.monotonic()

    def report(done: int, total: int, cost: float) -> None:
        nonlocal last_s
        if time.monotonic() - last_s >= _LINE_EVERY_S:
            last_s = time.monotonic()
            with suppress(OSError):
                print(f"{title}: {unit} {done:,} of {total:,}  {_cost(cost)}", file=sys.stderr)

    return report
