"""What the agents learned: its figures, and a row for each agent."""

from collections.abc import Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from marl.core.team import padded
from marl.report import curves, maps
from marl.report.curves import Panel
from marl.report.page import MOST_ROWS, Chart, Grid, Section, csv_text
from marl.report.story import Story
from marl.report.words import formula, heading, number, percent
from plant_adapters.interface import Floats

_MOST_DRAWN, _MOST_LISTED = 6, 64  # parameters


def policy_section(story: Story) -> Section | None:
    if not story.policies:
        return None
    if story.is_tabular:
        tables = [next(iter(policy.extras.values())) for policy in story.policies.values()]
        caption = "Each agent's policy is a table: the chance of each action in each of its states."
        return Section(
            "Policies", charts=[Chart("policies", maps.table_map(story.names, tables), caption)]
        )
    history, parameters = story.history, _parameters(story, _MOST_DRAWN + 1)
    drawn = dict(islice(parameters.items(), _MOST_DRAWN))
    more = " The first few are drawn." * (len(parameters) > len(drawn))
    charts = []
    if len(history.steps) > 1 and len(history.traced):
        course = np.concatenate([history.gain, history.bias[..., None]], axis=3)
        shown = [
            Panel(title, np.where(np.isnan(final[history.traced]), np.nan, course[:, :, i, j]))
            for title, (i, j, final) in drawn.items()
        ]
        names = [story.names[place] for place in history.traced]
        steps, columns = history.steps.astype(np.float64), 3 if len(shown) in (3, 5, 6) else 2
        figure = curves.time_panels(shown, names, steps, story.dt_s, columns)
        charts.append(
            Chart("gains", figure, "The recommended policies as they were learned." + more)
        )
    if len(story.policies) == len(story.names) > curves.MOST_LINES and story.links:
        figure = maps.value_maps(
            story.places, story.names, {title: x for title, (*_, x) in drawn.items()}
        )
        charts.append(Chart("gain-maps", figure, "Where they ended, for every agent." + more))
    text = "Each agent applies input = gain · observation + bias, in the plant's own units."
    return Section("Policies", text if story.signals("observations") else "", charts)


def agent_section(story: Story) -> Section:
    places: Sequence[int] = range(len(story.names))
    caption = ""
    if len(places) > MOST_ROWS:
        costs = np.zeros(len(places)) if story.zone_cost is None else story.zone_cost
        places = np.argsort(-costs, kind="stable")[:MOST_ROWS].tolist()
        caption = f"The {MOST_ROWS} costliest of {len(story.names):,}; agents.csv has them all."
    columns = {"Agent": [story.names[a] for a in places]}
    if story.policies and not story.is_tabular:
        columns["Policy"] = [formula(p) if (p := story.policies.get(a)) else "" for a in places]
    align = "l" * len(columns)
    for key, values in _columns(story).items():
        columns[heading(key)] = [_cell(key, values[a]) for a in places]
        align += "l" if isinstance(values[0], str) else "r"
    rows = list(zip(*columns.values(), strict=True))
    return Section("Agents", grids=[Grid(list(columns), align, rows, caption)])


def agent_table(story: Story) -> str:
    """The text of agents.csv."""
    parameters = {} if story.is_tabular else _parameters(story, _MOST_LISTED)
    learned = {title: values.tolist() for title, (*_, values) in parameters.items()}
    return csv_text({"agent": story.names, **_columns(story), **learned})


def _columns(story: Story) -> dict[str, Sequence[Any]]:
    cost = (
        {} if story.zone_cost is None or story.has_band else {"mean_cost": story.zone_cost.tolist()}
    )
    return {**cost, **story.zone_columns}


def _cell(key: str, value: Any) -> str:
    if isinstance(value, float):
        return percent(value) if key == "in_learning" else number(value)
    return value if isinstance(value, str) else f"{value:,}"


def _parameters(story: Story, most: int) -> dict[str, tuple[int, int, Floats]]:
    """By title: the row and column in [gain, bias], and the (N,) values, NaN for who has none."""
    if not story.policies:
        return {}
    inputs, observations = story.signals("inputs"), story.signals("observations")
    places, policies = list(story.policies), story.policies.values()
    gain, bias = padded([p.gain for p in policies]), padded([p.bias for p in policies])
    rows, columns = np.array([p.gain.shape for p in policies]).T
    found = {}
    everything = product(range(len(inputs)), [*range(len(observations)), -1])
    for i, j in islice(everything, most):
        if j < 0 and observations and not (bias.any() or story.history.bias.any()):
            continue  # a linear policy
        target = inputs[i] or f"input {i}"
        if j < 0:
            title, value, has = "Bias" if observations else target, bias[:, i], rows > i
        else:
            title = f"Gain on {observations[j] or f'observation {j}'}"
            value, has = gain[:, i, j], (rows > i) & (columns > j)
        values = np.full(len(story.names), np.nan)
        values[places] = np.where(has, value, np.nan)
        found[title + f", for {target}" * (len(inputs) > 1 and title != target)] = i, j, values
    return found
