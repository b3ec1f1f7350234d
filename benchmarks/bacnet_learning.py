"""Learning through BACnet on emulated thermostats, beside learning on those thermostats directly.

    python benchmarks/bacnet_learning.py [SEEDS]

Through BACnet, offsets are rounded, rate-limited and under the daily cap; directly, they are not.
Each learned policy is frozen and run for the same week.
"""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import marl

SCENARIOS = {"directly": "four-thermostats", "through BACnet": "four-thermostats-bacnet"}


def learn(name, seed):
    result = marl.run(name, seed=seed)
    week = marl.evaluate(result, "four-thermostats", seed=10_000)
    return week.policy.cost, week.baseline.cost


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 6)
    costs = {}
    with ProcessPoolExecutor(2) as pool:
        for way, name in SCENARIOS.items():
            costs[way], untouched = zip(*pool.map(learn, [name] * len(seeds), seeds), strict=True)
    print(f"{'untouched':<16}{untouched[0]:.3f}")
    for way, found in costs.items():
        each = " ".join(f"{cost:.2f}" for cost in found)
        print(f"{way:<16}{statistics.mean(found):.3f} ± {statistics.stdev(found):.3f}  ({each})")
    direct, through = map(statistics.mean, costs.values())
    error = (sum(map(statistics.variance, costs.values())) / len(seeds)) ** 0.5
    print(f"{'difference':<16}{through - direct:+.3f}, with a standard error of {error:.3f}")
