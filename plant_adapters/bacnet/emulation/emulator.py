"""Simulated thermostats served as BACnet/IP devices on loopback, or on a trunk behind a router."""

import math
import re
from collections.abc import Container, Sequence
from typing import NamedTuple, Self

import numpy as np

from plant_adapters.bacnet.control.sensing import SCALES
from plant_adapters.bacnet.emulation.device import Device, Object
from plant_adapters.bacnet.emulation.trunk import Trunk
from plant_adapters.bacnet.names import OPERATOR_PRIORITY, SLOTS
from plant_adapters.buildings.measurements import Building
from plant_adapters.interface import Floats

MAX_DEVICES = 500
FIRST_DEVICE = 1001  # the first one's device number

# Each device's points, by the site file's key for them.
POINTS = {
    "temperature": "analog-input,1",
    "effort": "analog-input,2",
    "outdoor": "analog-input,3",
    "cooling_setpoint": "analog-value,1",
    "heating_setpoint": "analog-value,2",
    "heartbeat": "analog-value,3",
    "occupancy": "binary-input,1",
    "enable": "binary-value,1",
}
METERS = {"electricity_meter": "analog-input,4", "gas_meter": "analog-input,5"}  # of the first
_NAMES = {
    "temperature": "Zone temperature",
    "effort": "Demand",
    "outdoor": "Outdoor temperature",
    "cooling_setpoint": "Cooling setpoint",
    "heating_setpoint": "Heating setpoint",
    "heartbeat": "Heartbeat",
    "occupancy": "Occupied",
    "enable": "Optimisation enable",
}
_SETPOINTS = ("cooling_setpoint", "heating_setpoint")

FAULTS = (
    "override",
    "bad-sensor",
    "stuck-sensor",
    "unoccupied",
    "disabled",
    "silent",
    "no-read-multiple",
    "no-priority-array",
)
_OVERRIDE_K = 2.0  # by which an operator raises the cooling setpoint


class Fault(NamedTuple):
    zone: str
    kind: str
    steps: range

    @classmethod
    def parse(cls, text: str, zones: Sequence[str]) -> Self:
        """From "east:override" or, for steps 100 to 199 alone, "east:override:100-200"."""
        parts = re.fullmatch(r"(.+):([a-z-]+)(?::([0-9]{1,9})-([0-9]{1,9})?)?", text.strip())
        if not parts or parts[2] not in FAULTS:
            raise ValueError(
                f"{text!r} should be ZONE:KIND or ZONE:KIND:FROM-UNTIL, where KIND is one of "
                + ", ".join(FAULTS)
            )
        if parts[1] not in zones:
            raise ValueError(f"{text!r}: the zones are {', '.join(zones[:20])}")
        if parts[2] == "no-priority-array" and parts[3]:
            raise ValueError(f"{text!r}: this fault is built in, so it takes no steps")
        return cls(parts[1], parts[2], range(int(parts[3] or 0), int(parts[4] or 2**62)))


class EmulatedThermostat(Device):
    """A device with the `POINTS`. Unless `commandable`, its setpoints have no priority array."""

    def __init__(
        self,
        name: str,
        number: int,
        port: int | None = 0,
        units: str = "degrees-celsius",
        commandable: bool = True,
    ) -> None:
        self.points = {key: Object(name, units) for key, name in _NAMES.items()}
        self.points["effort"].units, self.points["heartbeat"].units = "percent", "no-units"
        self.points["occupancy"].units = self.points["enable"].units = None
        for key in ("heartbeat", *(_SETPOINTS if commandable else ())):
            self.points[key].slots = [None] * SLOTS
        objects = {POINTS[key]: point for key, point in self.points.items()}
        super().__init__(f"{name} thermostat", number, objects, port)
        self._scale = SCALES[units]
        self._shown: dict[str, float] = {}

    def show(
        self, celsius: dict[str, float], demand_pct: float, occupied: bool, faults: Container[str]
    ) -> None:
        """Present the room, given its two temperatures and two scheduled setpoints by key."""
        per_k, at_zero = self._scale
        values = {key: value * per_k + at_zero for key, value in celsius.items()}
        values["effort"] = demand_pct
        values["occupancy"] = occupied and "unoccupied" not in faults
        values["enable"] = "disabled" not in faults
        if "bad-sensor" in faults:
            values["temperature"] = 999.0
        elif "stuck-sensor" in faults:
            values["temperature"] = self._shown.get("temperature", values["temperature"])
        if "override" in faults:
            key = "operator" if self.points["cooling_setpoint"].slots else "cooling_setpoint"
            values[key] = values["cooling_setpoint"] + _OVERRIDE_K * per_k
        # Only what has changed, so that what a client wrote stands until then.
        for key, point in self.points.items():
            if values.get(key) != self._shown.get(key):
                point.value = values[key]
        slots = self.points["cooling_setpoint"].slots
        if slots and values.get("operator") != self._shown.get("operator"):
            slots[OPERATOR_PRIORITY - 1] = values.get("operator")
        self._shown = values

    def setpoint_c(self, key: str) -> float:
        return self._scale.to_c(self.points[key].present_value)


