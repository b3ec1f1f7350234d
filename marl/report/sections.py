"""The sections of a page on a run or a site. Each is None where it does not apply."""

from collections.abc import Sequence

import numpy as np

from marl.experiments import wording
from marl.report import curves, maps
from marl.report.curves import Panel
from marl.report.page import MOST_ROWS, Chart, Grid, Section
from marl.report.story import Story
from marl.report.words import counted, number, percent, span
from plant_adapters.interface import Floats, Ints

_MOST_SIGNALS = 2  # of the observations, and of the inputs
_WORST_LINKS = 5
_BARS = ("cost", "energy_kwh", "peak_kw", "discomfort_kh")
_TITLES = {  # of the built-in plants' observations and inputs, with their units
    "temperature_c": "Temperature, °C",
    "outdoor_c": "Outdoors, °C",
    "heat_kw": "Heat, kW",
    "cooling_offset_k": "Cooling offset, K",
    "heating_offset_k": "Heating offset, K",
}


def learning(story: Story) -> Section | None:
    history = story.history
    if not np.isfinite([history.measured_cost[1:], history.exact_cost[1:]]).any():
        return None
    caption = "Grey is what the whole plant paid as it learned, as a mean between two points."
    if np.isfinite(history.exact_cost).any() or story.costs.get("cost_basis") == "exact":
        caption += " Blue is what the policy of that moment would cost in the long run."
    else:
        caption += (
            " It follows disturbances, such as weather," if story.dt_s else " It follows chance"
        )
        caption += " as well as the policy."
    if story.costs.get("optimum") is not None:
        caption += " The optimum is the best policy that gives each agent these same observations."
    if np.nanmax([*history.measured_cost, -np.inf]) < 0:
        caption += " A negative cost is a reward, so lower is still better."
    return Section("Learning", charts=[Chart("learning", curves.learning_curve(story), caption)])


def before_and_after(story: Story) -> Section | None:
    replay = story.replay
    if replay is None or not story.signals("observations"):
        return None
    before, after = replay.baseline.trace, replay.policy.trace
    shown = [
        panel._replace(title=f"{when}: {panel.title}")
        for pair in zip(
            *(_signals(story, t.observation, t.inputs, t.zones) for t in (before, after)),
            strict=True,
        )
        for when, panel in zip(("Before", "After"), pair, strict=True)
    ]
    names = [replay.zones[place].name for place in after.zones]
    steps = np.arange(len(after.cost), dtype=np.float64)
    figure = curves.time_panels(shown, names, steps, replay.dt_s, 2, same_scale="row")
    caption = (
        f"A simulation of {span(len(steps), replay.dt_s)}: the plant as found, and under the"
        " learned policy without probing. Both meet the same disturbances."
    )
    chart = Chart("before-and-after", figure, caption + _sampled(story, names))
    return Section("Before and after", charts=[chart])


def while_learning(story: Story) -> Section | None:
    history = story.history
    shown = _signals(story, history.observation, history.applied, history.traced)
    if story.is_tabular or not shown or not np.isfinite(history.observation[1:]).any():
        return None
    names = [story.names[place] for place in history.traced]
    figure = curves.time_panels(shown, names, history.steps.astype(np.float64), story.dt_s, 1)
    caption = (
        f"What was read and applied at {len(history.steps):,} moments, with probing."
        " A line breaks off while its zone is out of learning."
    )
    chart = Chart("while-learning", figure, caption + _sampled(story, names))
    return Section("While learning", charts=[chart])


def comfort_and_energy(story: Story) -> Section | None:
    figures = story.evaluation
    if "energy_kwh" not in figures:
        return None
    rows = list(wording.rows(figures))
    pairs = [(label, before, after) for key, label, before, after, _ in rows if key in _BARS]
    held_out = ", held out from learning" * bool(story.costs.get("evaluation"))
    caption = (
        f"Over {span(figures['steps'], story.dt_s)}{held_out}, from the building's first state."
        " Heat moved is not the electricity or gas that it takes. Discomfort is kelvin-hours from"
        " the target, summed over occupied zones."
    )
    cells = [
        [label, number(before), number(after), change.replace("-", "−")]
        for _, label, before, after, change in rows
    ]
    return Section(
        "Comfort and load",
        charts=[Chart("comfort-and-energy", curves.paired_bars(pairs), caption)],
        grids=[Grid(["", "Before", "After", "Change"], "lrrr", cells)],
    )


def network(story: Story) -> Section | None:
    links = story.links
    if links is None or not np.isfinite(links.loss).any():
        return None
    figure = maps.network_map(story.places, story.names, links, story.zone_cost)
    caption = (
        "Each half of a link shows the messages that the agent at its end did not get in time."
    )
    if len(links.loss) > maps.MOST_LINKS:
        caption += f" The worst {maps.MOST_LINKS:,} are drawn."
    charts = [
        Chart("network", figure, caption + " Places follow the links, and are no floor plan.")
    ]
    down = np.array([state != "up" for state in links.state] or [False] * len(links.loss))
    order = np.lexsort((-links.loss, ~down))
    worst = order[(down | (links.loss > 0))[order]][: min(max(_WORST_LINKS, down.sum()), MOST_ROWS)]
    if not len(worst):
        return Section("Network", "Every message came in time.", charts)
    rows = [
        [story.names[links.sender[k]], story.names[links.receiver[k]], percent(links.loss[k])]
        + ([links.state[k]] if links.state else [])
        for k in worst
    ]
    columns = ["From", "To", "Lost", "Latest state"][: len(rows[0])]
    rest = f"The worst {len(rows)} of {len(links.loss):,}; links.csv has them all."
    grid = Grid(columns, "llrl", rows, rest * (len(rows) < len(links.loss)))
    return Section("Network", charts=charts, grids=[grid])


def events(story: Story) -> Section | None:
    latest = story.events[::-1][:MOST_ROWS]
    rest = f"The latest {len(latest)} of {len(story.events):,}; events.csv has them all."
    grid = Grid(["When", "Kind", "What"], "nnl", latest, rest * (len(latest) < len(story.events)))
    return Section("Events", grids=[grid]) if latest else None


def _signals(story: Story, observed: Floats, applied: Floats, zones: Ints) -> list[Panel]:
    """Panels of the (T, z, p) observations that differ by zone, and of the (T, z, m) inputs."""
    shown = []
    for part, values, generic in (
        ("observations", observed, "Observation"),
        ("inputs", applied, "Input"),
    ):
        policies = [story.policies.get(place) for place in zones]
        widths = np.array([len(getattr(policy, part, ())) for policy in policies])
        for k, name in enumerate(story.signals(part)[: min(_MOST_SIGNALS, values.shape[2])]):
            if name in ("outdoor_c", "occupied") or str(name).endswith("_integral"):
                continue
            title = _TITLES.get(name, name) if name else f"{generic} {k} of each agent"
            is_targeted = values is observed and not k and len(set(story.targets)) == 1
            target = story.targets[0] if is_targeted and np.isfinite(story.targets[0]) else None
            shown.append(Panel(title, np.where(widths > k, values[:, :, k], np.nan), target))
    return shown


def _sampled(story: Story, names: Sequence[str]) -> str:
    some = f" It shows {len(names)} of the {counted(len(story.names), 'agent')}, evenly spread."
    return some * (len(names) < len(story.names))
