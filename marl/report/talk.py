"""The figures of the talk's numerical simulation, made again with its own algorithm."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from marl import wiring
from marl.core.policy import affine
from marl.errors import InputError
from marl.experiments.history import History
from marl.experiments.progress import progress_bar
from marl.experiments.result import Result
from marl.experiments.rollout import Trace, rollout
from marl.experiments.runner import Request, perform
from marl.report import style
from marl.report.curves import Panel, time_panels
from marl.report.page import Chart, Report, Section, Tile
from marl.report.style import along_time, panels, styled
from marl.report.words import counted, number, span
from marl.scenario import Scenario, load
from plant_adapters.interface import Simulator

MAX_SEEDS = 1000
_SCENARIO = "four-zone-zodpo"
# Every zone's first gain and bias: none at all, then three others that are stable.
_STARTS = ((0.0, 0.0), (-0.15, 0.0), (-0.6, 0.0), (-0.5, 8.0))
_SHOWN_UPDATES = (0, 50, 150, 250)


def talk_figures(seeds: int = 11, *, progress: bool = False) -> Report:
    """Cost curves from several initial controllers, thermal dynamics, and the stage cost."""
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"seeds: must be from 1 to {MAX_SEEDS:,}, not {seeds}")
    scenario = load(_SCENARIO, {"run.engine": "batch"})
    plant = wiring.build_plant(scenario)
    assert isinstance(plant, Simulator)
    settings = scenario.resolved()["learner"]
    episode = settings["episode_steps"]
    runs = _runs(scenario, plant, seeds, settings["iterations"] + 1, progress)
    typical = sorted(runs[0], key=lambda run: run.history.exact_cost[-1])[seeds // 2]
    traces = [_trace(plant, typical.history, updates, episode) for updates in _SHOWN_UPDATES]
    with styled():
        sections = _sections(runs, traces, plant)
    before, after, optimum = typical.cost_before, typical.cost_after, typical.optimum
    time = span(typical.steps, plant.dt_s)
    return Report(
        "The talk's figures",
        [_SCENARIO, "zero-order distributed policy optimisation", counted(seeds, "seed")],
        f"From no control at all, the talk's algorithm takes the cost from {number(before)} to a"
        f" median of {number(after)} in {time} of building time.",
        [
            Tile("Building time", time, counted(typical.steps, "plant step")),
            Tile("Cost before", number(before), "with no control"),
            Tile("Cost after", number(after), f"the median run, seed {typical.seed}"),
            Tile("Optimum", number(optimum), "the best decentralised policy"),
        ],
        sections,
    )


def _runs(
    scenario: Scenario, plant: Simulator, seeds: int, episodes: int, shown: bool
) -> list[list[Result]]:
    """By start and then by seed, each with a point of history for every episode."""
    runs: list[list[Result]] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        progress_bar(_SCENARIO, shown=shown, unit="run") as progress,
    ):
        start = Path(folder, "start.json")
        for gain, bias in _STARTS:
            agents = [{"name": z.name, "gain": [[gain]], "bias": [bias]} for z in plant.zones]
            start.write_text(json.dumps({"agents": agents}))
            runs.append([])
            for seed in range(seeds):
                keys = {"policy.start": str(start), "run.seed": seed}
                request = Request(scenario, keys, points=episodes)
                result, received = perform(request)
                if received is not None:
                    raise KeyboardInterrupt
                runs[-1].append(result)
                progress(sum(map(len, runs)), len(_STARTS) * seeds, np.nan)
    return runs


def _trace(plant: Simulator, history: History, updates: int, steps: int) -> Trace:
    """One episode under the policy after so many updates. The first episode makes none."""
    policy = zip(plant.zones, history.gain[updates + 1], history.bias[updates + 1], strict=True)
    zones = [replace(zone, gain=gain, bias=bias) for zone, gain, bias in policy]
    return rollout(plant, affine(zones), steps, seed=0, traced_steps=steps).trace


def _sections(
    runs: Sequence[Sequence[Result]], traces: Sequence[Trace], plant: Simulator
) -> list[Section]:
    titles = [f"After {n} updates" if n else "Before learning" for n in _SHOWN_UPDATES]
    names, target = [zone.name for zone in plant.zones], plant.zones[0].target[0]
    rooms = [
        Panel(f"{title}: temperature, °C", trace.observation[:, :, 0], target)
        for title, trace in zip(titles, traces, strict=True)
    ]
    steps = np.arange(len(traces[0].cost), dtype=np.float64)
    thermal = time_panels(rooms, names, steps, plant.dt_s, 2, same_scale="all")
    charts = {
        "Cost curves from different initial controllers": Chart(
            "cost-curves",
            _cost_curves(runs, plant.dt_s),
            "The exact long-run cost after each update: the median over seeds, with a band between"
            " the quartiles. Every zone starts from the controller in the legend, where x is its"
            " temperature. As in the authors' code, each episode resets the rooms.",
        ),
        "Thermal dynamics": Chart(
            "thermal-dynamics",
            thermal,
            "One episode under the policies of the median run that began with no control. The"
            " rooms start at the outdoor temperature, and meet the same noise each time.",
        ),
        "Stage cost": Chart(
            "stage-cost",
            _stage_costs(traces, titles, plant.dt_s),
            "The whole building's cost at each step of those same episodes.",
        ),
    }
    return [Section(title, charts=[chart]) for title, chart in charts.items()]


def _cost_curves(runs: Sequence[Sequence[Result]], dt_s: float | None) -> Figure:
    figure, (axes,) = panels(1, 1, 4.2)
    first = runs[0][0]
    time, label = along_time(first.history.steps, dt_s)
    for (gain, bias), results in zip(_STARTS, runs, strict=True):
        costs = [result.history.exact_cost for result in results]
        name = f"u = {number(gain)} x" + f" + {number(bias)}" * bool(bias) if gain else "u = 0"
        style.draw_quartiles(axes, time, costs, name)
    optimum = first.optimum or np.nan
    axes.axhline(optimum, color=style.INK, ls="--", lw=1, label=f"Optimum, {number(optimum)}")
    style.log_axis(axes, percent=False)
    axes.set(title="Cost per step", xlabel=label)
    axes.legend()
    return figure


def _stage_costs(traces: Sequence[Trace], titles: Sequence[str], dt_s: float | None) -> Figure:
    figure, (axes,) = panels(1, 1, 3.8)
    time, label = along_time(np.arange(len(traces[0].cost)), dt_s)
    for trace, title in zip(traces, titles, strict=True):
        axes.plot(time, trace.cost, lw=1.2, label=title)
    style.log_axis(axes, percent=False)
    axes.set(title="Stage cost", xlabel=label)
    figure.legend(loc="outside lower center", ncols=len(titles))
    return figure
