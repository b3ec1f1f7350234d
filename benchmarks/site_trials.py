"""Trials in EnergyPlus's small office, whose true saving is known: does the interval cover it?

    python -m benchmarks.site_trials [--trials N]

A policy is learned and then frozen. The truth is the change in energy when it runs on all of eight
weeks. Each trial lives through those weeks with days drawn as `marl trial` draws them, and is
judged from its trend alone. Half are in a well-run winter and half in a neglected summer. Control
that does nothing is the building as found, with the same draws.
"""

import argparse
from contextlib import closing
from dataclasses import replace

import numpy as np

import marl
from marl.core.policy import frozen
from marl.scenario.start import with_policy
from marl.wiring import build_job, build_learner
from plant_adapters.buildings.objective import Tariff
from plant_adapters.buildings.trial import OURS, change_in, days_of, kind_of_day

KEYS = {"plant.dt_s": 1800}  # which makes the 26 runs three times quicker


def days_lived(name, agents, is_ours):
    scenario = marl.load(name, KEYS)
    job = build_job(scenario, 0)
    team = replace(job.team, zones=with_policy(job.team.zones, agents))
    learner, block = build_learner(scenario, team), team.block(0)
    control = frozen(learner, block, learner.init(block))
    with closing(job.plant) as plant:
        readings, plant.record.keeps_rows = plant.start(0), True
        for step in range(scenario.plant.default_steps()):
            readings = plant.step(control(step, readings) * is_ours(readings.local_time_s[0]))
    return days_of(plant.record.take_rows(), Tariff())


def judged(days, seed):
    labelled = [day._replace(trial=kind_of_day(seed, 86_400 * day.number)) for day in days]
    return change_in("energy_kwh", labelled)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=20)
    trials = parser.parse_args().trials
    covered = detected = claimed = 0
    for first, name in enumerate(["small-office", "small-office-neglected"]):
        agents = [agent.plain() for agent in marl.run(name, engine="batch", overrides=KEYS).agents]
        found, controlled = (days_lived(name, agents, lambda _, on=on: on) for on in (False, True))
        pairs = list(zip(controlled, found, strict=True))
        truth = np.nanmean([ours.energy_kwh - other.energy_kwh for ours, other in pairs])
        for seed in range(first, trials, 2):
            days = days_lived(name, agents, lambda time_s, s=seed: kind_of_day(s, time_s) == OURS)
            change = judged(days, seed)
            covered += change.low <= truth <= change.high
            detected += change.high < 0
            claimed += judged(found, seed).high < 0
            print(
                f"{name}, seed {seed}: truly {truth:.1f} kWh a day of {change.as_found:.0f};"
                f" found {change.low:.1f} to {change.high:.1f}",
                flush=True,
            )
    print(f"Of {trials} intervals, {covered} cover the truth, and {detected} show a saving.")
    print(f"With control that does nothing, {claimed} claim a saving.")
    raise SystemExit(0 if covered >= 0.75 * trials and claimed <= 0.15 * trials else 1)


if __name__ == "__main__":
    main()
