"""Learning on EnergyPlus: June and July online in one pass, then August with the policy frozen.

    python -m benchmarks.energyplus [SCENARIO ...] [--seeds N] [--set KEY=VALUE]

Each learned policy stands beside fixed 22 °C, the model's stock schedule, and the best fixed
setpoint in hindsight. "Sampled" is the same cost with the load read only as each step ends.
"""

import argparse
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

import marl
from marl.cli.run import assignment
from marl.core.policy import affine
from marl.experiments.rollout import rollout
from marl.scenario.start import with_policy
from marl.wiring import build_held_out

# Seeds, and the share of fixed 22 °C's cost that their median should save.
TARGETS = {"small-office": (5, 0.15), "medium-office": (1, 0.0), "small-office-miami": (1, 0.0)}
STOCK = {"plant.cooling_setpoint_c": None, "plant.heating_setpoint_c": None}
SAMPLED = {"plant.effort": "sampled"}
COLUMNS = {
    "cost": "Cost",
    "comfort_cost": "Comfort",
    "effort_cost": "Energy",
    "energy_kwh": "kWh",
    "peak_kw": "Peak kW",
    "discomfort_kh": "K·h",
}


@dataclass(frozen=True)
class Line:
    label: str
    figures: dict
    sampled_cost: float


def august(scenario, offset_k=0.0, agents=None, keys=None):
    """The held-out month under one offset in every zone, or under learned `agents`."""
    plant, steps = build_held_out(marl.load(scenario, keys))
    fixed = [replace(zone, bias=zone.bias + offset_k) for zone in plant.zones]
    zones = with_policy(plant.zones, agents) if agents else fixed
    outcome = rollout(plant, affine(zones), steps, seed=0)
    return {key: getattr(outcome, key) for key in COLUMNS}


def fixed(name, keys, label):
    scenario = marl.load(name, keys)
    return Line(label, august(scenario), august(scenario, keys=SAMPLED)["cost"])


def best_fixed(name, keys):
    """The cost is all but a parabola in the setpoint, so three points and a check place it."""
    scenario = marl.load(name, keys)
    reach_k = scenario.plant.max_offset_k
    tried = {}

    def vertex(offsets):
        tried.update({x: august(scenario, x) for x in offsets if x not in tried})
        nearest = sorted(tried, key=lambda x: tried[x]["cost"])[:3]
        a, b, _ = np.polyfit(nearest, [tried[x]["cost"] for x in nearest], 2)
        return round(float(np.clip(-b / (2 * a), -reach_k, reach_k)), 2) if a > 0 else nearest[0]

    vertex([vertex([vertex([reach_k / 4, reach_k / 2, reach_k])])])
    best = min(tried, key=lambda x: tried[x]["cost"])
    label = f"Best fixed, {scenario.plant.cooling_setpoint_c + best:.2f} °C"
    return Line(label, tried[best], august(scenario, best, keys=SAMPLED)["cost"])


def learned(name, keys, seed, engine):
    scenario = marl.load(name, keys)
    # The benchmark runs August itself, and has no use for the run's own evaluation.
    unevaluated = {"plant.evaluation_period": None}
    result = marl.run(scenario, engine=engine, seed=seed, overrides=unevaluated)
    agents = [agent.plain() for agent in result.agents]
    sampled = august(scenario, agents=agents, keys=SAMPLED)
    return Line(f"Learned, seed {seed}", august(scenario, agents=agents), sampled["cost"])


def show(name, baselines, runs, target):
    middle = {key: statistics.median(run.figures[key] for run in runs) for key in COLUMNS}
    median = Line("Learned, median", middle, statistics.median(run.sampled_cost for run in runs))
    start = baselines[0]
    titles = [*COLUMNS.values(), "Saving", "Sampled", "Saving"]
    print(f"\n{name:24}" + "".join(f"{title:>10}" for title in titles))
    for line in (*baselines, *runs, median):
        saving = 1 - line.figures["cost"] / start.figures["cost"]
        sampled_saving = 1 - line.sampled_cost / start.sampled_cost
        cells = "".join(f"{line.figures[key]:10,.2f}" for key in COLUMNS)
        print(
            f"{line.label:24}{cells}{saving:10.1%}{line.sampled_cost:10.2f}{sampled_saving:10.1%}"
        )
    met = min(saving, sampled_saving) > target
    beaten = middle["cost"] < baselines[-1].figures["cost"]
    print(f"Saves over {target:.0%} by both measures: {'yes' if met else 'NO'}.", end=" ")
    print(f"Beats the best fixed setpoint: {'yes' if beaten else 'no'}.", flush=True)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, help="default: 5 for small-office, 1 for the others")
    parser.add_argument("--engine", default="virtual", help="all three learn the same policy")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    keys = dict(map(assignment, options.set))
    with ProcessPoolExecutor(options.jobs) as pool:
        studies = []
        for name in options.scenarios:
            seeds, target = TARGETS.get(name, (1, 0.0))
            baselines = [
                pool.submit(fixed, name, keys, "Fixed 22 °C"),
                pool.submit(fixed, name, keys | STOCK, "Stock schedule"),
                pool.submit(best_fixed, name, keys),
            ]
            runs = [
                pool.submit(learned, name, keys, seed, options.engine)
                for seed in range(options.seeds or seeds)
            ]
            studies.append((name, baselines, runs, target))
        met = [
            show(name, [job.result() for job in baselines], [job.result() for job in runs], target)
            for name, baselines, runs, target in studies
        ]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
