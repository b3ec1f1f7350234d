"""The two headers around every BACnet/IP message: the link's (BVLL) and the network's. No I/O.

bacpypes3's layers for these act on whatever they hear: one broadcast renumbers their network or
redirects their routes. Here a datagram is only taken apart, and the caller decides what counts.
"""

import socket
from functools import lru_cache
from typing import NamedTuple, Self

from plant_adapters.bacnet.names import DEFAULT_PORT, network_of

Endpoint = tuple[str, int]  # an IPv4 address and a UDP port

# Functions of the link layer, from annex J of ASHRAE 135.
RESULT, FORWARDED, REGISTER, UNREGISTER, DISTRIBUTE, UNICAST, BROADCAST = 0, 4, 5, 8, 9, 10, 11
# Messages of the network layer, from its clause 6.
WHO_IS_ROUTER, I_AM_ROUTER = 0, 1
ALL_NETWORKS = 0xFFFF

_BACNET_IP, _VERSION, _HOPS = 0x81, 1, 255
_IS_MESSAGE, _HAS_DESTINATION, _HAS_SOURCE, _EXPECTS_REPLY = 0x80, 0x20, 0x08, 0x04
_USUAL_PORTS = range(DEFAULT_PORT, DEFAULT_PORT + 16)


class Station(NamedTuple):
    """An address as it travels. The network is None for our own, and an empty `mac` is everyone."""

    network: int | None
    mac: bytes

    @classmethod
    def of(cls, address: str) -> Self:
        """From an address as `names.parse_address` spells it."""
        network = network_of(address)
        text = address if network is None else address.partition(":")[2]
        if "." in text:
            return cls(network, mac_of(endpoint_of(text)))
        return cls(network, bytes.fromhex(text[2:]) if "x" in text else bytes([int(text)]))

    def __str__(self) -> str:
        if len(self.mac) == 6 and (not self.network or endpoint_in(self.mac)[1] in _USUAL_PORTS):
            text = "{}:{}".format(*endpoint_in(self.mac))
        else:
            text = str(self.mac[0]) if len(self.mac) == 1 else f"0x{self.mac.hex()}"
        return f"{self.network}:{text}" if self.network else text


class Frame(NamedTuple):
    """What the network layer carries: an application's message, or one of its own."""

    payload: bytes
    destination: Station | None = None  # if a router must pass it on
    source: Station | None = None  # if a router has
    message: int | None = None  # the type of the network layer's own
    expects_reply: bool = False

    def encode(self, function: int = UNICAST) -> bytes:
        control, head = _EXPECTS_REPLY * self.expects_reply, b""
        for flag, station in ((_HAS_DESTINATION, self.destination), (_HAS_SOURCE, self.source)):
            if station:
                control |= flag
                head += (station.network or 0).to_bytes(2) + bytes([len(station.mac)]) + station.mac
        if self.destination:
            head += bytes([_HOPS])
        if self.message is not None:
            control, head = control | _IS_MESSAGE, head + bytes([self.message])
        return datagram(function, bytes([_VERSION, control]) + head + self.payload)


def datagram(function: int, body: bytes) -> bytes:
    return bytes([_BACNET_IP, function]) + (4 + len(body)).to_bytes(2) + body


def result_in(data: bytes) -> int | None:
    """The code of a BBMD's result, which is 0 for success. None for any other datagram."""
    return int.from_bytes(data[4:]) if data == datagram(RESULT, data[4:6].ljust(2)) else None


def frame_in(data: bytes, sender: Endpoint) -> tuple[Frame, Endpoint] | None:
    """A datagram's frame and who first sent it. None if it has none, or is malformed."""
    if len(data) < 4 or data[0] != _BACNET_IP or int.from_bytes(data[2:4]) != len(data):
        return None
    function, rest = data[1], data[4:]
    if function == FORWARDED and len(rest) > 6:
        sender, rest = endpoint_in(rest[:6]), rest[6:]
    elif function not in (UNICAST, BROADCAST):
        return None
    try:
        version, control, rest = rest[0], rest[1], rest[2:]
        destination, rest = _station(rest) if control & _HAS_DESTINATION else (None, rest)
        source, rest = _station(rest) if control & _HAS_SOURCE else (None, rest)
        rest = rest[1:] if destination else rest  # the hop count
        message, rest = (rest[0], rest[1:]) if control & _IS_MESSAGE else (None, rest)
    except IndexError:
        return None
    if version != _VERSION or (source and (source.network in (0, ALL_NETWORKS) or not source.mac)):
        return None
    return Frame(rest, destination, source, message, bool(control & _EXPECTS_REPLY)), sender


def endpoint_of(address: str) -> Endpoint:
    host, _, port = address.partition(":")
    return host, int(port)


def endpoint_in(mac: bytes) -> Endpoint:
    return socket.inet_ntoa(mac[:4]), int.from_bytes(mac[4:])


@lru_cache(4096)
def mac_of(endpoint: Endpoint) -> bytes:
    return socket.inet_aton(endpoint[0]) + endpoint[1].to_bytes(2)


def _station(data: bytes) -> tuple[Station, bytes]:
    end = 3 + data[2]
    return Station(int.from_bytes(data[:2]), data[3:end]), data[end:]
