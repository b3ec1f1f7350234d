"""No sequence of readings, faults or inputs makes the supervisor write outside its limits.

The thermostat here is a few lines of its own, and judges each write by what it knows itself.
"""

import math
import random

import numpy as np
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from plant_adapters.bacnet.control.budget import WriteBudget
from plant_adapters.bacnet.control.sensing import Sample
from plant_adapters.bacnet.control.site import Output, Safety, ZoneSetup
from plant_adapters.bacnet.control.supervisor import ZoneSupervisor
from plant_adapters.bacnet.names import Point
from plant_adapters.buildings.objective import Quadratic
from plant_adapters.buildings.setpoints import SetpointRules
from plant_adapters.units import DAY_S

ROOM, COOL, HEAT = (Point("device", name) for name in ("AI1", "AV1", "AV2"))
SLACK = 2e-3
PRIORITY = 12


class Thermostat:
    def __init__(self, fahrenheit, commandable):
        self.per_k, self.zero = (1.8, 32) if fahrenheit else (1, 0)
        self.units = "degrees-fahrenheit" if fahrenheit else "degrees-celsius"
        self.commandable, self.room_c, self.flag = commandable, 23.0, None
        self.scheduled = {COOL: self.own(24.0), HEAT: self.own(22.5)}
        self.ours = {COOL: None, HEAT: None}
        self.operator = {COOL: None, HEAT: None}

    def own(self, celsius):
        return float(np.float32(celsius * self.per_k + self.zero))

    def celsius(self, value):
        return (value - self.zero) / self.per_k

    def value(self, point):
        layers = self.operator[point], self.ours[point], self.scheduled[point]
        return next(value for value in layers if value is not None)

    def schedule(self, point, celsius):
        value = self.own(celsius)
        # Without an array, a change to the very value that stands there cannot be told from none.
        if self.commandable or not abs(value - self.value(point)) < 0.01:
            self.scheduled[point] = value
            if not self.commandable:
                self.ours[point] = None

    def samples(self):
        found = {ROOM: Sample(self.own(self.room_c), flag=self.flag, units=self.units)}
        for point, default in self.scheduled.items():
            slots = [None] * 16
            slots[7], slots[PRIORITY - 1] = self.operator[point], self.ours[point]
            array = (tuple(slots), default) if self.commandable else (None, None)
            found[point] = Sample(self.value(point), None, None, self.units, *array)
        return found

    def gives_back(self, write):
        return (
            write.value is None if self.commandable else write.value == self.scheduled[write.point]
        )

    def take(self, write):
        self.ours[write.point] = None if self.gives_back(write) else float(np.float32(write.value))


def run(supervisor, device, events, judge):
    """The loop of `BacnetZone`. Each event's fate says what becomes of that step's writes."""
    now_s, times = 0.0, {COOL: [], HEAT: []}

    def carry_out(moves, fate):
        for move in moves:
            write = supervisor.start(move)
            assert write.priority == (PRIORITY if device.commandable else None)
            assert write.property == "present-value"
            if move.value is None:
                assert device.gives_back(write) or math.isnan(device.scheduled[write.point])
            else:
                judge(write)
            if fate in ("lands", "answer lost"):
                changes = move.value is not None or device.ours[write.point] is not None
                times[write.point] += [now_s] * changes
                device.take(write)
            if fate != "lands":
                return supervisor.failed("refused" if fate == "refused" else None, now_s)
        return supervisor.confirm(device.samples(), now_s) if moves else None

    for (kind, point, number), inputs, fate in events:
        now_s += 300
        device.flag = "is in fault" if kind == "flag" else None
        device.operator = {COOL: None, HEAT: None}
        if kind == "room":
            device.room_c = number
        elif kind == "operator" and device.commandable:
            device.operator[point] = device.value(point)
        # A change that races an unanswered write cannot be told from that write's effect.
        elif kind == "schedule" and (
            device.commandable or not any(x.unseen for x in supervisor.writables)
        ):
            device.schedule(point, number)
        silence = dict.fromkeys((ROOM, COOL, HEAT), Sample(error="silent", silent=True))
        readings = supervisor.see(silence if kind == "silent" else device.samples(), now_s)
        if readings.valid[0]:
            assert all(np.isfinite(array).all() for array in readings[:3])
            assert kind != "silent" and not device.flag and 0 < device.room_c <= 50.001
        carry_out(supervisor.retreat(), fate)
        wanted = None if inputs is None else np.array(inputs[: len(supervisor.driven)])
        moves = supervisor.plan(wanted, now_s)
        assert not moves or (kind != "silent" and np.isfinite(wanted).all())
        carry_out(moves, fate)
        carry_out(supervisor.retreat(), fate)
    return times


