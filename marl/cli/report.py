"""`marl report` and `marl figures`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from marl.cli.run import Trust

if TYPE_CHECKING:
    from marl.report.page import Report

Open = Annotated[bool, Option("--open", help="Open the page in a browser.")]


def report(
    folder: Annotated[
        Path | None,
        Argument(help="Of a run, a sweep or a site.  [default: the latest under runs/]"),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The report's folder.  [default: FOLDER/report]")
    ] = None,
    replay: Annotated[
        bool | None, Option(help="Simulate the plant before and after.  [default: if quick]")
    ] = None,
    scenario: Annotated[
        str | None, Option(help="A simulated scenario to replay on.  [default: the run's]")
    ] = None,
    show: Open = False,
    trust: Trust = False,
) -> None:
    """Show a run, a sweep or a site on one HTML page, with its figures as PNG and SVG."""
    from marl.report.making import folder_of, make_report

    folder = folder_of(folder)
    made = make_report(folder, replay=replay, scenario=scenario, trust=trust)
    _deliver(made, out or folder / "report", show)


def figures(
    out: Annotated[Path, Option(help="The figures' folder.")] = Path("runs/talk-figures"),
    seeds: Annotated[int, Option(help="Runs from each initial controller.")] = 11,
    show: Open = False,
) -> None:
    """Draw the talk's figures with its own algorithm: cost curves, temperatures, stage cost."""
    from marl.report.talk import talk_figures

    _deliver(talk_figures(seeds, progress=True), out, show)


def _deliver(made: "Report", out: Path, show: bool) -> None:
    import webbrowser

    from plant_adapters.files.text import printable

    page = made.save(out)
    for line in (repr(made), *made.notes, f"Saved in {page}"):
        print(printable(line).replace("−", "-"))  # a sign that every locale has
    if show:
        webbrowser.open(page.resolve().as_uri())
