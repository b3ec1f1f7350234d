"""Zero-order distributed policy optimisation (Li, Tang, Zhang and Li, arXiv 1912.09135).

In each episode the team applies K + r D, with D uniform on the unit sphere of all n_K parameters,
and every agent estimates the whole cost J by consensus. After T_B episodes agent i steps:

    K_i ← K_i − η / T_B · Σ_b (n_K / r) · min(J_i(b), cap) · D_i(b)

D is a standard normal V over its norm. The norm for the next episode is agreed during this one,
so a run opens with one episode that has no probe.
"""

import math
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from marl.core.consensus import mix_by, mix_plainly
from marl.core.kernel import kernel
from marl.core.learner import Learner, Method
from marl.core.links import (
    NOTICE_STEPS,
    LinkWeights,
    hears_its_links,
    renew_links,
    trade_notices,
    whole_links,
)
from marl.core.policy import apply_policy
from marl.core.random import normal, purpose, stream
from marl.core.team import Block, Team, padded
from plant_adapters.interface import Bools, Floats, Ints, Readings

# The columns under consensus. COST / SAMPLES is the mean cost of a zone, which is the talk's μ,
# and SQUARE / AGENTS is the mean of |V_i|².
COST, SAMPLES, SQUARE, AGENTS = range(4)
COLUMNS = 4
NOTICE = 4  # a message holds one more number, for `marl.core.links`

_DIRECTION = purpose("zodpo direction")
_LARGEST_COST = 1e100  # sums of these stay finite


class State(NamedTuple):
    """Settings, then arrays for n agents. Parameters (n, m, p + 1) hold the gain, then the bias."""

    radius: float
    step: float  # η n_K / (r T_B)
    cost_cap: float
    episode_steps: int
    batch: int
    quorum: float  # of episode_steps
    plain: bool
    episode: Ints  # (1,) the one under way
    steps_seen: Ints  # (1,) of that episode: fewer than have passed if ticks were missed
    free: Bools  # (n, m, p + 1) which parameters are learned
    policy: Floats  # (n, m, p + 1) K
    direction: Floats  # (n, m, p + 1) D
    draw: Floats  # (n, m, p + 1) V, for the next episode
    slope: Floats  # (n, m, p + 1) Σ J D over this batch
    gain: Floats  # (n, m, p) being applied
    bias: Floats  # (n, m)
    probed: Bools  # (n,) with valid readings, through all of this episode so far
    episodes_used: Ints  # (n,) of this batch
    mass: Floats  # (n, COLUMNS)
    sent: Floats  # (n, COLUMNS)
    seen: Floats  # (E, COLUMNS)
    agreed: Floats  # (n, COLUMNS) mass, when it held the most samples
    links: LinkWeights
    updates: Ints  # (n,)
    skipped: Ints  # (n,)


