"""A look at every point of a site, judged as a run would judge it. Nothing is written."""

import asyncio
import time
from dataclasses import dataclass, replace

from plant_adapters.bacnet.journal import journal_name
from plant_adapters.bacnet.names import Point
from plant_adapters.bacnet.network.client import Client
from plant_adapters.bacnet.plant import BacnetPlant
from plant_adapters.bacnet.polling import poll
from plant_adapters.bacnet.sensing import Sample
from plant_adapters.bacnet.site import ZoneSetup
from plant_adapters.bacnet.supervisor import ZoneSupervisor


@dataclass(frozen=True)
class Finding:
    key: str  # in the site file
    point: Point
    sample: Sample
    writable: bool  # a run may write to it


@dataclass(frozen=True)
class ZoneSurvey:
    name: str
    findings: list[Finding]
    problems: list[str]  # why a run would leave the zone to its thermostat now


async def survey(plant: BacnetPlant) -> list[ZoneSurvey]:
    async with Client.beside(plant.network) as client:
        return await asyncio.gather(*(_survey(client, plant, setup) for setup in plant.setups))


async def _survey(client: Client, plant: BacnetPlant, setup: ZoneSetup) -> ZoneSurvey:
    named = [
        ("temperature", setup.temperature),
        *(("effort", point) for point in setup.effort),
        ("cooling_setpoint", setup.cooling_setpoint),
        ("heating_setpoint", setup.heating_setpoint),
        ("output", setup.output.point if setup.output else None),
        *((key, getattr(setup, key)) for key in ("occupancy", "outdoor", "enable", "heartbeat")),
    ]
    points = [(key, point) for key, point in named if point]
    controls = [*setup.controls, *filter(None, [setup.heartbeat])]
    samples = await poll(client, [point for _, point in points], controls)
    supervisor = ZoneSupervisor(setup, replace(plant.safety, write=False), plant.dt_s)
    supervisor.see(samples, time.time())
    problems = supervisor.problems
    if plant.journal.read(journal_name(setup.controls[0])).held:
        problems = ["a run holds it, or was killed and needs marl release"]
    findings = [Finding(key, point, samples[point], point in controls) for key, point in points]
    return ZoneSurvey(setup.name, findings, problems)
