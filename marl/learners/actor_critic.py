"""The scalable actor-critic for networked MDPs, after Qu, Wierman and Li (arXiv 1912.02906).

With z_i the states and actions within κ hops of agent i, and δ_i a temporal difference,

    δ_i = r_i − mean r_i + γ · Q_i(z_i') − Q_i(z_i)            Q_i(z_i) ← Q_i(z_i) + α · δ_i
    θ_i ← θ_i + η · (Σ_{j within κ hops} Q_j(z_j) − b_i(s_i)) · ∇ log softmax(θ_i)(a_i | s_i)

It runs along one trajectory, a few steps behind the plant: each message repeats the last steps'
states, actions and Q values, so that they cross κ hops even when some messages are lost.
"""

import math
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from marl.core.kernel import kernel
from marl.core.learner import Learner, Method
from marl.core.policy import loaded
from marl.core.random import purpose, stream, uniform
from marl.core.team import Block, Team, padded
from marl.core.vectors import LARGEST_SAMPLE, copy, running, total
from marl.learners.truncation import Neighbourhoods, TableLayout
from plant_adapters.interface import Bools, Floats, Ints, Readings

_ACTION = purpose("actor-critic action")
_UNKNOWN = -1e300  # below any code or value, so that a maximum merges what two agents know
_PATIENCE = 50  # steps in a row, after which a member counts as away
_LEAST_CRITIC_RATE = 0.02
_MEAN_RATE = 0.002
_BASELINE_RATE = 0.02
_LEAST_ODDS = 1e-300  # keeps the logarithm of a chance of zero finite
_YOUTH = 3_000  # updates in a state before the actor's step has fallen much


class State(NamedTuple):
    discount: float
    step_size: float
    lag: int  # ticks from a step to its temporal difference, and as many again to its policy step
    layout: TableLayout
    logits: Floats  # (n, S, A) θ
    chances: Floats  # (n, S, A) softmax of θ
    baseline: Floats  # (n, S) b
    spread: Floats  # (n, S) running mean of the advantage's square
    tries: Ints  # (n, S) policy steps so far
    q: Floats  # (entries,) all the block's tables, one after another
    visits: Floats  # (entries,)
    # (n, M, 2H) by neighbourhood member: s·A + a of tick t at t % H, and its Q value H further on
    known: Floats
    missing: Floats  # (n, 2, M) misses in a row of each member's code, and of its Q value
    rewards: Floats  # (n, H) the agent's own
    mean_reward: Floats  # (n,)
    last_tick: Ints  # (n,)
    samples: Ints  # (n,) temporal differences so far
    updates: Ints  # (n,)
    skipped: Ints  # (n,)


@kernel
def _choose(chances: Floats, actions: int, draw: float) -> int:
    for action in range(actions - 1):
        draw -= chances[action]
        if draw < 0.0:
            return action
    return actions - 1


@kernel
def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    depth = state.rewards.shape[1]
    for a in range(len(block.ids)):
        for stale in range(max(state.last_tick[a], tick - depth) + 1, tick + 1):
            state.known[a, :, stale % depth :: depth] = _UNKNOWN
            state.rewards[a, stale % depth] = _UNKNOWN
        state.last_tick[a] = tick
        own = readings.observation[a, : block.n_observations[a]].argmax()
        actions = state.layout.n_actions[a]
        draw = uniform(stream(block.seed, _ACTION, block.ids[a], tick), 0)
        action = _choose(state.chances[a, own], actions, draw)
        inputs[a, 0] = action
        if readings.valid[a] and readings.observation[a, own] == 1.0:
            state.known[a, 0, tick % depth] = own * actions + action


@kernel
def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    size = state.known.shape[2]
    for a in range(len(block.ids)):
        for member in range(state.layout.n_relayed[a]):
            copy(state.known[a, member], payload[a, member * size : (member + 1) * size])
        payload[a, state.layout.n_relayed[a] * size :] = _UNKNOWN


