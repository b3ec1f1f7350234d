"""The top of a page on a run or a site: one sentence, and the headline figures."""

import numpy as np

from marl.report.page import Tile
from marl.report.story import Story
from marl.report.words import counted, heading, number, percent, span


def headline(story: Story) -> str:
    if not story.steps:
        return "No step has been taken yet."
    time = span(story.steps, story.dt_s) + " of building time" * bool(story.dt_s)
    lead = f"In {time}, {counted(len(story.names), 'agent')}"
    basis, before, after = _costs(story)
    if before is None or after is None:
        return f"{lead} took part. Without a side-by-side comparison, no saving is claimed."
    change = f"from {number(before)} to {number(after)}"
    if number(before) == number(after):
        text = f"{lead} left the cost per step at {number(after)}"
    else:
        text = f"{lead} {'lowered' if after < before else 'raised'} the cost per step {change}"
    gap = story.costs.get("gap")
    if basis == "exact" and story.changes:
        text += " on the plant as it ended up"
    if basis == "exact" and gap is not None:
        return f"{text}, {percent(max(gap, 0))} above the optimum."
    return text + ("." if basis == "exact" else " in a side-by-side simulation.")


def tiles(story: Story) -> list[Tile]:
    costs, steps = story.costs, counted(story.steps, "plant step")
    shown = [
        Tile("Building time", span(story.steps, story.dt_s), steps)
        if story.dt_s
        else Tile("Plant steps", f"{story.steps:,}")
    ]
    basis, before, after = _costs(story)
    if before is not None and after is not None:
        first, last = {
            "exact": ("first policy, exact", "learned policy, exact"),
            "frozen": ("the plant as found", "learned policy, frozen"),
            "simulated": ("first policy, frozen", "learned policy, frozen"),
        }[basis]
        shown += [Tile("Cost before", number(before), first)]
        shown += [Tile("Cost after", number(after), last)]
    if basis == "exact" and costs.get("gap") is not None:
        best = f"the optimum is {number(costs['optimum'])}"
        shown.append(Tile("Gap to optimum", percent(max(costs["gap"], 0)), best))
    elif before and after is not None:
        shown.append(Tile("Change in cost", _signed((after - before) / abs(before))))
    if story.links and np.isfinite(story.links.loss).any():
        links = f"on {counted(len(story.links.loss), 'one-way link')}"
        shown.append(Tile("Messages lost", percent(float(np.nanmean(story.links.loss))), links))
    for key, value in costs.get("figures", {}).items():
        shown.append(Tile(heading(key), (percent if key.startswith("share_") else number)(value)))
    return shown


def _signed(share: float) -> str:
    return "+" * (share > 0) + percent(share)


def _costs(story: Story) -> tuple[str, float | None, float | None]:
    """The fairest before and after that there is, and of which sort it is."""
    costs = story.costs
    # An evaluation is drawn further down the page, so the top must agree with it.
    basis = costs.get("cost_basis")
    if basis == "exact" or (basis == "simulated" and not story.evaluation):
        return costs["cost_basis"], costs["cost_before"], costs["cost_after"]
    if story.evaluation and not story.has_band:
        return "frozen", story.evaluation["baseline_cost"], story.evaluation["cost"]
    return "unknown", None, None
