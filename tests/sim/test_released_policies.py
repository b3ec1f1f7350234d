"""A seed gives the policy that it gave in release 0.1.0, which computed the values here."""

import pytest

import marl

LOSSY = {"faults.loss": 0.2, "faults.jitter_steps": 0.4, "faults.downtime": 0.02}
# The first agent's gain and the last one's bias, with seed 3.
RUNS = [
    ("four-zone", "local-q", 400, {}, [-0.7556408682559054, 2.7586864533715767]),
    ("gusty", "local-q", 400, LOSSY, [-1.641333043071577, 26.749123081094773]),
    (
        "four-zone-zodpo",
        "zodpo",
        1200,
        {"faults.loss": 0.2},
        [0.06216356983561541, 0.030199350335297928],
    ),
]


@pytest.mark.parametrize("engine", ["virtual", "batch"])
@pytest.mark.parametrize(("scenario", "method", "steps", "keys", "released"), RUNS)
def test_a_seed_gives_the_released_policy(engine, scenario, method, steps, keys, released):
    options = {"engine": engine, "method": method, "steps": steps, "seed": 3, "optimum": False}
    result = marl.run(scenario, overrides=keys, **options)
    # Processors differ in the rounding of their linear algebra.
    assert [result.gains[0].item(), result.biases[-1].item()] == pytest.approx(released, rel=1e-9)
