"""Scenarios: the validated description of a plant, its network and how its agents learn."""

from marl.scenario.loader import VERSION, Scenario, Source, builtin_names, load

__all__ = ["VERSION", "Scenario", "Source", "builtin_names", "load"]
