"""`marl bundle`, `agent`, `plant`, `status`, `pause`, and the operator's other orders: a site."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marl.errors import InputError, RunError

OperatorBundle = Annotated[Path, Argument(help="The operator's bundle.")]
Timeout = Annotated[float, Option(min=0.1, max=3600, help="Seconds to wait for answers.")]
Zones = Annotated[list[str] | None, Argument(help="Zones by name.  [default: the whole site]")]
_TIMEOUT_S = 3.0


def bundle(
    scenario: Annotated[str, Argument(help="A TOML file or a built-in name.")],
    hosts: Annotated[
        Path | None, Argument(help="A TOML file of hosts.  [default: all on this machine]")
    ] = None,
    out: Annotated[Path, Option(help="The folder for the bundles.")] = Path("site"),
) -> None:
    """Make each host's configuration and keys, for agents on separate machines."""
    from marl.scenario import load
    from marl.sim.faults import Faults
    from marl.site.bundle import OPERATOR, PLANT
    from marl.site.bundling import FORMER_DEFAULT, write_bundles

    loaded = load(scenario)
    written = write_bundles(loaded, hosts, out)
    places = [(host.address, "agent", host.name) for host in written.layout.hosts]
    if written.layout.plant:
        places.append((written.layout.plant.address, "plant", PLANT))
    print("Each folder holds a secret key. Copy it to its own machine only, and run there:")
    for address, command, folder in [*places, ("the operator's", "status", OPERATOR)]:
        print(f"  marl {command} {shlex.quote(str(out / folder))}  # {address}")
    if written.kept_keys:
        print(f"Kept the epoch and {written.kept_keys} keys of the bundles that were there.")
    if written.kept_method:
        print(f"Kept their method, {FORMER_DEFAULT}. To change it, name one under [learner].")
    if written.former_hosts:
        print(f"No longer in the site: {_listed(written.former_hosts)}. Stop their agents.")
    if loaded.faults != Faults() and not written.layout.plant:
        print("[faults] is left out: they apply to simulated plants only.")


def agent(
    bundle: Annotated[Path, Argument(help="This host's bundle.")],
    names: Annotated[list[str] | None, Argument(help="Agents to run.  [default: all]")] = None,
    out: Annotated[
        Path | None, Option(help="For checkpoints and logs.  [default: BUNDLE/state]")
    ] = None,
    metrics: Annotated[
        str, Option(metavar="ADDRESS", help='Where Prometheus may scrape, unencrypted, or "off".')
    ] = "127.0.0.1",
) -> None:
    """Run one host's agents until stopped, resuming from their checkpoints."""
    from marl.site.bundle import Bundle
    from marl.site.host import run_agents

    if not metrics.strip() or metrics.count(":") == 1:
        raise InputError(f"--metrics {metrics}: give an address alone; the bundle sets the port")
    address = None if metrics.lower() == "off" else metrics
    run_agents(Bundle.read(bundle), names or (), out or bundle / "state", address)


def plant(
    bundle: Annotated[Path, Argument(help="The plant's bundle.")],
    steps: Annotated[int | None, Option(min=0, help="Stop after this many steps.")] = None,
    step_s: Annotated[float, Option(min=0, max=86_400, help="Least seconds a step.")] = 0.02,
) -> None:
    """Serve a simulated plant to remote agents, to rehearse a site."""
    from marl.site.bundle import Bundle
    from marl.site.host import run_plant

    run_plant(Bundle.read(bundle), steps, step_s)


def status(
    bundle: Annotated[Path, Argument(help="The operator's bundle, or a host's for its own zones.")],
    once: Annotated[bool, Option("--once", help="Print one table, even on a terminal.")] = False,
    json: Annotated[bool, Option("--json", help="Print every report, with the policies.")] = False,
    timeout: Timeout = _TIMEOUT_S,
) -> None:
    """Show a site's zones, links and progress, live. Exits with 1 if anything needs a person."""
    from marl.site.operation import show_status

    statuses = show_status(bundle, timeout, once=once, as_json=json)
    silent = [name for name, status in statuses.items() if status is None]
    troubled = [name for name, status in statuses.items() if status and status.trouble]
    groups = {"no answer from": silent, "trouble in": troubled}
    if silent or troubled:
        raise RunError("; ".join(f"{what} {_listed(who)}" for what, who in groups.items() if who))


def pause(bundle: OperatorBundle, zones: Zones = None, timeout: Timeout = _TIMEOUT_S) -> None:
    """Stop learning, and hand the zones back to their own controls at once."""
    _order(bundle, "pause", zones, timeout, "paused")


def resume(bundle: OperatorBundle, zones: Zones = None, timeout: Timeout = _TIMEOUT_S) -> None:
    """Control and learn again, after pause or freeze."""
    _order(bundle, "resume", zones, timeout, "learning from their next step")


def freeze(bundle: OperatorBundle, zones: Zones = None, timeout: Timeout = _TIMEOUT_S) -> None:
    """Stop learning and probing, and keep the learned policies in control."""
    _order(bundle, "freeze", zones, timeout, "frozen from their next step")


def revert(
    bundle: OperatorBundle,
    to: Annotated[
        str,
        Option(help='A result.json or status JSON, a time as "2030-01-31 08:00", or none.'),
    ],
    zones: Zones = None,
    timeout: Timeout = _TIMEOUT_S,
) -> None:
    """Put zones back on an earlier policy, or on none. Unless frozen, they learn on from there."""
    _order(bundle, "revert", zones, timeout, "reverted from their next step", to)


def trial(
    bundle: OperatorBundle,
    stop: Annotated[bool, Option("--stop", help="End the trial, and control every day.")] = False,
    timeout: Timeout = _TIMEOUT_S,
) -> None:
    """Alternate days of our control with days as found, at random, for marl report to compare."""
    action, outcome = ("stop-trial", "out of") if stop else ("start-trial", "in")
    _order(bundle, action, None, timeout, f"{outcome} the trial")


def _order(
    bundle: Path,
    action: str,
    zones: list[str] | None,
    timeout_s: float,
    outcome: str,
    to: str | None = None,
) -> None:
    from marl.site.operation import give_order

    confirmed, unconfirmed, is_held = give_order(bundle, action, zones or (), timeout_s, to)
    if confirmed:
        print(f"{len(confirmed)} of {len(confirmed) + len(unconfirmed)} agents are {outcome}.")
    if unconfirmed:
        by_cause: dict[str, list[str]] = {}
        for name, cause in unconfirmed.items():
            by_cause.setdefault(cause, []).append(name)
        lines = [f"not confirmed by {_listed(names)}: {cause}" for cause, names in by_cause.items()]
        last = "hosts that have the order pass it on" if is_held else "no host has this order"
        raise RunError("\n".join([*lines, last]))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more