@st.composite
def histories(draw, low, high):
    """Mostly ordinary steps, since a zone that is out writes nothing, among any numbers at all."""
    chance = random.Random(draw(st.integers(0, 2**32)))
    finite = draw(st.lists(st.floats(-1e30, 1e30), max_size=3))
    wild = [math.nan, math.inf, -math.inf, 999.0, -40.0, *finite]

    def number(low, high, odd):
        return chance.choice(wild) if chance.random() < odd else chance.uniform(low, high)

    def step():
        kind = chance.choices(["room", "schedule", "flag", "operator", "silent"], [20, 6, 1, 1, 1])[
            0
        ]
        point = chance.choice([COOL, HEAT])
        usual = (19, 27) if kind == "room" else (22.5, 28.5) if point == COOL else (17.5, 23.5)
        inputs = [number(low, high, 0.05) for _ in range(2)] if chance.random() < 0.97 else None
        fate = chance.choices(["lands", "lost", "answer lost", "refused"], [20, 1, 1, 1])[0]
        return (kind, point, number(*usual, 0.05)), inputs, fate

    return [step() for _ in range(80)]


RULES = st.builds(
    SetpointRules,
    mode=st.sampled_from(["both", "cooling", "heating"]),
    max_offset_k=st.sampled_from([1.0, 0.55, 3.0]),
    max_change_k=st.sampled_from([1.0, 0.5, math.inf]),
    resolution_k=st.sampled_from([0.1, 0.5, 0.0]),
    max_setpoint_c=st.sampled_from([28.0, 24.3]),
)
UNSHRUNK = [Phase.explicit, Phase.generate]  # shrinking a history takes minutes
QUICK = settings(derandomize=True, deadline=None, database=None, phases=UNSHRUNK)


@settings(QUICK, max_examples=150)
@given(RULES, st.booleans(), st.booleans(), st.sampled_from([96, 8]), histories(-2, 2))
def test_no_history_writes_a_setpoint_outside_the_limits(rules, fahrenheit, array, cap, events):
    device = Thermostat(fahrenheit, array)
    setup = ZoneSetup("zone", rules, Quadratic(22), ROOM, (), COOL, HEAT, command="overwrite")
    supervisor = ZoneSupervisor(setup, Safety(True, PRIORITY, cap, resume_after_s=300), 300)

    def judge(write):
        point, value_c = write.point, device.celsius(write.value)
        assert rules.mode in ("both", "cooling" if point == COOL else "heating")
        assert rules.min_setpoint_c - SLACK <= value_c <= rules.max_setpoint_c + SLACK
        assert abs(value_c - device.celsius(device.scheduled[point])) <= rules.max_offset_k + SLACK
        assert device.operator[point] is None and device.flag is None
        before = {other: device.celsius(device.value(other)) for other in (COOL, HEAT)}
        after = before | {point: value_c}
        assert after[COOL] - after[HEAT] >= 0.5 - SLACK
        assert abs(value_c - before[point]) <= rules.max_change_k + SLACK

    times = run(supervisor, device, events, judge)
    assert max(map(len, times.values())) <= cap


@settings(QUICK, max_examples=40)
@given(histories(0, 40))
def test_no_history_writes_an_output_outside_its_range(events):
    device = Thermostat(False, True)
    setup = ZoneSetup("zone", SetpointRules(), Quadratic(22), ROOM, output=Output(COOL, 10, 30, 5))

    def judge(write):
        before = device.value(COOL)
        assert 10 <= write.value <= 30 and 17.999 <= device.room_c <= 28.001
        assert abs(write.value - before) <= 5 + SLACK or not 10 <= before <= 30

    run(ZoneSupervisor(setup, Safety(True, PRIORITY), 300), device, events, judge)


@settings(QUICK, max_examples=60)
@given(st.integers(4, 300), st.lists(st.floats(0, 3000), min_size=1, max_size=8))
@example(96, [300.0])
def test_no_24_hours_hold_more_writes_than_the_cap(cap, pauses_s):
    budget, now_s, times = WriteBudget(), 0.0, []
    for k in range(1000):
        now_s += pauses_s[k % len(pauses_s)]
        budget.refill(now_s, cap, 1.0)
        if budget.allows(1, cap):
            budget.spent += 1
            times.append(now_s)
    in_a_day = np.searchsorted(times, np.add(times, DAY_S), "right") - np.arange(len(times))
    assert 2 <= in_a_day.max() < cap  # which leaves one for a release paid for the day before