@kernel
def _merge(state: State, a: int, e: int, message: Floats) -> None:
    size = state.known.shape[2]
    for row in range(state.layout.link_members.shape[1]):
        member = state.layout.link_members[e, row]
        if member > 0:
            known = state.known[a, member]
            copy(np.maximum(known, message[row * size : (row + 1) * size]), known)


@kernel
def _entries(state: State, a: int, codes: Floats) -> Ints:
    """The places in `q` of the entries that add up to Q(z)."""
    layout, codes = state.layout, np.maximum(codes, 0.0)  # an absent member stands still at 0
    places = layout.strides[a, : len(codes)] * codes
    if layout.joint:
        return np.full(1, layout.offsets[a, 0] + int(total(places)))
    entries: Ints = layout.offsets[a, : len(codes)] + (places + codes[0]).astype(np.int64)
    return entries


@kernel
def _complete(heard: Floats, missing: Floats) -> bool:
    """Whether `heard` holds the agent's own entry, and every member's that is worth waiting for.

    `missing` counts each member's misses in a row. A minority that has long been away is left out.
    """
    if heard.min() > _UNKNOWN:
        missing[:] = 0.0
        return True
    absent, late = 0, False
    for member in range(len(heard)):
        missing[member] = missing[member] + 1.0 if heard[member] == _UNKNOWN else 0.0
        absent += int(missing[member] > _PATIENCE)
        late = late or 0.0 < missing[member] <= _PATIENCE
    return heard[0] > _UNKNOWN and not late and 2 * absent < len(heard)


@kernel
def _criticise(state: State, a: int, tick: int) -> None:
    """Learn from the step of `tick`, if all of it is known, and note its Q value."""
    depth, known = state.rewards.shape[1], state.known[a, : state.layout.n_members[a]]
    now, then = known[:, tick % depth], known[:, (tick + 1) % depth]
    reward = state.rewards[a, tick % depth]
    if not _complete(np.minimum(now, then), state.missing[a, 0]) or reward == _UNKNOWN:
        return
    state.samples[a] += 1
    state.mean_reward[a] = running(state.mean_reward[a], reward, state.samples[a], _MEAN_RATE)
    here, there = _entries(state, a, now), _entries(state, a, then)
    target = reward - state.mean_reward[a] + state.discount * total(state.q[there])
    values, visits = state.q[here], state.visits[here] + 1.0
    rates = np.maximum(1.0 / np.sqrt(visits), _LEAST_CRITIC_RATE) / len(here)
    values += rates * (target - total(values))
    for k, entry in enumerate(here):
        state.q[entry], state.visits[entry] = values[k], visits[k]
    known[0, depth + tick % depth] = total(values)


@kernel
def _improve(state: State, a: int, tick: int) -> bool:
    """Step the policy along the sample of `tick`, if the members' Q values for it have come."""
    depth, actions = state.rewards.shape[1], state.layout.n_actions[a]
    values = state.known[a, : state.layout.n_members[a], depth + tick % depth]
    if not _complete(values, state.missing[a, 1]):
        return False
    own, action = divmod(int(state.known[a, 0, tick % depth]), actions)
    state.tries[a, own] += 1
    count = state.tries[a, own]
    advantage = total(values * (values > _UNKNOWN)) - state.baseline[a, own]
    state.baseline[a, own] += _BASELINE_RATE * advantage
    spread = running(state.spread[a, own], advantage * advantage, count, _MEAN_RATE)
    state.spread[a, own] = spread
    if spread > 0.0:
        step = state.step_size * advantage / math.sqrt(spread * (1 + count / _YOUTH))
        logits, chances = state.logits[a, own, :actions], state.chances[a, own, :actions]
        logits -= step * chances
        logits[action] += step
        highest = logits.max()
        for k in range(actions):  # NumPy's own exp rounds unlike numba's
            chances[k] = math.exp(logits[k] - highest)
        chances /= total(chances)
    return True


