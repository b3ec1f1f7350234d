"""Computing time of the exact cost beside SciPy's Lyapunov solver, and of graphs as they grow.

    python -m benchmarks.exact_analysis

Times are of the CPU, in seconds.
"""

import time
from functools import partial

import numpy as np
from scipy import linalg

import topologies
from marl import analysis, load
from marl.wiring import build_plant

GAIN = -0.5


def timed(function, *arguments):
    """The function's value, and its least time over the runs that fit into a second."""
    times = []
    while sum(times) < 1 and len(times) < 20:
        start = time.process_time()
        value = function(*arguments)
        times.append(time.process_time() - start)
    return value, min(times)


def building(side, unequal=False):
    capacity = np.random.default_rng(0).uniform(200, 300, side**2).tolist() if unequal else 200
    keys = {"plant.grid": [side, side], "plant.capacity_kj_per_k": capacity}
    return build_plant(load("grid-1024", keys)).model


def scipy_cost(model):
    loop, noise = (model.A + GAIN * model.B).toarray(), model.noise_factor.toarray()
    variance = np.diag(linalg.solve_discrete_lyapunov(loop, noise @ noise.T))
    mean = linalg.solve(np.eye(len(loop)) - loop, model.offset)
    effort = model.zones[0].R.item() * GAIN**2
    return np.sum((mean - model.target) ** 2 + variance + effort * (mean**2 + variance))


def weights_and_gap(shape, n):
    graph = topologies.build(shape, n)
    weights = topologies.validate_weights(topologies.mixing_weights(graph), graph)
    return topologies.spectral_gap(weights)


def main():
    print(f"{'Exact cost':28}{'ours':>10}{'SciPy':>10}")
    for side in (2, 10, 32, 100):
        for rooms in ("equal", "unequal"):
            model = building(side, rooms == "unequal")
            cost, ours = timed(analysis.cost, model, np.full((side**2, 1, 1), GAIN))
            line = f"{side**2:>8,} {rooms + ' rooms':19}{ours:10.5f}"
            if side <= 32:
                expected, theirs = timed(scipy_cost, model)
                np.testing.assert_allclose(cost, expected, rtol=1e-9)
                line += f"{theirs:10.5f}"
            print(line, flush=True)
    for task in (analysis.best_decentralised, analysis.centralised_bound):
        value, seconds = timed(task, building(32))
        print(f"{task.__name__} of grid-1024: {getattr(value, 'cost', value):.6g} in {seconds:.1f}")
    print(f"{'Graph, weights, checks, gap':28}{'1,000':>10}{'10,000':>10}")
    for shape in ("ring", "grid", "star", "geometric"):
        times = [timed(partial(weights_and_gap, shape, n))[1] for n in (1_000, 10_000)]
        print(f"  {shape:26}{times[0]:10.3f}{times[1]:10.3f}")


if __name__ == "__main__":
    main()
