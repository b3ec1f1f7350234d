"""A site's agents, ticked by hand: no sockets and no real clock."""

import json
from contextlib import closing

import numpy as np
import pytest
from site_helpers import live_site, loopback_hosts

from marl import analysis, wiring
from marl.errors import InputError
from marl.runtime import checkpoint
from marl.runtime.agent import Turn, row_of
from marl.scenario import load
from marl.site.agent import HOLD_STEPS, SiteAgent
from marl.site.bundle import Bundle
from marl.site.bundling import write_bundles
from marl.site.health import SILENT_TICKS
from marl.site.host_orders import HostOrders
from marl.site.orders import Order, SignedOrder
from marl.site.recovery import Recovery
from marl.site.store import AgentStore, BoundedLog
from plant_adapters.interface import Readings

DT_S = 300.0


class Line:
    """Members, by default in a line, each with a clock that is `offset` ticks from the true one."""

    def __init__(self, folder, read, n=3):
        self.folder, self.read, self.now = folder, read, 100_000
        self.recoveries = {}
        self.agents = [self.start(index) for index in range(n)]
        self.offset, self.gone, self.inputs = [0] * n, set(), [None] * n

    def start(self, index):
        bundle, state = self.read(f"h{index}"), self.folder / "state"
        store = AgentStore(state, bundle.site.agent[index].name)
        agent = SiteAgent(bundle, index, store, HostOrders(state))
        store.make()
        self.recoveries[index] = Recovery(agent)
        self.recoveries[index].resume()
        return agent

    def save(self, index):
        checkpoint.write(self.agents[index].store.checkpoint, *self.recoveries[index].content())

    def restart(self, index):
        self.save(index)
        self.agents[index].store.close()
        self.agents[index] = self.start(index)

    def readings(self, index):
        heat = np.zeros((1, 1)) if self.inputs[index] is None else np.array([[self.inputs[index]]])
        return Readings(np.ones((1, 1)), (1 + heat[0]) ** 2, heat, np.ones(1, bool))

    def step_plant(self):
        pass

    def close(self):
        for agent in self.agents:
            agent.store.close()

    def run(self, steps):
        for _ in range(steps):
            here = [agent for agent in self.agents if agent.index not in self.gone]
            clocks = [self.now + offset for offset in self.offset]
            turns = [Turn(int(c // 1), self.readings(i), c * DT_S) for i, c in enumerate(clocks)]
            sent = {}
            for agent in here:
                agent.send = lambda data, agent=agent, sent=sent: sent.update({agent: data})
                inputs = agent.begin(turns[agent.index])
                self.inputs[agent.index] = None if inputs is None else float(inputs[0])
            self.step_plant()
            for agent in here:
                turn = turns[agent.index]
                for sender, data in sent.items():
                    if sender.index in agent.config.peers:
                        agent.inbox.receive(data, sender.bundle.keys.public, turn.now_s)
                agent.end(turn, self.readings(agent.index))
            self.now += 1

    def states(self):
        return [agent.activity for agent in self.agents]

    def policy(self, index):
        """Its input for the one observation that these rooms ever give."""
        gain, bias = self.agents[index].policy()
        return float(gain[0, 0] + bias[0])

    def events(self, index):
        lines = (self.agents[index].store.folder / "events.jsonl").read_text().splitlines()
        return [json.loads(line)["event"] for line in lines]


class FourZones(Line):
    """The talk's building under the default method. A zone with no agent keeps its last input."""

    def __init__(self, folder):
        write_bundles(load("four-zone"), loopback_hosts(folder, 4), folder / "site")
        super().__init__(folder, lambda holder: Bundle.read(folder / "site" / holder), 4)
        self.plant = wiring.build_plant(load("four-zone"))
        self.latest = self.plant.start(0)

    def readings(self, index):
        return row_of(self.latest, index, self.plant.zones[index]).copy()

    def step_plant(self):
        self.latest = self.plant.step(np.array([[heat or 0.0] for heat in self.inputs]))

    def cost(self):
        return analysis.cost(
            self.plant.model, *zip(*(m.policy() for m in self.agents), strict=True)
        )


@pytest.fixture
def line(tmp_path):
    line = Line(tmp_path, live_site(tmp_path, dt_s=DT_S))
    line.run(40)
    assert line.states() == ["learning"] * 3
    assert all(line.policy(index) for index in range(3))
    yield line
    line.close()


def test_a_zone_that_is_cut_off_keeps_its_policy_while_the_others_go_on(line):
    line.gone = {1}
    line.run(SILENT_TICKS + 1)
    kept = line.policy(0)
    line.run(30)
    assert line.states()[0] == "cut off"
    assert line.inputs[0] == pytest.approx(kept) == line.policy(0)
    line.gone = {2}
    line.run(30)
    assert line.states()[:2] == ["learning"] * 2
    assert line.policy(0) != kept
    assert line.events(0) == ["link_up", "link_silent", "link_up"]


def test_the_default_method_learns_beside_a_peer_that_is_gone_for_good(tmp_path):
    with closing(FourZones(tmp_path)) as site:
        start = site.cost()
        site.run(15)
        site.gone = {3}
        site.run(600)
        assert site.states()[:3] == ["learning"] * 3
        assert site.cost() < start / 2
        assert np.abs(site.latest.observation[:3] - 22).max() < 5


def test_the_default_method_bears_an_agent_that_comes_back_from_the_past(tmp_path):
    with closing(FourZones(tmp_path)) as site:
        for _ in range(4):
            site.run(70)
            site.save(1)
            site.run(50)
            site.agents[1].store.close()
            site.agents[1] = site.start(1)
        site.run(900)
        assert site.cost() < 1.05 * analysis.best_decentralised(site.plant.model).cost


def test_a_learner_that_diverges_goes_back_to_its_last_policy(line):
    kept = line.policy(0)
    line.agents[0].state.policy[:] = np.nan
    line.run(1)
    assert line.policy(0) == kept
    line.run(30)
    assert np.isfinite(line.policy(0)) and line.policy(0) != kept


def test_a_frozen_agent_applies_its_policy_and_a_paused_one_nothing_even_after_a_restart(line):
    def order(action, serial):
        for agent in line.agents:
            agent.orders.take([SignedOrder.unsigned(Order(action=action, serial=serial))])

    order("freeze", 1)
    line.run(8)
    frozen = [line.policy(index) for index in range(3)]
    line.restart(2)
    line.run(20)
    assert line.states() == ["frozen"] * 3
    assert line.inputs == pytest.approx(frozen)
    order("pause", 2)
    line.run(1)
    assert line.inputs == [None] * 3
    order("resume", 3)
    line.run(30)
    assert line.states() == ["learning"] * 3
    assert line.policy(0) != frozen[0]


@pytest.mark.parametrize("offset", [0.7, 3, 10**6])
def test_a_clock_that_runs_ahead_is_reported_and_teaches_nobody(line, offset):
    line.offset[2] = offset
    arrivals = line.agents[1].link_arrivals[1]
    line.run(SILENT_TICKS + 2)
    assert line.states() == ["learning", "learning", "cut off"]
    assert line.agents[1].link_arrivals[1] == arrivals
    report = line.agents[1].status()
    assert report.links[1].skew_s == pytest.approx(offset * DT_S)
    assert "west has a clock" in report.trouble[0]
    assert "link_skewed" in line.events(2)


def test_a_small_skew_does_no_harm(line):
    line.offset[2] = 0.2
    line.run(30)
    assert [link.loss for link in line.agents[1].status().links] == [0, 0]


def test_after_its_clock_goes_back_an_agent_holds_until_it_has_caught_up(line):
    kept = line.policy(0)
    line.offset = [-20] * 3
    line.run(20)
    assert line.states() == ["clock behind"] * 3
    assert line.inputs[0] == pytest.approx(kept)
    line.run(30)
    assert line.states() == ["learning"] * 3
    assert "clock_behind" in line.events(0)


def test_a_visit_to_the_far_future_does_not_end_learning(line):
    line.offset[0] = 10**7
    line.run(SILENT_TICKS + 2)
    kept = line.policy(0)
    line.offset[0] = 0
    line.run(HOLD_STEPS + 1)
    assert line.policy(0) == kept
    line.run(30)
    assert line.states()[0] == "learning"
    assert line.policy(0) != kept


def test_agents_with_different_settings_say_so_and_do_not_learn_together(line, tmp_path):
    kept = line.policy(2)
    live_site(tmp_path, dt_s=DT_S, radius=0.25)
    line.restart(2)
    line.run(30)
    assert (line.states()[2], line.policy(2)) == ("cut off", kept)
    assert "restarted" in line.events(2)
    for index in (1, 2):
        assert "link_mismatch" in line.events(index)
        assert "another configuration" in line.agents[index].status().trouble[0]


def test_a_restart_goes_on_from_the_checkpoint_or_the_one_before(line):
    line.restart(1)
    earlier = line.agents[1].save()
    line.run(9)
    line.restart(1)
    assert line.agents[1].progress.steps == 49
    line.agents[1].store.checkpoint.write_bytes(b"torn")
    line.agents[1].store.close()
    line.agents[1] = line.start(1)
    np.testing.assert_equal(line.agents[1].save(), earlier)
    assert "checkpoint_damaged" in line.events(1)


def test_a_checkpoint_of_something_else_is_refused(line):
    checkpoint.write(line.agents[0].store.checkpoint, {}, {"steps": 3})
    with pytest.raises(InputError, match="not an agent's checkpoint"):
        line.start(0)


def test_a_flood_makes_few_events(line):
    for _ in range(300):
        line.agents[0].inbox.receive(b"junk")
        line.run(1)
    assert line.events(0).count("dropped") == 3


def test_a_log_is_bounded_keeps_the_newest_and_mends_a_torn_line(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text('{"n": ')
    log = BoundedLog(path, max_bytes=100, files=3)
    log.append({"n": float("nan")})
    assert json.loads(path.read_text().splitlines()[1]) == {"n": None}
    for n in range(1005):
        log.append({"n": n})
    log.close()
    files = [tmp_path / name for name in ("log.2.jsonl", "log.1.jsonl", "log.jsonl")]
    kept = [json.loads(row)["n"] for file in files for row in file.read_text().splitlines()]
    assert kept == list(range(1005 - len(kept), 1005))
    assert 20 <= len(kept) <= 33
    assert len(list(tmp_path.iterdir())) == 3


def test_a_log_that_cannot_be_written_says_why_and_does_not_raise(tmp_path):
    log = BoundedLog(tmp_path / "long" / "gone" / "log.jsonl", 100, 2)
    log.append({})
    assert "No such file" in log.error


def test_every_name_gets_a_folder_of_its_own_inside_the_state_folder(tmp_path):
    names = ["../../<b>", "я" * 50, "я" * 49 + "ю", "室" * 100, "x" * 249, "x" * 250]
    for name in names:
        AgentStore(tmp_path, name).make()
    assert len(list(tmp_path.iterdir())) == len(names)
    assert (tmp_path / f"agent-{'x' * 249}").exists()  # where the release kept it


def learned_in_a_line(tmp_path, names, **learner):
    (tmp_path / "hosts.toml").unlink(missing_ok=True)
    return live_site(tmp_path, names, DT_S, method="local-q", **learner)


@pytest.mark.parametrize(
    ("names", "affected"),
    [("abcdef", "e"), ("fabcde", "a"), ("abcd", "d"), ("abfcde", "bc")],
    ids=["added last", "added first", "removed", "inserted"],
)
def test_zones_that_a_change_does_not_touch_keep_all_that_they_have_learned(
    tmp_path, names, affected
):
    with closing(Line(tmp_path, learned_in_a_line(tmp_path, "abcde"), 5)) as old:
        old.run(60)
        before = {agent.zone.name: agent for agent in old.agents}
        for index in range(5):
            old.save(index)
    with closing(Line(tmp_path, learned_in_a_line(tmp_path, names), len(names))) as new:
        for index, agent in enumerate(new.agents):
            if then := before.get(agent.zone.name):
                assert agent.plain_policy() == then.plain_policy()
                assert agent.counters() == then.counters()
                assert agent.progress.steps == 60
                if agent.zone.name in affected:
                    assert new.events(index)[-1] == "restarted"
                else:
                    assert new.events(index)[-1] == "resumed"
                    np.testing.assert_equal(agent.save(), then.save())
        new.now = old.now
        new.run(30)
        assert set(new.states()) == {"learning"}


def test_the_default_method_restarts_only_where_a_new_zone_joins_a_neighbourhood(tmp_path):
    def line(names):
        (tmp_path / "hosts.toml").unlink(missing_ok=True)
        return closing(
            Line(tmp_path, live_site(tmp_path, names, method="local-models"), len(names))
        )

    names = "abcdefghijklmnopqr"
    with line(names) as old:
        old.run(2)
        for index in range(len(names)):
            old.save(index)
    with line("z" + names) as new:
        starts = [new.events(index)[-1] for index in range(1, len(names) + 1)]
    assert starts == ["restarted"] * 6 + ["resumed"] * 12
