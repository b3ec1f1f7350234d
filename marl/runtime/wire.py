"""The bytes that neighbours exchange: one msgpack array a tick, led by the format's version."""

from typing import Any, NamedTuple

import msgpack

VERSION = 1
MAX_TICK = 2**53
# Room beyond the expected payload, so that a neighbour with another method is still recognised.
SLACK_BYTES = 65_536


class Rejected(Exception):
    """A message that must not count. Its one argument is the reason, as the counters name it."""


class Message(NamedTuple):
    """What follows the version."""

    config: int  # fingerprint of the sender's configuration
    sender: int  # its place in the team
    tick: int
    sent_s: float  # on the sender's clock
    order: int  # the operator's newest order that it knows
    payload: bytes  # little-endian float64


_MESSAGE_TYPES = (int, int, int, float, int, bytes)


def pack(*fields: object) -> bytes:
    """`fields` behind the version."""
    data: bytes = msgpack.packb((VERSION, *fields))
    return data


def unpack(data: bytes, types: tuple[type, ...]) -> tuple[Any, ...]:
    """The fields that `pack` was given, which must have exactly these types."""
    try:
        content = msgpack.unpackb(data, use_list=False)
    except (ValueError, TypeError) as error:
        raise Rejected("malformed") from error
    if type(content) is not tuple or not content or type(content[0]) is not int:
        raise Rejected("malformed")
    if content[0] != VERSION:
        raise Rejected("version")
    fields = content[1:]
    if tuple(map(type, fields)) != types:
        raise Rejected("malformed")
    return fields


def decode(data: bytes) -> Message:
    """The inverse of `pack(*message)`."""
    message = Message(*unpack(data, _MESSAGE_TYPES))
    if not (0 <= message.tick <= MAX_TICK and 0 <= message.order <= MAX_TICK):
        raise Rejected("malformed")
    return message
