"""`kind = "emulated-bacnet"`: the thermostat plant, reached through BACnet/IP on loopback."""

from collections.abc import Callable, Sequence
from typing import Any

from marl.files import write_atomic
from marl.scenario.kinds import Context
from marl.scenario.kinds.bacnet import Bacnet, WriteLimits
from marl.scenario.kinds.setpoints import SetpointKind
from marl.scenario.kinds.thermostat import Thermostat
from plant_adapters.bacnet.emulated_site import EmulatedSite
from plant_adapters.bacnet.emulator import MAX_DEVICES, POINTS
from plant_adapters.bacnet.journal import Journal
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.interface import Simulator
from plant_adapters.units import DAY_S

_EVALUATION_DAYS = 7
_PATIENT_S = 10.0  # nothing is lost on loopback, so only a busy machine is being waited for


def site_keys(kind: SetpointKind, plant: SetpointPlant, addresses: Sequence[str]) -> dict[str, Any]:
    """The `[plant]` keys and zones of a site file for `plant`'s emulated devices."""
    given = kind.model_fields_set & WriteLimits.model_fields.keys()
    points = {key: name for key, name in POINTS.items() if key not in ("heartbeat", "enable")}
    return {
        "bind": "127.0.0.1:0",
        "write": True,
        "mode": plant.rules.mode,
        **kind.model_dump(include=given, exclude_none=True),
        "zone": [
            {"name": zone.name, "address": address, "target_c": float(zone.target[0]), **points}
            for zone, address in zip(plant.zones, addresses, strict=True)
        ],
    }


class EmulatedBacnet(WriteLimits, Thermostat):
    """The thermostat plant's keys and a site's limits. The plant starts its own emulator."""

    def build(self, context: Context) -> EmulatedSite:  # type: ignore[override]
        direct = super().build(context)
        if len(direct.zones) > MAX_DEVICES:
            raise ValueError(f"zones: the emulator serves up to {MAX_DEVICES}")
        if self.control_unoccupied:
            raise ValueError("control_unoccupied: on BACnet, an empty room is left alone")

        def connect(addresses: Sequence[str], clock: Callable[[], float]) -> BacnetPlant:
            keys = site_keys(self, direct, addresses)
            site = Bacnet(dt_s=self.dt_s, timeout_s=_PATIENT_S, speedup=1, **keys)
            # These devices end with the process, so there is nothing for a journal to outlive.
            return site.connect(context, Journal("", write_atomic), clock)

        return EmulatedSite(direct, connect)

    def held_out(self, context: Context) -> tuple[Simulator, int]:
        return super().build(context), round(_EVALUATION_DAYS * DAY_S / self.dt_s) or 1
