"""From a session that has ended to its result, in stages from the quickest to the slowest."""

import math
from dataclasses import replace

from marl.errors import RunError
from marl.experiments.evaluation import held_out_figures
from marl.experiments.result import Result
from marl.experiments.session import Session
from marl.files import write_file
from marl.scenario import Scenario
from marl.scenario.start import RESULT_FILE


def measured_result(scenario: Scenario, session: Session) -> Result:
    """Write and return the policies, with only the costs that the run itself measured."""
    job, latest, history = session.job, session.latest, session.history
    sent = latest.steps * len(latest.link_arrivals)
    before, after = history.measured_ends()
    notes = list(session.notes)
    if latest.steps and not latest.valid_steps.any():
        notes.append("Nothing was learned: every zone was in shadow mode or unavailable.")
    result = Result(
        status="finished" if session.finished else "interrupted",
        scenario=scenario.name,
        method=scenario.method,
        engine=scenario.run.engine,
        seed=job.seed,
        steps=latest.steps,
        building_time_s=latest.steps * job.plant.dt_s if job.plant.dt_s else None,
        cost_basis="measured",
        cost_before=before,
        cost_after=after,
        optimum=None,
        running_cost=history.mean_cost(),
        messages_lost=1 - int(latest.link_arrivals.sum()) / sent if sent else 0.0,
        counters={name: int(counts.sum()) for name, counts in latest.counters.items()},
        figures={},
        evaluation=None,
        notes=notes,
        agents=latest.policies(job.team.zones),
        history=history,
        out=session.out,
        settings=scenario.settings,
    )
    return _written(result)


def completed(result: Result, scenario: Scenario, session: Session) -> Result:
    """Write and return `result` with what is known exactly, and with its held-out evaluation."""
    scorer = session.scorer
    if not session.finished:
        scorer.hurry()
    before, after = (scorer.cost(at, result.steps) for at in (session.first, session.latest))
    if before is not None and after is not None:
        if not math.isfinite(before + after):
            cause = "the run diverged: its policy has no finite cost"
            session.fail(cause)
            if result.out is not None:
                (result.out / RESULT_FILE).unlink()
            raise RunError(cause)
        optimum = scorer.optimum(result.steps)
        result = replace(
            result, cost_basis="exact", cost_before=before, cost_after=after, optimum=optimum
        )
    figures = scenario.plant.figures(session.job.plant, session.latest)
    figures = {name: float(value) for name, value in figures.items() if math.isfinite(value)}
    result = replace(result, figures=figures, notes=[*result.notes, *scorer.notes])
    if session.finished:
        result = replace(result, evaluation=held_out_figures(result, scenario))
    return _written(result)


def _written(result: Result) -> Result:
    if result.out is not None:
        write_file(result.out / RESULT_FILE, result.to_json())
    return result
