"""The page of a run or a site, from its story."""

from collections.abc import Sequence

from marl.report import policies, sections, summary
from marl.report.building import habits
from marl.report.page import Report, Section, csv_text
from marl.report.story import Event, Story


def team_page(
    story: Story, title: str, facts: Sequence[str], notes: Sequence[str], *more: Section | None
) -> Report:
    building, by_cost = story.building, not story.has_band
    parts = building.sections() if building else []
    if by_cost:
        parts += [
            sections.learning(story),
            sections.before_and_after(story),
            sections.comfort_and_energy(story),
            sections.while_learning(story),
        ]
    parts += [
        sections.network(story),
        policies.policy_section(story) if by_cost else habits(story.policies.values()),
        policies.agent_section(story),
        sections.events(story),
        *more,
    ]
    tables = {"agents.csv": policies.agent_table(story)}
    if story.links is not None and len(story.links.loss):
        sender, receiver, loss, state = story.links
        ends = {"from": sender, "to": receiver}
        named = {key: [story.names[place] for place in end] for key, end in ends.items()}
        states = {"state": state} if state else {}
        tables["links.csv"] = csv_text({**named, "lost": loss.tolist(), **states})
    if story.events:
        columns = zip(*story.events, strict=True)
        tables["events.csv"] = csv_text(dict(zip(Event._fields, columns, strict=True)))
    shown = [part for part in parts if part is not None]
    headline, tiles = summary.headline(story), summary.tiles(story)
    if building:
        headline, tiles = building.headline(), building.tiles() + tiles
    return Report(title, facts, headline, tiles, shown, notes, tables)
