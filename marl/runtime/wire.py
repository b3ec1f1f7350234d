"""The bytes on every socket: one msgpack array a message, led by the format's version."""

from typing import Any

import msgpack

VERSION = 1
MAX_TICK = 2**53
# Room beyond the expected payload, so that a neighbour with another method is still recognised.
SLACK_BYTES = 65_536

# Between neighbours, once a tick: the fingerprint of the sender's configuration, its place in the
# team, the tick, the time on its clock, a 0, and little-endian float64s. Release 0.1.0 had an
# order in place of the 0, and keeping the place lets both sides of an upgrade say what differs.
NEIGHBOUR = (int, int, int, float, int, bytes)

_PACKER = msgpack.Packer()  # `packb` would allocate a new buffer for every message


class Rejected(Exception):
    """A message that must not count. Its one argument is the reason, as the counters name it."""


def pack(*fields: object) -> bytes:
    """`fields` behind the version."""
    data: bytes = _PACKER.pack((VERSION, *fields))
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
