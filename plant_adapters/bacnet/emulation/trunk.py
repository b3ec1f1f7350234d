"""An emulated MS/TP trunk behind a BACnet/IP router: one frame at a time, and a short queue."""

import asyncio
from collections.abc import Sequence

from plant_adapters.bacnet.emulation.device import Device
from plant_adapters.bacnet.names import Bind
from plant_adapters.bacnet.network import frames
from plant_adapters.bacnet.network.frames import Endpoint, Frame, Station
from plant_adapters.bacnet.network.link import UdpLink

NETWORK = 1002
MAX_STATIONS = 127  # numbered from 1; the router is station 0
QUEUE = 8  # frames, as in the router of bacnet-stack
_BITS_PER_BYTE = 10  # with a start and a stop bit
# In bytes: a token, and what a frame adds to its message. Each includes the pause that follows.
_TOKEN, _OVERHEAD = 8 + 4, 8 + 2 + 4 + 12
_FRAMES_PER_TOKEN = 8  # the router's Max_Info_Frames, after which the token goes round
_THINK_S = 0.015  # a station's time to answer
_NO_REPLY_S = 0.295  # the router's wait for a station that does not


class Trunk:
    """Routes to `devices` on loopback until closed. Make it inside a running loop.

    With a `speedup`, everything on the trunk takes that many times less.
    """

    def __init__(
        self, devices: Sequence[Device], baud: int, port: int = 0, speedup: float = 1.0
    ) -> None:
        if len(devices) > MAX_STATIONS:
            raise ValueError(f"an MS/TP trunk has up to {MAX_STATIONS} stations")
        self._devices = {bytes([k]): device for k, device in enumerate(devices, start=1)}
        self._byte_s, self._speedup = _BITS_PER_BYTE / baud, speedup
        self._queue: asyncio.Queue[tuple[bytes, Frame, Endpoint]] = asyncio.Queue(QUEUE)
        self._link = UdpLink(Bind("127.0.0.1", port), self._receive)
        self.router = self._link.address
        self.addresses = [str(Station(NETWORK, mac)) for mac in self._devices]
        self.dropped = 0  # frames that found the queue full
        self.busy_s = 0.0  # time that the trunk has spent on our frames, before any speedup
        self._carrying = asyncio.create_task(self._carry())

    def close(self) -> None:
        self._carrying.cancel()
        self._link.close()

    def _receive(self, data: bytes, sender: Endpoint) -> None:
        match frames.frame_in(data, sender):
            case Frame(message=frames.WHO_IS_ROUTER), origin:
                mine = Frame(NETWORK.to_bytes(2), message=frames.I_AM_ROUTER)
                self._link.send(mine.encode(), origin)
            case Frame(destination=Station(network, mac), message=None) as frame, origin if (
                network in (NETWORK, frames.ALL_NETWORKS)
            ):
                try:
                    self._queue.put_nowait((mac, frame, origin))
                except asyncio.QueueFull:
                    self.dropped += 1

    async def _carry(self) -> None:
        sent = 0
        while True:
            if self._queue.empty():
                sent = 0  # the token has moved on
            mac, frame, origin = await self._queue.get()
            if sent % _FRAMES_PER_TOKEN == 0:
                await self._spend((len(self._devices) + 1) * _TOKEN * self._byte_s)
            sent += 1
            await self._spend((_OVERHEAD + len(frame.payload)) * self._byte_s)
            for station in [mac] if mac else self._devices:
                await self._answer(station, frame, origin)

    async def _answer(self, mac: bytes, frame: Frame, origin: Endpoint) -> None:
        reply = self._devices[mac].respond(frame.payload) if mac in self._devices else None
        if reply:
            await self._spend(_THINK_S + (_OVERHEAD + len(reply)) * self._byte_s)
            self._link.send(Frame(reply, frame.source, Station(NETWORK, mac)).encode(), origin)
        elif frame.expects_reply:
            await self._spend(_NO_REPLY_S)

    async def _spend(self, time_s: float) -> None:
        self.busy_s += time_s
        await asyncio.sleep(time_s / self._speedup)
