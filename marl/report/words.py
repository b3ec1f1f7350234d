"""Numbers, names and policies as a person reads them."""

import math
from collections.abc import Sequence

from marl.core.policy import AgentPolicy
from marl.experiments.wording import duration
from plant_adapters.files.text import printable

_MOST_TERMS = 6


def number(value: float | None) -> str:
    """Four significant digits, with an exponent only where it is needed."""
    if value is None or math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value + 0:,.4g}"
    return text.replace("-", "−")


def percent(share: float) -> str:
    if math.isnan(share):
        return "–"
    if abs(share) >= 1e4:
        return f"{number(share)} times"
    digits = 0 if abs(share) >= 1 or not share else 1 if abs(share) >= 0.01 else 2
    return f"{share:,.{digits}%}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(steps: int, dt_s: float | None) -> str:
    """Steps as building time, where they stand for any."""
    return duration(steps * dt_s) if dt_s else counted(steps, "step")


def named(text: str, width: int) -> str:
    """A user's text on one line of at most `width` characters."""
    return printable(text if len(text) <= width else text[: width - 1] + "…")


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def heading(key: str) -> str:
    return key.replace("_", " ").capitalize().replace(" mw", ", MW")


def formula(agent: AgentPolicy) -> str:
    """u = gain · y + bias written out, with a line for each input."""
    lines = []
    for name, gains, bias in zip(agent.inputs[:_MOST_TERMS], agent.gain, agent.bias, strict=False):
        shown = zip(gains, agent.observations[:_MOST_TERMS], strict=False)
        terms = [f"{number(gain)} · {observation}" for gain, observation in shown]
        terms += ["…"] * (len(gains) > _MOST_TERMS)
        terms += [number(bias)] if bias or not terms else []
        lines.append(f"{name} = {' + '.join(terms).replace('+ −', '− ')}")
    return "\n".join(lines + ["…"] * (len(agent.inputs) > _MOST_TERMS))
