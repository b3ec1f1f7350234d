"""Reading points as `Sample`s, and sending a `Write`."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from plant_adapters.bacnet.control.sensing import Sample
from plant_adapters.bacnet.control.writable import Write
from plant_adapters.bacnet.names import SLOTS, Point, unit_name
from plant_adapters.bacnet.network.codec import Answer, Ref, Refusal
from plant_adapters.bacnet.network.directory import Directory
from plant_adapters.bacnet.network.requests import SilenceError

T = TypeVar("T")

_SENSOR = ("present-value", "status-flags", "out-of-service", "units")
_CONTROL = (*_SENSOR, "priority-array", "relinquish-default")
_FLAGS = {1: "is in fault", 2: "is overridden locally", 3: "is out of service"}  # 0 is an alarm


async def poll(
    devices: Directory, sensors: Iterable[Point], controls: Iterable[Point] = ()
) -> dict[Point, Sample]:
    """Read the points, all devices at once. One that cannot be read gets an `error`."""
    wanted: dict[str, dict[Point, tuple[str, ...]]] = defaultdict(dict)
    for points, properties in ((sensors, _SENSOR), (controls, _CONTROL)):
        for point in points:
            wanted[point.address][point] = properties
    found = await asyncio.gather(*(_poll_device(devices, *device) for device in wanted.items()))
    return {point: sample for samples in found for point, sample in samples.items()}


async def send(devices: Directory, write: Write) -> str | None:
    """Write, and give the device's reason if it refuses. May raise `SilenceError`."""
    point = write.point
    ref = Ref(point.object, write.property)
    refusal = await devices.write(point.address, ref, write.value, write.priority)
    return f"{point.object}: refuses the write ({refusal.reason})" if refusal else None


def single(answer: Answer | None, kind: type[T]) -> T | None:
    """The one value of an answer, if it is of this kind."""
    if isinstance(answer, list) and len(answer) == 1 and isinstance(answer[0], kind):
        return answer[0]
    return None


def units_in(answer: Answer | None) -> str | None:
    number = single(answer, float)
    return unit_name(int(number)) if number is not None and number.is_integer() else None


async def _poll_device(
    devices: Directory, address: str, wanted: Mapping[Point, tuple[str, ...]]
) -> dict[Point, Sample]:
    refs = [Ref(point.object, name) for point, names in wanted.items() for name in names]
    try:
        answers = iter(await devices.read(address, refs))
    except SilenceError as error:
        return dict.fromkeys(wanted, Sample(error=str(error), silent=True))
    return {
        point: _sample({name: next(answers) for name in names}) for point, names in wanted.items()
    }


def _sample(answers: Mapping[str, Answer]) -> Sample:
    for name, answer in answers.items():
        # Only the device's word that a property does not exist makes it optional.
        if isinstance(answer, Refusal) and (
            name == "present-value" or (name == "priority-array" and not _is_absent(answer))
        ):
            return Sample(error=f"{name} cannot be read ({answer.reason})")
    value = single(answers["present-value"], float)
    if value is None:
        return Sample(error="its present value is not a number")
    slots, array = None, answers.get("priority-array")
    if isinstance(array, list):
        slots = tuple(slot for slot in array if slot is None or isinstance(slot, float))
        if not len(slots) == len(array) == SLOTS:
            return Sample(error="its priority array is not 16 numbers")
    bits = single(answers["status-flags"], tuple) or ()
    flag = next((text for bit, text in _FLAGS.items() if any(bits[bit : bit + 1])), None)
    if single(answers["out-of-service"], float):
        flag = _FLAGS[3]
    default = single(answers.get("relinquish-default"), float)
    return Sample(value, None, flag, units_in(answers["units"]), slots, default)


def _is_absent(refusal: Refusal) -> bool:
    return refusal.reason == "unknown-property"
