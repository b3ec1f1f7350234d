"""`marl bundle`, `agent`, `plant`, `status`, `pause`, `resume` and `freeze`: a site."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marl.errors import InputError, RunError

OperatorBundle = Annotated[Path, Argument(help="The operator's bundle.")]
Timeout = Annotated[float, Option(min=0.1, max=3600, help="Seconds to wait for answers.")]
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
    from marl.site.bundling import write_bundles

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
    """Show a site's zones, links, loss and progress, live."""
    from marl.site.operation import show_status

    silent = show_status(bundle, timeout, once=once, as_json=json)
    if silent:
        raise RunError(f"no answer from {_listed(silent)}")


def pause(bundle: OperatorBundle, timeout: Timeout = _TIMEOUT_S) -> None:
    """Stop learning on the whole site, and hand every zone back to its own controls."""
    _order(bundle, "paused", timeout)


def resume(bundle: OperatorBundle, timeout: Timeout = _TIMEOUT_S) -> None:
    """Control and learn again, after pause or freeze."""
    _order(bundle, "learning", timeout)


def freeze(bundle: OperatorBundle, timeout: Timeout = _TIMEOUT_S) -> None:
    """Stop learning and probing on the whole site, and keep the learned policies in control."""
    _order(bundle, "frozen", timeout)


def _order(bundle: Path, mode: str, timeout_s: float) -> None:
    from marl.site.operation import give_order
    from marl.site.status import Mode

    confirmed, silent = give_order(bundle, Mode[mode.upper()], timeout_s)
    if not confirmed:
        raise RunError(f"no agent answered, so nothing is {mode} by this order")
    total = len(confirmed) + len(silent)
    print(f"{len(confirmed)} of {total} agents are {mode} from their next step.")
    if silent:
        raise RunError(f"no answer from {_listed(silent)}; each follows once it hears a neighbour")


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more
