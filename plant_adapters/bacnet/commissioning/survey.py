"""A look at every point of a site, judged as a run would judge it. Nothing is written."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from plant_adapters.bacnet.commissioning.fit import misfit
from plant_adapters.bacnet.control.sensing import Sample
from plant_adapters.bacnet.control.site import ZoneSetup
from plant_adapters.bacnet.control.supervisor import ZoneSupervisor
from plant_adapters.bacnet.journal import journal_name
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.network.client import Client
from plant_adapters.bacnet.network.codec import Ref
from plant_adapters.bacnet.network.directory import Directory
from plant_adapters.bacnet.network.requests import SilenceError
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.bacnet.polling import poll, single
from plant_adapters.buildings.prospects import Prospect


@dataclass(frozen=True)
class Finding:
    key: str  # in the site file
    point: Point
    sample: Sample
    writable: bool  # a run may write to it
    name: str | None  # its own, in the device
    misfit: str | None  # why it is probably the wrong point


@dataclass(frozen=True)
class ZoneSurvey:
    name: str
    findings: list[Finding]
    problems: list[str]  # why a run would leave the zone to its thermostat now
    devices: list[str]  # which answered, and where
    prospect: Prospect | None  # under a comfort band


async def survey(plant: BacnetPlant) -> list[ZoneSurvey]:
    async with Client.beside(plant.network) as client:
        devices = Directory(client, plant.network.instances)
        return await asyncio.gather(*(_survey(devices, plant, setup) for setup in plant.setups))


async def _survey(devices: Directory, plant: BacnetPlant, setup: ZoneSetup) -> ZoneSurvey:
    named = [
        ("temperature", setup.temperature),
        *(("effort", point) for point in setup.effort),
        ("cooling_setpoint", setup.cooling_setpoint),
        ("heating_setpoint", setup.heating_setpoint),
        ("output", setup.output.point if setup.output else None),
        *((key, getattr(setup, key)) for key in ("occupancy", "outdoor", "enable", "heartbeat")),
        *(("electricity_meter", point) for point in setup.electricity),
        *(("gas_meter", point) for point in setup.gas),
    ]
    points = [(key, point) for key, point in named if point]
    controls = [*setup.controls, *filter(None, [setup.heartbeat])]
    entry = plant.journal.read(journal_name(setup.controls[0]))
    samples = await poll(devices.recalling(entry.devices), [point for _, point in points], controls)
    supervisor = ZoneSupervisor(setup, replace(plant.safety, write=False), plant.dt_s)
    supervisor.see(samples, time.time())
    problems = supervisor.problems
    if entry.held:
        problems = ["a run holds it, or was killed and needs marl release"]
    names = await _names(devices, [point for point in samples if not samples[point].error])
    findings = [
        Finding(key, p, samples[p], p in controls, names.get(p), misfit(setup, key, p, samples))
        for key, p in points
    ]
    misfits = [f"{f.key} ({f.point.object}): {f.misfit}" for f in findings if f.misfit]
    answered = dict.fromkeys(point.address for point in samples if not samples[point].silent)
    places = [_whereabouts(devices, address) for address in answered]
    return ZoneSurvey(setup.name, findings, misfits + problems, places, supervisor.prospect())


async def _names(devices: Directory, points: list[Point]) -> dict[Point, str | None]:
    names: dict[Point, str | None] = {}
    for address in {point.address for point in points}:
        there = [point for point in points if point.address == address]
        with suppress(SilenceError):
            answers = await devices.read(address, [Ref(p.object, "object-name") for p in there])
            names |= {p: single(answer, str) for p, answer in zip(there, answers, strict=True)}
    return names


def _whereabouts(devices: Directory, address: str) -> str:
    instance, place = devices.instances.get(address), devices.moved.get(address, address)
    if instance is None:
        return f"the device at {address} does not give its instance"
    return f"device {instance} at {place}" + (f", moved from {address}" if place != address else "")
