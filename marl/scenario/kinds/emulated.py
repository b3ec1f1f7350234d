"""The kinds "emulated-bacnet" and "emulated-energyplus": buildings behind BACnet on loopback."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field

from marl.files import write_atomic
from marl.scenario.kinds import Context
from marl.scenario.kinds.bacnet import Bacnet, WriteLimits
from marl.scenario.kinds.energyplus import EnergyPlus
from marl.scenario.kinds.setpoints import SimulatedBuilding
from marl.scenario.kinds.thermostat import Thermostat
from plant_adapters.bacnet.emulation.emulated_site import EmulatedSite
from plant_adapters.bacnet.emulation.emulator import MAX_DEVICES, METERS, POINTS, Emulator
from plant_adapters.bacnet.journal import Journal
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.buildings.plant import SetpointPlant
from plant_adapters.interface import Simulator
from plant_adapters.units import DAY_S

_EVALUATION_DAYS = 7
_PATIENT_S = 10.0  # nothing is lost on loopback, so only a busy machine is being waited for


def site_keys(kind: SimulatedBuilding, plant: SetpointPlant, emulator: Emulator) -> dict[str, Any]:
    """The `[plant]` keys, objective and zones of a site file for `plant`'s emulated devices."""
    given = kind.model_fields_set & WriteLimits.model_fields.keys()
    keys = {"bind": "127.0.0.1:0", "write": True, "mode": plant.rules.mode, "timezone": "UTC"}
    keys |= kind.model_dump(include=given, exclude_none=True)
    keys |= {key: METERS[key] for key in emulator.meters}
    if isinstance(kind, EnergyPlus) and not kind.objective:
        keys["stale_after_s"] = 365.0 * DAY_S  # its rooms stand at a setpoint exactly
    if not kind.objective:
        keys["effort_weight"] = kind.effort_weight
        keys |= {"control_unoccupied": True} if plant.rules.control_unoccupied else {}
    return keys | {"zone": [_zone(plant, k, at) for k, at in enumerate(emulator.addresses)]}


def _zone(plant: SetpointPlant, k: int, address: str) -> dict[str, Any]:
    now, spec = plant.building.now, plant.zones[k]
    has = {
        "enable": False,
        "heartbeat": plant.rules.control_unoccupied,
        "occupancy": np.broadcast_to(now.senses_occupancy, len(plant.zones))[k],
    }
    zone: dict[str, Any] = {"name": spec.name, "address": address}
    if np.isfinite(spec.target[0]):
        zone["target_c"] = float(spec.target[0])
    if np.isinf([now.cooling_c[k], now.heating_c[k]]).sum() == 1:
        lacking, zone["mode"] = ("cooling", "heating")[:: 1 if now.cooling_c[k] == np.inf else -1]
        has[f"{lacking}_setpoint"] = False
    return zone | {key: name for key, name in POINTS.items() if has.get(key, True)}


class _Emulated(WriteLimits, SimulatedBuilding):
    def build(self, context: Context) -> EmulatedSite:
        direct = self.direct(context)
        if len(direct.zones) > MAX_DEVICES:
            raise ValueError(f"zones: the emulator serves up to {MAX_DEVICES}")

        def connect(emulator: Emulator, clock: Callable[[], float]) -> BacnetPlant:
            keys = Bacnet.with_defaults(site_keys(self, direct, emulator), {})
            site = Bacnet(dt_s=direct.dt_s, timeout_s=_PATIENT_S, speedup=1, **keys)
            # These devices end with the process, so there is nothing for a journal to outlive.
            return site.connect(context, Journal("", write_atomic), clock)

        return EmulatedSite(direct, connect)


class EmulatedBacnet(_Emulated, Thermostat):
    """The thermostat plant's keys and a site's limits. The plant starts its own emulator."""

    def held_out(self, context: Context) -> tuple[Simulator, int] | None:
        steps = round(_EVALUATION_DAYS * DAY_S / self.dt_s) or 1
        return None if self.objective else (self.direct(context), steps)


class EmulatedEnergyPlus(_Emulated, EnergyPlus):
    """EnergyPlus's keys and a site's limits. The plant starts its own emulator."""

    effort_weight: float = Field(1.0, ge=0, description="Cost of 1 kW², where 1 K² costs 1.")
