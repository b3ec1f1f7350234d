"""The default method's targets, for `python -m benchmarks.learning --targets`.

Each trial returns rows of (what was measured, its value, the most that it may be).
"""

import math
from functools import partial

import numpy as np

from benchmarks.peers import LARGE
from benchmarks.trials import Case, checkpoints, percent, product, quantile

BUDGETS = {
    "four-zone": 900,
    "twenty-zone": 1_500,
    "twenty-zone-effort": 1_500,
    "grid-1024": 2_000,
    "gusty": 2_500,
    "unstable-chain": 100_000,
}


def _curves(case, seeds, marks, **options):
    ratio = 2.5 if len(case.plant.zones) >= LARGE else 1.1  # of the checks for stability
    steps = checkpoints(max(marks), *marks, ratio=ratio)
    return [product(case, seed, steps, **options) for seed in range(seeds)]


def _gap(curves, step, share=0.5):
    return quantile((curve.gap(step) for curve in curves), share)


def _stability(curves, when=""):
    share = np.mean([curve.was_unstable() for curve in curves])
    return f"{when}seeds that ever held an unstable policy", share, 0.0


def as_given(case, seeds):
    budget = BUDGETS[case.name]
    curves = _curves(case, seeds, [budget, 10 * budget])
    return [
        ("median gap at the budget", _gap(curves, budget), 0.05),
        ("90th percentile at the budget", _gap(curves, budget, 0.9), 0.15),
        ("median gap at 10 budgets", _gap(curves, 10 * budget), 0.01),
        _stability(curves),
    ]


def under_loss(case, seeds):
    steps = BUDGETS[case.name] * 3 // 2
    curves = _curves(case, seeds, [steps], overrides={"faults.loss": 0.3})
    return [
        ("30% loss: median gap at 1.5 budgets", _gap(curves, steps), 0.05),
        _stability(curves, "30% loss: "),
    ]


def wrong_hint(hint, factor, case, seeds):
    """A hint that is three times off may take up to three times as long."""
    steps, value = 3 * BUDGETS[case.name], case.tables["learner"][hint] * factor
    value = max(1, round(value)) if hint == "settle_steps" else value
    if len(case.plant.zones) >= LARGE:
        seeds = min(seeds, 3)  # which differ little on a plant this large
    curves = _curves(case, seeds, [steps], overrides={f"learner.{hint}": value})
    when = f"{hint} = {value:.3g}: "
    return [(f"{when}median gap at 3 budgets", _gap(curves, steps), 0.05), _stability(curves, when)]


def no_harm(case, seeds):
    steps = 10 * BUDGETS[case.name]
    excess = [curve.excess(steps) for curve in _curves(case, seeds, [steps], from_optimum=True)]
    return [
        ("from the optimum: median excess cost over 10 budgets", quantile(excess), 0.15),
        ("from the optimum: the worst seed's", max(excess), 0.15),
    ]


def outdoor_step(case, seeds):
    """Probing has faded by 10 budgets. Then the outdoor temperature falls from 30 to 20 °C."""
    budget = BUDGETS[case.name]
    before = _curves(case, seeds, [9 * budget, 10 * budget])
    faded = quantile(curve.excess(10 * budget, 9 * budget) for curve in before)
    change = {"plant.change": [{"step": 10 * budget, "outdoor_c": 20}]}
    after = _curves(Case.of(case.name, overrides=change), seeds, [13 * budget, 20 * budget])
    return [
        ("median excess cost during the tenth budget", faded, 0.15),
        ("outdoor step: median gap 3 budgets later", _gap(after, 13 * budget), 0.05),
        ("outdoor step: median gap 10 budgets later", _gap(after, 20 * budget), 0.01),
        _stability(after, "outdoor step: "),
    ]


def other_units(case, seeds):
    """The same building in °F and watts, with its cost times 1,000."""
    model, (input_scale, settle_steps) = case.model, case.hints
    zero = np.full(len(model.x0), 32.0)
    plant = {
        "kind": "lti",
        "A": model.A,
        "B": model.B * 1.8 / 1000,
        "offset": 1.8 * model.offset + zero - model.A @ zero,
        "noise_cov": 1.8**2 * model.noise_factor @ model.noise_factor.T,
        "target": 1.8 * model.target + zero,
        "x0": 1.8 * model.x0 + zero,
    }
    agents = [
        {"observes": [a], "controls": [a], "Q": 1000 * zone.Q / 1.8**2, "R": zone.R / 1000}
        for a, zone in enumerate(model.zones)
    ]
    hints = {"input_scale": 1000 * input_scale, "settle_steps": settle_steps}
    converted = Case.of(case.name, {"plant": plant, "agent": agents, "learner": hints})
    assert math.isclose(converted.optimum.cost, 1000 * case.optimum.cost, rel_tol=1e-5)
    budget = BUDGETS[case.name]
    pairs = zip(_curves(case, seeds, [budget]), _curves(converted, seeds, [budget]), strict=True)
    change = max(abs(first.gap(budget) - second.gap(budget)) for first, second in pairs)
    return [("°F, W and cost × 1,000: largest change in the gap", change, 0.001)]


def check(pool, cases, seeds):
    """Print each figure beside its target, and return whether all are met."""
    hints = ("input_scale", "settle_steps")
    trials = [as_given, under_loss, *(partial(wrong_hint, h, f) for h in hints for f in (1 / 3, 3))]
    extra = {"four-zone": [no_harm, outdoor_step, other_units]}
    runs = [[pool.submit(t, c, seeds) for t in trials + extra.get(c.name, [])] for c in cases]
    misses = 0
    for case, pending in zip(cases, runs, strict=True):
        print(f"{case.name}: budget {BUDGETS[case.name]:,} steps, {seeds} seeds")
        for what, value, limit in (row for future in pending for row in future.result()):
            is_met = value <= limit
            misses += not is_met
            verdict = "met" if is_met else "MISSED"
            print(f"  {what:64}{percent(value):>10}  at most {limit:<6.1%} {verdict}", flush=True)
    print(f"{misses} missed" if misses else "All met")
    return not misses
