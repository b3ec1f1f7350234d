"""A building on BACnet/IP, as a `LivePlant`."""

import asyncio
import time
from collections.abc import Callable, Sequence

from plant_adapters.bacnet.control.site import Safety, ZoneSetup
from plant_adapters.bacnet.control.supervisor import ZoneSupervisor
from plant_adapters.bacnet.journal import Journal, journal_name
from plant_adapters.bacnet.network.client import Client
from plant_adapters.bacnet.network.directory import Directory
from plant_adapters.bacnet.network.routing import NetworkAccess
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
        self._devices: Directory | None = None
        self._held: dict[tuple[int, str], set[str]] = {}  # by earlier runs
        self._open: list[BacnetZone] = []

    async def open(self, index: int) -> BacnetZone:
        """Sends nothing, so a silent device delays no start."""
        if self._devices is None:
            self._devices = Directory(Client(self.network), self.network.instances)
            self._held = self.journal.held_objects() if self.safety.write else {}
        setup = self.setups[index]
        self._check_unheld(setup)
        zone = BacnetZone(self._devices, self.journal, setup, self.safety, self.dt_s, self._clock)
        self._open.append(zone)
        return zone

    async def aclose(self) -> None:
        """Release every zone at once. `PlantError` lists the points that may still be held."""
        ends = await asyncio.gather(*(zone.close() for zone in self._open), return_exceptions=True)
        devices, self._devices, self._open = self._devices, None, []
        if devices:
            await devices.client.aclose()
        if failures := [str(end) for end in ends if end]:
            raise PlantError("\n".join(failures))

    def _check_unheld(self, setup: ZoneSetup) -> None:
        """A value that was left in a device under its old address must not pass for a baseline."""
        for point in setup.controls:
            instance = self.network.instances.get(point.address)
            holders = set() if instance is None else self._held.get((instance, point.object), set())
            if holders - {journal_name(setup.controls[0])}:
                raise PlantError(
                    f"{setup.name}: an earlier run left a value in device {instance}, at its old "
                    "address; run marl release"
                )
