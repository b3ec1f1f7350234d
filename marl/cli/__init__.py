"""The `marl` command. Commands import what they need when they run, so that help is quick."""

import atexit
import gc
import io
import sys
from pkgutil import resolve_name
from typing import Annotated

import typer

import marl
from marl.errors import InputError, RunError

# One function per command, in the order that help lists them.
COMMANDS = {
    "run": "marl.cli.run:run",
    "sweep": "marl.cli.sweep:sweep",
    "evaluate": "marl.cli.evaluate:evaluate",
    "report": "marl.cli.report:report",
    "figures": "marl.cli.report:figures",
    "init": "marl.cli.scenario:init",
    "schema": "marl.cli.scenario:schema",
    "bundle": "marl.cli.site:bundle",
    "agent": "marl.cli.site:agent",
    "plant": "marl.cli.site:plant",
    "status": "marl.cli.site:status",
    "trial": "marl.cli.site:trial",
    "pause": "marl.cli.site:pause",
    "resume": "marl.cli.site:resume",
    "freeze": "marl.cli.site:freeze",
    "revert": "marl.cli.site:revert",
    "points": "marl.cli.points:points",
    "discover": "marl.cli.points:discover",
    "check": "marl.cli.bacnet:check",
    "release": "marl.cli.bacnet:release",
    "emulate": "marl.cli.bacnet:emulate",
}
_LEFT_OUT_OF_SMALL_INSTALL = (
    "bs4",
    "cloudpickle",
    "jinja2",
    "loky",
    "matplotlib",
    "networkx",
    "scipy",
)


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Agents, one per zone, learn their own controllers over a network.",
        epilog="Start with `marl run`, then `marl report --open`.",
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for name, reference in COMMANDS.items():
        function = resolve_name(reference)
        # Left to itself, the list of commands cuts each description short.
        app.command(name, short_help=function.__doc__)(function)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"marl-lqr {marl.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options that stand before a command."""


def main() -> None:
    # Tracing the objects of SciPy and numba one last time would add 0.3 s to a command.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that a locale lacks is no failure
    try:
        build_app()()
    except (InputError, RunError) as error:
        print(f"marl: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        if error.name not in _LEFT_OUT_OF_SMALL_INSTALL:
            raise
        print(
            f"marl: this needs {error.name}, which the small install for zone controllers leaves"
            " out; for the whole product, run `pip install .` in a checkout",
            file=sys.stderr,
        )
        sys.exit(2)
    except MemoryError:
        sys.exit("marl: out of memory; try fewer agents or a lower learner.settle_steps")
