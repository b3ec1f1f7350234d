"""A plant in which one zone's meter or sensor fails for a while."""

from dataclasses import replace

import numpy as np


class Broken:
    """`fault(observation, cost)` changes zone 1's readings on a `share` of the `steps`."""

    def __init__(self, plant, fault, steps, share):
        self.zones, self.edges, self.dt_s = plant.zones, plant.edges, plant.dt_s
        self.plant, self.close = plant, plant.close
        self.fault, self.steps, self.share = fault, steps, share

    def start(self, seed):
        self.random, self.done, self.faults = np.random.default_rng(seed), 0, 0
        return self.plant.start(seed)

    def step(self, inputs):
        readings = self.plant.step(inputs).copy()
        if self.done in self.steps and self.random.random() < self.share:
            self.faults += 1
            row = self.fault(readings.observation[1], readings.cost[1])
            readings.observation[1], readings.cost[1] = row
        self.done += 1
        return readings


def broken(job, *fault):
    return replace(job, plant=Broken(job.plant, *fault))


FAULTS = {
    "meter": lambda observation, cost: (observation, 4e6),
    "scaled meter": lambda observation, cost: (observation, 1e6 * (1 + abs(cost))),
    "hot sensor": lambda observation, cost: (999.0, 977.0**2),
    "cold sensor": lambda observation, cost: (-40.0, 62.0**2),
    "zeroed sensor": lambda observation, cost: (0.0, 22.0**2),
}
