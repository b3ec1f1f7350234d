"""Learning on four zones against message loss: the figure of docs/lossy-networks.md.

python -m benchmarks.loss_figure [FILE]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

import marl
from marl.core.consensus import mix, mix_plainly
from marl.sim.schedule import FaultSchedule
from marl.wiring import build_job

SEEDS = 20
ROUNDS = 300
LOSSES = np.arange(8) / 10
ONE_WAY = [[{"sender": a, "receiver": 0, "loss": float(p)} for a in (1, 2)] for p in LOSSES]
METHODS = {
    "zodpo, the talk's recursion": ("four-zone-zodpo", {"learner.consensus": "plain"}),
    "zodpo, default consensus": ("four-zone-zodpo", {}),
    "default method, 120 steps": ("four-zone", {"run.steps": 120}),
}


def draw(axes, number, quartiles):
    """One method's (losses, 3) quartiles, as percentages."""
    low, median, high = 100 * np.array(quartiles).T
    name, colour = list(METHODS)[number], f"C{number}"
    axes.plot(100 * LOSSES, median, marker="xos"[number], markersize=4, color=colour, label=name)
    axes.fill_between(100 * LOSSES, low, high, color=colour, alpha=0.18, linewidth=0)
    print(f"  {name:28}", *(f"{value:6.2f}" for value in median))


def gaps(axes, vary):
    for number, (scenario, keys) in enumerate(METHODS.values()):
        bands = marl.sweep(scenario, vary, seeds=SEEDS, overrides=keys).bands("gap")
        draw(axes, number, [(band.low, band.median, band.high) for band in bands])
    axes.set(ylabel="Gap to the optimum (%)", yscale="log", ylim=(0.01, 200))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))


def sum_errors(links, seed):
    """How far each recursion ends from the sum of 1, 2, 3 and 4, as a share, at the worst agent."""
    job = build_job(marl.load("four-zone", {"faults.link": links}), seed)
    block, schedule = job.team.block(seed), FaultSchedule(job.faults, job.team, seed)
    mass = np.column_stack([np.arange(1.0, 5.0), np.ones(4)])
    plain, sent, seen = mass.copy(), np.zeros((4, 2)), np.zeros((len(block.link_peer), 2))
    for tick in range(ROUNDS):
        arrived = schedule.at(tick).arrived
        mix_plainly(block, plain, plain.copy(), arrived)
        mix(block, mass, sent, seen, sent + mass, arrived)
    return [np.abs(4 * x[:, 0] / x[:, 1] / 10 - 1).max() for x in (plain, mass)]


def sums(axes):
    errors = np.array([[sum_errors(links, seed) for links in ONE_WAY] for seed in range(SEEDS)])
    for number, quartiles in enumerate(np.quantile(errors, [0.25, 0.5, 0.75], axis=0).T):
        draw(axes, number, quartiles)
    axes.set_ylabel("Error of the agreed sum (%)")


def main(path):
    figure = Figure(figsize=(9.5, 3.4), layout="constrained")
    panels = {
        "Learning, loss on every link": lambda axes: gaps(axes, {"faults.loss": LOSSES}),
        "Learning, loss into zone 0 only": lambda axes: gaps(axes, {"faults.link": ONE_WAY}),
        "Consensus, loss into zone 0 only": sums,
    }
    for axes, (title, fill) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        print(f"{title}: medians in %, at 0 to 70% loss")
        fill(axes)
        axes.set_xlabel("Messages lost (%)")
        axes.set_title(title, loc="left", fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    default = Path(__file__).parents[1] / "docs" / "img" / "loss.png"
    main(Path(sys.argv[1]) if sys.argv[1:] else default)
