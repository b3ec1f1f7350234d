"""All that a block of agents remembers, and how much room each of them gets."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marl.core.team import Block, Team
from marl.learners.local_models.costs import RUN_STEPS
from marl.learners.local_models.features import KINDS, LAGS, spans
from marl.learners.local_models.neighbourhood import Neighbourhood, nearest, neighbourhood
from marl.learners.local_models.probes import BATCH_STEPS, HOLDS, UNHINTED_SETTLING, first_sizes
from marl.learners.local_models.records import INTAKE_STEPS, MESSAGE_FLOATS, WINDOW, Format, Relay
from plant_adapters.interface import Bools, Floats, Ints, ZoneSpec

MOST_MEMBERS = 13  # everyone within two hops on a floor plan
_WHOLE_TEAM = 16  # a team up to this size is one neighbourhood, if its records fit in a message
# The fits of a large team share this many floats, so that one machine can simulate it.
_TEAM_FLOATS = 50_000_000
_VARIABLES = 14, 26  # in a cost fit: as a rule, and if a small team's messages have the room
_SETTLINGS = 12
_FEATURES = 256  # the most, beyond the signals themselves
_SAMPLES = 64, 2048  # the fewest and the most that are kept for the cost fit


@dataclass(frozen=True, eq=False)
class Setup:
    """What is the same for every agent of a team, and never changes."""

    team: Team
    input_scale: float | None
    settle_steps: int | None
    members: list[dict[int, int]]
    format: Format
    signals: int  # the most in any neighbourhood
    observations: int
    features: int
    samples: int

    @property
    def settling(self) -> int:
        """The hint, or else what the plant says."""
        return self.settle_steps or ZoneSpec.settle_steps

    @property
    def bytes_per_agent(self) -> int:
        """Of its sums, its kept samples, its records and its message."""
        fits = (self.features + self.observations) ** 2 + self.samples * self.features
        return 8 * (fits + 2 * self.format.members * self.format.length)

    @cached_property
    def spans(self) -> Floats:
        return spans(self.settling)

    @cached_property
    def doubted(self) -> Bools:
        """The kinds through which an input may act unseen: any, unless a hint bounds them."""
        delays = np.arange(KINDS) <= LAGS
        slowest = np.where(delays, LAGS // 2, np.inf)
        if self.settle_steps:
            slowest = np.where(delays, self.settle_steps // 2, 2 * self.settle_steps)
        return (self.spans > 0) & (self.spans <= slowest)

    @property
    def memory_steps(self) -> float:
        """The longest memory that the plant is thought to have."""
        return float(self.spans[self.doubted].max(initial=1.0))

    @property
    def feedback_samples(self) -> int:
        """Fewer samples than this make any plant look quick, and so any gain look safe."""
        return _SETTLINGS * (self.settle_steps or UNHINTED_SETTLING)


def set_up(team: Team, input_scale: float | None, settle_steps: int | None) -> Setup:
    zones, room = team.zones, _TEAM_FLOATS // len(team.zones)
    told = max(zone.settle_steps for zone in zones)
    hint = settle_steps or (told if told != ZoneSpec.settle_steps else None)
    widths = np.array([(len(zone.observations), len(zone.inputs)) for zone in zones])
    p, m = widths.max(0).tolist()
    variables = max(p + m + 2, min(_VARIABLES[0], int(np.sqrt(room / 100))))
    most = len(zones) if len(zones) <= _WHOLE_TEAM else MOST_MEMBERS

    def fits(most: int, variables: int) -> bool:
        return most * Format(most, p, m, variables).length <= MESSAGE_FLOATS

    while most > 3 and not fits(most, variables):
        most -= 1
    while most == len(zones) and variables < _VARIABLES[1] and fits(most, variables + 1):
        variables += 1
    members = nearest(team, most)
    sizes = np.array([widths[list(found)].sum(0) for found in members])
    signals, observations = int(sizes.sum(1).max()), int(sizes[:, 0].max())
    extra = np.clip(int(np.sqrt(room / 2)) - signals - observations, 8 * (p + m), _FEATURES)
    features = min(signals + int(extra), KINDS * signals)
    samples = int(np.clip(room // (2 * features), max(_SAMPLES[0], variables**2), _SAMPLES[1]))
    samples = -(-samples // RUN_STEPS) * RUN_STEPS
    layout = Format(max(map(len, members)), p, m, variables)
    return Setup(team, input_scale, hint, members, layout, signals, observations, features, samples)


class Fixed:
    """What a block derives from its `Setup`. No checkpoint needs it."""

    def __init__(self, setup: Setup, block: Block, records: Floats) -> None:
        self.setup, layout = setup, setup.format
        self.hoods: list[Neighbourhood] = [
            neighbourhood(setup.team, setup.members, i, layout.observations, setup.features)
            for i in block.ids.tolist()
        ]
        self.real_inputs = np.arange(block.low.shape[1]) < block.n_inputs[:, None]
        self.relay = Relay(block, setup.members, layout.members)
        self.own = np.arange(len(self.hoods)), np.array([hood.me for hood in self.hoods])
        self.ticks, self.samples = layout.field(records, "ticks"), layout.field(records, "samples")
        self.recanted = layout.field(records, "recanted")


class Evidence(NamedTuple):
    """What n agents have seen of their neighbourhoods since they last started afresh."""

    next_tick: Ints  # (n,) of the first sample that is not yet taken in
    whole_steps: Ints  # (n,) the latest samples in a row that lacked nothing; −1 before the first
    origin: Floats  # (n, s) the first sample, which all others are measured from
    memory: Floats  # (n, KINDS, s)
    sums: Floats  # (n, 1 + d + p, 1 + d + p) the Gram matrix of 1, features, next observations
    kept: Floats  # (n, samples, 1 + d) own costs with their features
    latest: Floats  # (n, INTAKE_STEPS, 1 + d) the same for the newest samples
    own_costs: Floats  # (n, WINDOW)
    absent: Bools  # (n, k) members that are left out
    attendance: Ints  # (n, k) samples that each member gave, since the last roll call
    returns: Ints  # (n,) times that members were taken in again
    recanted: Floats  # (n,) the sum of that field of the members' records, at the last intake


class Watch(NamedTuple):
    """What n agents expect, and what they return to if it does not happen."""

    predictor: Floats  # (n, p, 1 + d) of the neighbourhood's next observations
    precision: Floats  # (n, p) one over each one's error variance; 0 where it is not checked
    surprise: Floats  # (n, p)
    centre: Floats  # (n, own observations)
    bound: Floats  # (n, own observations) on their distance from the centre; 0 for none
    gain: Floats  # the last policy that stood the test of a lesson's interval
    bias: Floats


class State(NamedTuple):
    fixed: Fixed
    gain: Floats  # (n, m, p) recommended, and applied
    bias: Floats  # (n, m)
    records: Floats  # (n, k, length)
    evidence: Evidence
    watch: Watch
    probe_size: Floats  # (n, holds, m)
    probes: Floats  # (n, BATCH_STEPS, m) for the batch `probe_batch`
    probe_batch: Ints  # (1,)
    in_touch: Bools  # (n,) hears a neighbour, or has none
    began: Ints  # (n,) the tick of the last fresh start; −1 before the first tick
    next_lesson: Ints  # (n,) tick
    updates: Ints  # (n,) lessons
    skipped: Ints  # (n,) lessons that had nothing to go on
    retreats: Ints  # (n,) returns to an earlier policy
    restarts: Ints  # (n,) fresh starts


def initial_state(setup: Setup, block: Block) -> State:
    n, layout = len(block.ids), setup.format
    k, p, m = layout.members, layout.observations, layout.inputs
    s, d, rows = setup.signals, setup.features, setup.observations
    records = np.zeros((n, k, layout.length))
    fixed = Fixed(setup, block, records)
    gain, bias, size = np.zeros((n, m, p)), np.zeros((n, m)), np.zeros((n, len(HOLDS), m))
    for a, hood in enumerate(fixed.hoods):
        zone = hood.zones[hood.me]
        gain[a, : len(zone.inputs), : len(zone.observations)] = zone.gain
        bias[a, : len(zone.inputs)] = zone.bias
        size[a, :, : len(zone.inputs)] = first_sizes(zone, setup.input_scale)
    layout.field(records, "gain")[fixed.own], layout.field(records, "bias")[fixed.own] = gain, bias

    def counts(start: int = 0) -> Ints:
        return np.full(n, start, np.int64)

    evidence = Evidence(
        next_tick=counts(),
        whole_steps=counts(-1),
        origin=np.zeros((n, s)),
        memory=np.zeros((n, KINDS, s)),
        sums=np.zeros((n, 1 + d + rows, 1 + d + rows)),
        kept=np.zeros((n, setup.samples, 1 + d)),
        latest=np.zeros((n, INTAKE_STEPS, 1 + d)),
        own_costs=np.zeros((n, WINDOW)),
        absent=np.zeros((n, k), np.bool_),
        attendance=np.zeros((n, k), np.int64),
        returns=counts(),
        recanted=np.zeros(n),
    )
    watch = Watch(
        predictor=np.zeros((n, rows, 1 + d)),
        precision=np.zeros((n, rows)),
        surprise=np.zeros((n, rows)),
        centre=np.zeros((n, p)),
        bound=np.zeros((n, p)),
        gain=gain.copy(),
        bias=bias.copy(),
    )
    return State(
        fixed,
        gain,
        bias,
        records,
        evidence,
        watch,
        probe_size=size,
        probes=np.zeros((n, BATCH_STEPS, m)),
        probe_batch=np.array([-1]),
        in_touch=np.ones(n, np.bool_),
        began=counts(-1),
        next_lesson=counts(),
        updates=counts(),
        skipped=counts(),
        retreats=counts(),
        restarts=counts(),
    )


def publish_policy(state: State, a: int) -> None:
    """Copy agent a's policy into its own record."""
    layout, record = state.fixed.setup.format, state.records[a, state.fixed.hoods[a].me]
    layout.field(record, "gain")[:], layout.field(record, "bias")[:] = state.gain[a], state.bias[a]
