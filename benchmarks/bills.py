"""Bills in EnergyPlus, learned on line in one pass, beside the building as found and two rules.

    python -m benchmarks.bills [offices] [year] [others] [bacnet]

Both rules hold the band's edges while a zone is occupied and the setback otherwise, and know future
occupancy, which agents do not. One starts an hour ahead. The other ramps, over the length that is
best in hindsight. Neither the method nor EnergyPlus draws random numbers, so every seed gives these
figures. The exit status is 1 if a target is missed.
"""

import argparse
from contextlib import closing

import numpy as np

import marl
from marl.wiring import build_plant

SPRING, SUMMER = {"plant.period": ["03-13", "05-07"]}, {"plant.period": ["07-03", "08-27"]}
WELL_RUN = {
    "small-winter": ("small-office", {}),
    "small-spring": ("small-office", SPRING),
    "small-summer": ("small-office", SUMMER),
    "medium-winter": ("medium-office", {}),
    "medium-spring": ("medium-office", SPRING),
    "medium-summer": ("medium-office", SUMMER),
}
NEGLECTED = {
    "small-summer-neglected": ("small-office-neglected", {}),
    "medium-winter-neglected": ("medium-office-neglected", {}),
}
OTHERS = [
    ("supermarket", "usa_fl_tampa", ["06-05", "07-30"]),
    ("secondary_school", "usa_ca_fresno", ["08-07", "10-01"]),
    ("small_hotel", "usa_co_boulder", ["10-30", "12-24"]),
    ("ashrae_retail_strip_mall", "usa_nv_las_vegas", ["02-06", "04-02"]),
    ("full_service_restaurant", "usa_ok_oklahoma", ["05-01", "06-25"]),
    ("primary_school", "usa_nj_newark", ["01-09", "03-05"]),
    ("standalone_retail", "usa_az_phoenix", ["04-03", "05-28"]),
    ("warehouse", "usa_va_sterling", ["10-02", "11-26"]),
    ("ashrae_office_medium", "usa_ca_san_francisco", ["09-04", "10-29"]),
    ("ashrae_restaurant_fast_food", "usa_fl_miami", ["07-03", "08-27"]),
]
RAMPS_H = (0.5, 1, 2, 4, 6)


def ours(scenario, keys):
    return marl.run(scenario, engine="batch", overrides=keys).bills


def saving(month):
    return 1 - month["bill"] / month["baseline_bill"]


def added_kh(month):
    return month["kelvin_hours"] - month["baseline_kelvin_hours"]


def is_harmless(months):
    limits = [-0.01] + [-0.003] * (len(months) - 1)
    return all(saving(m) >= low and added_kh(m) <= 2 for m, low in zip(months, limits, strict=True))


def rules(scenario, keys):
    """The second month's saving under the one-hour start, and under each ramp by its length."""
    loaded = marl.load(scenario, keys)
    objective, steps = loaded.plant.objective, loaded.plant.default_steps()
    comfort, setback = np.array(objective.comfort_c), np.array(objective.setback_c)

    def second_bill(readiness=None):
        """`readiness` (steps, zones) runs from 0 at the setback to 1 at the band's edges."""
        with closing(build_plant(loaded)) as plant:
            plant.start(0)
            building, occupied = plant.building, []
            for step in range(steps):
                setpoints = building.now.cooling_c, building.now.heating_c
                if readiness is not None:
                    setpoints = (setback + np.outer(readiness[step], comfort - setback)).T[::-1]
                building.advance(*setpoints)
                plant.record.add(building.now, *setpoints)
                occupied.append(building.now.occupied)
        return plant.record.bills()[1].bill, np.array(occupied)

    as_found, occupied = second_bill()
    times_h = np.arange(steps)[:, None] * loaded.plant.dt_s / 3600
    ahead_h = np.minimum.accumulate(np.where(occupied, times_h, np.inf)[::-1])[::-1] - times_h
    ramps = {h: 1 - second_bill(np.clip(1 - ahead_h / h, 0, 1))[0] / as_found for h in RAMPS_H}
    return 1 - second_bill(1.0 * (ahead_h < 1 + 1e-9))[0] / as_found, ramps


def offices():
    met = True
    for cases, target in ((WELL_RUN, 0.027), (NEGLECTED, 0.13)):
        print(f"{'':24}As found  Month 1  Month 2  Added K·h  One-hour start  Best ramp")
        savings = []
        for name, case in cases.items():
            first, second = months = ours(*case)
            start, ramps = rules(*case)
            best = max(ramps, key=ramps.get)
            savings.append([saving(second), start, ramps[best]])
            met &= is_harmless(months)
            print(
                f"{name:24}{second['baseline_bill']:8,.0f}{saving(first):9.1%}{saving(second):9.1%}"
                f"{max(map(added_kh, months)):11.1f}{start:16.1%}{ramps[best]:9.1%} ({best} h)",
                flush=True,
            )
        mean, start, ramp = np.mean(savings, axis=0)
        print(f"{'Mean':41}{mean:9.2%}{start:27.1%}{ramp:9.1%}; target {target:.1%}\n")
        met &= mean >= target
    return met


def harmless(name, keys):
    months = ours("small-office", keys)
    savings = " ".join(f"{saving(month):.1%}" for month in months)
    print(f"{name}: saves {savings}; adds at most {max(map(added_kh, months)):.1f} K·h", flush=True)
    return is_harmless(months)


def year():
    return harmless("A year of the small office", {"plant.period": ["01-02", "12-31"]})


def others():
    names = "plant.model", "plant.weather", "plant.period"
    met = [harmless(f"{c[0]} in {c[1]}", dict(zip(names, c, strict=True))) for c in OTHERS]
    return all(met)


def bacnet():
    """At half-hour steps, since every step is many exchanges over UDP."""
    direct, served = (
        saving(ours("small-office", {"plant.kind": kind, "plant.dt_s": 1800})[1])
        for kind in ("energyplus", "emulated-energyplus")
    )
    print(f"The small office in winter saves {direct:.2%} directly, and {served:.2%} over BACnet")
    return abs(direct - served) <= 0.005


def main():
    parts = {part.__name__: part for part in (offices, year, others, bacnet)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    met = [parts[name]() for name in parser.parse_args().parts]
    print("Every target is met." if all(met) else "A target is MISSED.")
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
