"""The actor: one task that takes an agent through its ticks, wherever its zone and clock are."""

from typing import Protocol

from marl.runtime.agent import Agent, Turn
from plant_adapters.interface import Floats, Readings


class Seat(Protocol):
    """An agent's place at a plant: its own zone, and whatever says when a step is over."""

    async def begin(self) -> Turn:
        """Wait for the next tick that this agent can take part in."""

    async def step(self, inputs: Floats | None) -> Readings:
        """Apply `inputs`, or hand control back, and read the zone once the step is over."""


async def act(agent: Agent, seat: Seat) -> None:
    """Run until cancelled. An actor waits for its seat, and never for a neighbour."""
    while True:
        turn = await seat.begin()
        readings = await seat.step(agent.begin(turn))
        agent.end(turn, readings)
