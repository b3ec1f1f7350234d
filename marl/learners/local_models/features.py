"""The memory that models may use: each signal's latest values, and its slow averages.

Kind 0 is a signal as it is now, kinds 1 to `LAGS` are its earlier values, and the others are
exponential averages of those. Lags take up delays, and averages take up states that no one sees.
"""

from functools import cache

import numpy as np

from plant_adapters.interface import Floats, Ints

LAGS = 15
AVERAGES = 6  # their time constants are then under three times apart, so that any decay is near one
KINDS = 1 + LAGS + AVERAGES
# Two further kinds are for costs alone. They sum up the past, and so stand for the state behind a
# noisy sensor: what the model expected an observation to be now, and what it predicts next.
EXPECTED, PREDICTED = KINDS, KINDS + 1
_OBSERVATION_LAGS = 4  # longer delays are looked for in the inputs

# The order in which kinds are worth their room: coarse cover of all time scales comes first.
_FIRST = [0, 1, LAGS + 2, LAGS + 4, LAGS + 1, 2, LAGS + 3, LAGS + 5, 3, 4, LAGS + 6]
_RANK = np.argsort([*_FIRST, *range(5, LAGS + 1)])


def time_constants(settle_steps: int) -> Floats:
    """Of the averages, in steps."""
    return np.geomspace(2, max(256, 4 * settle_steps), AVERAGES)


def spans(settle_steps: int) -> Floats:
    """(KINDS,) how many steps each kind looks back."""
    return np.append(np.arange(1 + LAGS), time_constants(settle_steps))


def dictionary(hops: Ints, p: int, most: int) -> tuple[Ints, Ints]:
    """The signal and kind of at most `most` features. Nearer signals get a longer memory."""
    kind, signal = np.divmod(np.arange(KINDS * len(hops)), len(hops))
    wanted = (signal >= p) | (kind <= _OBSERVATION_LAGS) | (kind > LAGS)
    order = np.argsort((_RANK[kind] * (1 + hops[signal]))[wanted], kind="stable")[:most]
    return signal[wanted][order].astype(np.int16), kind[wanted][order].astype(np.int16)


@cache
def transition(settle_steps: int) -> Floats:
    """The matrix that takes a signal's (KINDS,) features one step on. Its first row is zero."""
    matrix = np.zeros((KINDS, KINDS))
    lags, averages = np.arange(1, LAGS + 1), np.arange(LAGS + 1, KINDS)
    kept = np.exp(-1 / time_constants(settle_steps))
    matrix[lags, lags - 1] = 1
    matrix[averages, averages], matrix[averages, 0] = kept, 1 - kept
    return matrix


def filtered(memory: Floats, values: Floats, settle_steps: int) -> Floats:
    """The features (steps, KINDS, s) of `values` (steps, s) that follow `memory` (KINDS, s)."""
    response = _response(settle_steps, len(values))
    features: Floats = response @ np.concatenate([memory, values])
    return features.reshape(len(values), KINDS, -1)


@cache
def _response(settle_steps: int, steps: int) -> Floats:
    rows, step = np.eye(KINDS, KINDS + steps), transition(settle_steps)
    response = []
    for t in range(steps):
        rows = step @ rows
        rows[0, KINDS + t] = 1
        response.append(rows)
    return np.concatenate(response)
