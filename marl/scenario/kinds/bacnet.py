"""`kind = "bacnet"`: real thermostats, one `[[zone]]` each."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from marl.files import write_atomic
from marl.scenario.fields import AnyCase, Name
from marl.scenario.kinds import Context, Table
from marl.scenario.kinds.comfort import Celsius
from marl.scenario.kinds.setpoints import SetpointKind
from marl.scenario.kinds.weather_format import TimeZone
from plant_adapters.bacnet import names
from plant_adapters.bacnet.control.meters import KW_PER_UNIT, KWH_PER_UNIT, METER_KEYS
from plant_adapters.bacnet.control.sensing import SCALES
from plant_adapters.bacnet.control.site import Command, Output, Safety, ZoneSetup
from plant_adapters.bacnet.journal import Journal, user_folder
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.network.routing import NetworkAccess
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.buildings.objective import OCCUPIED, OUTDOOR, Objective
from plant_adapters.buildings.setpoints import Mode

MAX_ZONES = 4096
USUAL_DT_S = 300.0
STORED_WRITES_PER_DAY = 24  # to a value that a device keeps: 100,000 cycles of EEPROM last 11 years
_TIMEOUT_RANGE_S = (0.5, 3.0)
_ANALOG = ("analog-value", "analog-output", "large-analog-value")
_HEARTBEATS = (*_ANALOG, "binary-value", "binary-output", "multi-state-value", "multi-state-output")


def _temperature_units(text: str) -> str:
    name = names.unit_name(text)
    if name is None or name not in SCALES:
        raise ValueError(f'{text!r} should be "F", "C" or "K"')
    return name


def _meter_units(text: str) -> str:
    name = names.unit_name(text)
    if name is None or name not in KW_PER_UNIT | KWH_PER_UNIT:
        raise ValueError(f'{text!r} should be a power or an energy, such as "kW" or "kWh"')
    return name


def _bind(text: str) -> str:
    names.parse_bind(text)
    return text


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Host = Annotated[str, AfterValidator(names.parse_host)]
Units = Annotated[str, AfterValidator(_temperature_units)]
MeterPoints = Annotated[list[str], BeforeValidator(_listed), Field(max_length=16)]
MeterUnits = Annotated[str, AfterValidator(_meter_units)]
Writing = Annotated[Command, AnyCase]


class WriteLimits(SetpointKind):
    """The limits that spare a real thermostat."""

    max_change_k: float | None = Field(1.0, gt=0, description="How far it may move in one step.")
    resolution_k: float = Field(0.1, ge=0, description="Offsets are multiples of this.")
    max_writes_per_day: int = Field(
        Safety.max_writes_per_day, ge=4, le=100_000, description="To each point, releases included."
    )


class ZonePoints(Table):
    """One zone's device and points. A point in another device reads "AI3 @ 10.0.0.9"."""

    name: Name
    address: Annotated[str, AfterValidator(names.parse_address)] = Field(
        description='"10.0.0.7", "10.0.0.7:47809" or, behind a router, "1002:12".'
    )
    device: int | None = Field(
        None,
        ge=0,
        lt=names.MAX_INSTANCE,
        description="The device's instance. By default, that of the first one met at the address.",
    )
    temperature: str = Field(description='The room sensor, such as "analog-input,1".')
    effort: Annotated[list[str], BeforeValidator(_listed)] = Field(
        [], max_length=8, description="Demand, airflow or power, in its own units. Several add up."
    )
    cooling_setpoint: str | None = None
    heating_setpoint: str | None = None
    mode: Annotated[Mode, AnyCase] | None = Field(
        None, description="Which setpoints move. By default, all that are given."
    )
    output: str | None = Field(None, description="An analog output to command, and no setpoint.")
    output_range: tuple[float, float] | None = Field(None, description="In the output's units.")
    max_output_change: float | None = Field(
        None, gt=0, description="In one step. By default, a quarter of the range."
    )
    occupancy: str | None = Field(None, description="An empty zone is left to its thermostat.")
    occupied_values: Annotated[list[float], BeforeValidator(_listed)] = Field(
        [], description="By default, 1 on a multi-state point and anything above 0 on others."
    )
    outdoor: str | None = None
    enable: str | None = Field(None, description="Nothing is written while this is off.")
    heartbeat: str | None = Field(None, description="Flipped every step, for a device's watchdog.")
    target_c: Celsius | None = None
    units: Units | None = None
    command: Writing | None = None


