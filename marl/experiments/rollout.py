"""One run of a simulated plant under a frozen policy, and what it cost."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from marl.core.policy import Controller
from marl.core.team import padded
from marl.errors import RunError
from marl.experiments.bills import whole
from plant_adapters.buildings.objective import ComfortBand
from plant_adapters.buildings.record import Bill, record_of
from plant_adapters.interface import Floats, Ints, Metered, Readings, Simulator

MAX_TRACED_STEPS = 20_000
MAX_TRACED_ZONES = 16


@dataclass(frozen=True, eq=False)
class Trace:
    """The first k steps in z zones. Rows are padded with zeros to the widest zone."""

    zones: Ints  # (z,) places among the agents, spread evenly
    observation: Floats  # (k, z, p) at the start of each step
    inputs: Floats  # (k, z, m) as applied
    cost: Floats  # (k,) of the whole plant


@dataclass(frozen=True, eq=False)
class Outcome:
    """Totals for the whole plant. Those that default to None are known only for buildings."""

    cost: float  # per step
    zone_cost: Floats  # (N,) per step
    trace: Trace
    comfort_cost: float | None = None  # the part of `cost` that is squared discomfort
    effort_cost: float | None = None  # the rest
    energy_kwh: float | None = None
    peak_kw: float | None = None  # the highest mean over one step
    discomfort_kh: float | None = None  # kelvin-hours from the target, summed over occupied zones
    bill: Bill | None = None  # of a building with meters or a comfort band


def rollout(
    plant: Simulator, control: Controller, steps: int, seed: int, traced_steps: int = 0
) -> Outcome:
    """Start `plant`, apply `control` for `steps` steps, and close it.

    Steps on which a zone is out of learning count too, unless their cost is not known. An input
    that is NaN, as from a zone that cannot be read, becomes the nearest to zero that is allowed.
    """
    meter = plant.meters if isinstance(plant, Metered) else None
    zone_cost = np.zeros(len(plant.zones))
    idle = padded([np.clip(0.0, zone.low, zone.high) for zone in plant.zones])
    power_sum = peak_kw = discomfort_sum = comfort_sum = 0.0
    with closing(plant), np.errstate(over="ignore", invalid="ignore"):
        readings = plant.start(seed)
        trace = _blank_trace(readings, min(traced_steps, steps, MAX_TRACED_STEPS))
        for step in range(steps):
            seen, inputs = readings.observation.copy(), control(step, readings)
            readings = plant.step(np.where(np.isnan(inputs), idle, inputs))
            cost = readings.cost
            if not np.isfinite(cost.sum()):
                cost = np.where(readings.valid | np.isfinite(cost), cost, 0.0)
                if not np.isfinite(cost.sum()):
                    raise RunError(f"the plant diverged at step {step + 1:,}")
            zone_cost += cost / steps
            if meter is not None:
                power_kw, discomfort_k = meter()
                total_kw = float(power_kw.sum())
                power_sum, peak_kw = power_sum + total_kw, max(peak_kw, total_kw)
                discomfort_sum += float(discomfort_k.sum())
                comfort_sum += float(discomfort_k @ discomfort_k)
            if step < len(trace.cost):
                trace.observation[step] = seen[trace.zones]
                trace.inputs[step] = readings.applied[trace.zones]
                trace.cost[step] = cost.sum()
    mean = float(zone_cost.sum())
    record = record_of(plant)
    bill = whole(record.bills()) if record and record.bills() else None
    if record and isinstance(record.objective, ComfortBand):
        return Outcome(mean, zone_cost, trace, bill=bill)
    if meter is None or plant.dt_s is None:
        return Outcome(mean, zone_cost, trace)
    step_h, comfort = plant.dt_s / 3600, comfort_sum / steps
    return Outcome(
        mean,
        zone_cost,
        trace,
        comfort_cost=comfort,
        effort_cost=mean - comfort if mean - comfort > 1e-11 * mean else 0.0,  # not mere rounding
        energy_kwh=power_sum * step_h,
        peak_kw=peak_kw,
        discomfort_kh=discomfort_sum * step_h,
        bill=bill,
    )


def _blank_trace(readings: Readings, steps: int) -> Trace:
    (n, p), m = readings.observation.shape, readings.applied.shape[1]
    zones = np.linspace(0, n - 1, min(n, MAX_TRACED_ZONES)).round().astype(np.int64)
    shape = (steps, len(zones))
    return Trace(zones, np.zeros((*shape, p)), np.zeros((*shape, m)), np.zeros(steps))
