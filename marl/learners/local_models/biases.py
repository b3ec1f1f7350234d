"""Better biases for the neighbourhood, taken only as far as the fit can vouch for them."""

import numpy as np

from marl.learners.local_models.outcome import (
    ALONE,
    FRACTIONS,
    REACH,
    SIGMAS,
    TOLERANCE,
    Model,
    Outcome,
)
from marl.learners.local_models.regression import ROUNDING
from marl.learners.local_models.steady import Policy, Rest
from plant_adapters.interface import Floats, Ints

_WALL = 1e6  # the stiffness of an input limit, against that of the cost


def better_biases(model: Model, now: Outcome, hidden: bool) -> tuple[Outcome, Rest]:
    """The longest safe fraction of Newton's step, and the steady state that it is making for.

    A plant that shows signs of `hidden` states may have slower ones, which would make a step
    overshoot. So it is taken only in part, until the samples are longer than those.
    """
    free, steady = np.flatnonzero(model.biased), model.steady
    if not len(free):
        return now, now.rest
    step, signals = np.zeros(len(model.biased)), model.loop.p + free
    step[free] = _newton_step(model, now.rest, free)
    moves = np.abs(now.rest.response[np.ix_(signals, signals)] @ step[free])
    start = steady.rest(model.initial)
    start_size = float(now.swings.values[0]) + abs(start.cost)

    def is_safe(rest: Rest) -> bool:
        return any(
            rest.priced - other.priced + steady.error(rest, other, SIGMAS) <= TOLERANCE * size
            for other, size in ((now.rest, now.size), (start, start_size))
        )

    far = max(1.0, moves[model.own[free]].max(initial=0.0) / REACH**2)
    goal = steady.pushed(now.rest, step / far)
    if abs(goal.priced - now.rest.priced) <= ROUNDING * now.size:
        return now, now.rest
    longest = min(REACH / max(REACH, moves.max()), 1 / (1 + 2 * hidden * steady.dynamics.youth))
    for fraction in np.multiply(longest, FRACTIONS):
        rest, alone = (
            steady.pushed(now.rest, fraction * part) for part in (step, step * model.own)
        )
        if alone.priced <= now.rest.priced + ALONE * start_size and is_safe(rest):
            policy = Policy(now.policy.gain, now.policy.bias + fraction * step)
            return Outcome(policy, now.swings, rest), goal
    return now, goal


def limit_prices(model: Model, rest: Rest) -> Floats:
    """(m,) what it costs to move in each input that would best settle on a limit; else 0."""
    free, p = np.flatnonzero(model.biased), model.loop.p
    step = np.zeros(len(model.biased))
    if not np.isfinite([model.low[free], model.high[free]]).any():
        return step
    step[free] = _newton_step(model, rest, free)
    best = model.steady.pushed(rest, step)
    pressed = model.biased & ((best.signals[p:] <= model.low) | (best.signals[p:] >= model.high))
    reach = np.maximum(np.abs(best.response.diagonal()[p:]), ROUNDING)
    prices: Floats = np.abs(best.shadow[p:]) / reach * pressed
    return prices


def _newton_step(model: Model, rest: Rest, free: Ints) -> Floats:
    """On the biases `free`. An input that would settle beyond a limit is pressed back to it."""
    signals = model.loop.p + free
    hessian, slope = model.steady.curvature(rest, signals), rest.shadow[signals]
    stiffness = hessian.diagonal().max() + np.abs(slope).max() + 1e-100
    hessian += 1e-9 * stiffness * np.eye(len(free))
    inputs, reach = rest.signals[signals], rest.response[np.ix_(signals, signals)]
    step, wall, pressed = np.zeros(len(free)), inputs, np.zeros(len(free), np.bool_)
    for _ in range(2 * len(free) + 1):
        push = _WALL * stiffness * reach.T * pressed
        step = np.linalg.solve(hessian + push @ reach, push @ (wall - inputs) - slope)
        after = inputs + reach @ step
        wall, was_pressed = np.clip(after, model.low[free], model.high[free]), pressed
        pressed = wall != after
        if (pressed == was_pressed).all():
            break
    return step
