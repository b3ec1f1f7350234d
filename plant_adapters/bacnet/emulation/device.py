"""A small BACnet/IP device for the emulator: Who-Is, reads and writes, and no segmentation.

It encodes each value once. bacpypes3's own objects take several milliseconds to answer one poll,
far more than a step of the rooms.
"""

import math
import random
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bacpypes3 import apdu
from bacpypes3.basetypes import (
    EngineeringUnits,
    ErrorClass,
    ErrorCode,
    PropertyIdentifier,
    Segmentation,
    StatusFlags,
)
from bacpypes3.constructeddata import AnyAtomic, Sequence
from bacpypes3.errors import ExecutionError, ObjectError, PropertyError
from bacpypes3.pdu import PDU, PDUData
from bacpypes3.primitivedata import (
    Boolean,
    CharacterString,
    Enumerated,
    Null,
    ObjectIdentifier,
    ObjectType,
    Real,
    TagList,
    Unsigned,
)

from plant_adapters.bacnet.names import MAX_INSTANCE, SLOTS, Bind
from plant_adapters.bacnet.network.codec import Ref
from plant_adapters.bacnet.network.frames import Endpoint, Frame, frame_in
from plant_adapters.bacnet.network.link import UdpLink

_SERVICE = apdu.ConfirmedServiceChoice
_WRITABLE = ("present-value", "relinquish-default")
_VENDOR = 999  # for tests and examples

Typed = tuple[type, Any]  # a bacpypes3 type, and a plain value for it


@dataclass
class Object:
    """An analog or binary object. With `slots`, its `value` is the relinquish default."""

    name: str
    units: str | None = None
    value: float = 0.0
    slots: list[float | None] | None = None

    @property
    def present_value(self) -> float:
        return next((value for value in self.slots or () if value is not None), self.value)


class Device:
    """Answers on loopback until closed. Make it inside a running loop.

    With no `port` it has no socket, and is reached through `respond`.
    """

    def __init__(
        self, name: str, number: int, objects: dict[str, Object], port: int | None = 0
    ) -> None:
        self.name, self.identifier, self.objects = name, f"device,{number}", objects
        self.loss = 0.0  # the chance of losing each datagram, in or out
        self.reads_multiple = True
        self.max_apdu = 480
        self.writes = 0
        self.number, self._chance = number, random.Random(number)
        self._link = None if port is None else UdpLink(Bind("127.0.0.1", port), self._receive)
        self.address = self._link.address if self._link else ""

    def close(self) -> None:
        if self._link:
            self._link.close()

    def properties(self, name: str) -> dict[str, Typed | list[Typed]]:
        if name in (self.identifier, f"device,{MAX_INSTANCE}"):
            listed = [(ObjectIdentifier, name) for name in (self.identifier, *self.objects)]
            return _identity(self.identifier, self.name) | {
                "object-list": listed,
                "vendor-identifier": (Unsigned, _VENDOR),
                "max-apdu-length-accepted": (Unsigned, self.max_apdu),
                "segmentation-supported": (Segmentation, "no-segmentation"),
            }
        if name not in self.objects:
            raise ObjectError("unknown-object")
        point, kind = self.objects[name], Real if name.startswith("analog") else Enumerated
        found = _identity(name, point.name) | {
            "present-value": _typed(kind, point.present_value),
            "status-flags": (StatusFlags, (0, 0, 0, 0)),
            "out-of-service": (Boolean, False),
        }
        if point.units:
            found["units"] = EngineeringUnits, point.units
        if point.slots:
            found["priority-array"] = [_typed(kind, value) for value in point.slots]
            found["relinquish-default"] = _typed(kind, point.value)
        return found

    def write(self, ref: Ref, value: float | None, priority: int | None) -> None:
        """As real devices do, an object with no priority array acknowledges NULL and ignores it."""
        self.writes += 1
        if ref.property not in self.properties(ref.object):
            raise PropertyError("unknown-property")
        if "-value," not in ref.object or ref.property not in _WRITABLE:
            raise PropertyError("write-access-denied")
        if not (math.isfinite(value or 0) and 1 <= (priority or SLOTS) <= SLOTS):
            raise PropertyError("value-out-of-range")
        point = self.objects[ref.object]
        if point.slots and ref.property == "present-value":
            point.slots[(priority or SLOTS) - 1] = value
        elif value is not None:
            point.value = value

    def respond(self, message: bytes) -> bytes | None:
        """The answer to an application message, unless it needs none or either is lost."""
        if self._chance.random() < self.loss:
            return None
        request, reply = apdu.APDU.decode(PDU(message)), None
        if isinstance(request, apdu.ConfirmedRequestPDU):
            reply = self.answer(request)
        elif getattr(request, "apduService", None) == apdu.UnconfirmedServiceChoice.whoIs:
            asked = apdu.APCISequence.decode(request)
            low, high = asked.deviceInstanceRangeLowLimit, asked.deviceInstanceRangeHighLimit
            if low is None or low <= self.number <= high:
                reply = apdu.IAmRequest(
                    iAmDeviceIdentifier=self.identifier,
                    maxAPDULengthAccepted=self.max_apdu,
                    segmentationSupported="no-segmentation",
                    vendorID=_VENDOR,
                ).encode()
        if reply is None or self._chance.random() < self.loss:
            return None
        return bytes(reply.encode().pduData)

    def _receive(self, data: bytes, sender: Endpoint) -> None:
        match frame_in(data, sender):
            case Frame(message=None) as frame, origin:
                if self._link and (reply := self.respond(frame.payload)):
                    self._link.send(Frame(reply, frame.source).encode(), origin)

    def answer(self, request: apdu.APDU) -> apdu.APDU:
        service = request.apduService
        try:
            if service == _SERVICE.writeProperty:
                self._write(apdu.APCISequence.decode(request))
                return apdu.SimpleAckPDU(context=request)
            if service == _SERVICE.readProperty:
                body = self._read(apdu.APCISequence.decode(request))
            elif service == _SERVICE.readPropertyMultiple and self.reads_multiple:
                body = b"".join(self._results(*spec) for spec in _specs(bytes(request.pduData)))
            else:
                return apdu.RejectPDU(reason="unrecognized-service", context=request)
        except ExecutionError as error:
            reply, body = apdu.ErrorPDU(context=request), _error(error.errorClass, error.errorCode)
        else:
            if len(body) + 3 > self.max_apdu:  # with the header
                return apdu.AbortPDU(True, reason="segmentation-not-supported", context=request)
            reply = apdu.ComplexAckPDU(context=request)
            reply.apduSeg = reply.apduMor = False
        reply.put_data(body)
        return reply

    def _write(self, request: Any) -> None:
        value = request.propertyValue.cast_out(AnyAtomic).get_value()
        if not isinstance(value, Null | float | int):
            raise PropertyError("invalid-data-type")
        ref = Ref(str(request.objectIdentifier), str(request.propertyIdentifier))
        self.write(ref, None if isinstance(value, Null) else float(value), request.priority)

    def _read(self, request: Any) -> bytes:
        name, key = str(request.objectIdentifier), str(request.propertyIdentifier)
        value = _value(self.properties(name), key, request.propertyArrayIndex)
        head = _encoded(ObjectIdentifier, name, 0) + _asked(key, request.propertyArrayIndex, 1)
        return head + _enclosed(3, value)

    def _results(self, name: str, asked: list[tuple[str, int | None]]) -> bytes:
        try:
            properties, missing = self.properties(name), None
        except ObjectError as error:
            properties, missing = {}, error
        if properties and asked[0][0] in ("all", "required"):
            asked = [(key, None) for key in properties]
        results = []
        for key, element in asked:
            try:
                result = _enclosed(4, _value(properties, key, element))
            except PropertyError as error:
                cause = missing or error
                result = _enclosed(5, _error(cause.errorClass, cause.errorCode))
            results.append(_asked(key, element, 2) + result)
        return _encoded(ObjectIdentifier, name, 0) + _enclosed(1, b"".join(results))


