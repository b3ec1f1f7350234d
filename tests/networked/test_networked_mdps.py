"""The finite plants and the actor-critic, against the joint chain written out in full."""

import json
from itertools import product

import numpy as np
import pytest
from networked_rig import Rig

import marl
from marl.errors import InputError
from marl.scenario import load
from marl.wiring import build_job, build_plant

DISCOUNT = 0.7


def line(sizes, seed=0, **learner):
    """A random line of agents with these numbers of states and actions."""
    random, agents = np.random.default_rng(seed), []
    for i, (states, actions) in enumerate(sizes):
        neighbours = [j for j in (i + 1, i - 1) if 0 <= j < len(sizes)]
        shape = (states, *(sizes[j][0] for j in neighbours), actions)
        transition = random.dirichlet([0.5] * states, shape)
        reward = random.random((states, actions))
        agents.append({"neighbours": neighbours, "transition": transition, "reward": reward})
    return {"plant": {"kind": "networked-mdp"}, "agent": agents, "learner": learner}


class Joint:
    """The chain over every agent's state and action, by brute force."""

    def __init__(self, plant, policy):
        states = list(product(*map(range, plant.n_states)))
        pairs = list(product(states, product(*map(range, plant.n_actions))))
        self.s, self.a = np.array(pairs).transpose(1, 2, 0)
        chain = np.ones((len(pairs), len(pairs)))
        for i, agent in enumerate(plant.agents):
            rows = agent.transition[(*self.s[[i, *agent.neighbours]], self.a[i])]
            chain *= rows[:, self.s[i]] * policy[i][self.s[i], self.a[i]]
        self.chain, self.weights = chain, np.full(len(pairs), 1 / len(pairs))
        for _ in range(200):
            self.weights = self.weights @ chain
        self.rewards = np.array(
            [g.reward[self.s[i], self.a[i]] for i, g in enumerate(plant.agents)]
        )
        self.codes = self.s * plant.n_actions[:, None] + self.a

    def q(self, i):
        centred = self.rewards[i] - self.rewards[i] @ self.weights
        return np.linalg.solve(np.eye(len(centred)) - DISCOUNT * self.chain, centred)

    def error(self, difference):
        """The deviation in the long run, since a constant does not steer the policy."""
        return np.sqrt(np.cov(difference, aweights=self.weights, ddof=0))


def test_exact_sampled_and_stepped_rewards_match_the_joint_chain():
    plant = build_plant(load(line([(2, 3), (3, 2), (2, 2)])))
    random = np.random.default_rng(1)
    policy = [random.dirichlet(np.ones(t.shape[1]), len(t)) for t in plant.uniform_policy()]
    joint = Joint(plant, policy)
    expected = (joint.rewards @ joint.weights).mean()
    assert plant.exact_reward(policy) == pytest.approx(expected, rel=1e-6)
    assert plant.sampled_reward(policy, 200) == pytest.approx(expected, rel=0.01)
    readings, rewards = plant.start(0), []
    for _ in range(2000):
        rows = [table[s] for table, s in zip(policy, readings.observation.argmax(1), strict=True)]
        readings = plant.step(np.array([[random.choice(len(p), p=p)] for p in rows], float))
        rewards.append(-readings.cost)
    assert np.mean(rewards) == pytest.approx(expected, rel=0.03)


def test_the_truncation_error_falls_as_kappa_grows():
    plant = build_plant(load(line([(2, 2)] * 5)))
    joint = Joint(plant, plant.uniform_policy())
    q, errors = joint.q(0), []
    for kappa in range(5):
        _, entry = np.unique(joint.codes[: kappa + 1], axis=1, return_inverse=True)
        table = np.bincount(entry, joint.weights * q) / np.bincount(entry, joint.weights)
        errors.append(joint.error(q - table[entry]))
    assert (np.array(errors[1:]) < 0.6 * np.array(errors[:-1])).all()
    assert errors[-1] < 1e-12 < errors[-2]


def test_learned_tables_come_nearer_to_the_true_q_as_kappa_grows():
    # Each agent copies the state of the next, and the last one's action sets its own.
    copies = np.broadcast_to(np.eye(2)[None, :, None, :], (2, 2, 1, 2))
    agents = [
        {"neighbours": [1], "transition": copies, "reward": [[0], [1]]},
        {"neighbours": [2], "transition": copies, "reward": [[0], [0]]},
        {"transition": [np.eye(2)] * 2, "reward": np.zeros((2, 2))},
    ]
    errors = []
    for kappa in range(3):
        learner = {"kappa": kappa, "discount": DISCOUNT, "step_size": 1e-12}
        tables = {"plant": {"kind": "networked-mdp"}, "agent": agents, "learner": learner}
        rig = Rig(tables).run(1500, loss=0.2)
        joint = Joint(rig.job.plant, rig.job.plant.uniform_policy())
        entries = 2 ** np.arange(kappa + 1) @ joint.codes[: kappa + 1]
        errors.append(joint.error(joint.q(0) - rig.state.q[entries]))
    assert errors[0] > 1.3 * errors[1] and errors[1] > 5 * errors[2]


