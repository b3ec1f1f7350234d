import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

import marl
from marl import analysis
from marl.interop import EnvironmentPlant, parallel_env
from marl.wiring import build_plant


class Pucks(ParallelEnv):
    """Two pucks to be held at 1 against a drift. One that strays too far is out for the episode."""

    metadata = {"name": "pucks"}  # noqa: RUF012
    render_mode = None
    possible_agents = ("left", "right")

    def __init__(self, length=25, edge=np.inf, actions=None):
        self.length, self.edge, self.episodes = length, edge, 0
        self.actions = actions or Box(-2, 2, (1,), np.float32)

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (1, 1), np.float32)

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.random, self.steps = np.random.default_rng(seed), 0
        self.episodes += 1
        self.agents = list(self.possible_agents)
        self.x = {agent: self.random.normal() for agent in self.agents}
        return self.seen(), {agent: {} for agent in self.agents}

    def seen(self):
        return {agent: np.float32([[self.x[agent]]]) for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.actions.contains(action) for action in actions.values())
        rewards = {a: -((self.x[a] - 1) ** 2) - 0.01 * actions[a][0] ** 2 for a in actions}
        for agent, action in actions.items():
            self.x[agent] = 0.8 * self.x[agent] + action[0] - 0.3 + 0.1 * self.random.normal()
        self.steps += 1
        seen, out = self.seen(), {a: abs(self.x[a]) > self.edge for a in actions}
        over = self.steps >= self.length
        self.agents = [agent for agent in actions if not (out[agent] or over)]
        return seen, rewards, out, dict.fromkeys(actions, over), {agent: {} for agent in actions}


def frozen_cost(env, gains, biases):
    plant = EnvironmentPlant(env)
    readings, total = plant.start(99), 0.0
    for _ in range(1000):
        readings = plant.step(np.einsum("amp,ap->am", gains, readings.observation) + biases)
        total += readings.cost.sum()
    return total / 1000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["four-zone", "unstable-chain", "four-thermostats", "wind-farm"])
def test_our_plants_pass_pettingzoos_own_tests(name):
    parallel_api_test(parallel_env(name), num_cycles=20)
    parallel_seed_test(lambda: parallel_env(name, max_cycles=10), num_cycles=20)


def test_the_environment_steps_as_the_plant_does():
    env, plant = parallel_env("gusty", max_cycles=3), build_plant(marl.load("gusty"))
    env.reset(seed=5)
    plant.start(5)
    for _ in range(3):
        seen, rewards, ended, timed_out, _ = env.step({agent: [0.5] for agent in env.agents})
        readings = plant.step(np.full((4, 1), 0.5))
        np.testing.assert_array_equal(list(seen.values()), readings.observation)
        np.testing.assert_array_equal(list(rewards.values()), -readings.cost)
    assert all(timed_out.values()) and not any(ended.values()) and env.agents == []
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})


def test_episodes_after_a_seeded_one_differ_and_repeat():
    def second_episode(env):
        env.reset(seed=1)
        first = env.step(dict.fromkeys(env.agents, 0.0))[0]["zone-0"]
        env.reset()
        second = env.step(dict.fromkeys(env.agents, 0.0))[0]["zone-0"]
        assert first != second
        return second

    assert second_episode(parallel_env()) == second_episode(parallel_env())


@pytest.mark.parametrize("action", [None, [np.nan], [1.0, 2.0]])
def test_a_bad_action_names_its_agent(action):
    env = parallel_env()
    env.reset(seed=0)
    with pytest.raises(ValueError, match="zone-2 needs an action"):
        env.step(dict.fromkeys(env.agents, 0.0) | {"zone-2": action})


def test_a_diverging_plant_terminates_its_episode():
    env = parallel_env()
    env.reset(seed=0)
    assert all(env.step(dict.fromkeys(env.agents, 1e200))[2].values())
    assert env.agents == []


def test_the_default_method_learns_across_episodes_that_end():
    env = Pucks()
    result = marl.run(env, engine="virtual", steps=1000)
    assert env.episodes == 41
    assert [agent.name for agent in result.agents] == ["left", "right"]
    deadbeat = frozen_cost(Pucks(), np.full((2, 1, 1), -0.8), np.full((2, 1), 1.3))
    assert frozen_cost(Pucks(), result.gains, result.biases) < 1.25 * deadbeat


def test_the_default_method_learns_our_own_building_through_the_environment():
    result = marl.run(parallel_env("four-zone", max_cycles=300), engine="virtual", steps=1200)
    model = build_plant(marl.load("four-zone")).model
    assert analysis.cost(model, result.gains, result.biases) < 1.25 * 4.46031


def test_an_agent_that_is_out_pays_once_and_then_waits_for_the_next_episode():
    plant = EnvironmentPlant(Pucks(length=8, edge=4), termination_cost=100)
    plant.start(0)
    steps = [plant.step(np.array([[9.0], [0.0]])) for _ in range(9)]
    valid = [bool(readings.valid[0]) for readings in steps]
    last = valid.index(False) - 1
    assert valid == [True] * (last + 1) + [False] * (7 - last) + [True]
    assert [readings.cost[0] > 100 for readings in steps[:8]] == [k == last for k in range(8)]
    assert all(readings.valid[1] for readings in steps)
    assert steps[0].applied[0, 0] == 2


def test_a_run_on_an_environment_repeats_from_its_seed():
    first, again, other = (
        marl.run(Pucks(edge=2), engine="virtual", steps=120, seed=seed).biases for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Pucks(actions=Discrete(3)), "action space of 'left' is Discrete"),
        (parallel_to_aec(Pucks()), "takes turns"),
    ],
)
def test_other_environments_are_refused(env, cause):
    with pytest.raises(marl.InputError, match=cause):
        marl.run(env)
