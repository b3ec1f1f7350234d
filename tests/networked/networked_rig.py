"""Runs a job's kernels as plain Python on one block, which needs neither sockets nor a compiler."""

import numpy as np

from marl.scenario import load
from marl.wiring import build_job


class Rig:
    def __init__(self, tables, seed=0, first_tick=0):
        self.job = build_job(load(tables), seed)
        self.block = self.job.team.block(seed)
        self.state = self.job.learner.init(self.block)
        self.readings = self.job.plant.start(seed)
        self.tick = first_tick
        self.inputs = []
        self._random = np.random.default_rng(seed)

    def run(self, steps, loss=0.0, away=()):
        """Agents that are `away` have invalid readings, full of NaN, but still pass messages on."""
        learner, block, state = self.job.learner, self.block, self.state
        payload = np.zeros((len(block.ids), learner.width))
        for tick in range(self.tick, self.tick + steps):
            inputs = np.zeros_like(block.low)
            learner.act(block, state, tick, self.readings, inputs)
            learner.emit(block, state, tick, payload)
            assert np.isfinite(payload).all()
            self.readings = self.job.plant.step(inputs)
            self.readings.valid[list(away)], self.readings.cost[list(away)] = False, np.nan
            arrived = self._random.random(len(block.link_peer)) >= loss
            learner.advance(block, state, tick, self.readings, payload, arrived)
            self.inputs.append(inputs)
        self.tick += steps
        return self

    @property
    def x(self):
        return self.job.learner.policy(self.state)[1].squeeze()

    def extra(self, name):
        return [self.job.learner.extras[name](self.state, a) for a in range(len(self.block.ids))]
