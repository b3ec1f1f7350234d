"""Three families of plant that were written, with their budgets, after the default method's
constants were fixed. Each seed gives another plant, and none gives a hint."""

import numpy as np


def web_line(random):
    """Rollers that pull a sheet along. A span's tension grows with the difference of the speeds at
    its ends, and travels downstream. Each agent drives a roller, and sees its speed and the tension
    before it, but answers for the tension after it too."""
    n = int(random.integers(3, 7))
    inertia, stiffness = random.uniform(0.5, 2, n), random.uniform(1, 3, n)
    behind, own = np.eye(n, k=-1), np.eye(n)
    A = np.block(
        [
            [0.5 * (behind - own), stiffness[:, None] * (own - behind)],
            [(behind.T - own) / inertia[:, None], np.diag(-0.3 / inertia)],
        ]
    )
    plant = {
        "A": A,
        "B": np.vstack([np.zeros((n, n)), np.diag(1 / inertia)]),
        "noise_cov": [0.2] * n + [0.05] * n,
        "continuous": True,
        "dt_s": 0.2,
    }
    agents = [
        {
            "observes": [k, n + k],
            "controls": [k],
            "cost_states": [k, k + 1][: n - k],
            "Q": 1,
            "R": 0.1,
            "gain": [[0.0, -0.3]],
        }
        for k in range(n)
    ]
    return _tables(plant, agents, "line")


def microgrid(random):
    """Converters on a DC ring, each with a capacitor and a load. An agent sets its converter's
    current and sees its voltage. Nobody measures the currents in the lines."""
    n = int(random.integers(4, 8))
    farad, henry = random.uniform(1, 2, n), random.uniform(0.5, 1.5, n)
    ends = np.eye(n) - np.roll(np.eye(n), 1, 1)  # line k runs from node k to the next
    A = np.block(
        [
            [np.diag(-0.2 / farad), -ends.T / farad[:, None]],
            [ends / henry[:, None], np.diag(-random.uniform(0.5, 1, n) / henry)],
        ]
    )
    plant = {
        "A": A,
        "B": np.vstack([np.diag(1 / farad), np.zeros((n, n))]),
        "offset": [*(-random.uniform(0.5, 2, n) / farad), *[0.0] * n],
        "noise_cov": [0.3] * n + [0.0] * n,
        "target": [48.0] * n + [0.0] * n,
        "x0": [46.0] * n + [0.0] * n,
        "continuous": True,
        "dt_s": 0.25,
    }
    droop = {"gain": -0.5, "bias": 33.0, "Q": 1, "R": 0.002}
    return _tables(plant, [{"observes": [k], "controls": [k], **droop} for k in range(n)], "ring")


def paper_machine(random):
    """100 strips across a sheet. An actuator thickens its own strip and the two beside it, and
    thins the next ones. Each agent sees its own strip alone, and all start with a ridged sheet."""
    n = 100
    kept, beside = random.uniform(0.7, 0.85), random.uniform(0.2, 0.4)
    spread = sum(w * np.eye(n, k=k) for k, w in enumerate([-0.1, beside, 1, beside, -0.1], -2))
    plant = {
        "A": kept * np.eye(n),
        "B": (1 - kept) * spread * random.uniform(0.7, 1.3, n),
        "offset": (1 - kept) * random.normal(0, 1, n),
        "noise_cov": 0.04,
    }
    agents = [{"observes": [k], "controls": [k], "Q": 1, "R": 0.05} for k in range(n)]
    return _tables(plant, agents, "line")


def _tables(plant, agents, shape):
    return {"plant": {"kind": "lti", **plant}, "agent": agents, "network": {"shape": shape}}


# Each family, and its budget in plant steps.
FAMILIES = {
    "web-line": (web_line, 2_000),
    "microgrid": (microgrid, 2_000),
    "paper-machine": (paper_machine, 1_000),
}
