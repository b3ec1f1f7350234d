"""A BACnet/IP client on bacpypes3's link and network layers, with a deadline on every request.

bacpypes3's transaction layer goes on resending a write after its caller has given up, and can so
undo a later release. Here a request is only ever sent by the coroutine that waits for its answer.
"""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeVar

from bacpypes3 import apdu, comm
from bacpypes3.ipv4.service import BIPForeign, BIPNormal
from bacpypes3.pdu import PDU, Address, GlobalBroadcast, IPv4Address

from plant_adapters.bacnet.names import Bind, network_of, parse_address
from plant_adapters.bacnet.network import codec
from plant_adapters.bacnet.network.codec import Answer, Ref, Refusal
from plant_adapters.bacnet.network.link import UdpLink

T = TypeVar("T")

MAX_ARRAY = 100_000  # elements read one by one
_REQUESTS_PER_DEVICE = 4  # at once; small controllers drop what they cannot queue
_REFS_PER_REQUEST = 24  # keeps a poll's answer within the 480 bytes of an MS/TP frame
_REGISTRATION_S = 120
_SERVICE = apdu.ConfirmedServiceChoice


class SilenceError(Exception):
    """A device gave no usable answer in time."""


@dataclass(frozen=True)
class NetworkAccess:
    """How to reach the devices."""

    bind: Bind
    timeout_s: float = 3.0  # for each try
    retries: int = 2
    bbmd: str | None = None  # register there as a foreign device
    routers: Mapping[int, str] = field(default_factory=dict)  # by the network behind each
    reread_s: float = math.inf  # repeat a read sooner than `timeout_s`, to keep a short step


@dataclass(frozen=True)
class _Rejection(Refusal):
    """A request that a device will not serve in this form, whatever it asks for."""


class _Station:
    def __init__(self, address: str) -> None:
        self.address, self.station, self.network = address, Address(address), network_of(address)
        self.turns = asyncio.Semaphore(_REQUESTS_PER_DEVICE)
        self.waiting: dict[int, asyncio.Future[apdu.APDU]] = {}
        self.invoke_id = 0
        self.reads_multiple: bool | None = None  # None until it has shown which


