"""Simulated zone-steps per second: the batch engine beside a NumPy and scipy.sparse loop.

    python -m benchmarks.simulation

Both run the talk's whole algorithm on the same building, with the same weights: probes, process
noise, local costs, consensus on the cost and on the norm, and the gradient step. The peer is
written for this one job and has no faults to bear, so it uses the cheaper, plain recursion.
Building and compiling the engine is not in those figures, but is in those of whole commands.
"""

import tempfile
import time
from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.run_command import usage_of
from marl import analysis, load
from marl.sim.batch import BatchEngine, run_jobs
from marl.wiring import build_job

REPEATS = 7
# The talk's settings, with a step that suits a larger sum of costs.
LARGE = {"learner.method": "zodpo", "learner.reset_each_episode": True, "learner.step_size": 1e-9}


def numpy_loop(job, method, episodes):
    """Returns the gains and biases (n,) after one episode for the norm and `episodes` − 1 more."""
    model, team, n = job.plant.model, job.team, len(job.team.zones)
    W = sparse.csr_array((team.link_weight, team.link_peer, team.link_start), shape=(n, n))
    A, W = model.A, sparse.csr_array(W + sparse.diags_array(team.self_weight))
    if n < 100:
        A, W = A.toarray(), W.toarray()
    rise, spread, effort = (
        model.B.diagonal(),
        model.noise_factor.diagonal(),
        model.zones[0].R.item(),
    )
    random = np.random.default_rng(job.seed)
    policy, direction = np.zeros((2, 2, n))
    for _ in range(episodes):
        gain, bias = policy + method.radius * direction
        draw = random.standard_normal((2, n))
        x, total, square = model.x0, np.zeros(n), (draw**2).sum(axis=0)
        for push in model.offset + spread * random.standard_normal((method.episode_steps, n)):
            u = gain * x + bias
            total = W @ total + (x - model.target) ** 2 + effort * u**2
            square = W @ square
            x = A @ x + rise * u + push
        cost = np.minimum(n * total / method.episode_steps, method.cost_cap)
        policy -= method.step_size * 2 * n / method.radius * cost * direction
        direction = draw / np.sqrt(n * square)
    return policy


def best_seconds(*set_ups, clock=time.process_time):
    """The shortest time of the work that each set-up returns. They take turns, under one load."""
    times = np.zeros((REPEATS, len(set_ups)))
    for turn in times:
        for k, set_up in enumerate(set_ups):
            work = set_up()
            began = clock()
            work()
            turn[k] = clock() - began
    return times.min(axis=0)


def verdict(met):
    return "met" if met else "MISSED"


def one_core(scenario, episodes, target):
    job, method = build_job(scenario, 0), scenario.settings
    steps, n = episodes * method.episode_steps, len(job.team.zones)
    (ours,), theirs = run_jobs([job], steps), numpy_loop(job, method, episodes)
    seconds = best_seconds(
        lambda: partial(BatchEngine(job).run_until, steps),
        lambda: partial(numpy_loop, job, method, episodes),
    )
    batch, peer = n * steps / seconds / 1e6
    print(
        f"{n:>5,} zones: batch {batch:.1f} M zone-steps/s, NumPy {peer:.2f} M:"
        f" {batch / peer:.1f}x (target {target}x: {verdict(batch / peer >= target)})"
    )
    costs = [
        analysis.cost(job.plant.model, gain.reshape(n, 1, 1), bias.reshape(n, 1))
        for gain, bias in ((ours.gain, ours.bias), theirs)
    ]
    print(f"{'':13}cost at the end, each from its own draws: {costs[0]:,.4g} and {costs[1]:,.4g}")


def two_cores(scenario):
    jobs = [build_job(scenario, seed) for seed in range(2)]
    one, two = best_seconds(
        lambda: partial(run_jobs, jobs, 45_000, threads=1),
        lambda: partial(run_jobs, jobs, 45_000, threads=2),
        clock=time.perf_counter,
    )
    print(
        f"1,024 zones, 2 seeds: {one:.2f} s on one core, {two:.2f} s on two:"
        f" {one / two:.2f}x (target 1.7x: {verdict(one / two >= 1.7)})"
    )


def command(*arguments):
    """Wall seconds, CPU seconds and peak MB of one `marl run` on the batch engine."""
    with tempfile.TemporaryDirectory() as out:
        return usage_of("run", *arguments, "--engine", "batch", "--out", out)


def whole_commands():
    wall, cpu, _ = min(command("four-zone-zodpo") for _ in range(4))
    print(
        f"marl run four-zone-zodpo --engine batch, compiled before: {wall:.2f} s,"
        f" {cpu:.2f} s of CPU (target 2 s: {verdict(wall < 2)})"
    )
    keys = ["--set=learner.reset_each_episode=true", "--set=learner.step_size=1e-9"]
    for rows in (10, 30, 100):
        grid = f"--set=plant.grid=[{rows},100]"
        wall, cpu, peak = command("grid-1024", "--method=zodpo", "--steps=15000", grid, *keys)
        note = f" (target 1 GB: {verdict(peak < 1000)})" if rows == 100 else ""
        print(
            f"{100 * rows:>6,} zones, 15,000 steps, the whole command: {wall:.1f} s,"
            f" {cpu:.1f} s of CPU, {peak:.0f} MB{note}"
        )


if __name__ == "__main__":
    whole_commands()  # first, since a child's peak memory counts from the size of its parent
    one_core(load("four-zone-zodpo"), episodes=251, target=50)
    one_core(load("grid-1024", LARGE), episodes=50, target=2)
    two_cores(load("grid-1024", LARGE))
