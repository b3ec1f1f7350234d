"""Wireless multi-access on a grid, after Qu, Wierman and Li (arXiv 1912.02906).

Users stand in the cells of a grid, with an access point at each inner corner. Bit l of a user's
state says that it holds a packet with l + 1 steps left to live. Action 0 waits, and action k sends
the most urgent packet to the user's k-th access point, counted row by row. The packet is delivered,
for a reward of 1, if nobody else sends there and the point does not drop it.
"""

from itertools import combinations, product

import numpy as np

from plant_adapters.finite import FinitePlant, finite_zone
from plant_adapters.interface import Floats, Ints


class WirelessGrid(FinitePlant):
    """`arrival` (rows, columns) is each user's chance of a new packet in a step.

    `success` (rows − 1, columns − 1) is each access point's chance of taking a lone packet.
    """

    def __init__(self, arrival: Floats, success: Floats, deadline_steps: int) -> None:
        users = np.arange(arrival.size).reshape(arrival.shape)
        self._points: list[list[int]] = [[] for _ in range(arrival.size)]
        edges: set[tuple[int, int]] = set()
        for point, (row, column) in enumerate(product(*map(range, success.shape))):
            sharers = users[row : row + 2, column : column + 2].ravel().tolist()
            edges.update(combinations(sharers, 2))
            for user in sharers:
                self._points[user].append(point)
        zones = [
            finite_zone(f"user-{i}", 2**deadline_steps, 1 + len(points))
            for i, points in enumerate(self._points)
        ]
        super().__init__(zones, sorted(edges), np.zeros(arrival.size, np.int64))
        self._arrival, self._newest = arrival.ravel(), 2 ** (deadline_steps - 1)
        # Those who send nothing go to a last point, which takes nothing.
        self._success, self._nowhere = np.append(success, 0.0), success.size
        self._targets = np.full((arrival.size, 5), self._nowhere)
        for user, points in enumerate(self._points):
            self._targets[user, 1 : 1 + len(points)] = points

    def move(self, states: Ints, actions: Ints, draws: Floats) -> tuple[Ints, Floats]:
        copies, n = states.shape
        targets = np.where(states > 0, self._targets[np.arange(n), actions], self._nowhere)
        channels = targets + len(self._success) * np.arange(copies)[:, None]
        alone = np.bincount(channels.ravel())[channels] == 1
        taken, arrived = draws
        delivered = alone & (taken < self._success[targets])
        left = np.where(delivered, states & (states - 1), states)
        return (left >> 1) + self._newest * (arrived < self._arrival), delivered.astype(np.float64)

    def aloha_policy(self, send: float, greed: float = 1.0) -> list[Floats]:
        """Send with probability `send`, to a point drawn with weight success ** `greed`."""
        policy = []
        for points, states in zip(self._points, self.n_states, strict=True):
            weights = self._success[points] ** greed + np.finfo(np.float64).tiny
            policy.append(np.tile([1 - send, *(weights / weights.sum() * send)], (states, 1)))
        return policy
