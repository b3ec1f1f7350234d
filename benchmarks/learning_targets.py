"""The default method against its targets.

    python -m benchmarks.learning_targets [SCENARIO...] [--trials budget,lossy] [--seeds 20]

A scenario is a built-in one, a held-out family, or FILE=BUDGET. Every policy that a run recommends
is priced exactly. The whole takes hours on two cores, most of that on the four largest rows.
"""

import argparse
import math
import sys
from contextlib import closing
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


def one_run(case, seed, steps, overrides):
    """The final gap, and the dearest policy's cost and the mean cost paid, over the initial one."""
    job = build_job(load(case.tables, overrides), seed)
    cost = dearest = case.initial_cost
    with closing(BatchEngine(job)) as engine:
        held = engine.snapshot()
        for step in [*range(POLL_STEPS, steps, POLL_STEPS), steps]:
            try:
                engine.run_until(step)
            except RunError:
                return math.inf, math.inf, math.inf
            now = engine.snapshot()
            if (now.gain != held.gain).any() or (now.bias != held.bias).any():
                held, agents = now, now.policies(job.team.zones)
                cost = analysis.cost(case.model, [a.gain for a in agents], [a.bias for a in agents])
                dearest = max(dearest, cost)
    paid = now.cost_sum.sum() / steps
    return cost / case.optimum.cost - 1, dearest / case.initial_cost, paid / case.initial_cost


def cases_of(name, seeds):
    """A case for each seed, and their budget."""
    if name in FAMILIES:
        family, budget = FAMILIES[name]
        return [Case.of(name, family(np.random.default_rng(s))) for s in range(seeds)], budget
    source, _, budget = name.partition("=")
    return [Case.of(source)] * seeds, int(budget or BUDGETS[name])


def check(pool, names, trials, seeds):
    """Print a row for each scenario and trial, and return whether all targets are met."""
    row, misses = "{:24}{:8}{:>9}{:>7}{:>10}{:>10}{:>9}{:>7}  {}", 0
    print(
        row.format("scenario", "trial", "steps", "seeds", "median", "90th", "dearest", "paid", "")
    )
    for name in names:
        cases, budget = cases_of(name, seeds)
        for title in trials:
            trial, steps = TRIALS[title], TRIALS[title].budgets * budget
            runs = [pool.submit(one_run, c, s, steps, trial.overrides) for s, c in enumerate(cases)]
            gaps, dearest, paid = zip(*(run.result() for run in runs), strict=True)
            median, ninetieth, is_long = quantile(gaps), quantile(gaps, 0.9), title == "long"
            met = median <= trial.median * (2 if is_long and name in HIDDEN_STATES else 1)
            met &= ninetieth <= trial.ninetieth and max(dearest) <= MOST_HARM
            if is_long and name == "laplacian-near-optimum":
                met &= np.mean(paid) <= MOST_HARM
            misses += not met
            shares = (
                percent(median),
                percent(ninetieth),
                f"{max(dearest):.2f}",
                f"{np.mean(paid):.2f}",
            )
            verdict = "met" if met else "MISSED"
            print(row.format(name, title, f"{steps:,}", seeds, *shares, verdict), flush=True)
    return not misses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=[*BUDGETS, *FAMILIES])
    parser.add_argument("--trials", default=",".join(TRIALS), help="by default %(default)s")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--processes", type=int, help="by default one per core")
    options = parser.parse_args()
    with workers(options.processes) as pool:
        met = check(pool, options.scenarios, options.trials.split(","), options.seeds)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
