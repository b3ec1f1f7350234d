"""What an agent remembers of its samples: a few sums, in a frame that moves with its policy.

An agent with p observations and m inputs has samples z = (1, y, u) of d = 1 + p + m numbers, with
measured signals first among the y. The frame maps z to (1, φ, e), where φ is y centred and
whitened, and e is u less the policy, in units of the probe. Nothing in the frame has a unit.
The sums are of ψ, the F products of two entries of (1, φ, e).
"""

import math
from typing import NamedTuple

import numpy as np

from marl.core.kernel import kernel
from plant_adapters.interface import Bools, Floats, Ints

TINY = 1e-100  # keeps a quotient finite when a cost is exactly zero
SETTLED_AGE = 6  # lessons near one policy, after which it is no longer on its way
_LESSON_SETTLINGS = 2.7  # the length of a lesson, unless the terms need more samples
_SAMPLES_PER_TERM = 4.0
_FORGETTING = 1.3  # the sums hold about the last 1 / (1 + this) of the lessons
_FAR = 2.2  # mean e² beyond which old samples say little about today's policy
_BLIND_FORGETTING = 1.5  # both without trust, when only a long memory averages the weather out
_BLIND_FAR = 9.0
_MOST_LOSS = 20.0  # lessons of age at once, under a linear policy
_TRAVEL = 20.0  # lessons that the first approach may take
_LEAST_AGE = 0.6  # per lesson after that
_UNREST_FADE = 0.995  # per lesson
_MOST_STRETCH = 10.0  # of a φ in one lesson, for a signal that has stopped moving


class Memory(NamedTuple):
    """Arrays for n agents, padded to the widest."""

    n_observations: Ints  # (n,) p
    n_inputs: Ints  # (n,) m
    n_signals: Ints  # (n,) observations that no input moves
    centred: Bools  # (n,) False for a linear policy, which has no bias to absorb the mean
    lesson_steps: Ints  # (n,) samples between two fits
    filled: Ints  # (n,) of the lesson under way
    samples: Floats  # (n, lesson_steps, d) z
    outcomes: Floats  # (n, lesson_steps, d) (1, y) one step later
    costs: Floats  # (n, lesson_steps)
    frame: Floats  # (n, d, d) lower triangular
    moves: Bools  # (n, d) whether each φ varies, beyond what the earlier ones explain
    lessons: Ints  # (n,) since the plant last changed
    unrest: Floats  # (n,) recent lessons that ended far from the earlier ones
    age: Floats  # (n,) lessons since the policy was last far from here
    gram: Floats  # (n, F, F) Σ ψ ψᵀ
    cross: Floats  # (n, F, F) Σ ψ ψ'ᵀ, with ψ' one step later and on the policy
    cost_moment: Floats  # (n, F) Σ ψ c


def _terms_and_steps(sizes: Ints, settle_steps: int) -> tuple[Ints, Ints]:
    """F and the length of a lesson, for samples of these sizes."""
    terms = sizes * (sizes + 1) // 2
    steps = np.maximum(_LESSON_SETTLINGS * settle_steps, _SAMPLES_PER_TERM * terms)
    return terms, steps.astype(np.int64)


def memory_bytes(signals: int, settle_steps: int) -> int:
    """About how much an agent with this many observations and inputs holds."""
    terms, steps = _terms_and_steps(np.array(1 + signals), settle_steps)
    return int(16 * (terms * terms + steps * (2 + signals)))


def new_memory(p: Ints, m: Ints, n_signals: Ints, centred: Bools, settle_steps: int) -> Memory:
    """An empty memory for agents with these (n,) sizes."""
    n, sizes = len(p), 1 + p + m
    d, (terms, steps) = sizes.max(), _terms_and_steps(sizes, settle_steps)
    return Memory(
        n_observations=p,
        n_inputs=m,
        n_signals=n_signals,
        centred=centred,
        lesson_steps=steps,
        filled=np.zeros(n, np.int64),
        samples=np.zeros((n, steps.max(), d)),
        outcomes=np.zeros((n, steps.max(), d)),
        costs=np.zeros((n, steps.max())),
        frame=np.tile(np.eye(d), (n, 1, 1)),
        moves=np.zeros((n, d), np.bool_),
        lessons=np.zeros(n, np.int64),
        unrest=np.zeros(n),
        age=np.zeros(n),
        gram=np.zeros((n, terms.max(), terms.max())),
        cross=np.zeros((n, terms.max(), terms.max())),
        cost_moment=np.zeros((n, terms.max())),
    )


