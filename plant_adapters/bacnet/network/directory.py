"""Which device each address of a site file stands for, and where that device is now.

A device's identity is its instance. Its address is only a path, which DHCP may give to another.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from plant_adapters.bacnet.names import MAX_INSTANCE
from plant_adapters.bacnet.network import codec
from plant_adapters.bacnet.network.client import Client, WrongDeviceError, identity_of
from plant_adapters.bacnet.network.codec import Answer, Ref, Refusal
from plant_adapters.bacnet.network.requests import SilenceError

T = TypeVar("T")

log = logging.getLogger(__package__)

_LISTEN_S = 1.0  # for answers to a Who-Is; later ones serve the next request
_MAX_CLAIMS = 4  # addresses that are tried for one device


class Directory:
    """Reads and writes as `Client` does, and only ever in the device that an address stands for.

    `instances` has the site's addresses. One that maps to None takes the device that it first
    meets there.
    """

    def __init__(self, client: Client, instances: Mapping[str, int | None]) -> None:
        self.client, self.network, self.instances = client, client.network, dict(instances)
        self.moved: dict[str, str] = {}  # where a device is now, by the site file's address
        self._nameless: set[str] = set()  # devices that would not say, since their last silence

    def recalling(self, pinned: Mapping[str, int], firmly: bool = False) -> "Directory":
        """Take the instances that a journal has pinned, where none is known yet.

        `firmly` they win over the site file's, in a directory of their own if they differ.
        """
        if firmly and any(self.instances.get(at, -1) not in (None, n) for at, n in pinned.items()):
            for address, instance in self.instances.items():
                if instance is not None and instance in pinned.values():
                    self.client.announce(address, instance)
            return Directory(self.client, pinned)
        for address, instance in pinned.items():
            if self.instances.get(address) is None:
                self.instances[address] = instance
        return self

    async def read(self, address: str, refs: Sequence[Ref]) -> list[Answer]:
        return await self._at(address, lambda at, instance: self.client.read(at, refs, instance))

    async def write(
        self, address: str, ref: Ref, value: float | None, priority: int | None
    ) -> Refusal | None:
        return await self._at(
            address, lambda at, instance: self.client.write(at, ref, value, priority, instance)
        )

    async def _at(self, address: str, request: Callable[[str, int | None], Awaitable[T]]) -> T:
        if self.instances.get(address) is None and address not in self._nameless:
            await self._pin(address)
        instance, place = self.instances.get(address), self.moved.get(address, address)
        try:
            return await request(place, instance)
        except SilenceError as error:
            self._nameless.discard(address)
            if instance is None:
                raise
            failure = str(error)
            if isinstance(error, WrongDeviceError):
                failure = await self._stranger(place, instance)
        found = await self._search(address, instance, place)
        if len(found) > 1:
            failure += f"; {' and '.join(found)} each claim to be device {instance}"
        if len(found) != 1:
            raise SilenceError(failure)
        if self.moved.get(address, address) != found[0]:
            log.warning("device %d has moved from %s to %s", instance, place, found[0])
            self.moved[address] = found[0]
        return await request(found[0], instance)

    async def _pin(self, address: str) -> None:
        instance = await identify(self.client, address)
        if self.instances.get(address) is None:  # another zone may have been quicker
            self.instances[address] = instance
            if instance is None and address not in self._nameless:
                log.warning("%s does not give its device instance, so it is not checked", address)
                self._nameless.add(address)

    async def _stranger(self, place: str, instance: int) -> str:
        """Say who has the address. Two of our devices may have swapped theirs."""
        other = None
        with suppress(SilenceError):
            other = await identify(self.client, place)
        if other == instance:
            return f"{place} did not answer as device {instance}"
        if other is None:
            return f"{place} is not device {instance}"
        return (
            f"{place} is device {other}, not {instance}; correct the address or, if the device "
            f"has been replaced, set device = {other}"
        )

    async def _search(self, address: str, instance: int, failed_at: str) -> list[str]:
        """The other addresses at which this device answers."""
        client = self.client
        if [*self.instances.values()].count(instance) > 1:
            return []  # instances get duplicated, and then they tell nothing
        if client.routing.can_broadcast:
            client.routing.broadcast_sparingly(codec.who_is_request(instance))
            await asyncio.sleep(min(_LISTEN_S, self.network.timeout_s))
        home = [address] if address in self.moved else []
        claims = [*home, *(at for at, heard in client.announced.items() if heard == instance)]
        found = []
        for at in list(dict.fromkeys(claims))[:_MAX_CLAIMS]:
            # The device of a zone that has pinned none, as on another host, may be such a twin.
            if at != failed_at and self.instances.get(at, instance) is not None:
                try:
                    await client.read(at, [], instance)
                    found.append(at)
                except SilenceError:
                    client.announced.pop(at, None)
        return [address] if address in found else found


async def identify(client: Client, address: str) -> int | None:
    """The instance of the device at `address`, or None if it will not say."""
    match await client.read(address, [identity_of(MAX_INSTANCE)]):
        case [[str(name)]] if name.startswith("device,") and name != f"device,{MAX_INSTANCE}":
            client.announce(address, instance := int(name.removeprefix("device,")))
            return instance
    # Older devices do not know the instance that stands for any.
    client.announced.pop(address, None)
    heard = (await client.who_is([address])).get(address)
    with suppress(WrongDeviceError):
        await client.read(address, [], heard)
        return heard
    return None
