"""Plant steps to a good policy: the default method beside its peers.

    python -m benchmarks.learning

The gap is J(K) / J* − 1, with both costs exact. No plant is reset and no noise is replayed. Each
peer is tuned for each scenario, on other seeds than it is measured on; the default method, local-q
and independent agents get only the scenario's hints. SPSA, CMA-ES and the indirect method are
centralised. Needs the `bench` extra.
"""

import argparse
from functools import partial

from benchmarks.learning_targets import BUDGETS
from benchmarks.peers import LARGE, PEERS
from benchmarks.trials import Case, checkpoints, count, percent, product, quantile, workers

DEFAULT = "default"
# Long enough for most peers to reach 5%, as far as a few minutes of computing allow. A scenario
# that is not listed gets `USUAL_HORIZON`, and every run lasts ten budgets at least.
USUAL_HORIZON = 50_000
HORIZONS = {
    "four-zone": 30_000,
    "twenty-zone": 50_000,
    "twenty-zone-effort": 50_000,
    "grid-1024": 20_000,
    "gusty": 100_000,
    "unstable-chain": 1_000_000,
}
# These are not compiled, and need far fewer steps, so their runs are shorter.
SHORT_HORIZONS = {DEFAULT: 3_000, "independent": 3_000}
ROW = "  {:17}{:>6}{:>13}{:>13}{:>15}{:>15}{:>13}  {}"


def horizon_of(case, method):
    usual = SHORT_HORIZONS.get(method) or HORIZONS.get(case.name, USUAL_HORIZON)
    return max(usual, 10 * BUDGETS[case.name])


def measure(case, method, seeds):
    """One method's steps to 5% and to 1% and its excess cost, and its row of the table."""
    budget, horizon = BUDGETS[case.name], horizon_of(case, method)
    is_large = len(case.plant.zones) >= LARGE
    if is_large:
        seeds = min(seeds, 3 if method == DEFAULT else 1)
    run, setting = product, {}
    if method != DEFAULT:
        if not (is_large and method == "indirect"):  # each fit takes seconds there
            setting = PEERS[method].tuned(case, horizon, min(seeds, 2))
        run = partial(PEERS[method].run, **setting)
    steps = checkpoints(horizon, budget, 10 * budget)
    curves = [run(case, seed, steps) for seed in range(seeds)]
    to_5, to_1 = (quantile(curve.steps_to(gap) for curve in curves) for gap in (0.05, 0.01))
    excess = quantile(curve.excess(10 * budget) for curve in curves)
    gaps = [percent(quantile(curve.gap(k * budget) for curve in curves)) for k in (1, 10)]
    told = ", ".join(f"{key} {value:g}" for key, value in setting.items())
    reached = count(to_5, horizon), count(to_1, horizon)
    row = ROW.format(method, seeds, *reached, *gaps, percent(excess), told)
    return {"steps to 5%": to_5, "steps to 1%": to_1, "excess cost": excess}, row


def compare(pool, cases, seeds, peers):
    methods = [DEFAULT, *peers]
    runs = [{m: pool.submit(measure, case, m, seeds) for m in methods} for case in cases]
    print("Medians over seeds. Excess cost is the mean paid above J* during ten budgets.")
    for case, pending in zip(cases, runs, strict=True):
        print(
            f"\n{case.name}: J from {case.initial_cost:.6g} to J* = {case.optimum.cost:.6g},"
            f" budget {BUDGETS[case.name]:,} steps"
        )
        titles = ("steps to 5%", "steps to 1%", "gap at budget", "at 10 budgets", "excess cost")
        print(ROW.format("method", "seeds", *titles, "best setting"))
        figures = {}
        for method, future in pending.items():
            figures[method], row = future.result()
            print(row, flush=True)
        # Nothing is known of the default method beyond the end of its run.
        known = {key: min(x, horizon_of(case, DEFAULT)) for key, x in figures[DEFAULT].items()}
        known["excess cost"] = figures[DEFAULT]["excess cost"]
        for peer in peers:
            wins = [key for key, ours in known.items() if figures[peer][key] < ours]
            if wins:
                print(f"  {peer} beats the default on: {', '.join(wins)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", help=f"by default all: {', '.join(BUDGETS)}")
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="by default all")
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--processes", type=int, help="by default one per core")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(BUDGETS):
        parser.error(f"no budget is set for {', '.join(unknown)}")
    with workers(options.processes) as pool:
        cases = list(pool.map(Case.of, options.scenarios or BUDGETS))
        compare(pool, cases, options.seeds, options.peers or PEERS)


if __name__ == "__main__":
    main()
