"""The bodies of read and write requests, and of their answers.

Answers are read from their tags, which name their own types. That serves vendors' object types
too, and is several times faster than building bacpypes3's classes for every poll.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
from bacpypes3.apdu import (
    ReadPropertyMultipleRequest,
    ReadPropertyRequest,
    WhoIsRequest,
    WritePropertyRequest,
)
from bacpypes3.basetypes import (
    ErrorCode,
    PropertyIdentifier,
    PropertyReference,
    ReadAccessSpecification,
)
from bacpypes3.pdu import PDUData
from bacpypes3.primitivedata import (
    Double,
    Enumerated,
    Null,
    ObjectIdentifier,
    Real,
    Tag,
    TagClass,
    TagList,
    TagNumber,
    Unsigned,
)

_CACHED_REQUESTS = 16384
_CHARACTER_SETS = {0: "utf-8", 2: "euc_jp", 3: "utf-32-be", 4: "utf-16-be", 5: "latin-1"}
_CODE_PAGE = 1  # the set whose next two bytes number one of IBM's or Microsoft's


class Ref(NamedTuple):
    """A property of an object, or one element of it."""

    object: str
    property: str
    element: int | None = None


@dataclass(frozen=True)
class Refusal:
    """A device's reason for not giving or taking a value, such as "unknown-property"."""

    reason: str


# Numbers, booleans and enumerations are all floats; text and object names are strings.
Value: TypeAlias = float | str | tuple[bool, ...] | None
Answer: TypeAlias = list[Value] | Refusal


@lru_cache(_CACHED_REQUESTS)
def read_request(ref: Ref) -> bytes:
    request = ReadPropertyRequest(
        objectIdentifier=ref.object, propertyIdentifier=ref.property, propertyArrayIndex=ref.element
    )
    return bytes(request.encode().pduData)


@lru_cache(_CACHED_REQUESTS)
def read_multiple_request(refs: tuple[Ref, ...]) -> bytes:
    specs = [
        ReadAccessSpecification(
            objectIdentifier=name,
            listOfPropertyReferences=[
                PropertyReference(propertyIdentifier=ref.property, propertyArrayIndex=ref.element)
                for ref in group
            ],
        )
        for name, group in groupby(refs, key=lambda ref: ref.object)
    ]
    return bytes(ReadPropertyMultipleRequest(listOfReadAccessSpecs=specs).encode().pduData)


def write_request(ref: Ref, value: float | None, priority: int | None) -> bytes:
    """None writes NULL. A value that is not finite is refused, since bacpypes3 would send it."""
    if value is not None and not math.isfinite(value):
        raise ValueError(f"{value} cannot be written to {ref.object}")
    if value is None:
        typed = Null(())
    elif ref.object.startswith("binary"):
        typed = Enumerated(int(value))
    elif ref.object.startswith("multi-state"):
        typed = Unsigned(int(value))
    else:
        typed = Double(value) if ref.object.startswith("large") else Real(value)
    request = WritePropertyRequest(
        objectIdentifier=ref.object,
        propertyIdentifier=ref.property,
        propertyValue=typed,
        priority=priority,
    )
    return bytes(request.encode().pduData)


def who_is_request(instance: int | None = None) -> bytes:
    """A whole message, for one device or for any."""
    asked = WhoIsRequest(
        deviceInstanceRangeLowLimit=instance, deviceInstanceRangeHighLimit=instance
    )
    return bytes(asked.encode().encode().pduData)


def read_answer(ref: Ref, body: bytes) -> list[Value]:
    """The values in a ReadProperty answer, which must be for the property that was asked."""
    tags = _tags(body)
    name, number = next(tags), next(tags)
    # A device answers with its own number when asked as "device,4194303".
    if _unsigned(number) != _property(ref.property) or not (
        ref.object.startswith("device,") or name.tag_data == _identifier(ref.object)
    ):
        raise ValueError("an answer to another question")
    if next(tags).tag_class != TagClass.opening:  # an array index
        next(tags)
    return _values(tags)


def read_multiple_answer(refs: Sequence[Ref], body: bytes) -> list[Answer]:
    """One answer for each of `refs`, from a ReadPropertyMultiple answer."""
    found: dict[tuple[bytes, int, int | None], Answer] = {}
    name, number, element = b"", 0, None
    for tag in (tags := _tags(body)):
        match tag.tag_class, tag.tag_number:
            case TagClass.context, 0:
                name = bytes(tag.tag_data)
            case TagClass.context, 2:
                number, element = _unsigned(tag), None
            case TagClass.context, 3:
                element = _unsigned(tag)
            case TagClass.opening, 4:
                found[name, number, element] = _values(tags)
            case TagClass.opening, 5:
                found[name, number, element] = _refusal(_values(tags))
    return [found[_identifier(ref.object), _property(ref.property), ref.element] for ref in refs]


def error_answer(body: bytes) -> Refusal:
    return _refusal([_value(tag) for tag in _tags(body) if tag.tag_class == TagClass.application])


def _tags(body: bytes) -> Iterator[Tag]:
    tags: list[Tag] = TagList.decode(PDUData(body)).tagList
    return iter(tags)


def _values(tags: Iterator[Tag]) -> list[Value]:
    """The values up to the closing tag. A constructed one stands as a word, never as NULL."""
    values: list[Value] = []
    for tag in tags:
        if tag.tag_class == TagClass.closing:
            return values
        if tag.tag_class == TagClass.opening:
            _values(tags)
        values.append(_value(tag) if tag.tag_class == TagClass.application else "constructed")
    raise ValueError("an answer that is cut short")


def _value(tag: Tag) -> Value:
    match tag.tag_number:
        case TagNumber.null:
            return None
        case TagNumber.real:
            # The shortest decimal that gives the same 32 bits: 22.1, and not 22.100000381.
            return float(str(np.frombuffer(tag.tag_data, ">f4", 1)[0]))
        case TagNumber.boolean:
            return float(tag.tag_lvt)
        case TagNumber.unsigned | TagNumber.enumerated:
            return float(_unsigned(tag))
        case TagNumber.integer | TagNumber.double:
            return float(tag.app_to_object())
        case TagNumber.bitString:
            return tuple(map(bool, np.unpackbits(np.frombuffer(tag.tag_data[1:], np.uint8))))
        case TagNumber.characterString:
            return _text(bytes(tag.tag_data))
        case _:
            return str(tag.app_to_object())


def _text(data: bytes) -> str:
    """A string, in the character set that its first byte names."""
    encoding, content = _CHARACTER_SETS.get(data[0], "ascii"), data[1:]
    if data[0] == _CODE_PAGE:
        encoding, content = f"cp{int.from_bytes(data[1:3])}", data[3:]
    try:
        return content.decode(encoding)
    except (UnicodeDecodeError, LookupError):
        return content.decode("latin-1")  # what set 0 often held before it came to mean UTF-8


def _refusal(class_and_code: list[Value]) -> Refusal:
    code = class_and_code[-1]
    return Refusal(str(ErrorCode(int(code))) if isinstance(code, float) else "error")


def _unsigned(tag: Tag) -> int:
    return int.from_bytes(tag.tag_data)


@lru_cache(_CACHED_REQUESTS)
def _identifier(name: str) -> bytes:
    return bytes(ObjectIdentifier(name).encode()[0].tag_data)


@lru_cache
def _property(name: str) -> int:
    return int(PropertyIdentifier(name))