@kernel
def term(i: int, j: int) -> int:
    """The place in ψ of the product of entries i ≤ j. There are `term(0, d)` of them."""
    return j * (j + 1) // 2 + i


@kernel
def usual_cost(memory: Memory, a: int) -> float:
    """The mean of the costs that agent a remembers."""
    return float(memory.cost_moment[a, 0] / (memory.gram[a, 0, 0] + TINY))


@kernel
def by_trust(trust: float, trusting: float, blind: float) -> float:
    """A setting for an agent that trusts its observations as a state, or does not, or between."""
    return blind + trust * (trusting - blind)


@kernel
def into_frame(frame: Floats, z: Floats, count: int, framed: Floats) -> None:
    """Fill the first `count` entries of `framed` with those of frame · z."""
    for k in range(count):
        total = 0.0
        for j in range(k + 1):
            total += frame[k, j] * z[j]
        framed[k] = total


@kernel
def out_of_frame(frame: Floats, count: int) -> Floats:
    """The inverse of the frame's first `count` rows. Its column 0 is the usual (1, y)."""
    undo = np.zeros((count, count))
    for j in range(count):
        for k in range(j, count):
            total = 1.0 if k == j else 0.0
            for i in range(j, k):
                total -= frame[k, i] * undo[i, j]
            undo[k, j] = total / frame[k, k]
    return undo


@kernel
def product(left: Floats, right: Floats) -> Floats:
    """left · rightᵀ. Every product goes through here, so that numba compiles only one kind."""
    result: Floats = np.dot(left, right.T)
    return result


@kernel
def corner(matrix: Floats, rows: int, columns: int) -> Floats:
    """A copy of an agent's own part of a padded matrix."""
    return matrix[:rows, :columns].copy()


@kernel
def absorb(
    memory: Memory, a: int, policy: Floats, sigma: Floats, trust: float
) -> tuple[Floats, Floats, float]:
    """Move agent a's frame to its policy and probe size, and add the full lesson to the sums.

    Returns the lesson's ψ and ψ', each (F, steps), and the weight left to the earlier sums.
    """
    p, steps, frame = memory.n_observations[a], memory.lesson_steps[a], memory.frame[a]
    d = 1 + p + memory.n_inputs[a]
    size, undo = term(0, d), out_of_frame(frame, d)
    for e in range(1 + p, d):
        frame[e, e] = 1 / sigma[e - 1 - p]
        for k in range(1 + p):
            frame[e, k] = -policy[e - 1 - p, k] * frame[e, e]
    keep = _fade(memory, a, _lifted(frame, undo), trust)
    _whiten(memory, a, keep)
    lift = _lifted(frame, undo)
    now = _products(frame, memory.samples[a], steps, d, size)
    later = _products(frame, memory.outcomes[a], steps, 1 + p, size)
    _carry(memory.gram[a], lift, keep, product(now, now))
    _carry(memory.cross[a], lift, keep, product(now, later))
    old = product(corner(memory.cost_moment[a:], 1, size), lift)
    new = product(corner(memory.costs[a:], 1, steps), now)
    for f in range(size):
        memory.cost_moment[a, f] = keep * old[0, f] + new[0, f]
    return now, later, keep


