"""The two things that a service tells systemd: that it is ready, and that it is still alive."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress


def notify(message: str) -> None:
    """Does nothing outside a unit of `Type=notify`."""
    path = os.environ.get("NOTIFY_SOCKET")
    if path:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            sock.sendto(message.encode(), "\0" + path[1:] if path.startswith("@") else path)


async def feed_watchdog(healthy: Callable[[], bool]) -> None:
    """Keep the unit's watchdog quiet for as long as this loop turns and `healthy` holds."""
    period_us = os.environ.get("WATCHDOG_USEC", "")
    while period_us.isdecimal() and int(period_us):
        if healthy():
            notify("WATCHDOG=1")
        await asyncio.sleep(int(period_us) / 3e6)