class Bacnet(WriteLimits):
    """Thermostats on BACnet/IP. A zone's own keys win over those of the same name here."""

    bind: Annotated[str, AfterValidator(_bind)] = Field(
        description='Our own address: "10.0.0.5:47809", or "10.0.0.5/24" to send broadcasts.'
    )
    dt_s: float = Field(USUAL_DT_S, ge=0.001, le=86_400, description="Seconds per step.")
    write: bool = Field(False, strict=True, description="Otherwise, log what would be written.")
    priority: int = Field(Safety.priority, ge=9, le=16, description="The one slot that we use.")
    target_c: Celsius = 22.0
    mode: Annotated[Mode, AnyCase] | None = None
    units: Units | None = Field(None, description='"F" or "C", whatever the devices say.')
    command: Writing = Field("priority", description="How setpoints are written.")
    outdoor: str | None = None
    enable: str | None = None
    electricity_meter: MeterPoints | None = Field(
        None, description="The building's kW or kWh, which the first zone's agent reads."
    )
    gas_meter: MeterPoints | None = None
    electricity_meter_units: MeterUnits | None = Field(None, description="Whatever it says itself.")
    gas_meter_units: MeterUnits | None = None
    timezone: TimeZone | None = Field(None, description="The building's. By default, each host's.")
    control_unoccupied: bool | None = Field(
        None, description="With the quadratic cost, offset empty zones that have a heartbeat."
    )
    resume_after_s: float = Field(
        Safety.resume_after_s, ge=0, description="The wait after someone has changed our point."
    )
    stale_after_s: float = Field(
        Safety.stale_after_s, gt=0, description="A temperature unchanged for so long has failed."
    )
    speedup: float | None = Field(
        None, ge=1, le=1e8, description="How much faster than real time an emulator runs."
    )
    timeout_s: float | None = Field(None, gt=0, le=60, description="For each try of a request.")
    retries: int = Field(NetworkAccess.retries, ge=0, le=10)
    bbmd: Host | None = Field(None, description="Register there as a foreign device.")
    routers: dict[Annotated[str, Field(pattern=r"^[0-9]{1,5}$")], Host] = Field(
        {}, description='The router to each network, as { 1002 = "10.0.0.2" }.'
    )
    zone: list[ZonePoints] = Field(min_length=1, max_length=MAX_ZONES)

    @model_validator(mode="after")
    def _spare_stored_values(self) -> Self:
        stores = any((zone.command or self.command) != "priority" for zone in self.zone)
        if stores and "max_writes_per_day" not in self.model_fields_set:
            vars(self)["max_writes_per_day"] = STORED_WRITES_PER_DAY
        return self

    def build(self, context: Context) -> BacnetPlant:
        run_folder = context.out / "journal" if context.out else None
        journal = Journal(str(context.folder.resolve()), write_atomic, run_folder, user_folder())
        return self.connect(context, journal, time.time)

    def connect(
        self, context: Context, journal: Journal, clock: Callable[[], float]
    ) -> BacnetPlant:
        """The plant, on this journal and clock. Its zones touch in the order of the file."""
        timeout_s = self.timeout_s or sorted([*_TIMEOUT_RANGE_S, self.dt_s / 4])[1]
        routers = {int(network): host for network, host in self.routers.items()}
        own, reread_s = names.parse_bind(self.bind), self.timeout_s or self.dt_s / 4
        network = NetworkAccess(own, timeout_s, self.retries, self.bbmd, routers, reread_s)
        if self.objective and self.objective.needs_clock() and not self.timezone:
            raise ValueError(
                "timezone: is needed with occupied_hours or prices by time of day, since a host's "
                'clock may be on UTC; give the building\'s, such as "Europe/Berlin"'
            )
        self.rules("cooling")  # so that a fault in these keys is not put down to a zone
        setups, zone_names = [], [zone.name for zone in self.zone]
        targets_c = [self.target_c if z.target_c is None else z.target_c for z in self.zone]
        objective = self.priced(context, zone_names, np.array(targets_c))
        for index, zone in enumerate(self.zone):
            with _blaming(f"zone[{index}]", "."):
                setups.append(self._setup(zone, context, objective.of_zone(index)))
                _check_reach(setups[-1], network)
        setups[0] = self._with_meters(setups[0], network)
        _check_sole_writers(setups)
        network = replace(network, instances=self._instances(setups))
        safety = Safety(
            self.write,
            self.priority,
            self.max_writes_per_day,
            self.resume_after_s,
            self.stale_after_s,
            self.speedup or self._evident_speedup(setups),
        )
        edges = list(pairwise(range(len(setups))))
        return BacnetPlant(setups, edges, self.dt_s, network, safety, journal, clock)

    def _instances(self, setups: list[ZoneSetup]) -> dict[str, int | None]:
        """Every address of the site, with its device's instance where a zone gives it."""
        points = (p for s in setups for p in (*s.sensors, *s.controls, s.heartbeat) if p)
        instances: dict[str, int | None] = dict.fromkeys(point.address for point in points)
        for index, zone in enumerate(self.zone):
            if zone.device is None:
                continue
            if (other := instances.get(zone.address)) not in (None, zone.device):
                raise ValueError(
                    f"zone[{index}].device: another zone has device {other} at {zone.address}"
                )
            instances[zone.address] = zone.device
        return instances

    def _evident_speedup(self, setups: list[ZoneSetup]) -> float:
        """Steps of under a second, on loopback alone, stand for the usual step of an emulator."""
        local = all(point.address.startswith("127.") for s in setups for point in s.controls)
        return USUAL_DT_S / self.dt_s if local and self.dt_s < 1 else 1.0

    def _with_meters(self, setup: ZoneSetup, network: NetworkAccess) -> ZoneSetup:
        meters = []
        for key in METER_KEYS:
            with _blaming(key):
                texts = getattr(self, key) or ()
                meters.append(tuple(names.parse_point(t, self.zone[0].address) for t in texts))
                _check_reach(replace(setup, electricity=meters[-1]), network)
        units = self.electricity_meter_units, self.gas_meter_units
        return replace(setup, electricity=meters[0], gas=meters[1], meter_units=units)

    def _setup(self, zone: ZonePoints, context: Context, objective: Objective) -> ZoneSetup:
        def point(key: str, text: str, types: tuple[str, ...] = ()) -> Point:
            with _blaming(key):
                found = names.parse_point(text, zone.address)
                if types and found.object.partition(",")[0] not in types:
                    raise ValueError(f"is written to, so it must be one of {', '.join(types)}")
            return found

        def optional(key: str, types: tuple[str, ...] = ()) -> Point | None:
            text = getattr(zone, key) or getattr(self, key, None)
            return point(key, text, types) if text else None

        output = optional("output", _ANALOG)
        for signal, key in ((OUTDOOR, "outdoor"), (OCCUPIED, "occupancy")):
            if signal in context.feedforward and not self.objective and not optional(key):
                raise ValueError(f"{key}: is needed, since the policy feeds {signal} forward")
        effort = [point("effort", text) for text in zone.effort] or ([output] if output else [])
        if output and self.objective:
            raise ValueError("output: [objective] moves setpoints, so name those instead")
        if self.control_unoccupied and not zone.heartbeat:
            raise ValueError("heartbeat: is needed for control_unoccupied, in case this host dies")
        if self.effort_weight and not effort and not self.objective:
            raise ValueError("effort: is missing; to learn on comfort alone, set effort_weight = 0")
        return ZoneSetup(
            zone.name,
            self.rules(_mode(zone, zone.mode or self.mode), self.control_unoccupied),
            objective,
            point("temperature", zone.temperature),
            tuple(effort),
            optional("cooling_setpoint", _ANALOG),
            optional("heating_setpoint", _ANALOG),
            _output(zone, output),
            optional("occupancy"),
            tuple(zone.occupied_values),
            optional("outdoor"),
            optional("enable"),
            optional("heartbeat", _HEARTBEATS),
            zone.units or self.units,
            zone.command or self.command,
            timezone=self.timezone,
        )


