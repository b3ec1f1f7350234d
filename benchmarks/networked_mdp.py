"""The actor-critic beside the best local policy on lines, and beside ALOHA on the wireless grid.

python -m benchmarks.networked_mdp [--seeds N] [--engine NAME]
"""

import argparse
import time
from contextlib import closing
from itertools import product

import numpy as np
from scipy.optimize import minimize

from marl.scenario import load
from marl.wiring import build_engine, build_job, build_plant, run_length


def random_line(seed, n=5):
    random, agents = np.random.default_rng(seed), []
    for i in range(n):
        neighbours = [j for j in (i - 1, i + 1) if 0 <= j < n]
        transition = random.dirichlet([0.5, 0.5], (2,) * (len(neighbours) + 2))
        reward = random.random((2, 2))
        agents.append({"neighbours": neighbours, "transition": transition, "reward": reward})
    return {"plant": {"kind": "networked-mdp"}, "agent": agents}


def learn(source, seed, overrides):
    """The policy that a run of the default length ends with, and the seconds that it took."""
    scenario = load(source, overrides=overrides)
    job = build_job(scenario, seed)
    with closing(build_engine(scenario, job)) as engine:
        began = time.perf_counter()
        engine.run_until(run_length(scenario, job))
        return engine.snapshot().extras["policy"], time.perf_counter() - began


def best_local_reward(plant):
    """For two states and actions: try every deterministic policy, then climb among random ones."""

    def loss(second):
        tables = np.stack([1 - second, second], axis=-1).reshape(-1, 2, 2)
        return -plant.exact_reward(tables)

    size = 2 * len(plant.zones)
    corner = min(map(np.array, product((0.0, 1.0), repeat=size)), key=loss)
    starts = [corner, *np.random.default_rng(0).random((3, size))]
    return -min(minimize(loss, start, bounds=[(0, 1)] * size).fun for start in starts)


def best_aloha_reward(plant):
    """Tuned over the chance of sending, and over how strongly it prefers good access points."""
    grid = product(np.arange(0.4, 1.01, 0.1), (0, 0.5, 1, 2, 4))
    policies = [plant.aloha_policy(min(send, 1), greed) for send, greed in grid]
    return plant.sampled_reward(max(policies, key=lambda p: plant.sampled_reward(p, 200)), 2_000)


def lines(seeds, engine):
    print("Lines, solved exactly: the shortfall from the best local policy")
    print(f"{'':30}{'best':>8}{'at start':>10}{'median':>9}{'worst':>9}")
    cases = [
        (f"infection-line, {seeds} seeds", "infection-line", seeds, {}),
        ("  at 30% loss, 3 seeds", "infection-line", 3, {"faults.loss": 0.3}),
        ("  with κ = 0, 1 seed", "infection-line", 1, {"learner.kappa": 0}),
        *((f"random line {k}, 1 seed", random_line(k), 1, {}) for k in range(10, 13)),
    ]
    for name, source, count, overrides in cases:
        plant = build_plant(load(source))
        if not overrides:
            best = best_local_reward(plant)
        runs = [learn(source, seed, overrides | {"run.engine": engine}) for seed in range(count)]
        gaps = [1 - plant.exact_reward(policy) / best for policy, _ in runs]
        first = 1 - plant.exact_reward(plant.uniform_policy()) / best
        print(
            f"{name:30}{best:8.4f}{first:10.1%}{np.median(gaps):9.2%}{max(gaps):9.2%}", flush=True
        )


def wireless(seeds, engine):
    print("Wireless 6×6: packets delivered per user and step")
    print(f"{'':30}{'ALOHA':>8}{'median':>10}{'worst':>9}{'s a seed':>9}")
    cases = [
        (f"wireless, {seeds} seeds", seeds, {}),
        ("  at 30% loss, 3 seeds", 3, {"faults.loss": 0.3}),
        ("  with κ = 0, 3 seeds", 3, {"learner.kappa": 0}),
        ("other rates, 3 seeds", 3, {"plant.rates_seed": 11}),
        ("equal rates, 3 seeds", 3, {"plant.arrival": 0.5, "plant.success": 0.8}),
    ]
    for name, count, overrides in cases:
        plant = build_plant(load("wireless", overrides=overrides))
        runs = [learn("wireless", s, overrides | {"run.engine": engine}) for s in range(count)]
        rewards = [plant.sampled_reward(policy, 1_000) for policy, _ in runs]
        print(
            f"{name:30}{best_aloha_reward(plant):8.4f}{np.median(rewards):10.4f}"
            f"{min(rewards):9.4f}{max(seconds for _, seconds in runs):9.1f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--engine", default="batch", help="all three give the same policies")
    arguments = parser.parse_args()
    lines(arguments.seeds, arguments.engine)
    wireless(arguments.seeds, arguments.engine)


if __name__ == "__main__":
    main()
