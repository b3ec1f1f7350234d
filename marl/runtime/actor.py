"""The actor: one task that takes an agent through its ticks, wherever its zone and clock are."""

import asyncio
from typing import Protocol

from marl.runtime.agent import Agent, Turn
from marl.runtime.inbox import Inbox
from plant_adapters.interface import Floats, Readings

# A neighbour silent for longer than this is no longer given time to answer.
_PATIENCE_TICKS = 3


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


async def stragglers(inbox: Inbox, timeout_s: float) -> None:
    """Give live neighbours up to `timeout_s` more, for steps shorter than a message's trip."""
    if not inbox.expects_more(_PATIENCE_TICKS):
        return
    loop = asyncio.get_running_loop()
    over = loop.create_future()

    def finish() -> None:
        if not over.done():
            over.set_result(None)

    inbox.on_message = lambda: None if inbox.expects_more(_PATIENCE_TICKS) else finish()
    timer = loop.call_later(timeout_s, finish)
    try:
        await over
    finally:
        timer.cancel()
        inbox.on_message = None