class Zodpo(Method):
    """The talk's algorithm. The defaults are its authors' settings for four zones."""

    radius: float = Field(default=0.5, gt=0, description="r, the length of a probe.")
    step_size: float = Field(default=2.5e-5, ge=0, description="η, of the gradient step.")
    episode_steps: int = Field(default=300, ge=1, le=10**9, description="T_J, steps per probe.")
    batch: int = Field(default=1, ge=1, le=10**9, description="T_B, episodes per update.")
    iterations: int = Field(default=250, ge=1, description="T_G, updates in a run.")
    cost_cap: float = Field(default=1e4, gt=0, description="Largest estimate of the cost.")
    reset_each_episode: bool = Field(default=False, description="Only a simulator can do this.")
    consensus: Literal["ratio", "plain"] = Field(
        default="ratio", description='"plain" is the talk\'s recursion, which loss biases.'
    )
    quorum: float = Field(
        default=0.5, gt=0, lt=1, description="Share of an episode's costs that must be heard."
    )

    def learner(self, team: Team) -> Learner[State]:
        dimension = sum(z.gain.size + z.learns_bias * z.bias.size for z in team.zones)
        if not dimension:
            raise ValueError("zodpo has nothing to learn: no agent has a gain or a free bias")
        return Learner(
            width=COLUMNS + 1,
            init=partial(self._init, team, dimension),
            act=act,
            emit=emit,
            advance=advance,
            policy=lambda state: (state.policy[:, :, :-1].copy(), state.policy[:, :, -1].copy()),
            counters=lambda state: {"updates": state.updates, "skipped": state.skipped},
            default_steps=(self.iterations * self.batch + 1) * self.episode_steps,
            reset_every=self.episode_steps if self.reset_each_episode else 0,
        )

    def _init(self, team: Team, dimension: int, block: Block) -> State:
        zones = [team.zones[i] for i in block.ids]
        n = len(zones)
        gain, bias = padded([z.gain for z in zones]), padded([z.bias for z in zones])
        policy = np.dstack([gain, bias])
        has_input = np.arange(gain.shape[1]) < block.n_inputs[:, None]
        has_column = np.arange(policy.shape[2]) < block.n_observations[:, None]
        has_column[:, -1] = [z.learns_bias for z in zones]
        return State(
            radius=self.radius,
            step=self.step_size * dimension / (self.radius * self.batch),
            cost_cap=self.cost_cap,
            episode_steps=self.episode_steps,
            batch=self.batch,
            quorum=self.quorum,
            plain=self.consensus == "plain",
            episode=np.full(1, -1),
            steps_seen=np.zeros(1, np.int64),
            free=has_input[:, :, None] & has_column[:, None, :],
            policy=policy,
            direction=np.zeros_like(policy),
            draw=np.zeros_like(policy),
            slope=np.zeros_like(policy),
            gain=gain,
            bias=bias,
            probed=np.zeros(n, np.bool_),
            episodes_used=np.zeros(n, np.int64),
            mass=np.zeros((n, COLUMNS)),
            sent=np.zeros((n, COLUMNS)),
            seen=np.zeros((len(block.link_peer), COLUMNS)),
            agreed=np.zeros((n, COLUMNS)),
            links=whole_links(team, block),
            updates=np.zeros(n, np.int64),
            skipped=np.zeros(n, np.int64),
        )


