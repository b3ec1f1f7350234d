"""What a page says of a building: its bill, a trial's verdict, a week of its trend, its habits."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from marl.core.policy import AgentPolicy
from marl.errors import InputError
from marl.experiments import bills
from marl.experiments.bills import Month
from marl.learners.optimal_start.usage import regular_hours
from marl.report.page import MOST_ROWS, Chart, Grid, Section, Tile
from marl.report.style import BLUE, INK, PALE, RED, literal, panels
from marl.report.words import number
from marl.scenario.kinds.comfort import tariff_in
from plant_adapters.buildings.trend import TrendError, TrendRow, read_trend
from plant_adapters.buildings.trial import CONFIDENCE, Day, days_of
from plant_adapters.units import DAY_S

_DRAWN_ZONES = 4
_WEEK_S = 7 * DAY_S
_TILES = ("bill", "electricity_kwh", "gas_kwh", "demand_kw", "effort", "hours_outside")
_TRIAL_METHOD = (
    "Days of our control and days as found were drawn at random. The change is that of control on"
    " every day, adjusted for the weekday, for the outdoor temperature where it is read, and for"
    " what one day carries over to the next."
)


@dataclass(frozen=True)
class BuildingStory:
    """`months` are beside the building as found if it is simulated, and else as measured."""

    months: Sequence[Month]
    days: Sequence[Day] = ()  # of a real building
    week: Mapping[str, Sequence[TrendRow]] | None = None  # the latest, in a few zones

    @classmethod
    def simulated(cls, months: Sequence[Month], folder: Path | None) -> "BuildingStory | None":
        week: dict[str, deque[TrendRow]] = defaultdict(deque)
        deque(_keeping_a_week(_trends([folder] if folder and months else []), week), maxlen=0)
        return cls(months, week=week) if months else None

    @classmethod
    def real(cls, folders: Iterable[Path], scenario: Mapping[str, Any]) -> "BuildingStory | None":
        week: dict[str, deque[TrendRow]] = defaultdict(deque)
        tariff = tariff_in(scenario)
        days = days_of(_keeping_a_week(_trends(folders), week), tariff)
        return cls(bills.months(bills.measured_bills(days, tariff)), days, week) if days else None

    def headline(self) -> str:
        if verdict := bills.trial_verdict(self.days):
            return verdict
        if self.days:
            return "Only a trial can tell what our control changes here. Start one with marl trial."
        month, when = self.months[self._latest], bills.title(self.months, self._latest).lower()
        key = next(key for key in _TILES if key in month)
        noun = {"bill": "the bill", "effort": "the zones' effort"}.get(key, "electricity")
        ours, found = (bills.amount(month.get(k, np.nan)) for k in (key, f"baseline_{key}"))
        outside, was = (bills.amount(month[f"{k}hours_outside"]) for k in ("", "baseline_"))
        return (
            f"In {when}, {noun} came to {ours} against {found} as found, with rooms outside the"
            f" band for {outside} hours against {was}."
        )

    def tiles(self) -> list[Tile]:
        if not self.months:
            return []
        shown = [bills.LABELS[key] for key in _TILES]
        when = bills.title(self.months, self._latest).lower()
        return [
            Tile(label, ours, f"{_minus(change)} on {found} as found" if found else when)
            for label, found, ours, change in bills.rows(self.months[self._latest])
            if label in shown
        ]

    def sections(self) -> list[Section | None]:
        return [self._trial(), self._bills(), self._trend()]

    @property
    def _latest(self) -> int:
        """The place of the last whole month, if there is one."""
        return max(range(len(self.months)), key=lambda k: (self.months[k]["days"], k))

    def _bills(self) -> Section | None:
        grids = []
        for place, month in enumerate(self.months):
            cells = [[*row[:3], _minus(row[3])] for row in bills.rows(month)]
            columns = [bills.title(self.months, place), "As found", "Ours", "Change"]
            if self.days:
                columns, cells = [columns[0], "Measured"], [row[::2] for row in cells]
            grids.append(Grid(columns, "l" + "r" * (len(columns) - 1), cells))
        text = "Time outside the band counts while a zone is occupied, as a mean over the zones."
        if not self.days:
            text += " The building as found lived through the same days. Learning is included."
        if self.months and "effort" in self.months[0]:
            text += " There is no meter, so the zones' effort stands in."
        return Section("Month by month", text, grids=grids) if grids else None

    def _trial(self) -> Section | None:
        cells = [[label, *map(_minus, rest)] for label, *rest in bills.trial_rows(self.days)]
        columns = ["", "As found", "Change", f"{CONFIDENCE:.0%} interval"]
        return (
            Section("Trial", _TRIAL_METHOD, grids=[Grid(columns, "lrrr", cells)]) if cells else None
        )

    def _trend(self) -> Section | None:
        if not self.week:
            return None
        tables = {name: np.array([row[2:-2] for row in rows]).T for name, rows in self.week.items()}
        metered = [table for table in tables.values() if np.isfinite(table[-2]).any()][:1]
        first_s = min(table[0, 0] for table in tables.values()) // DAY_S * DAY_S
        figure, axes = panels(len(tables) + len(metered), 1, 1.5, sharex=True)
        for panel, (name, table) in zip(axes, tables.items(), strict=False):
            days, (room_c, heating_c, cooling_c, occupied) = (
                (table[0] - first_s) / DAY_S,
                table[1:5],
            )
            shade: dict[str, Any] = {
                "color": PALE,
                "alpha": 0.25,
                "lw": 0,
                "transform": panel.get_xaxis_transform(),
            }
            panel.fill_between(days, 0, 1, where=occupied > 0, **shade)
            for values, colour in ((heating_c, RED), (cooling_c, BLUE), (room_c, INK)):
                panel.plot(days, values, color=colour, lw=1, drawstyle="steps-pre")
            panel.set_title(f"{literal(name)}, °C")
        for table in metered:
            axes[-1].plot((table[0] - first_s) / DAY_S, table[-2], color=INK, lw=1)
            axes[-1].set_title("Electricity, kW")
        axes[-1].set_xlabel("Days")
        caption = (
            "Each room's temperature, between its heating setpoint in red and its cooling setpoint"
            " in blue. Grey is when it was occupied. trend.csv has every zone and step."
        )
        return Section("The latest week", charts=[Chart("latest-week", figure, caption)])


def habits(policies: Iterable[AgentPolicy]) -> Section | None:
    """What the zones of `optimal-start` have learned."""
    rows = []
    for policy in policies:
        if {"usage", "recovery_h_per_k", "ramp_h"} <= policy.extras.keys():
            minutes = [
                number(60 * x) if x else "–" for x in policy.extras["recovery_h_per_k"][::-1]
            ]
            ramps = map(number, policy.extras["ramp_h"][::-1])
            rows.append(
                [policy.name, number(regular_hours(policy.extras["usage"])), *minutes, *ramps]
            )
    columns = ["Zone", "Hours used a week", "Warms, min/K", "Cools, min/K"]
    columns += ["Heating ramp, h", "Cooling ramp, h"]
    text = "A long ramp keeps a zone's recovery off the peak. It stays until it is shown needless."
    grid = Grid(columns, "lrrrrr", rows[:MOST_ROWS])
    return Section("What the zones have learned", text, grids=[grid]) if rows else None


def _trends(folders: Iterable[Path]) -> Iterator[TrendRow]:
    try:
        for folder in folders:
            yield from read_trend(folder)
    except TrendError as error:
        raise InputError(str(error)) from error


def _keeping_a_week(
    rows: Iterable[TrendRow], week: dict[str, deque[TrendRow]]
) -> Iterator[TrendRow]:
    """`rows` themselves, of which the latest week of the first few zones stays in `week`."""
    for row in rows:
        if row.zone in week or len(week) < _DRAWN_ZONES:
            kept = week[row.zone]
            kept.append(row)
            while abs(row.time - kept[0].time) > _WEEK_S:
                kept.popleft()
        yield row


def _minus(text: str) -> str:
    return text.replace("-", "−")
