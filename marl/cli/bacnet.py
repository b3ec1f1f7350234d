"""`marl release`, `marl check` and `marl emulate`: the commands on a BACnet site file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from marl.errors import InputError, RunError, UntrustedCode

if TYPE_CHECKING:
    from marl.scenario import Scenario
    from plant_adapters.bacnet.plant import BacnetPlant

SiteFile = Annotated[str, Argument(help='A scenario file with kind = "bacnet".')]


def release(
    scenario: SiteFile,
    out: Annotated[
        Path | None, Option(help="The run's or the agent's folder, which holds its journal.")
    ] = None,
) -> None:
    """Give back every BACnet point that a killed run or agent left commanded."""
    import asyncio

    from plant_adapters.bacnet.release import release_site

    loaded = _load_as_data(scenario)
    plant = _bacnet_plant(loaded, out)
    if plant is None:
        print(f"Nothing to release: a {loaded.kind} plant holds no real points.")
        return
    own = _own_zones(Path(scenario))
    with loaded.blaming("plant", ["bind"]):
        outcome = asyncio.run(
            release_site(plant.network, plant.journal, plant.setups, plant.safety, own)
        )
    for point in outcome.released:
        print(f"Released {point}.")
    for zone in outcome.running:
        print(f"Left {zone} to the process that is driving it.")
    if outcome.failures:
        raise RunError("\n".join(outcome.failures))
    if not (outcome.released or outcome.running):
        scope = "" if own is None else " of this host's zones"
        print(f"Nothing to release: no point{scope} holds a value of ours.")


def check(scenario: SiteFile) -> None:
    """Say what a run would do and has to gain. On a BACnet site, read every point to tell."""
    import asyncio

    from marl.cli import listings
    from marl.wiring import build_job, run_length
    from plant_adapters.bacnet.commissioning.survey import survey

    loaded = _load_as_data(scenario)
    plant = _bacnet_plant(loaded, None)
    if plant is None:
        print("\n".join(_simulated_prospects(loaded)))
        return
    steps = run_length(loaded, build_job(loaded, loaded.run.seed))
    with loaded.blaming("plant", ["bind"]):
        zones = asyncio.run(survey(plant))
    print("\n".join(listings.check_report(plant, zones, steps)))
    if unread := sum(bool(found.sample.error) for zone in zones for found in zone.findings):
        raise RunError(f"{unread} of the site's points could not be read")
    if misfits := sum(bool(found.misfit) for zone in zones for found in zone.findings):
        raise RunError(
            f"the units or value of {misfits} of the site's points do not fit their role"
        )


def emulate(
    scenario: Annotated[
        str, Argument(help='A scenario of kind "thermostat" or "energyplus".')
    ] = "four-thermostats",
    port: Annotated[
        int, Option(min=0, max=65000, help="The first device's UDP port; 0 for any free ones.")
    ] = 47811,
    dt_s: Annotated[
        float | None,
        Option(help="Seconds on the wall clock for each step.  [default: 0.1; on a trunk, 60]"),
    ] = None,
    site: Annotated[Path | None, Option(help="Write a site file for the devices here.")] = None,
    fault: Annotated[
        list[str] | None,
        Option(
            metavar="ZONE:KIND[:FROM-UNTIL]",
            help="override, bad-sensor, stuck-sensor, unoccupied, disabled, silent, "
            "no-read-multiple or no-priority-array, in these steps or for good.",
        ),
    ] = None,
    loss: Annotated[float, Option(help="The chance of losing each datagram.")] = 0.0,
    fahrenheit: Annotated[bool, Option("--fahrenheit", help="Serve temperatures in °F.")] = False,
    steps: Annotated[int | None, Option(min=0, help="Stop after so many.")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Of the rooms' noise.")] = 0,
    trunk_baud: Annotated[
        int | None,
        Option(min=9600, max=115_200, help="Put the devices on an MS/TP trunk behind a router."),
    ] = None,
) -> None:
    """Serve a simulated building as BACnet/IP devices on loopback, until Ctrl-C."""
    import asyncio

    from marl.cli.emulation import Emulation, serve

    if dt_s is None:
        dt_s = 60.0 if trunk_baud else 0.1
    if not 0.001 <= dt_s <= 86_400:
        raise InputError("--dt-s: must be between 0.001 and 86400")
    if not 0 <= loss <= 1:
        raise InputError("--loss: must be between 0 and 1")
    units = "degrees-fahrenheit" if fahrenheit else "degrees-celsius"
    faults = fault or []
    asyncio.run(
        serve(Emulation(scenario, port, dt_s, site, faults, loss, units, steps, seed, trunk_baud))
    )


def _own_zones(scenario: Path) -> list[str] | None:
    """The zones of the host whose bundle has this file. None if it is in no bundle."""
    from marl.site.bundle import SCENARIO_FILE, SECRET_FILE, SITE_FILE, read_site

    beside = [scenario.parent / name for name in (SITE_FILE, SECRET_FILE)]
    if scenario.name != SCENARIO_FILE or not all(path.exists() for path in beside):
        return None
    site = read_site(beside[0])
    return [agent.name for agent in site.agent if agent.host == site.holder]


def _simulated_prospects(scenario: "Scenario") -> list[str]:
    from marl.scenario.kinds.setpoints import SimulatedBuilding
    from marl.wiring import plant_context
    from plant_adapters.buildings import prospects
    from plant_adapters.buildings.objective import ComfortBand
    from plant_adapters.interface import PlantError

    kind = scenario.plant
    if isinstance(kind, SimulatedBuilding):
        if code := scenario.code():
            raise UntrustedCode(f"{scenario.source}: {min(code)} holds code, which only a run runs")
        with scenario.blaming("plant", type(kind).model_fields):
            plant = kind.direct(plant_context(scenario, None))
        if isinstance(plant.objective, ComfortBand):
            week = prospects.week_as_found(plant.building)
            try:
                zones = prospects.prospects(plant.objective, week, whole_week=True)
            except PlantError as error:
                raise RunError(str(error)) from error
            return prospects.in_words(plant.building.names, zones)
    raise InputError(
        f'{scenario.source}: plant.kind: only "bacnet", or a building with an [objective], has '
        "anything to check"
    )


def _load_as_data(source: str) -> "Scenario":
    """These commands run no learner, so a user's own method is not loaded: ours stands in.

    Loading runs no plant's code, and only a BACnet plant or a simulated building is then built.
    """
    from marl.scenario import load

    try:
        return load(source, allowed_code=())
    except UntrustedCode:
        return load(source, {"learner": {"method": "local-q"}})


def _bacnet_plant(scenario: "Scenario", out: Path | None) -> "BacnetPlant | None":
    from marl.scenario.kinds.bacnet import Bacnet
    from marl.wiring import plant_context

    if not isinstance(scenario.plant, Bacnet):
        return None
    with scenario.blaming("plant", Bacnet.model_fields):
        return scenario.plant.build(plant_context(scenario, out))
