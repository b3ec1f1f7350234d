"""Agents that learn their own linear controllers over a network.

Names load on first use, so that importing a part of the package costs only that part.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marl.errors import InputError, RunError

if TYPE_CHECKING:
    from marl.experiments.evaluation import Evaluation, evaluate
    from marl.experiments.record import read_record
    from marl.experiments.result import Result
    from marl.experiments.runner import run
    from marl.experiments.sweep_result import Sweep, read_sweep
    from marl.report.making import make_report
    from marl.scenario import Scenario, builtin_names, load
    from marl.sweeps.sweeping import sweep

_HOMES = {
    "marl.experiments.evaluation": ("Evaluation", "evaluate"),
    "marl.experiments.record": ("read_record",),
    "marl.experiments.result": ("Result",),
    "marl.experiments.runner": ("run",),
    "marl.experiments.sweep_result": ("Sweep", "read_sweep"),
    "marl.report.making": ("make_report",),
    "marl.scenario": ("Scenario", "builtin_names", "load"),
    "marl.sweeps.sweeping": ("sweep",),
}

__all__ = ["Evaluation", "InputError", "Result", "RunError", "Scenario", "Sweep", "builtin_names"]
__all__ += ["evaluate", "load", "make_report", "read_record", "read_sweep", "run", "sweep"]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    if name in ("analysis", "interop", "scenario", "wiring"):
        return import_module(f"marl.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("marl-lqr")
    raise AttributeError(f"module 'marl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
