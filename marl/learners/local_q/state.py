"""What an agent of the default method holds.

An agent with p observations and m inputs works on the sample z = (1, y, u) of d = 1 + p + m
numbers, with measured signals first among the y. Its `frame` maps z to (1, φ, e): φ is y centred
and whitened, and e is u less the policy, in units of the probe. Nothing in the frame has a unit.
"""

from typing import NamedTuple

import numpy as np

from marl.core.team import Block, Team
from plant_adapters.interface import Bools, Floats, Ints

# The columns under consensus: an episode's unexplained cost, and the ones that divide it.
RESIDUAL, WEIGHT = range(2)
WIDTH = 2


class Tuning(NamedTuple):
    a0: float = 0.7
    a1: float = 0.3
    a2: float = 0.65
    fast: float = 3.0
    Lc: float = 5.0
    win: float = 3.0
    lesson: float = 6.0
    alpha: float = 0.25
    alK: float = 0.4
    kap: float = 5.0
    epsK: float = 0.2
    rel: float = 0.3
    smax: float = 1.0
    avg: float = 5.0
    far: float = 2.5
    pri: float = 1.0
    up: float = 1.5
    r0: float = 1.0
    hp: float = 0.2
    py: float = 1.0
    pe: float = 0.5
    hse: float = 0.5
    vr: float = 0.15
    pf: float = 0.002
    nv: float = 1.0
    lr: float = 1.0
    q: float = 0.01
    rb: float = 1.0
    rk: float = 0.1
    hub: float = 3.0
    mu: float = 0.5
    n0: float = 60.0
    base: float = 0.3
    k0: float = 5.0
    kb0: float = 4.0
    kr: float = 0.3
    ramp: float = 1.0
    g0: float = 1.0
    pen: float = 0.05
    rmin: float = 0.25
    rmax: float = 4.0
    dn: float = 0.5
    aup: float = 1.25
    smin: float = 0.03
    ps: float = 0.3
    cap: float = 16.0
    alarm: float = 4.0
    ag: float = 1.0
    px: float = 1.0
    ex: float = 1.0
    x1: float = 1.0
    x2: float = 1.0
    x3: float = 1.0


TUNING = [Tuning()]


class State(NamedTuple):
    """Arrays for n agents, padded to the widest. Policies (n, m, 1 + p) act on (1, y)."""

    k: Tuning
    settle_steps: int
    # What the agent is told.
    input_scale: Floats  # (n,)
    lesson_steps: Ints  # (n,) samples between two fits
    order: Ints  # (n, p) where each y is among the plant's observations
    n_signals: Ints  # (n,) how many of them no input moves
    learns_bias: Bools  # (n,)
    initial: Floats  # policy
    # The policy and its probe.
    policy: Floats  # the one applied
    average: Floats  # the one recommended
    probe_size: Floats  # (n, m) σ
    reach: Floats  # (n, m, 1 + p) how far each parameter in the frame is probed and moved, 0 to 1
    radius: Floats  # (n, m) the longest step of the bias
    rate: Floats  # (n, m) the share of a Newton step that the bias takes
    heading: Floats  # (n, m) the last Newton step of the bias
    # The lesson under way.
    filled: Ints  # (n,)
    samples: Floats  # (n, lesson_steps, d) z
    outcomes: Floats  # (n, lesson_steps, d) (1, y', 0), one step later
    costs: Floats  # (n, lesson_steps)
    probing: Bools  # (n,) at this tick
    # The critic, on the F products ψ of two entries of z in the frame.
    frame: Floats  # (n, d, d)
    age: Floats  # (n,) lessons since the policy was last far from here
    same: Floats  # (n, F, F) Σ ψ ψᵀ
    onward: Floats  # (n, F, F) Σ ψ ψ'ᵀ
    paid: Floats  # (n, F) Σ ψ c
    q: Floats  # (n, d, d) Q = zᵀ q z in the frame
    mean_cost: Floats  # (n,)
    noise: Floats  # (n,) variance of the temporal difference
    curvature: Floats  # (n, m) ½ ∂²Q/∂u², averaged over lessons
    precision: Floats  # (n, m) of that average
    # Prices, learned once an episode.
    episode: Ints  # (2,) the one under way, and the tick at which this block joined it
    probe: Floats  # (n, m, 1 + p) held through this episode
    past_probe: Floats  # (n, m, 1 + p) of the episode whose residual is spreading
    residual: Floats  # (n, 2) this episode's weighted sum, and its weight; −inf once spoiled
    level: Floats  # (n,) recent residuals' mean
    own_variance: Floats  # (n,) of the residual
    shared_variance: Floats  # (n,) of the residual after consensus
    episodes: Ints  # (n,) that gave a residual
    rounds_left: Ints  # (n,) before the consensus is read; 0 if nothing waits
    price: Floats  # (n, m, 1 + p) cost to add to ∂Q/∂u, in the frame
    price_scale: Floats  # (n, m, 1 + p) how large a price is plausible
    doubt: Floats  # (n, m, 1 + p) the price's variance over its scale squared
    mass: Floats  # (n, WIDTH)
    sent: Floats  # (n, WIDTH)
    seen: Floats  # (E, WIDTH)
    # The guard.
    swing: Floats  # (n,) how far the cost has lately risen above its mean
    alarm_steps: Ints  # (n,) left in which nothing is probed or learned
    strikes: Floats  # (n,) recent alarms
    updates: Ints  # (n,)
    skipped: Ints  # (n,) episodes
    retreats: Ints  # (n,)