def test_it_ends_within_two_percent_of_the_best_local_policy():
    rig = Rig(line([(2, 2)] * 3, step_size=0.1)).run(4000, loss=0.1)
    choices = product(np.eye(2)[list(product((0, 1), repeat=2))], repeat=3)
    best = max(map(rig.job.plant.exact_reward, choices))
    assert rig.job.plant.exact_reward(rig.job.plant.uniform_policy()) < 0.9 * best
    assert rig.job.plant.exact_reward(rig.extra("policy")) > 0.98 * best


def test_rewards_in_other_units_give_the_same_policy():
    plain, other = line([(2, 2)] * 2), line([(2, 2)] * 2)
    for agent in other["agent"]:
        agent["reward"] = 1000 * agent["reward"] - 77
    policies = [Rig(tables).run(300).extra("policy") for tables in (plain, other)]
    assert np.array(policies[0]) == pytest.approx(np.array(policies[1]))


def test_agents_that_hear_nobody_learn_nothing():
    assert not Rig(line([(2, 2)] * 3)).run(200, loss=1.0).state.updates.any()


def test_agents_wait_for_a_neighbour_that_is_away_and_then_go_on_without_it():
    rig = Rig(line([(2, 2)] * 5), first_tick=10**9).run(45, away=[0])
    assert (rig.state.updates > 0).tolist() == [False, False, False, True, True]
    assert (rig.run(100, away=[0]).state.updates > 0).tolist() == [False, True, True, True, True]
    assert rig.run(100).state.updates[0] > 50


def wireless(**keys):
    return {"plant": {"kind": "wireless", **keys}}


def test_packets_collide_leave_in_order_and_expire():
    plant = build_plant(load(wireless(rows=2, columns=3, arrival=0, success=1)))
    # Users 0 and 1 meet at the west point. At the east one, 2 sends and 5 has nothing to send.
    states, actions = np.array([[2, 3, 3, 1, 2, 0]]), np.array([[1, 1, 1, 0, 0, 1]])
    after, rewards = plant.move(states, actions, np.full((2, 1, 6), 0.5))
    assert rewards.tolist() == [[0, 0, 1, 0, 0, 0]]
    assert after.tolist() == [[1, 1, 1, 0, 1, 0]]


def test_aloha_on_one_access_point_has_the_textbook_throughput():
    plant = build_plant(load(wireless(rows=2, columns=2, arrival=1, success=0.8)))
    throughput = plant.sampled_reward(plant.aloha_policy(0.25), 200)
    assert throughput == pytest.approx(0.8 * 0.25 * 0.75**3, rel=0.03)


def test_a_run_beats_aloha_and_writes_its_tables(tmp_path):
    tables = wireless(rows=2, columns=3, arrival=0.8, success=0.9)
    result = marl.run(tables, engine="virtual", steps=1200, out=tmp_path)
    assert result.figures["mean_reward"] > 1.2 * result.figures["mean_reward_of_aloha"]
    agent = json.loads((tmp_path / "result.json").read_text())["agents"][1]
    assert np.sum(agent["extras"]["policy"], axis=1) == pytest.approx(np.ones(4))
    assert agent["gain"] == [np.argmax(agent["extras"]["policy"], axis=1).tolist()]


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ("wireless", {"learner.critic": "joint"}, r"kappa: 1 needs .*e\+12 entries \(.* GB\)"),
        (wireless(rows=40, columns=40), {"learner.kappa": 50}, "kappa: 50 gives .*entries"),
        ("four-zone", {"learner.method": "actor-critic"}, "finite states and actions"),
        ("wireless", {"plant.arrival": [0.1, 0.2]}, "arrival: needs one number, or 6 rows of 6"),
        ("wireless", {"plant.success": 1.5}, "success: holds chances"),
    ],
)
def test_bad_settings_are_refused(source, overrides, message):
    with pytest.raises(InputError, match=message):
        build_job(load(source, overrides=overrides), 0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"neighbours": [5]}, "neighbours: must list other agents"),
        ({"neighbours": []}, r"transition: must have shape \(2, 2, 2\)"),
        ({"transition": np.full((2, 2, 2, 2), 0.6)}, r"transition: .*\[0, 0, 0\] must sum to 1"),
        ({"reward": [1, 2]}, "reward: needs a row per state"),
        ({"start": 2}, "start: its states run from 0 to 1"),
    ],
)
def test_bad_tables_are_refused_by_agent_and_key(keys, message):
    tables = line([(2, 2)] * 2)
    tables["agent"][1] |= keys
    with pytest.raises(InputError, match=r"agent\[1\]\." + message):
        build_plant(load(tables))
