"""One agent's lesson: fit the neighbourhood and the own cost, plan, and publish."""

from dataclasses import replace

import numpy as np

from marl.learners.local_models import probes
from marl.learners.local_models.biases import better_biases, limit_prices
from marl.learners.local_models.costs import Grade
from marl.learners.local_models.dynamics import fit_dynamics
from marl.learners.local_models.features import LAGS, transition
from marl.learners.local_models.gains import SETTLED, better_gains, stabilising_gains
from marl.learners.local_models.loop import build_loop
from marl.learners.local_models.outcome import Model, Outcome
from marl.learners.local_models.own_cost import fit_own_cost
from marl.learners.local_models.reading import Reader
from marl.learners.local_models.state import Setup, State, publish_policy
from marl.learners.local_models.steady import Policy, Rest, build_steady
from marl.learners.local_models.watch import expect

_SPARE_SAMPLES = 10  # beyond one per observation, before the first fit
_FEWEST_SAMPLES = 20  # on which a policy changes: below this, three standard errors mean less
_DAMPED_MARGIN = 0.05  # given to a model in which the present policy is unstable
_RUNAWAY = 8.0  # a mode that should have grown by e to this power is no error of the fit
_LEAST_SWING = 0.01  # of an input's spread: feedback below this is as good as none
_COST_ERROR = 0.2  # over √n: the share of the cost that a noisy cost fit may promise falsely


def learn(state: State, a: int) -> bool:
    """Whether there was enough to learn from."""
    setup, hood, evidence = state.fixed.setup, state.fixed.hoods[a], state.evidence
    k, size, count = len(hood.ids), 1 + len(hood.feature_signal), evidence.sums[a, 0, 0]
    if count < hood.p + _SPARE_SAMPLES:
        if count:
            fit_own_cost(state, a, np.zeros((hood.p, size)))
        return False
    dynamics = fit_dynamics(hood, evidence.sums[a], evidence.origin[a], setup.spans, setup.doubted)
    predictor = dynamics.predictor(hood)
    fit_own_cost(state, a, predictor)
    zero, present = evidence.origin[a, : len(hood.owner)] + dynamics.mean, ~evidence.absent[a, :k]
    reader = Reader(setup.format, hood, state.records[a, :k], present, zero, dynamics)
    model, policy = _model(reader, setup), reader.policy()
    may_change = reader.costs_are(Grade.CLEAR) and state.in_touch[a] and count >= _FEWEST_SAMPLES
    planned = now = model.outcome(policy)
    promise = 0.0  # the share of the cost that the model expects to save, but cannot vouch for
    if now is None:
        loop, radius = model.loop, model.loop.radius(policy.gain)
        model = replace(model, loop=replace(loop, step=loop.step * (1 - _DAMPED_MARGIN) / radius))
        planned = now = model.outcome(policy)
        if now is not None and may_change and (radius - 1) * count > _RUNAWAY:
            planned = stabilising_gains(model, now, loop)
    elif may_change:
        noisy = not reader.costs_are(Grade.EXACT)
        least_saving = _COST_ERROR / np.sqrt(min(count, setup.samples)) if noisy else SETTLED
        planned, promise = _better_gains_within_limits(model, now, least_saving)
        hidden = noisy or bool(dynamics.coefficients[:, dynamics.kind > LAGS].any())
        planned, goal = better_biases(model, planned, hidden and not setup.settle_steps)
        promise = (promise + planned.rest.priced - goal.priced) / (planned.size + 1e-100)
        _publish_goal(reader, model, goal)
        expect(state, a, reader, planned, predictor)
    if planned is None:
        return False
    if planned is not now:
        _adopt(state, a, reader, model, planned.policy)
    _resize_probes(state, a, reader, model, planned, promise)
    return True


def _better_gains_within_limits(
    model: Model, now: Outcome, least_saving: float
) -> tuple[Outcome, float]:
    """An input that settles on a limit has half its feedback cut off, which moves its mean.

    That costs the limit's price times 0.4 of its swing, which a weight on its square stands for.
    """
    prices, loop = limit_prices(model, now.rest), model.loop
    if not prices.any():
        return better_gains(model, now, least_saving)
    gain, inputs = now.policy.gain, np.arange(len(loop.step), loop.step.shape[1])
    swing = np.sqrt(np.abs((gain @ now.swings.covariance[: loop.p, : loop.p]) * gain).sum(1))
    weights = loop.weights.copy()
    weights[0, inputs, inputs] += 0.2 * prices / np.maximum(swing, _LEAST_SWING)
    limited = replace(model, loop=replace(loop, weights=weights))
    before = limited.outcome(now.policy) or now
    planned, promise = better_gains(limited, before, least_saving)
    return now if planned is before else model.outcome(planned.policy) or now, promise


