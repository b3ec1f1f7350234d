"""The actor: one task that takes an agent through its ticks, wherever its zone and clock are."""

from typing import Protocol

from marl.runtime.agent import Agent, Turn
from plant_adapters.interface import Floats, Readings


class ZoneDriver(Protocol):
    """Reads and writes one agent's zone, and says when a step is over."""

    async def begin(self) -> Turn:
        """Wait for the next tick that this agent can take part in."""

    async def step(self, inputs: Floats | None) -> Readings:
        """Apply `inputs`, or hand control back, and read the zone once the step is over."""


async def act(agent: Agent, driver: ZoneDriver) -> None:
    """Run until cancelled. An actor waits for its driver, and never for a neighbour."""
    while True:
        turn = await driver.begin()
        readings = await driver.step(agent.begin(turn))
        agent.end(turn, readings)
