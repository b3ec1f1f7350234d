"""Staying registered with a BBMD, which relays broadcasts to and from other subnets."""

import asyncio
import logging
from contextlib import suppress

from plant_adapters.bacnet.network import frames
from plant_adapters.bacnet.network.link import UdpLink

log = logging.getLogger(__package__)

LEASE_S = 120
RENEW_S = LEASE_S / 2  # which leaves time for several tries before the lease ends
RETRY_S = 10.0


class Registration:
    """Renews until closed, whatever the BBMD answers. Make it inside a running loop."""

    def __init__(self, link: UdpLink, address: str, timeout_s: float) -> None:
        self._link, self._address, self._timeout_s = link, address, timeout_s
        self.endpoint = frames.endpoint_of(address)
        self.accepted = False  # the last time that we asked
        self._ask()  # now, so that it goes ahead of the first broadcast
        self._renewing = asyncio.create_task(self._renew())

    def hear(self, result: int) -> None:
        """Take a result that the BBMD has sent."""
        if not self._answer.done():
            self._answer.set_result(result)
        elif result:  # it turns down a broadcast if it has restarted, and so forgotten us
            self._forgotten.set()

    def close(self) -> None:
        self._renewing.cancel()
        entry = frames.mac_of(self._link.endpoint)
        self._link.send(frames.datagram(frames.UNREGISTER, entry), self.endpoint)

    def _ask(self) -> None:
        self._answer: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._forgotten = asyncio.Event()
        self._link.send(frames.datagram(frames.REGISTER, LEASE_S.to_bytes(2)), self.endpoint)

    async def _renew(self) -> None:
        warned = False
        while True:
            await asyncio.wait([self._answer], timeout=self._timeout_s)
            self.accepted = self._answer.done() and self._answer.result() == 0
            if self.accepted and warned:
                log.info("the BBMD at %s has accepted our registration", self._address)
            elif not (self.accepted or warned):
                cause = "refuses" if self._answer.done() else "does not answer"
                log.warning(
                    "the BBMD at %s %s our registration; trying again", self._address, cause
                )
            warned = not self.accepted
            await asyncio.sleep(RETRY_S)
            if self.accepted:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._forgotten.wait(), RENEW_S - RETRY_S)
            self._ask()
