"""One writable point: whose value is in it, and what it would be without us. No I/O."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from plant_adapters.bacnet.control.sensing import Sample
from plant_adapters.bacnet.control.site import Command
from plant_adapters.bacnet.names import SLOTS, Point

_ANY_DISTANCE = 1e39  # beyond every 32-bit float, and still a number in JSON


class Write(NamedTuple):
    point: Point
    property: str
    value: float | None  # None is NULL
    priority: int | None


@dataclass
class WritablePoint:
    """Values are in the point's own units. A held point is all that the journal needs to keep.

    Our place in the point is a slot of its priority array or, where the site has opted in, a
    property that we overwrite and must restore.
    """

    point: Point
    command: Command
    priority: int
    slack: float = 0.0  # how far a device may round or clamp what it is sent
    commandable: bool = True  # it has a priority array
    baseline: float | None = None  # its value without us
    held: bool = False  # from before our first write until a release has been seen to work
    releasing: bool = False
    sent: float | None = None  # our last value
    echo: float | None = None  # what was last seen in our place
    unseen: bool = False  # nothing has been read since `sent`
    units: str | None = None

    @classmethod
    def whole_slot(cls, point: Point, priority: int) -> Self:
        """A claim on our slot, whatever value it may hold."""
        return cls(point, "priority", priority, _ANY_DISTANCE, held=True, sent=0.0, unseen=True)

    @property
    def slotted(self) -> bool:
        return self.command == "priority" or (self.command == "overwrite" and self.commandable)

    def see(self, sample: Sample) -> bool:
        """Take in a sample that has no error. True if someone has changed our place."""
        if not self.held:
            self.commandable = sample.slots is not None
        place, meddled = self.place(sample), False
        if not self.held:
            meddled = not (
                self.slotted or self.baseline is None or nearly_equal(place, self.baseline)
            )
        elif self.releasing and nearly_equal(place, None if self.slotted else self.baseline):
            self.held = False
        elif not self._is_ours(place, sample.units):
            self.held, meddled = False, True
        self.echo, self.unseen, self.units = place, False, sample.units
        if self.slotted:
            beneath = (*(sample.slots or ())[self.priority :], sample.default)
            self.baseline = next((value for value in beneath if value is not None), None)
        elif not self.held:
            self.baseline = place
        return meddled

    def place(self, sample: Sample) -> float | None:
        """The value that stands where we write."""
        if self.slotted:
            return sample.slots[self.priority - 1] if sample.slots else None
        return sample.default if self.command == "relinquish-default" else sample.value

    def obstacle(self, sample: Sample) -> str | None:
        """Why a write of ours would not, or must not, take effect."""
        if self.slotted and sample.slots is None:
            return (
                "has no priority array, so a value could not be released; to have it "
                'overwritten and restored, set command = "overwrite"'
            )
        if not self.slotted and self.baseline is None:
            return "has no relinquish default"
        if override := overridden(sample, self.priority - 1 if self.slotted else SLOTS):
            return override
        if self.slotted and not self.held and self.echo is not None:
            return (
                f"holds another program's value at priority {self.priority}; choose another "
                "priority, or clear it with marl release"
            )
        return None

    def adopt(self) -> None:
        """Count the value last seen in our place as ours, so that it gets released."""
        self.held, self.releasing, self.sent = True, False, self.echo

    def set(self, value: float | None) -> Write:
        """The write that puts `value` in place or, for None, gives the point back."""
        self.held, self.releasing = True, value is None
        if value is not None:
            self.sent, self.unseen = value, True
        if self.slotted:
            return Write(self.point, "present-value", value, self.priority)
        name = "relinquish-default" if self.command == "relinquish-default" else "present-value"
        return Write(self.point, name, self.baseline if value is None else value, None)

    def _is_ours(self, place: float | None, units: str | None) -> bool:
        # An empty slot stays claimed, since a write that seemed lost may yet arrive. A thermostat
        # that is switched between °C and °F converts what is in it.
        if self.slotted and (place is None or (self.units and units != self.units)):
            return True
        if place is None or self.sent is None:
            return False
        rounded = self.unseen and abs(place - self.sent) <= self.slack
        return rounded or nearly_equal(place, self.sent) or nearly_equal(place, self.echo)


def overridden(sample: Sample, down_to: int) -> str | None:
    """Says so, if any priority from 1 to `down_to` holds a value."""
    for priority, value in enumerate((sample.slots or ())[:down_to], start=1):
        if value is not None:
            return f"is overridden at priority {priority}"
    return None


def nearly_equal(a: float | None, b: float | None) -> bool:
    """Equal, as far as a device's 32-bit floats can tell."""
    if a is None or b is None:
        return a is b
    return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-4)
