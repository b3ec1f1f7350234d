"""The default method on 30 generated plants, given half the steps that CMA-ES needs to reach 5%.

    python -m benchmarks.unseen --seed S

CMA-ES is tuned on each plant, and its steps are the median of three further runs. Where it does not
get there within the cap, the default method gets half the cap, which is less than its due. The
targets are a median gap under 5%, and no unstable policy at any checkpoint of any run.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import tomli_w

from benchmarks.generated_plants import AGENTS, scenario
from benchmarks.peers import PEERS
from benchmarks.trials import Case, checkpoints, count, percent, product, quantile, workers

SEEDS = 3
ROW = "{:>3}  {:12}{:>7}{:>13}{:>14}{:>14}{:>15}{:>12}{:>12}"


def measure(seed, index):
    """The default method's median gap on one plant, whether it was ever unstable, and a row."""
    case = Case.of(f"plant-{index}", scenario(seed, index))
    states = len(case.model.x0)
    cap = 100_000 if states <= 100 else 50_000
    peer = PEERS["CMA-ES"]
    setting = peer.tuned(case, cap, 2 if states <= 12 else 1)
    runs = [peer.run(case, run, checkpoints(cap), **setting) for run in range(SEEDS)]
    needed = quantile(curve.steps_to(0.05) for curve in runs)
    steps = max(20, int(min(needed, cap)) // 2)
    curves = [product(case, run, checkpoints(steps, steps, ratio=1.5)) for run in range(SEEDS)]
    gaps = [curve.gap(steps) for curve in curves]
    was_unstable = any(curve.was_unstable() for curve in curves)
    row = ROW.format(
        index,
        _kind(case),
        AGENTS[index],
        percent(case.initial_cost / case.optimum.cost - 1),
        count(needed, cap),
        f"{steps:,}",
        percent(quantile(gaps)),
        percent(max(gaps)),
        "YES" if was_unstable else "no",
    )
    return quantile(gaps), was_unstable, row


def _kind(case):
    plant = case.tables["plant"]
    if plant["kind"] == "building":
        return "heating" if plant["outdoor_c"] < 20 else "cooling"
    return "springs {}×{}".format(*case.plant.zones[0].gain.shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, required=True, help="names the set of plants")
    parser.add_argument("--plants", type=int, nargs="+", choices=range(len(AGENTS)), metavar="N")
    parser.add_argument("--write", type=Path, metavar="DIR", help="only save them as scenarios")
    parser.add_argument("--processes", type=int, help="by default one per core")
    options = parser.parse_args()
    indices = options.plants or range(len(AGENTS))
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for index in indices:
            path = options.write / f"plant-{options.seed}-{index}.toml"
            path.write_text(tomli_w.dumps(scenario(options.seed, index)))
        return
    titles = ("gap at start", "CMA-ES to 5%", "default's run", "its median gap", "worst gap")
    print(ROW.format("", "plant", "agents", *titles, "unstable"))
    gaps, unstable = [], 0
    with workers(options.processes) as pool:
        for gap, was_unstable, row in pool.map(partial(measure, options.seed), indices):
            print(row, flush=True)
            gaps.append(gap)
            unstable += was_unstable
    print(
        f"Median gap {percent(quantile(gaps))} (target: under 5%);"
        f" {sum(gap < 0.05 for gap in gaps)} of {len(gaps)} plants under 5%;"
        f" {unstable} ever unstable (target: none)"
    )
    sys.exit(0 if quantile(gaps) < 0.05 and not unstable else 1)


if __name__ == "__main__":
    main()