def _model(reader: Reader, setup: Setup) -> Model:
    hood, dynamics, costs, p = reader.hood, reader.dynamics, reader.costs(), reader.hood.p
    inner = hood.inner & reader.present
    steady = build_steady(hood, dynamics, costs, inner, reader.plans(), reader.charges(~inner))
    movable, seasoned = (
        (steady.moves & dynamics.varies & ~reader.stuck(costs)[hood.owner])[p:],
        dynamics.samples >= setup.feedback_samples,
    )
    return Model(
        build_loop(hood, dynamics, costs, transition(setup.settling)),
        steady,
        initial=reader.standard_policy(hood.initial_gain(), hood.initial_bias),
        tunable=hood.structure() & movable[:, None] & dynamics.varies[:p] & seasoned,
        biased=movable & hood.learns_bias,
        own=hood.owner[p:] == hood.me,
        nought=reader.standard(np.zeros(len(hood.owner)))[:p],
        low=reader.standard(hood.low),
        high=reader.standard(hood.high),
    )


def _adopt(state: State, a: int, reader: Reader, model: Model, policy: Policy) -> None:
    """Apply the agent's own part of the plan."""
    hood = reader.hood
    state.watch.gain[a], state.watch.bias[a] = state.gain[a], state.bias[a]
    gain, bias = reader.plain_policy(policy)
    m, p = hood.zones[hood.me].gain.shape
    own = np.ix_(model.own, hood.owner[: hood.p] == hood.me)
    np.copyto(state.gain[a, :m, :p], gain[own], where=model.tunable[own])
    np.copyto(state.bias[a, :m], bias[model.own], where=model.biased[model.own])
    publish_policy(state, a)


def _publish_goal(reader: Reader, model: Model, goal: Rest) -> None:
    """Tell those on whose rim the agent lies where it is heading, and what they cost it there."""
    hood, layout, scale = reader.hood, reader.layout, reader.dynamics.scale
    record, mine = reader.records[hood.me], hood.owner == hood.me
    layout.field(record, "planned")[...] = 1.0
    layout.field(record, "steady")[hood.slot[mine]] = (reader.zero + scale * goal.signals)[mine]
    prices = model.steady.own_prices(goal) / scale * (reader.dynamics.varies & ~mine)
    layout.field(record, "prices")[hood.owner, hood.slot] = prices


def _resize_probes(
    state: State, a: int, reader: Reader, model: Model, planned: Outcome, promise: float
) -> None:
    hood, setup, inputs = reader.hood, state.fixed.setup, np.flatnonzero(model.own)
    if not len(inputs):
        return
    count, scale = reader.dynamics.samples, reader.dynamics.scale[hood.p + inputs]
    holds = probes.holds_in_use(count, setup.settling)
    noise = planned.swings.values / [reader.present.sum(), 1]
    cost = noise[0] + abs(planned.rest.cost) / (hood.inner & reader.present).sum()
    # Three times the variance over that of a step's noise is one and a half time constants.
    fresh = reader.dynamics.noise.diagonal() @ model.loop.weights[1].diagonal()[: hood.p]
    seen = reader.costs_are(Grade.EXACT) and not setup.settle_steps and fresh > 0
    seen_steps = 3 * max(noise[1] / fresh, 1.0) if seen else np.inf
    shows = reader.dynamics.varies[hood.p + inputs] & reader.dynamics.varies[: hood.p].any()
    sizes = state.probe_size[a, :holds, : len(inputs)]
    sizes[:] = probes.resized(
        sizes,
        largest=probes.largest_sizes(hood.zones[hood.me], setup.input_scale, shows),
        prices=model.loop.probe_prices(planned.swings, inputs, probes.MEMORIES[:holds]) / scale**2,
        noise=noise,
        cost=min(cost, reader.mean_cost()),
        exact=reader.costs_are(Grade.EXACT),
        share=probes.cost_share(count, setup.settle_steps, seen_steps, promise),
    )
    state.probe_size[a, holds:], state.probe_batch[0] = 0.0, -1
