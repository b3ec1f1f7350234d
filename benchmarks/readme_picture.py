"""Draw the README's picture: the gap on four-zone, by the default method and by the talk's.

python -m benchmarks.readme_picture [--seeds N] [--out docs/img/learning.png]
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.trials import Case, checkpoints, percent, product, quantile
from marl.report import style
from marl.report.words import span

HOUR_S = 3600
TICKS = {"1 hour": 1, "6 hours": 6, "1 day": 24, "1 week": 168, "1 month": 730}
# A label, the scenario, its steps and a colour.
METHODS = (
    ("The published algorithm", "four-zone-zodpo", 75_300, style.ORANGE),
    ("marl-lqr", "four-zone", 2_000, style.BLUE),
)
GOOD = 0.05


def draw_method(axes, label, scenario, horizon, colour, seeds):
    case, steps = Case.of(scenario), checkpoints(horizon, ratio=1.05)
    curves = [product(case, seed, steps) for seed in range(seeds)]
    gaps = np.array([[curve.gap(step) for step in steps] for curve in curves])
    hours = np.array(steps) * case.plant.dt_s / HOUR_S
    style.draw_quartiles(axes, hours, gaps, label, color=colour)
    reached = quantile(curve.steps_to(GOOD) for curve in curves)
    if np.isfinite(reached):
        text = f"within {GOOD:.0%} after {span(reached, case.plant.dt_s)}"
        at, side = (reached * case.plant.dt_s / HOUR_S, 1.5 * GOOD), "left"
    else:
        text = f"{quantile(gaps[:, -1]):.0%} off after {span(horizon, case.plant.dt_s)}"
        at, side = (hours[-1] / 3.5, quantile(gaps[:, -1])), "right"
    axes.text(*at, f"{label}\n{text}", color=colour, weight="bold", ha=side, va="bottom")
    print(f"{label}: {text}; median gap {percent(quantile(gaps[:, -1]))} at step {horizon:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=21)
    parser.add_argument("--out", type=Path, default=Path("docs/img/learning.png"))
    options = parser.parse_args()
    with style.styled():
        figure, (axes,) = style.panels(1, 1, 3.6)
        figure.set_figwidth(8)
        for method in METHODS:
            draw_method(axes, *method, options.seeds)
        axes.axhline(GOOD, color=style.GREY, lw=1, ls=":")
        axes.set_xscale("log")
        axes.set_xticks(list(TICKS.values()), TICKS)
        axes.set_xticks([], minor=True)
        axes.margins(x=0.01)
        style.log_axis(axes, percent=True)
        axes.set_title("Gap to the best decentralised controller, in four rooms")
        axes.set_xlabel(f"Building time (median and quartiles of {options.seeds} seeds)")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.open(io.BytesIO(style.as_png(figure, dpi=160))).convert("RGB")
    picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(options.out, optimize=True)
    print(f"{options.out}: {options.out.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
