"""Agents that learn their own linear controllers over a network.

Names load on first use, so that importing a part of the package costs only that part.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marl.errors import InputError, RunError

if TYPE_CHECKING:
    from marl.evaluation import Evaluation, evaluate
    from marl.record import read_record
    from marl.report.making import make_report
    from marl.result import Result
    from marl.runner import run
    from marl.scenario import Scenario, builtin_names, load
    from marl.sim.sweep import sweep
    from marl.sim.sweep_result import Sweep, read_sweep

_HOMES = {
    "Evaluation": "marl.evaluation",
    "Result": "marl.result",
    "Scenario": "marl.scenario",
    "Sweep": "marl.sim.sweep_result",
    "builtin_names": "marl.scenario",
    "evaluate": "marl.evaluation",
    "load": "marl.scenario",
    "make_report": "marl.report.making",
    "read_record": "marl.record",
    "read_sweep": "marl.sim.sweep_result",
    "run": "marl.runner",
    "sweep": "marl.sim.sweep",
}

__all__ = [
    "Evaluation",
    "InputError",
    "Result",
    "RunError",
    "Scenario",
    "Sweep",
    "builtin_names",
    "evaluate",
    "load",
    "make_report",
    "read_record",
    "read_sweep",
    "run",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("analysis", "interop", "scenario", "wiring"):
        return import_module(f"marl.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("marl-lqr")
    raise AttributeError(f"module 'marl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