@kernel
def _fade(memory: Memory, a: int, lift: Floats, trust: float) -> float:
    """Age the memory by a lesson, less so if its inputs lie far from the policy's of today."""
    p, m, gram = memory.n_observations[a], memory.n_inputs[a], memory.gram[a]
    distance = 0.0
    for e in range(1 + p, 1 + p + m):
        for f in range(len(lift)):
            distance += lift[term(e, e), f] * gram[0, f] / (m * gram[0, 0] + TINY)
    near = min(1.0, by_trust(trust, _FAR, _BLIND_FAR) / (abs(distance) + TINY)) ** 2
    # An emptied memory lets a settled gain stray. A bias needs the forgetting, though: it would
    # oscillate on a slope that lags far behind it.
    if not memory.centred[a]:
        near = max(near, 1 - _MOST_LOSS / (memory.age[a] + 1))
    # A policy that never settles is chasing something, and does better to average it out.
    age = max(memory.age[a] * near, _LEAST_AGE * (memory.lessons[a] - _TRAVEL))
    memory.age[a] = age + 1
    memory.lessons[a] += 1
    memory.unrest[a] = _UNREST_FADE * memory.unrest[a] + 1 - near
    return float(near * age / (age + by_trust(trust, _FORGETTING, _BLIND_FORGETTING)))


@kernel
def _whiten(memory: Memory, a: int, keep: float) -> None:
    """Gram–Schmidt on the frame's rows for φ, over the faded sums and the new lesson."""
    count, frame, moves = 1 + memory.n_observations[a], memory.frame[a], memory.moves[a]
    steps, fresh = memory.lesson_steps[a], memory.gram[a, 0, 0] == 0
    if fresh and memory.centred[a]:
        for k in range(1, count):
            frame[k, 0] = -memory.samples[a, 0, k]  # or a large mean would swamp the variance
    psi = _products(frame, memory.samples[a], steps, count, term(0, count))
    moments = np.zeros((count, count))
    for j in range(count):
        for i in range(j + 1):
            total = keep * memory.gram[a, 0, term(i, j)]
            for t in range(steps):
                total += psi[term(i, j), t]
            moments[i, j] = moments[j, i] = total
    moves[0] = memory.centred[a]
    for k in range(1, count):
        whole = moments[k, k]
        for j in range(k):
            if moves[j]:
                _add_row(frame, moments, k, j, -moments[k, j] / moments[j, j])
        moves[k] = moments[k, k] > 1e-10 * whole + (TINY if fresh else 1e-12)
        if moves[k]:
            stretch = math.sqrt(moments[0, 0] / moments[k, k])
            _add_row(frame, moments, k, k, (stretch if fresh else min(stretch, _MOST_STRETCH)) - 1)


@kernel
def _add_row(frame: Floats, moments: Floats, k: int, j: int, factor: float) -> None:
    """φ_k += factor · φ_j, in the frame and in its second moments."""
    for i in range(len(moments)):
        frame[k, i] += factor * frame[j, i]
        moments[k, i] += factor * moments[j, i]
    for i in range(len(moments)):
        moments[i, k] += factor * moments[i, j]


@kernel
def _products(frame: Floats, samples: Floats, steps: int, count: int, size: int) -> Floats:
    """(size, steps): ψ of each sample, with all but its first `count` entries taken as zero."""
    psi, framed = np.zeros((size, steps)), np.zeros((1, count))[0]
    for t in range(steps):
        into_frame(frame, samples[t], count, framed)
        for j in range(count):
            for i in range(j + 1):
                psi[term(i, j), t] = framed[i] * framed[j]
    return psi


@kernel
def _lifted(frame: Floats, undo: Floats) -> Floats:
    """The matrix that maps ψ from the frame that `undo` inverts into `frame`."""
    d = len(undo)
    change, lift = np.zeros((d, d)), np.zeros((term(0, d), term(0, d)))
    for j in range(d):
        for s in range(j + 1):
            for k in range(s, j + 1):
                change[j, s] += frame[j, k] * undo[k, s]
        for i in range(j + 1):
            for r in range(i + 1):
                for s in range(j + 1):
                    lift[term(i, j), term(min(r, s), max(r, s))] += change[i, r] * change[j, s]
    return lift


@kernel
def _carry(sums: Floats, lift: Floats, keep: float, lesson: Floats) -> None:
    """sums ← keep · lift sums liftᵀ + lesson."""
    size = len(lift)
    old = product(lift, product(lift, corner(sums, size, size)))
    for f in range(size):
        for g in range(size):
            sums[f, g] = keep * old[f, g] + lesson[f, g]