def _identity(identifier: str, name: str) -> dict[str, Typed | list[Typed]]:
    return {
        "object-identifier": (ObjectIdentifier, identifier),
        "object-name": (CharacterString, name),
        "object-type": (ObjectType, identifier.partition(",")[0]),
    }


def _typed(kind: type, value: float | None) -> Typed:
    return (Null, ()) if value is None else (kind, value if kind is Real else int(value))


def _value(properties: dict[str, Typed | list[Typed]], key: str, element: int | None) -> bytes:
    if key not in properties:
        raise PropertyError("unknown-property")
    found = properties[key]
    if element is None:
        return b"".join(_encoded(*item) for item in (found if isinstance(found, list) else [found]))
    if not isinstance(found, list):
        raise PropertyError("property-is-not-an-array")
    if element > len(found):
        raise PropertyError("invalid-array-index")
    return _encoded(*found[element - 1]) if element else _encoded(Unsigned, len(found))


@lru_cache(256)
def _specs(body: bytes) -> list[tuple[str, list[tuple[str, int | None]]]]:
    """The objects in a ReadPropertyMultiple request, each with its properties and elements."""
    request = Sequence.decode(TagList.decode(PDUData(body)), apdu.ReadPropertyMultipleRequest)
    return [
        (
            str(spec.objectIdentifier),
            [
                (str(asked.propertyIdentifier), asked.propertyArrayIndex)
                for asked in spec.listOfPropertyReferences
            ],
        )
        for spec in request.listOfReadAccessSpecs
    ]


def _asked(key: str, element: int | None, context: int) -> bytes:
    index = b"" if element is None else _encoded(Unsigned, element, context + 1)
    return _encoded(PropertyIdentifier, key, context) + index


@lru_cache(4096)
def _encoded(kind: type, value: Any, context: int | None = None) -> bytes:
    tag = kind(list(value) if kind is StatusFlags else value).encode()[0]
    return bytes((tag if context is None else tag.app_to_context(context)).encode().pduData)


def _error(kind: str, code: str) -> bytes:
    return _encoded(ErrorClass, kind) + _encoded(ErrorCode, code)


def _enclosed(context: int, content: bytes) -> bytes:
    """`content` between an opening and a closing tag."""
    return bytes([context << 4 | 0x0E]) + content + bytes([context << 4 | 0x0F])
