"""What makes a planner a method that scenarios can name."""

from typing import Any, ClassVar, NoReturn

from marl.baselines.briefing import Briefing
from marl.baselines.engine import CentralEngine
from marl.baselines.planner import Planner
from marl.core.learner import HintedMethod, Learner
from marl.core.team import Team
from marl.errors import InputError
from marl.sim.faults import Faults
from marl.sim.job import Job
from plant_adapters.interface import Plant, ZoneSpec
from plant_adapters.linear.plant import LinearPlant

_DEFAULT_SETTLINGS = 500  # the length of a run, unless it is given, as for the default method


class Centralised(HintedMethod):
    """One decision maker for the whole of a simulated linear plant."""

    centralised: ClassVar[bool] = True

    def planner(self, briefing: Briefing, seed: int) -> Planner:
        raise NotImplementedError

    def check(self, briefing: Briefing) -> None:
        """Raise `ValueError` if the method cannot serve this plant."""

    def learner(self, team: Team) -> NoReturn:
        raise ValueError("the method is centralised, so agents cannot run it")

    def job(self, plant: Plant, team: Team, seed: int) -> Job:
        """A job with an engine of its own. It has no links, and so none of the network's faults."""
        if type(plant) is not LinearPlant:  # a subclass may step in its own way
            raise ValueError(
                "method: it is centralised, and needs a simulated linear plant,"
                ' such as one of kind "lti" or "building"'
            )
        briefing = Briefing(plant, team.zones, self.input_scale, self.settle_steps)
        self.check(briefing)
        steps = _DEFAULT_SETTLINGS * max(self.settle_steps or 0, ZoneSpec.settle_steps)
        learner: Learner[Any] = Learner(
            0, _no_agents, _no_agents, _no_agents, _no_agents, _no_agents, _no_agents, steps
        )

        def engine(job: Job) -> CentralEngine:
            return CentralEngine(job, self.planner(briefing, job.seed))

        return Job(plant, team.unlinked(), learner, Faults(), seed, engine)


def _no_agents(*_: object) -> NoReturn:
    raise InputError("a centralised method has no agents to run; its engine is job.engine(job)")