class Client(comm.Client, AbstractAsyncContextManager["Client"]):  # type: ignore[misc]
    """Make it inside a running loop. `ValueError` says that the address cannot be bound."""

    def __init__(self, network: NetworkAccess) -> None:
        super().__init__()
        self.network = network
        self._devices: dict[str, _Station] = {}
        self._by_station: dict[Address, _Station] = {}
        self._announced: dict[str, int] = {}
        self._layer = BIPForeign() if network.bbmd else BIPNormal()
        self._link = UdpLink(network.bind, self._layer, self)
        if network.bbmd:
            self._layer.register(IPv4Address(network.bbmd), _REGISTRATION_S)

    @classmethod
    def beside(cls, network: NetworkAccess) -> Self:
        """A client that takes any port if its own is taken, as by an agent that is running."""
        try:
            return cls(network)
        except ValueError:
            return cls(replace(network, bind=network.bind._replace(port=0)))

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self.network.bbmd:
            self._layer.unregister()
            await asyncio.sleep(0)  # lets the notice to the BBMD go out
        self._link.close()

    async def read(self, address: str, refs: Sequence[Ref]) -> list[Answer]:
        """One answer for each of `refs`, in as few requests as the device allows."""
        device, answers = self._device(address), []
        for start in range(0, len(refs), _REFS_PER_REQUEST):
            batch = tuple(refs[start : start + _REFS_PER_REQUEST])
            together = await self._read_together(device, batch) if len(batch) > 1 else None
            answers += together or [await self._read_one(device, ref) for ref in batch]
        return answers

    async def write(
        self, address: str, ref: Ref, value: float | None, priority: int | None
    ) -> Refusal | None:
        """Write a value, or NULL for None. After `SilenceError`, it may have landed or not."""
        body = codec.write_request(ref, value, priority)
        return await self._ask(self._device(address), _SERVICE.writeProperty, body, lambda _: None)

    async def who_is(self, addresses: Sequence[str]) -> dict[str, int]:
        """The device numbers heard, by address, on asking `addresses` or, with none, everyone."""
        tries = self.network.retries + 1
        for _ in range(tries):
            stations = [GlobalBroadcast()] if not addresses else []
            for device in map(self._device, addresses):
                if device.address not in self._announced and await self._has_route(device):
                    stations.append(device.station)
            for station in stations:
                await self.request(apdu.WhoIsRequest(destination=station).encode().encode())
            await asyncio.sleep(self.network.timeout_s / tries)
            if addresses and self._announced.keys() >= set(addresses):
                break
        if self.network.bbmd and not addresses and self._layer.bbmdRegistrationStatus:
            raise SilenceError(f"the BBMD at {self.network.bbmd} has not accepted our registration")
        return dict(self._announced)

    async def confirmation(self, pdu: PDU) -> None:
        """Take a message from the network layer."""
        message = apdu.APDU.decode(pdu)
        if isinstance(message, apdu.UnconfirmedRequestPDU):
            if message.apduService == apdu.UnconfirmedServiceChoice.iAm:
                number = apdu.APCISequence.decode(message).iAmDeviceIdentifier[1]
                self._announced[parse_address(str(pdu.pduSource))] = number
        elif not isinstance(message, apdu.ConfirmedRequestPDU):
            device = self._by_station.get(pdu.pduSource)
            waiter = device.waiting.get(message.apduInvokeID) if device else None
            if waiter and not waiter.done():
                waiter.set_result(message)

    def _device(self, address: str) -> _Station:
        if address not in self._devices:
            device = self._devices[address] = _Station(address)
            self._by_station[device.station] = device
        return self._devices[address]

    async def _read_together(self, device: _Station, refs: tuple[Ref, ...]) -> list[Answer] | None:
        """The answers to one ReadPropertyMultiple, or None to have them read one by one."""
        if device.reads_multiple is False:
            return None
        body, decode = codec.read_multiple_request(refs), partial(codec.read_multiple_answer, refs)
        try:
            answers = await self._ask(device, _SERVICE.readPropertyMultiple, body, decode)
        except SilenceError:
            if device.reads_multiple:
                raise
            # Some devices ignore the service instead of rejecting it.
            await self._ask(device, _SERVICE.readProperty, codec.read_request(refs[0]), len, 0)
            answers = _Rejection("no-response")
        if isinstance(answers, Refusal):
            if isinstance(answers, _Rejection):
                device.reads_multiple = False
            return None
        device.reads_multiple = True
        return answers

    async def _read_one(self, device: _Station, ref: Ref) -> Answer:
        body, decode = codec.read_request(ref), partial(codec.read_answer, ref)
        answer = await self._ask(device, _SERVICE.readProperty, body, decode)
        if isinstance(answer, _Rejection) and ref.element is None:
            return await self._read_elements(device, ref) or answer
        return answer

    async def _read_elements(self, device: _Station, ref: Ref) -> Answer | None:
        """An array too long for one frame, or None if it is no array."""
        match await self._read_one(device, ref._replace(element=0)):
            case [float(length)] if 0 <= length <= MAX_ARRAY:
                elements = [ref._replace(element=k + 1) for k in range(int(length))]
            case _:
                return None
        values = []
        for answer in await self.read(device.address, elements):
            if isinstance(answer, Refusal):
                return answer
            values += answer
        return values

    async def _ask(
        self,
        device: _Station,
        service: int,
        body: bytes,
        decode: Callable[[bytes], T],
        retries: int | None = None,
    ) -> T | Refusal:
        network = self.network
        # A write is not sent again early, since each one that arrives may wear the device.
        wait_s = network.timeout_s if service == _SERVICE.writeProperty else network.reread_s
        waits_s = [min(wait_s, network.timeout_s)] * (
            network.retries if retries is None else retries
        )
        async with device.turns:
            if not await self._has_route(device):
                raise SilenceError(
                    f"{device.address} is on network {device.network}, for which no router answers"
                )
            message = await self._exchange(device, service, body, [*waits_s, network.timeout_s])
        try:
            return _outcome(message, service, decode)
        except Exception as error:  # the decoders raise all kinds on a malformed answer
            raise SilenceError(f"{device.address} gives malformed answers") from error

    async def _exchange(
        self, device: _Station, service: int, body: bytes, waits_s: Sequence[float]
    ) -> apdu.APDU:
        """Send once before each wait. A late answer to any of the tries will do."""
        while (invoke_id := (device.invoke_id + 1) % 256) in device.waiting:
            device.invoke_id = invoke_id
        device.invoke_id = invoke_id
        request = apdu.ConfirmedRequestPDU(service, invoke_id, body, destination=device.station)
        request.apduSeg = request.apduMor = request.apduSA = request.apduMaxSegs = 0  # one frame
        request.apduMaxResp = apdu.encode_max_apdu_length_accepted(1476)
        waiter = device.waiting[invoke_id] = asyncio.get_running_loop().create_future()
        try:
            for wait_s in waits_s:
                await self.request(request.encode())
                await asyncio.wait([waiter], timeout=wait_s)
                if waiter.done():
                    return waiter.result()
        finally:
            del device.waiting[invoke_id]
        raise SilenceError(f"{device.address} does not answer")

    async def _has_route(self, device: _Station) -> bool:
        """Find the router first, or the network layer would hold a request and send it late."""
        known, network = self._link.routing.router_info_cache, device.network
        if network is None or await known.get_path_info(None, network):
            return True
        if router := self.network.routers.get(network):
            await self._link.routing.update_router_references(None, IPv4Address(router), [network])
            return True
        for _ in range(1 + self.network.retries):
            with suppress(TimeoutError):
                search = self._link.finder.who_is_router_to_network(network=network)
                await asyncio.wait_for(search, self.network.timeout_s)
            if await known.get_path_info(None, network):
                return True
        return False


def _outcome(message: apdu.APDU, service: int, decode: Callable[[bytes], T]) -> T | Refusal:
    if isinstance(message, apdu.RejectPDU | apdu.AbortPDU):
        return _Rejection(str(message.apduAbortRejectReason))
    if message.apduService != service:
        raise ValueError("an answer to another request")
    if isinstance(message, apdu.ComplexAckPDU) and message.apduSeg:
        return _Rejection("segmentation-not-supported")
    body = bytes(message.pduData)
    return codec.error_answer(body) if isinstance(message, apdu.ErrorPDU) else decode(body)