class Emulator:
    """A device for each of `building`'s rooms, until closed. Make it inside a running loop."""

    def __init__(
        self,
        building: Building,
        first_port: int = 0,
        faults: Sequence[Fault] = (),
        loss: float = 0.0,
        units: str = "degrees-celsius",
        baud: int | None = None,
    ) -> None:
        """Ports count up from `first_port`, or are any free ones for 0.

        With a `baud` rate the devices share an MS/TP trunk, and only its router has a port.
        """
        if len(building.names) > MAX_DEVICES:
            raise ValueError(f"the emulator serves up to {MAX_DEVICES} zones")
        self.building, self._faults, self._loss = building, faults, loss
        self.devices: list[EmulatedThermostat] = []
        plain = {fault.zone for fault in faults if fault.kind == "no-priority-array"}
        try:
            for k, name in enumerate(building.names):
                port = None if baud else first_port and first_port + k
                device = EmulatedThermostat(name, FIRST_DEVICE + k, port, units, name not in plain)
                self.devices.append(device)
        except ValueError:
            for device in self.devices:
                device.close()
            raise
        self.meters: dict[str, Object] = {}
        for key, kilowatts in zip(METERS, self._meters_kw(), strict=True):
            if math.isfinite(kilowatts):
                meter = self.meters[key] = Object(key.replace("_", " ").capitalize(), "kilowatts")
                self.devices[0].objects[METERS[key]] = meter
        for device in self.devices:
            device.points["effort"].units = building.effort_units
        self.trunk = Trunk(self.devices, baud, first_port) if baud else None
        self.addresses = self.trunk.addresses if self.trunk else [d.address for d in self.devices]
        self._show()

    def step(self) -> Floats:
        """Run the rooms for one step, on the devices' cooling and heating setpoints (2, n)."""
        setpoints_c = [[device.setpoint_c(key) for device in self.devices] for key in _SETPOINTS]
        self.building.advance(*np.array(setpoints_c))
        self._show()
        return np.array(setpoints_c)

    def close(self) -> None:
        if self.trunk:
            self.trunk.close()
        for device in self.devices:
            device.close()

    def _meters_kw(self) -> tuple[float, float]:
        return self.building.now.electricity_kw, self.building.now.gas_kw

    def _show(self) -> None:
        building, now = self.building, self.building.now
        for key, kilowatts in zip(METERS, self._meters_kw(), strict=True):
            if key in self.meters:
                self.meters[key].value = kilowatts
        due = [fault for fault in self._faults if building.steps in fault.steps]
        for k, (name, device) in enumerate(zip(building.names, self.devices, strict=True)):
            faults = {fault.kind for fault in due if fault.zone == name}
            device.loss = 1.0 if "silent" in faults else self._loss
            device.reads_multiple = "no-read-multiple" not in faults
            celsius = {
                "temperature": float(now.temperature_c[k]),
                "outdoor": float(now.outdoor_c[k]),
                "cooling_setpoint": float(now.cooling_c[k]),
                "heating_setpoint": float(now.heating_c[k]),
            }
            device.show(celsius, float(now.effort[k]), bool(now.occupied[k]), faults)