@kernel
def act(block: Block, state: State, tick: int, readings: Readings, inputs: Floats) -> None:
    """Apply K + r D, or K alone from a zone's first invalid reading to the end of the episode."""
    if tick >= (state.episode[0] + 1) * state.episode_steps:
        _begin_episode(block, state, tick // state.episode_steps)
    invalid = 0
    for a in range(inputs.shape[0]):
        invalid += not readings.valid[a]
    if invalid:
        for a in range(inputs.shape[0]):
            if not readings.valid[a]:
                _set_probe(state, a, False)
    apply_policy(block, state.gain, state.bias, readings.observation, inputs)


@kernel
def emit(block: Block, state: State, tick: int, payload: Floats) -> None:
    """Send the running sums. Under the plain recursion `sent` stays zero."""
    for a in range(payload.shape[0]):
        for k in range(COLUMNS):
            payload[a, k] = state.sent[a, k] + state.mass[a, k]
    for a in range(payload.shape[0]):
        payload[a, NOTICE] = state.links.notice[a]


@kernel
def advance(
    block: Block, state: State, tick: int, readings: Readings, mail: Floats, arrived: Bools
) -> None:
    """The talk's μ(t) = (t − 1)/t · W μ(t − 1) + c(t)/t, kept as the sum t μ beside its count t."""
    mass, weights = state.mass, state.links
    steps_done = tick + 1 - state.episode[0] * state.episode_steps
    if state.plain:
        mix_plainly(block, mass, mail, arrived)
    else:
        sent, seen = state.sent, state.seen
        mix_by(block, weights.self_weight, weights.weight, mass, sent, seen, mail, arrived)
        if steps_done <= NOTICE_STEPS:
            trade_notices(block, weights, mail[:, NOTICE], arrived)
    for a in range(mass.shape[0]):
        cost = _LARGEST_COST if readings.cost[a] > _LARGEST_COST else readings.cost[a]
        if readings.valid[a] and cost > -_LARGEST_COST:  # which NaN is not
            mass[a, COST] += cost
            mass[a, SAMPLES] += 1.0
        else:
            state.probed[a] = False
    state.steps_seen[0] += 1
    # After a run of losses an agent holds little but its own latest costs, so the estimate is
    # read when it holds the most. Without loss, that is the episode's last step.
    if steps_done >= state.quorum * state.episode_steps:
        for a in range(mass.shape[0]):
            if mass[a, SAMPLES] >= state.agreed[a, SAMPLES]:
                for k in range(COLUMNS):
                    state.agreed[a, k] = mass[a, k]
    if steps_done == state.episode_steps:
        _end_episode(block, state)


@kernel
def _heard_enough(block: Block, state: State, a: int) -> bool:
    """Whether `agreed` stands for the team. Samples drain into a cut link, which shows it."""
    if not (state.plain or hears_its_links(block, state.links, a, state.seen[:, AGENTS])):
        return False
    enough = state.agreed[a, SAMPLES] >= state.quorum * state.episode_steps
    return bool(enough and state.agreed[a, AGENTS] > 0)


@kernel
def _set_probe(state: State, a: int, on: bool) -> None:
    """Have agent a apply K + r D, or K alone."""
    radius = state.radius if on else 0.0
    state.probed[a] = on
    p = state.gain.shape[2]
    for i in range(state.gain.shape[1]):
        for k in range(p):
            state.gain[a, i, k] = state.policy[a, i, k] + radius * state.direction[a, i, k]
        state.bias[a, i] = state.policy[a, i, p] + radius * state.direction[a, i, p]


@kernel
def _begin_episode(block: Block, state: State, episode: int) -> None:
    """Turn the last draw into this episode's direction, draw again, and restart consensus."""
    follows = episode > 0 and episode == state.episode[0] + 1
    state.episode[0], state.steps_seen[0] = episode, 0
    for a in range(state.mass.shape[0]):
        probing = follows and _heard_enough(block, state, a)
        square = 0.0
        if probing:
            square = block.team_size * state.agreed[a, SQUARE] / state.agreed[a, AGENTS]
        key = stream(block.seed, _DIRECTION, block.ids[a], episode + 1)
        own_square = _next_direction(state, a, square, key)
        _set_probe(state, a, probing)
        state.mass[a] = state.sent[a] = state.agreed[a] = 0.0
        state.mass[a, SQUARE], state.mass[a, AGENTS] = own_square, 1.0
    if follows and not state.plain:
        renew_links(block, state.links, state.seen[:, AGENTS], state.episode_steps)
    state.seen[:] = 0.0


@kernel
def _next_direction(state: State, a: int, square: float, key: int) -> float:
    """Set D_a = V_a / |V| given |V|², then draw the next V_a from `key` and return |V_a|²."""
    _, m, columns = state.draw.shape
    own_square = 0.0
    for i in range(m):
        for k in range(columns):
            own_square += state.draw[a, i, k] * state.draw[a, i, k]
    # The whole is never less than the agent's own part, which holds any probe within the radius.
    norm = math.sqrt(max(square, own_square))
    own_square, drawn = 0.0, 0
    for i in range(m):
        for k in range(columns):
            if state.free[a, i, k]:
                state.direction[a, i, k] = state.draw[a, i, k] / norm if norm > 0 else 0.0
                state.draw[a, i, k] = normal(key, drawn)
                own_square += state.draw[a, i, k] * state.draw[a, i, k]
                drawn += 1
    return own_square


@kernel
def _end_episode(block: Block, state: State) -> None:
    """Add J D to the batch, and step once it is full. An unusable episode adds nothing."""
    n, m, columns = state.policy.shape
    episode, whole = state.episode[0], state.steps_seen[0] == state.episode_steps
    for a in range(n):
        if whole and state.probed[a] and _heard_enough(block, state, a):
            mean_cost = state.agreed[a, COST] / state.agreed[a, SAMPLES]
            cost = min(block.team_size * mean_cost, state.cost_cap)
            state.episodes_used[a] += 1
            for i in range(m):
                for k in range(columns):
                    state.slope[a, i, k] += cost * state.direction[a, i, k]
        if episode > 0 and episode % state.batch == 0:
            if state.episodes_used[a]:
                state.updates[a] += 1
            else:
                state.skipped[a] += 1
            state.episodes_used[a] = 0
            for i in range(m):
                for k in range(columns):
                    state.policy[a, i, k] -= state.step * state.slope[a, i, k]
                    state.slope[a, i, k] = 0.0
