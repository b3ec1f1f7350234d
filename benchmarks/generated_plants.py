"""Random scenarios: buildings with irregular plans, and networks of coupled oscillators.

The hints are what an operator might estimate: off by up to a factor of two, then rounded.
"""

import math

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay

# Every third plant is a network of oscillators.
AGENTS = (
    *(3, 4, 2, 5, 6, 3, 7, 8, 4, 9, 10, 5, 12, 14, 6),
    *(16, 20, 8, 25, 30, 10, 40, 60, 16, 80, 120, 30, 200, 300, 60),
)


def scenario(seed, index):
    """The tables of plant number `index` of the set that `seed` names."""
    random = np.random.default_rng([seed, index])
    return (_oscillators if index % 3 == 2 else _building)(random, AGENTS[index])


def _spread(random, low, high, size=None):
    """Uniform on a log scale."""
    return np.exp(random.uniform(math.log(low), math.log(high), size))


def _hints(random, input_scale, settle_steps):
    wrong = _spread(random, 0.5, 2, 2)
    return {
        "input_scale": float(f"{input_scale * wrong[0]:.1g}"),
        "settle_steps": max(2, round(settle_steps * wrong[1])),
    }


def _plan(random, n):
    """Who touches whom among random points: a spanning tree, and some more of the short edges."""
    if n < 4:
        return nx.path_graph(n)
    points = random.random((n, 2)) * [random.uniform(1, 4), 1]
    near = nx.empty_graph(n)
    for triangle in Delaunay(points).simplices.tolist():
        for i, j in zip(triangle, triangle[1:] + triangle[:1], strict=True):
            near.add_edge(i, j, weight=math.dist(points[i], points[j]))
    plan = nx.minimum_spanning_tree(near)
    short = sorted(near.edges, key=lambda edge: near.edges[edge]["weight"])[: near.size() * 3 // 4]
    share = random.uniform(0.3, 1)
    plan.add_edges_from(edge for edge in short if random.random() < share)
    return plan


def _building(random, n):
    plan = _plan(random, n)
    size = _spread(random, 0.55, 1.8, n)
    capacity = _spread(random, 150, 3000) * size
    envelope = _spread(random, 0.5, 3) / size * _spread(random, 0.7, 1.4, n)
    wall = np.median(envelope) * _spread(random, 0.6, 3)
    degree = np.array([plan.degree[room] for room in range(n)])
    dt_s = random.uniform(0.4, 0.9) * np.min(2 * capacity / (1 / envelope + 2 * degree / wall))
    own_steps = np.median(capacity / (1 / envelope + degree / wall)) / dt_s
    wander_k = _spread(random, 0.15, 1.2)  # of a typical room, left to itself
    plant = {
        "kind": "building",
        "zones": n,
        "walls": [list(edge) for edge in plan.edges],
        "dt_s": float(dt_s),
        "outdoor_c": random.uniform(-5, 12) if random.random() < 0.5 else random.uniform(26, 38),
        "target_c": random.choice([21.0, 21.5, 22.0, 22.5, 23.0], n).tolist(),
        "capacity_kj_per_k": capacity.tolist(),
        "envelope_k_per_kw": envelope.tolist(),
        "wall_k_per_kw": float(wall),
        "heat_gain_kw": (random.uniform(0, 4, n) / envelope).tolist(),
        "noise": float(wander_k * np.median(capacity) * math.sqrt(2 / (own_steps * dt_s))),
        "effort_weight": float(_spread(random, 0.003, 0.5) * np.median(envelope) ** 2),
    }
    # The power that moves a room by about a kelvin, and the time constant of its envelope.
    hints = _hints(random, 1 / np.median(envelope), np.median(capacity * envelope) / dt_s)
    return {"plant": plant, "learner": hints}


def _oscillators(random, n):
    """Lightly damped masses on springs. Each agent sees its positions and speeds, and pushes."""
    plan = _plan(random, n)
    axes = 2 if n <= 10 and random.random() < 0.4 else 1
    m = n * axes
    mass = np.repeat(_spread(random, 0.6, 1.7, n), axes)
    spring = _spread(random, 0.3, 30)
    cross = random.uniform(-0.4, 0.4) * (1 - np.eye(axes))
    own = sparse.kron(sparse.diags_array(_spread(random, 0.6, 1.7, n)), np.eye(axes) + cross)
    links = sparse.kron(nx.laplacian_matrix(plan, range(n), weight=None), np.eye(axes))
    stiffness = spring * (own + random.uniform(0.1, 0.5) * links)
    pulse, ratio = math.sqrt(spring), random.uniform(0.08, 0.25)
    dt_s = random.uniform(0.5, 1) / math.sqrt(max(abs(stiffness).sum(axis=1) / mass))
    # The semi-implicit Euler step: speeds first, and then positions with the new speeds.
    push, eye = sparse.diags_array(dt_s / mass), sparse.eye_array(m)
    keep = (1 - 2 * ratio * pulse * dt_s) * eye
    A = sparse.block_array(
        [[eye - dt_s * push @ stiffness, dt_s * keep], [-push @ stiffness, keep]], format="csr"
    )
    B = sparse.vstack([dt_s * push, push], format="csr")
    gust = spring * _spread(random, 0.3, 3)
    load = random.normal(0, gust, m) * (random.random() < 0.5)
    effort = float(_spread(random, 0.05, 2) / spring**2)
    speed_weight = float(_spread(random, 0.05, 1) / spring)
    agents = [
        {
            "observes": [*places, *(m + place for place in places)],
            "controls": places,
            "Q": [1.0] * axes + [speed_weight] * axes,
            "R": effort,
        }
        for places in np.arange(m).reshape(n, axes).tolist()
    ]
    plant = {
        "kind": "lti",
        "dt_s": dt_s,
        "A": A.toarray().tolist(),
        "B": B.toarray().tolist(),
        "noise_cov": (gust**2 * B @ B.T).toarray().tolist(),
        "offset": (B @ load).tolist(),
    }
    # A push like the gusts that the masses bear anyway, and the time in which a swing dies down.
    hints = _hints(random, gust / 2, 1 / (ratio * pulse * dt_s))
    network = {"edges": [list(edge) for edge in plan.edges]}
    return {"plant": plant, "agent": agents, "network": network, "learner": hints}
