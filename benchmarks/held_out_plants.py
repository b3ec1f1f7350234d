"""Three families of plant that were written, with their budgets, after the default method's
constants were fixed. Each seed gives another plant, and none gives a hint."""

import numpy as np
from scipy import linalg


def supply_chain(random):
    """Stocks in a line. An order takes days to come, and drains the stock upstream at once.

    Demand at the shop drifts, and no one measures it.
    """
    stages, leads = (n := int(random.integers(3, 6))), random.integers(1, 4, n)
    first = np.cumsum([0, *(1 + leads)])  # a stage's states: its stock, then orders on their way
    size = first[-1] + 1
    A, B, noise = np.zeros((size, size)), np.zeros((size, stages)), np.zeros(size)
    for k in range(stages):
        stock, newest = first[k], first[k + 1] - 1
        A[stock, stock], B[newest, k], noise[stock] = random.uniform(0.93, 0.99), 1.0, 0.2
        A[np.arange(stock, newest), np.arange(stock, newest) + 1] = 1.0
        if k:
            B[stock, k - 1] = -1.0
    A[0, -1], A[-1, -1], noise[-1] = -1.0, random.uniform(0.5, 0.8), 0.3
    agents = [
        {"observes": [int(s)], "controls": [k], "Q": 1, "R": random.uniform(1, 4), "gain": -0.04}
        for k, s in enumerate(first[:-1])
    ]
    return _tables({"A": A, "B": B, "noise_cov": noise}, agents)


def reactors(random):
    """Stirred tanks in series, with a recycle. Each runs away unless it is cooled.

    An agent sets a feed and a coolant flow, and sees a concentration and a temperature.
    """
    n = int(random.integers(3, 6))
    tanks = [
        [[-random.uniform(1, 2), -random.uniform(0.2, 0.5)], [random.uniform(0.3, 0.8), 0.3]]
        for _ in range(n)
    ]
    flow = 0.4 * np.eye(n, k=-1) + 0.1 * np.eye(n, k=n - 1)
    plant = {
        "A": linalg.block_diag(*tanks) + np.kron(flow, np.eye(2)),
        "B": np.kron(np.eye(n), [[1.0, 0.0], [0.2, -1.0]]),
        "noise_cov": 0.05,
        "target": random.uniform(-1, 1, 2 * n),
        "continuous": True,
        "dt_s": 0.2,
    }
    own = [[2 * k, 2 * k + 1] for k in range(n)]
    start = [[0.0, 0.0], [0.0, 1.2]]
    agents = [{"observes": s, "controls": s, "Q": [4, 1], "R": 0.2, "gain": start} for s in own]
    return _tables(plant, agents)


def motorway(random):
    """120 sections, whose traffic moves downstream. Each meters a ramp, and answers for the density
    in the section after its own too."""
    n = 120
    leaving = random.uniform(0.3, 0.5, n)
    A = np.diag(1 - leaving) + np.diag(leaving[:-1] * random.uniform(0.7, 0.9, n - 1), -1)
    plant = {
        "A": A,
        "B": np.diag(random.uniform(0.2, 0.4, n)),
        "noise_cov": 0.5,
        "offset": random.uniform(1.5, 3.5, n),
        "target": 25,
        "x0": 25,
    }
    agents = [
        {"observes": [k], "controls": [k], "Q": 0.5, "R": 0.3, "cost_states": [k, k + 1][: n - k]}
        for k in range(n)
    ]
    return _tables(plant, agents)


def _tables(plant, agents):
    return {"plant": {"kind": "lti", **plant}, "agent": agents, "network": {"shape": "line"}}


# Each family, and its budget in plant steps.
FAMILIES = {
    "supply-chain": (supply_chain, 5_000),
    "reactors": (reactors, 2_000),
    "motorway": (motorway, 1_000),
}
