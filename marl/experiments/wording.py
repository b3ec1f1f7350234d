"""Spans of time, and a policy beside its baseline, for a person to read."""

from collections.abc import Iterator, Mapping
from typing import Any

from marl.experiments import bills

LABELS = {
    **bills.LABELS,
    "cost": "Cost per step",
    "comfort_cost": "  of comfort",
    "effort_cost": "  of effort",
    "energy_kwh": "Heat moved, kWh",
    "peak_kw": "Peak heat, kW",
    "discomfort_kh": "Discomfort, K·h",
}


def rows(figures: Mapping[str, Any]) -> Iterator[tuple[str, str, float, float, str]]:
    """The key, label, baseline, policy and change of each figure in `Evaluation.plain`."""
    for key, label in LABELS.items():
        if key in figures:
            before, after = figures[f"baseline_{key}"], figures[key]
            # From next to nothing, a change in per cent says nothing.
            change = (
                f"{(after - before) / abs(before):+.1%}" if abs(after) < 10 * abs(before) else ""
            )
            yield key, label, before, after, change


def table(figures: Mapping[str, Any]) -> list[str]:
    """The lines that set the policy beside the baseline, from `Evaluation.plain`."""
    lines = [f"  {'':24}{'Baseline':>12}{'Policy':>12}{'Change':>10}"]
    for _, label, before, after, change in rows(figures):
        lines.append(f"  {label:24}{before:12,.5g}{after:12,.5g}{change:>10}".rstrip())
    return lines


def time_unit(seconds: float) -> tuple[str, float]:
    """The largest unit of which a span of time has two or more, and its size in seconds."""
    units = (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("min", 60))
    return next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))


def duration(seconds: float) -> str:
    unit, size = time_unit(seconds)
    return f"{seconds:.3g} s" if unit == "s" else f"{seconds / size:,.1f} {unit}"