def initial_state(team: Team, input_scale: float | None, settle_steps: int, block: Block) -> State:
    """The state of `block` before its first tick."""
    k = TUNING[0]
    zones = [team.zones[i] for i in block.ids]
    n, p, m = len(zones), int(block.n_observations.max()), int(block.n_inputs.max())
    sizes = 1 + block.n_observations + block.n_inputs
    d = int(sizes.max())
    terms = d * (d + 1) // 2
    lesson_steps = np.maximum(int(k.lesson * settle_steps), 2 * sizes * (sizes + 1))
    order = np.tile(np.arange(p), (n, 1))
    policy = np.zeros((n, m, 1 + p))
    for a, zone in enumerate(zones):
        rows, columns = zone.gain.shape
        order[a, :columns] = np.argsort(~zone.exogenous, kind="stable")
        policy[a, :rows, 0] = zone.bias
        policy[a, :rows, 1 : 1 + columns] = zone.gain[:, order[a, :columns]]
    scale = np.array([input_scale or zone.input_scale for zone in zones], np.float64)
    per_input = np.repeat(scale[:, None], m, axis=1)
    learns_bias = np.array([zone.learns_bias for zone in zones])
    reach = np.zeros_like(policy)
    reach[:, :, 0] = learns_bias[:, None]
    return State(
        k=k,
        settle_steps=settle_steps,
        input_scale=scale,
        lesson_steps=lesson_steps,
        order=order,
        n_signals=np.array([zone.exogenous.sum() for zone in zones], np.int64),
        learns_bias=learns_bias,
        initial=policy.copy(),
        policy=policy,
        average=policy.copy(),
        probe_size=per_input.copy(),
        reach=reach,
        radius=per_input * k.r0,
        rate=np.full((n, m), k.alpha),
        heading=np.zeros((n, m)),
        filled=np.zeros(n, np.int64),
        samples=np.zeros((n, lesson_steps.max(), d)),
        outcomes=np.zeros((n, lesson_steps.max(), d)),
        costs=np.zeros((n, lesson_steps.max())),
        probing=np.zeros(n, np.bool_),
        frame=np.tile(np.eye(d), (n, 1, 1)),
        age=np.zeros(n),
        same=np.zeros((n, terms, terms)),
        onward=np.zeros((n, terms, terms)),
        paid=np.zeros((n, terms)),
        q=np.zeros((n, d, d)),
        mean_cost=np.zeros(n),
        noise=np.zeros(n),
        curvature=np.zeros((n, m)),
        precision=np.zeros((n, m)),
        episode=np.full(2, -1),
        probe=np.zeros_like(policy),
        past_probe=np.zeros_like(policy),
        residual=np.zeros((n, 2)),
        level=np.zeros(n),
        own_variance=np.zeros(n),
        shared_variance=np.zeros(n),
        episodes=np.zeros(n, np.int64),
        rounds_left=np.zeros(n, np.int64),
        price=np.zeros_like(policy),
        price_scale=np.zeros_like(policy),
        doubt=np.ones_like(policy),
        mass=np.zeros((n, WIDTH)),
        sent=np.zeros((n, WIDTH)),
        seen=np.zeros((len(block.link_peer), WIDTH)),
        swing=np.zeros(n),
        alarm_steps=np.zeros(n, np.int64),
        strikes=np.zeros(n),
        updates=np.zeros(n, np.int64),
        skipped=np.zeros(n, np.int64),
        retreats=np.zeros(n, np.int64),
    )
