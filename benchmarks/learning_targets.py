"""The default method against its targets.

    python -m benchmarks.learning_targets [SCENARIO...] [--trials budget,lossy] [--seeds 20]

A scenario is a built-in one, a held-out family, or FILE=BUDGET. Every policy that a run recommends
is priced exactly. The whole takes hours on two cores, most of that on the four largest rows.
"""

import argparse
import math
import sys
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from benchmarks.held_out_plants import FAMILIES
from benchmarks.trials import Case, percent, quantile, workers
from marl import RunError, analysis, load
from marl.sim.batch import BatchEngine
from marl.wiring import build_job

BUDGETS = {
    "four-zone": 60,
    "twenty-zone": 90,
    "twenty-zone-effort": 150,
    "grid-1024": 130,
    "gusty": 130,
    "unstable-chain": 7_000,
    "one-knows-comfort": 500,
    "pays-for-neighbour": 500,
    "laplacian": 2_000,
    "laplacian-near-optimum": 2_000,
    "platoon": 2_000,
    "canal": 2_000,
    "laplacian-30": 5_000,
    "tanks": 10_000,
    "hidden-mass": 20_000,
    "two-area-grid": 20_000,
}
HIDDEN_STATES = "tanks", "hidden-mass", "two-area-grid"  # which may end at twice the gap
MOST_HARM = 1.25  # of any recommended policy's cost, over the initial one's
POLL_STEPS = 8  # the method changes its policy at no other steps
ROW = "{:24}{:8}{:>9}{:>7}{:>10}{:>10}{:>9}{:>7}  {}"


class Trial(NamedTuple):
    budgets: int  # the length of a run
    overrides: dict
    median: float  # the most that the gap may be
    ninetieth: float = math.inf


TRIALS = {
    "budget": Trial(1, {}, 0.05, 0.15),
    "long": Trial(10, {}, 0.01),
    "lossy": Trial(2, {"faults.loss": 0.3}, 0.05, 0.15),
    "late": Trial(2, {"faults.delay_steps": 3}, 0.05, 0.15),
}


class Run(NamedTuple):
    """Up to some step. Both costs are over that of the initial policy."""

    gap: float
    dearest: float  # of the policies so far
    paid: float  # the mean, probes included


def one_run(case, seed, ends, overrides):
    """A `Run` for each of the steps `ends`."""
    job = build_job(load(case.tables, overrides), seed)
    cost = dearest = case.initial_cost
    runs = dict.fromkeys(ends, Run(math.inf, math.inf, math.inf))
    with closing(BatchEngine(job)) as engine, suppress(RunError):
        held = engine.snapshot()
        for step in sorted({*range(POLL_STEPS, max(ends), POLL_STEPS), *ends}):
            engine.run_until(step)
            now = engine.snapshot()
            if (now.gain != held.gain).any() or (now.bias != held.bias).any():
                held, agents = now, now.policies(job.team.zones)
                cost = analysis.cost(case.model, [a.gain for a in agents], [a.bias for a in agents])
                dearest = max(dearest, cost)
            if step in runs:
                shares = np.array([dearest, now.cost_sum.sum() / step]) / case.initial_cost
                runs[step] = Run(cost / case.optimum.cost - 1, *shares)
    return runs


def cases_of(name, seeds):
    """A case for each seed, and their budget."""
    if name in FAMILIES:
        family, budget = FAMILIES[name]
        return [Case.of(name, family(np.random.default_rng(s))) for s in seeds], budget
    source, _, budget = name.partition("=")
    return [Case.of(source)] * len(seeds), int(budget or BUDGETS[name])


def judge(name, title, steps, runs):
    """Print a row, and return whether it meets its targets."""
    trial, (gaps, dearest, paid) = TRIALS[title], zip(*runs, strict=True)
    median, ninetieth, is_long = quantile(gaps), quantile(gaps, 0.9), title == "long"
    met = median <= trial.median * (2 if is_long and name in HIDDEN_STATES else 1)
    met &= ninetieth <= trial.ninetieth and max(dearest) <= MOST_HARM
    if is_long and name == "laplacian-near-optimum":
        met &= np.mean(paid) <= MOST_HARM
    shares = percent(median), percent(ninetieth), f"{max(dearest):.2f}", f"{np.mean(paid):.2f}"
    verdict = "met" if met else "MISSED"
    print(ROW.format(name, title, f"{steps:,}", len(runs), *shares, verdict), flush=True)
    return met


def check(pool, names, titles, seeds):
    """Whether all targets are met. Trials that differ only in length share their runs."""
    print(
        ROW.format("scenario", "trial", "steps", "seeds", "median", "90th", "dearest", "paid", "")
    )
    met = True
    for name in names:
        cases, budget = cases_of(name, seeds)
        for overrides, alike in groupby(titles, lambda title: TRIALS[title].overrides):
            ends = {title: TRIALS[title].budgets * budget for title in alike}
            one = partial(one_run, ends=list(ends.values()), overrides=overrides)
            runs = list(pool.map(one, cases, seeds))
            for title, steps in ends.items():
                met &= judge(name, title, steps, [run[steps] for run in runs])
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=[*BUDGETS, *FAMILIES])
    parser.add_argument("--trials", default=",".join(TRIALS), help="by default %(default)s")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100, help="lower ones served for tuning")
    parser.add_argument("--processes", type=int, help="by default one per core")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with workers(options.processes) as pool:
        met = check(pool, options.scenarios, options.trials.split(","), seeds)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
