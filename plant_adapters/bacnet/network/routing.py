"""Getting a message to a station or to everyone, through routers and a BBMD.

Of all that the link and network layers define, two messages count, and only as answers: a BBMD's
result, and a router's list of its networks. So nothing unasked can change a route that works.
"""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from plant_adapters.bacnet.names import Bind
from plant_adapters.bacnet.network import frames
from plant_adapters.bacnet.network.bbmd import Registration
from plant_adapters.bacnet.network.frames import Endpoint, Frame, Station
from plant_adapters.bacnet.network.link import UdpLink

_PAUSE_S = 0.5  # between searches, since every trunk of the building has to carry each


@dataclass(frozen=True)
class NetworkAccess:
    """How to reach the devices."""

    bind: Bind
    timeout_s: float = 3.0  # for each try
    retries: int = 2
    bbmd: str | None = None  # register there as a foreign device
    routers: Mapping[int, str] = field(default_factory=dict)  # by the network behind each
    reread_s: float = math.inf  # repeat a read sooner than `timeout_s`, to keep a short step
    # The site's addresses, each with its device's instance if the site file gives it.
    instances: Mapping[str, int | None] = field(default_factory=dict)


@dataclass
class _Route:
    router: Endpoint | None = None
    fixed: bool = False  # the site file names it
    found: asyncio.Event = field(default_factory=asyncio.Event)
    heard_s: float = -math.inf  # when the network last spoke through `router`
    asked_s: float = -math.inf  # when we last asked who routes to it


class Routing:
    """Hands each application message and its source to `receive`. Make it inside a running loop."""

    def __init__(self, access: NetworkAccess, receive: Callable[[bytes, Station], None]) -> None:
        self._access, self._deliver = access, receive
        self._routes = {
            network: _Route(frames.endpoint_of(address), fixed=True)
            for network, address in access.routers.items()
        }
        self._queued: dict[bytes, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self.link = UdpLink(access.bind, self._receive)
        self.bbmd = Registration(self.link, access.bbmd, access.timeout_s) if access.bbmd else None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.bbmd:
            self.bbmd.close()
        self.link.close()

    def send(self, message: bytes, station: Station, expects_reply: bool = False) -> None:
        """Send at once or never: nothing is held back for a router that has yet to be found."""
        frame = Frame(message, station if station.network else None, None, None, expects_reply)
        if station.network is None:
            self.link.send(frame.encode(), frames.endpoint_in(station.mac))
        elif (route := self._routes.get(station.network)) and route.router:
            self.link.send(frame.encode(), route.router)

    @property
    def can_broadcast(self) -> bool:
        return bool(self.bbmd or self.link.broadcast or self._access.routers)

    def broadcast(self, message: bytes) -> None:
        """Send to every network or, failing that, to those whose routers the site file names."""
        if self.bbmd or self.link.broadcast:
            self._spread(Frame(message, Station(frames.ALL_NETWORKS, b"")))
        else:
            for network in self._access.routers:
                self.send(message, Station(network, b""))

    def broadcast_sparingly(self, message: bytes) -> None:
        """Broadcast in its turn. A gateway that fails must not set off one for each device."""
        self._queued[message] = None
        if self._timer is None:
            self._broadcast_next()

    def _broadcast_next(self) -> None:
        self._timer = None
        if message := next(iter(self._queued), None):
            del self._queued[message]
            self.broadcast(message)
            self._timer = asyncio.get_running_loop().call_later(_PAUSE_S, self._broadcast_next)

    async def reaches(self, network: int | None) -> bool:
        """Whether a router to `network` is known, after asking for one if need be."""
        if network is None:
            return True
        route = self._routes.setdefault(network, _Route())
        for _ in range(1 + self._access.retries):
            if route.router:
                break
            self._ask_for_router(network, route)
            try:
                await asyncio.wait_for(route.found.wait(), self._access.timeout_s)
            except TimeoutError:
                continue
        return route.router is not None

    def doubt(self, network: int, since_s: float) -> None:
        """If nothing has come from `network` since then, ask whether its router has moved."""
        route = self._routes[network]
        if not route.fixed and route.heard_s < since_s:
            self._ask_for_router(network, route)

    def _ask_for_router(self, network: int, route: _Route) -> None:
        if not self._is_asking(route):  # one question serves all the stations there
            route.asked_s = time.monotonic()
            self._spread(Frame(network.to_bytes(2), message=frames.WHO_IS_ROUTER))

    def _is_asking(self, route: _Route) -> bool:
        return time.monotonic() < route.asked_s + self._access.timeout_s

    def _spread(self, frame: Frame) -> None:
        if self.bbmd:
            self.link.send(frame.encode(frames.DISTRIBUTE), self.bbmd.endpoint)
        elif self.link.broadcast:
            self.link.send(frame.encode(frames.BROADCAST), self.link.broadcast)

    def _receive(self, data: bytes, sender: Endpoint) -> None:
        if self.bbmd and sender == self.bbmd.endpoint:
            result = frames.result_in(data)
            if result is not None:
                self.bbmd.hear(result)
        found = frames.frame_in(data, sender)
        if found is None:
            return
        frame, sender = found
        if frame.destination and frame.destination.network != frames.ALL_NETWORKS:
            return  # for a router
        if frame.message == frames.I_AM_ROUTER:
            self._hear_router(frame.payload, sender)
        elif frame.message is None:
            if frame.source and frame.source.network:
                route = self._routes.setdefault(frame.source.network, _Route(sender))
                if route.router == sender:
                    route.heard_s = time.monotonic()
            self._deliver(frame.payload, frame.source or Station(None, frames.mac_of(sender)))

    def _hear_router(self, networks: bytes, router: Endpoint) -> None:
        for at in range(0, len(networks) - 1, 2):
            route = self._routes.get(int.from_bytes(networks[at : at + 2]))
            if route and self._is_asking(route) and route.heard_s < route.asked_s:
                route.router = router
                route.found.set()