@kernel
def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    for a in range(len(block.ids)):
        for e in range(block.link_start[a], block.link_start[a + 1]):
            if arrived[e]:
                _merge(state, a, e, mail[block.link_row[e]])
        valid = readings.valid[a] and abs(readings.cost[a]) < LARGEST_SAMPLE
        if valid:
            state.rewards[a, tick % state.rewards.shape[1]] = -readings.cost[a]
            _criticise(state, a, tick - state.lag)
        if valid and _improve(state, a, tick - 2 * state.lag):
            state.updates[a] += 1
        else:
            state.skipped[a] += 1


class ActorCritic(Method):
    """Softmax policies on each agent's own state, from Q tables truncated to κ hops."""

    kappa: int = Field(1, ge=0, le=100, description="Hops of the graph that a Q table spans.")
    critic: Literal["joint", "pairs"] = Field(
        "joint", description="One table over all within κ hops, or a sum of one per member."
    )
    discount: float = Field(0.95, ge=0, lt=1, description="γ: the critic sees 1/(1 − γ) steps on.")
    step_size: float = Field(0.05, gt=0, le=10, description="η, per deviation of the advantage.")
    wait_steps: int = Field(12, ge=1, le=1000, description="How long a lost message is waited for.")

    def learner(self, team: Team) -> Learner[State]:
        hoods = Neighbourhoods(team, self.kappa, joint=self.critic == "joint")
        lag = self.kappa + self.wait_steps

        def table(state: State, a: int) -> Floats:
            return state.chances[a, : state.layout.n_states[a], : state.layout.n_actions[a]].copy()

        return Learner(
            width=hoods.most_relayed * 2 * (2 * lag + 1),
            init=partial(self._init, team, hoods, lag),
            act=act,
            emit=emit,
            advance=advance,
            policy=_likeliest,
            counters=lambda state: {"updates": state.updates, "skipped": state.skipped},
            default_steps=30_000,
            extras={"policy": table},
            apply=act,  # its choices are random by design, and only `advance` learns
            largest_jump=100.0,  # a rare state may cost far more than the usual ones
        )

    def _init(self, team: Team, hoods: Neighbourhoods, lag: int, block: Block) -> State:
        layout, entries = hoods.layout(block)
        n, depth = len(block.ids), 2 * lag + 1
        shape = (n, layout.n_states.max())
        sizes = zip(layout.n_states, layout.n_actions, strict=True)
        even = [np.full(size, 1 / size[1]) for size in sizes]
        tables = loaded([team.zones[i] for i in block.ids], "policy", even)
        if any((table < 0).any() or not np.allclose(table.sum(axis=1), 1) for table in tables):
            raise ValueError("each row of a saved policy must hold chances that add up to 1")
        odds = [np.maximum(table / table.max(axis=1)[:, None], _LEAST_ODDS) for table in tables]
        return State(
            discount=self.discount,
            step_size=self.step_size,
            lag=lag,
            layout=layout,
            logits=padded([np.log(table) for table in odds]),
            chances=padded(tables),
            baseline=np.zeros(shape),
            spread=np.zeros(shape),
            tries=np.zeros(shape, np.int64),
            q=np.zeros(entries),
            visits=np.zeros(entries),
            known=np.full((n, layout.n_members.max(), 2 * depth), _UNKNOWN),
            missing=np.zeros((n, 2, layout.n_members.max())),
            rewards=np.full((n, depth), _UNKNOWN),
            mean_reward=np.zeros(n),
            last_tick=np.full(n, -1),
            samples=np.zeros(n, np.int64),
            updates=np.zeros(n, np.int64),
            skipped=np.zeros(n, np.int64),
        )


def _likeliest(state: State) -> tuple[Floats, Floats]:
    """Each state's likeliest action, as a gain on the observation, which is 1 at the state."""
    gain = state.chances.argmax(axis=2)[:, None, :].astype(np.float64)
    return gain, np.zeros((len(gain), 1))
