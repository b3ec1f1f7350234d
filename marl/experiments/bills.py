"""A building's bills beside those as found, and a trial's verdict, as data and in words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from plant_adapters.buildings.objective import Tariff
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.buildings.record import MONTH_DAYS, Bill
from plant_adapters.buildings.trial import CONFIDENCE, FEWEST_DAYS, Change, Day, change_in

# A month, as result.json holds it: the fields of `Bill` that are known, and as "baseline_...", the
# same for the building as found.
Month = Mapping[str, float]

LABELS = {
    "bill": "Bill",
    "electricity_kwh": "Electricity, kWh",
    "gas_kwh": "Gas, kWh",
    "demand_kw": "Peak half hour, kW",
    "effort": "Mean zone effort",
    "hours_outside": "Hours outside the band",
    "kelvin_hours": "K·h outside the band",
}
_TRIAL_LABELS = {
    "energy_kwh": "Energy, kWh a day",
    "peak_kw": "Daily peak, kW",
    "effort": "Mean zone effort",
    "kelvin_hours": "Discomfort, K·h a day",
}
_IN_PER_CENT = (
    "bill",
    "electricity_kwh",
    "gas_kwh",
    "demand_kw",
    "effort",
    "energy_kwh",
    "peak_kw",
)
_FIRST_MONTHS_RISE, _LATER_RISE = 0.01, 0.003  # of a bill, beyond which a summary says so
_WORSE = 1.1  # as for any plant's cost
_NOTICED_KH = 2.0  # in a month: a kelvin for five minutes on each working day


def bills_as_found(plant: SetpointPlant, seed: int, steps: int) -> list[Bill]:
    with closing(plant):
        nothing = np.zeros_like(plant.start(seed).applied)
        for _ in range(steps):
            plant.step(nothing)
    return plant.record.bills()


def months(ours: Sequence[Bill], as_found: Sequence[Bill] = ()) -> list[Month]:
    """Zone effort is given only where there is no meter, since it is not energy."""

    def known(bill: Bill, prefix: str) -> dict[str, float]:
        bill = bill if math.isnan(bill.electricity_kwh) else bill._replace(effort=math.nan)
        return {prefix + key: x for key, x in bill._asdict().items() if math.isfinite(x)}

    found = [known(bill, "baseline_") for bill in as_found] or [{}] * len(ours)
    return [known(bill, "") | other for bill, other in zip(ours, found, strict=True)]


def whole(bills: Sequence[Bill]) -> Bill:
    """Several months as one span."""
    table = np.array(bills)
    span = Bill(*table.sum(axis=0).tolist())
    effort = np.average([bill.effort for bill in bills], weights=[bill.days for bill in bills])
    return span._replace(demand_kw=max(bill.demand_kw for bill in bills), effort=float(effort))


def measured_bills(days: Sequence[Day], tariff: Tariff) -> list[Bill]:
    """The latest month of a real building, over the days that were seen whole."""
    seen = [day for day in days if math.isfinite(day.kelvin_hours)]
    metered = [day for day in seen if math.isfinite(day.electricity_kwh)]
    seen = [
        day for day in metered or seen if day.number > (metered or seen)[-1].number - MONTH_DAYS
    ]
    if not seen:
        return []
    total = Day(0, "", *np.sum([day[2:] for day in seen], axis=0).tolist())
    peak_kw = max(day.peak_kw for day in seen)
    bill = total.energy_price + tariff.demand_per_kw * peak_kw * len(seen) / MONTH_DAYS
    energy = total.electricity_kwh, total.gas_kwh, peak_kw, total.effort / len(seen)
    return [Bill(len(seen), bill or math.nan, *energy, total.hours_outside, total.kelvin_hours)]


def is_worse(bills: Sequence[Month]) -> bool:
    """Whether the run left rooms noticeably less comfortable, or paid a tenth more for nothing."""

    def total(key: str) -> float:
        return sum(month.get(key, 0.0) for month in bills)

    added_kh = total("kelvin_hours") - total("baseline_kelvin_hours")
    noticed_kh = max(_NOTICED_KH * len(bills), (_WORSE - 1) * total("baseline_kelvin_hours"))
    key = next((key for key in _IN_PER_CENT if total(f"baseline_{key}")), None)
    if key is None:
        return False
    dearer = total(key) > _WORSE * total(f"baseline_{key}")
    return added_kh > noticed_kh or (dearer and added_kh > -noticed_kh)


def title(bills: Sequence[Month], place: int) -> str:
    if "baseline_days" not in bills[place]:
        return f"The latest {bills[place]['days']:.0f} whole day{'s' * (bills[place]['days'] > 1)}"
    first = place * MONTH_DAYS
    return f"Days {first + 1} to {first + math.ceil(bills[place]['days'])}"


def rows(month: Month) -> Iterator[tuple[str, str, str, str]]:
    """The label, as found, ours and change of each figure. A real building has only ours."""
    for key, label in LABELS.items():
        if key in month and f"baseline_{key}" in month:
            before, after = month[f"baseline_{key}"], month[key]
            yield label, amount(before), amount(after), change_text(key, after - before, before)
        elif key in month:
            yield label, "", amount(month[key]), ""


def bill_lines(bills: Sequence[Month]) -> list[str]:
    lines = []
    for place, month in enumerate(bills):
        heads = ("As found", "Ours", "Change") if "baseline_days" in month else ("", "Measured", "")
        table = [(title(bills, place), *heads), *((f"  {a}", *more) for a, *more in rows(month))]
        lines += ["  {:28}{:>10}{:>10}{:>10}".format(*cells).rstrip() for cells in table]
        lines += _rise_in_words(month, _FIRST_MONTHS_RISE if place == 0 else _LATER_RISE)
    if bills and "effort" in bills[0]:
        lines.append("  There is no meter, so the zones' effort stands in.")
    return lines


def _rise_in_words(month: Month, tolerated: float) -> list[str]:
    key = next((key for key in _IN_PER_CENT if month.get(f"baseline_{key}")), "")
    rise = month[key] / month[f"baseline_{key}"] - 1 if key in month else 0.0
    if rise <= tolerated:
        return []
    line = f"  HIGHER than as found, by {rise:.1%}."
    if month["kelvin_hours"] < month["baseline_kelvin_hours"] - _NOTICED_KH:
        line += " Rooms were brought into the band; marl check names them."
    return [line]


def trial_rows(days: Sequence[Day]) -> list[tuple[str, str, str, str]]:
    """The label, as found, change and interval of each figure that the trial can speak of."""
    found = {key: change_in(key, days) for key in _TRIAL_LABELS}
    if any(math.isfinite(day.electricity_kwh) for day in days):
        del found["effort"]
    return [_trial_row(key, change) for key, change in found.items() if change]


def trial_verdict(days: Sequence[Day]) -> str | None:
    """One sentence on the trial, if there has been one."""
    if not any(day.trial for day in days):
        return None
    metered = any(math.isfinite(day.electricity_kwh) for day in days)
    key, noun = ("energy_kwh", "energy") if metered else ("effort", "the zones' effort")
    count = sum(bool(day.trial) for day in days)
    lead = f"After {count} day{'s' * (count > 1)} of the trial,"
    if (change := change_in(key, days)) is None:
        return f"{lead} nothing is measurable yet: that takes over {FEWEST_DAYS} whole days."
    _, _, best, interval = _trial_row(key, change)
    between = f"{CONFIDENCE:.0%} interval {interval}"
    if not change.measurable:
        return f"{lead} no change in {noun} is measurable yet ({between})."
    verb = "lowers" if change.change < 0 else "raises"
    return f"{lead} our control {verb} {noun} by {best.lstrip('+-')} ({between})."


def trial_lines(days: Sequence[Day]) -> list[str]:
    verdict, table = trial_verdict(days), trial_rows(days)
    lines = ["  {:28}{:>10}{:>20}  {}".format(*row) for row in table]
    head = [f"  {'':28}{'As found':>10}{'Change':>20}  {CONFIDENCE:.0%} interval"] * bool(table)
    return [verdict, *head, *lines] if verdict else []


def _trial_row(key: str, change: Change) -> tuple[str, str, str, str]:
    low, best, high = (
        change_text(key, x, change.as_found) for x in (change.low, change.change, change.high)
    )
    shown = best if change.measurable else "not measurable yet"
    return _TRIAL_LABELS[key], amount(change.as_found), shown, f"{low} to {high}"


def amount(value: Any) -> str:
    return (
        f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    )


def change_text(key: str, change: float, before: float) -> str:
    return f"{change / before:+.1%}" if key in _IN_PER_CENT and before > 0 else f"{change:+.2f}"
