"""The default method for static objectives beside the published one, and the wakes beside PyWake.

    python -m benchmarks.wind_farm [--pywake PYTHON] [--unseen]

The published method is tuned on each case, over a grid of step sizes and radii, on seeds of its
own. The default method is never tuned. Both then run on the same seeds.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from marl.scenario import load
from marl.sim.batch import BatchEngine
from marl.wiring import build_job
from plant_adapters.examples.wind_farm import WindFarm

STEPS = 2_000
CHECKS = np.unique(2 * np.geomspace(5, STEPS / 2, 120).round().astype(int))
# The share of the first gap that is left when the built-in farm goes from 74.64% to 99%.
GAP_LEFT = 0.01 / (1 - 0.7464)


def farm(loss=0.0, **keys):
    return {"plant": {"kind": "wind-farm", **keys}, "faults": {"loss": loss}}


def scattered(turbines, seed):
    """Random places, at least 280 m apart."""
    random, places = np.random.default_rng(seed), []
    while len(places) < turbines:
        place = random.uniform(0, 420 * math.sqrt(turbines), 2)
        if all(math.dist(place, other) > 280 for other in places):
            places.append(place)
    return np.array(places)


def springs(n):
    """Each agent wants a place of its own, and to be near the agent before it."""
    wanted = 2 * np.random.default_rng(5).normal(size=n)
    return objective(lambda x: (x - wanted) ** 2 + (x - np.roll(x, 1)) ** 2, n, limit=5)


def least_squares(n):
    """Every cost depends on every input, so there is no locality to find."""
    random = np.random.default_rng(5)
    rows = random.normal(size=(n, 3, n))
    data = rows @ random.uniform(-0.7, 0.7, n) + random.normal(size=(n, 3))
    return objective(lambda x: ((rows @ x - data) ** 2).sum(axis=1), n, limit=1)


def objective(costs, n, limit):
    keys = {"costs": costs, "start": [0] * n, "low": -limit, "high": limit}
    return {"plant": {"kind": "objective", **keys}}


BUILT_IN = {"wind-farm": farm(), "wind-farm, 30% loss": farm(loss=0.3)}
UNSEEN = {
    "wind from 225°": farm(wind_from_deg=225),
    "5% noise": farm(noise=0.05),
    "10% noise": farm(noise=0.1),
    "50 scattered turbines": farm(layout=scattered(50, seed=7), wind_from_deg=143),
    "30 springs on a ring": springs(30),
    "dense least squares, 12": least_squares(12),
}


class Case:
    def __init__(self, tables):
        self.tables = tables
        self.plant = build_job(load(tables), 0).plant
        start = np.concatenate([zone.bias for zone in self.plant.zones])
        limits = [(zone.low[0], zone.high[0]) for zone in self.plant.zones]
        self.first, self.span = self.cost(start), limits[0][1] - limits[0][0]
        self.best = minimize(self.cost, start, bounds=limits, options={"ftol": 1e-12}).fun

    def cost(self, x):
        return self.plant.costs(x.ravel()).sum()

    def gaps(self, seed, learner):
        """The share of the first gap that the recommended point leaves at each of `CHECKS`."""
        engine = BatchEngine(build_job(load(self.tables | {"learner": learner}), seed))
        costs = []
        for steps in CHECKS:
            engine.run_until(int(steps))
            costs.append(self.cost(engine.snapshot().bias))
        return (np.array(costs) - self.best) / (self.first - self.best)

    def score(self, learner, seeds):
        """Medians of the step from which the gap stays under `GAP_LEFT`, and of the last gap."""
        curves = [self.gaps(seed, learner) for seed in seeds]
        above = [np.flatnonzero(gaps > GAP_LEFT).max(initial=-1) for gaps in curves]
        reached = np.append(CHECKS, np.inf)[np.array(above) + 1]
        return np.median(reached), np.median([gaps[-1] for gaps in curves])

    def tuned(self):
        """The published method's best keys: the radius and step size, then the step size finely."""
        unit = len(self.plant.zones) * self.span**2 / abs(self.first)

        def best(steps, radii, seeds):
            grid = [
                {"method": "zfo", "step_size": step, "radius": radius}
                for step, radius in product(steps, radii)
            ]
            return min(grid, key=lambda keys: self.score(keys, seeds))

        radii = self.span * np.array([0.01, 0.04, 0.15])
        coarse = best(unit * np.geomspace(0.001, 0.25, 6), radii, [100])
        steps = coarse["step_size"] * 1.3 ** np.arange(-3, 4)
        return best(steps, [coarse["radius"]], [101, 102, 103])


def compare(cases, seeds):
    print(f"Medians of {seeds} seeds. Steps are evaluations until 96% of the gap stays closed,")
    print("which on the built-in farm is 99% of the best power.")
    print(f"{'':26}{'default':>24}{'published, tuned':>24}")
    print(" " * 26 + f"{'steps':>8}{'at 2,000':>16}" * 2 + "  ratio  tuned to")
    for name, tables in cases.items():
        case = Case(tables)
        keys = case.tuned()
        scores = [case.score(learner, range(seeds)) for learner in ({}, keys)]
        line = f"{name:26}"
        for steps, gap in scores:
            share = 1 + gap * (case.first / case.best - 1)
            end = f"{share:.2%} of best" if isinstance(case.plant, WindFarm) else f"{gap:.1e} left"
            line += f"{f'{steps:,.0f}' if steps <= STEPS else 'never':>8}{end:>16}"
        tuning = f"η = {keys['step_size']:.3g}, u = {keys['radius']:.3g}"
        ratio = f"{'>' * int(scores[1][0] > STEPS)}{min(scores[1][0], STEPS) / scores[0][0]:.1f}×"
        print(f"{line}{ratio:>7}  {tuning}", flush=True)


def against_pywake(python):
    script = Path(__file__).with_name("pywake_farm.py")
    done = subprocess.run([python, script], capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"No comparison with PyWake: {done.stderr.strip().splitlines()[-1]}")
        print("Install py_wake, here or in another environment named by --pywake PYTHON.")
        return
    theirs = json.loads(done.stdout)
    errors, seconds = [], []
    for case in theirs["cases"]:
        began = time.process_time()
        plant = WindFarm(np.array(theirs["layout"], float), wind_from_deg=case["wind_from_deg"])
        power = plant.power_mw(np.array(case["induction"]))
        seconds.append([time.process_time() - began, case["seconds"]])
        errors.append(np.abs(power / case["power_mw"] - 1).max())
    ours_ms, theirs_ms = 1000 * np.median(seconds, axis=0)
    print(f"Horns Rev 1 against PyWake, in {len(errors)} winds and settings:")
    print(f"  largest relative difference in a turbine's power: {max(errors):.1e}")
    print(f"  set-up and one evaluation: {ours_ms:.1f} ms, against {theirs_ms:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pywake", default=sys.executable, help="a Python that has py_wake")
    parser.add_argument("--unseen", action="store_true", help="other farms and other objectives")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    if not arguments.unseen:
        against_pywake(arguments.pywake)
    compare(UNSEEN if arguments.unseen else BUILT_IN, arguments.seeds)


if __name__ == "__main__":
    main()
