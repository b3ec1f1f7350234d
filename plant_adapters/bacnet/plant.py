"""A building on BACnet/IP, as a `LivePlant`."""

import asyncio
import time
from collections.abc import Callable, Sequence

from plant_adapters.bacnet.journal import Journal
from plant_adapters.bacnet.network.client import Client, NetworkAccess
from plant_adapters.bacnet.site import Safety, ZoneSetup
from plant_adapters.bacnet.supervisor import ZoneSupervisor
from plant_adapters.bacnet.zone import BacnetZone
from plant_adapters.interface import PlantError


class BacnetPlant:
    """The zones that one process opens share its socket. Nothing is opened until `open`."""

    def __init__(
        self,
        setups: Sequence[ZoneSetup],
        edges: Sequence[tuple[int, int]],
        dt_s: float,
        network: NetworkAccess,
        safety: Safety,
        journal: Journal,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.setups, self.edges, self.dt_s = setups, edges, dt_s
        self.network, self.safety, self.journal = network, safety, journal
        self.zones = [ZoneSupervisor(setup, safety, dt_s).spec for setup in setups]
        self._clock = clock
        self._client: Client | None = None
        self._open: list[BacnetZone] = []

    async def open(self, index: int) -> BacnetZone:
        """Sends nothing, so a silent device delays no start."""
        self._client = self._client or Client(self.network)
        setup = self.setups[index]
        zone = BacnetZone(self._client, self.journal, setup, self.safety, self.dt_s, self._clock)
        self._open.append(zone)
        return zone

    async def aclose(self) -> None:
        """Release every zone at once. `PlantError` lists the points that may still be held."""
        ends = await asyncio.gather(*(zone.close() for zone in self._open), return_exceptions=True)
        client, self._client, self._open = self._client, None, []
        if client:
            await client.aclose()
        if failures := [str(end) for end in ends if end]:
            raise PlantError("\n".join(failures))