@contextmanager
def _blaming(key: str, joint: Literal[": ", "."] = ": ") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}{joint}{error}") from error


def _mode(zone: ZonePoints, wanted: Mode | None) -> Mode:
    cooling, heating = zone.cooling_setpoint, zone.heating_setpoint
    if zone.output:
        if cooling or heating:
            raise ValueError("output: a zone has either an output or setpoints")
        return "cooling"
    mode = wanted or ("both" if cooling and heating else "heating" if heating else "cooling")
    if mode != "heating" and not cooling:
        raise ValueError("cooling_setpoint: is missing")
    if mode != "cooling" and not heating:
        raise ValueError("heating_setpoint: is missing")
    return mode


def _output(zone: ZonePoints, point: Point | None) -> Output | None:
    if point is None:
        if zone.output_range or zone.max_output_change:
            raise ValueError("output: is missing, though its limits are given")
        return None
    low, high = zone.output_range or (0, 0)
    if not -1e9 <= low < high <= 1e9:
        raise ValueError("output_range: give the lowest and the highest value, such as [0, 100]")
    return Output(point, low, high, zone.max_output_change or (high - low) / 4)


def _check_reach(setup: ZoneSetup, network: NetworkAccess) -> None:
    for point in filter(None, (*setup.sensors, *setup.controls, setup.heartbeat)):
        number = names.network_of(point.address)
        if number and not (number in network.routers or network.bbmd or network.bind.broadcast):
            raise ValueError(
                f"address: to reach network {number}, name its router in [plant] as "
                f'routers = {{ {number} = "10.0.0.2" }}, or give bind a prefix length or set bbmd, '
                "so that it can be asked for"
            )
        if point.address == f"{network.bind.host}:{network.bind.port}":
            raise ValueError("address: is our own, as given in bind")


def _check_sole_writers(setups: list[ZoneSetup]) -> None:
    """A control may be named once. Zones may share a heartbeat, and what is only read."""
    owners: dict[Point, str] = {}
    for index, setup in enumerate(setups):
        for point in setup.controls:
            if point in owners:
                raise ValueError(f"zone[{index}]: {point} is already written by {owners[point]}")
            owners[point] = f"zone {setup.name!r}"
    for index, setup in enumerate(setups):
        if setup.temperature in owners or setup.heartbeat in (*owners, *setup.sensors):
            raise ValueError(f"zone[{index}]: its temperature or heartbeat is another key's point")
