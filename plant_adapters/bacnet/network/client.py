"""Reading and writing properties, in whatever form of request a device will serve."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

from bacpypes3 import apdu

from plant_adapters.bacnet.names import SLOTS
from plant_adapters.bacnet.network import codec
from plant_adapters.bacnet.network.codec import Answer, Ref, Refusal
from plant_adapters.bacnet.network.frames import Station
from plant_adapters.bacnet.network.requests import Requests, SilenceError
from plant_adapters.bacnet.network.routing import NetworkAccess

T = TypeVar("T")

MAX_ARRAY = 100_000  # elements read one by one
_MAX_ANNOUNCED = 100_000  # addresses remembered from I-Am messages
_MAX_LATE_ROUNDS = 60
_REQUESTS_PER_DEVICE = 4  # at once; small controllers drop what they cannot queue
_FULL_BATCH = 24  # keeps a poll's answer within the 480 bytes of an MS/TP frame
# A smaller batch holds for this many reads, and for twice as many each time it is needed again.
_FIRST_TERM, _LONGEST_TERM = 8, 512
_ARRAYS = ("object-list", "priority-array")
_ABSENT = (Refusal("unknown-object"), Refusal("unknown-property"))
_SERVICE = apdu.ConfirmedServiceChoice


class WrongDeviceError(SilenceError):
    """Something answers at the address, and it is not the device that was meant."""


class _MalformedError(SilenceError):
    """The device is there, but its answer is cut short or is to another question."""


class _Device:
    """What has been seen of the device at one address."""

    def __init__(self, address: str) -> None:
        self.address, self.station = address, Station.of(address)
        self.turns = asyncio.Semaphore(_REQUESTS_PER_DEVICE)
        self.silence: SilenceError | None = None  # how its last turn ended
        self.batch = _FULL_BATCH  # properties in one request; 1 is without ReadPropertyMultiple
        self.served: deque[bytes] = deque(maxlen=256)  # requests known to be within its means
        self._term, self._reads_left = _FIRST_TERM, 0

    def shrink(self, batch: int) -> None:
        if self.batch == _FULL_BATCH:
            self._reads_left, self._term = self._term, min(2 * self._term, _LONGEST_TERM)
        self.batch = max(min(batch, self.batch), 1)

    def count_read(self) -> None:
        """Let a smaller batch expire: the cause may have been congestion, or old firmware."""
        if self._reads_left <= 0:
            self.batch = _FULL_BATCH
        self._reads_left -= 1
        if self._reads_left < -_LONGEST_TERM:
            self._term = _FIRST_TERM


class Client(AbstractAsyncContextManager["Client"]):
    """Make it inside a running loop. `ValueError` says that the address cannot be bound.

    Given an `instance`, a read or write raises `WrongDeviceError` unless that device answers.
    """

    def __init__(self, network: NetworkAccess) -> None:
        self.network = network
        self.announced: dict[str, int] = {}  # the instance last heard of at each address
        self._devices: dict[Station, _Device] = {}
        self._named: dict[str, _Device] = {}
        self._requests = Requests(network, self.announce)
        self.routing = self._requests.routing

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
        self.routing.close()

    async def read(
        self, address: str, refs: Sequence[Ref], instance: int | None = None
    ) -> list[Answer]:
        """One answer for each of `refs`, in as few requests as the device allows."""
        async with self._turn(address) as device:
            if len(refs) > 1:
                device.count_read()
            if instance is None:
                return await self._read(device, refs)
            identity, *answers = await self._read(device, [identity_of(instance), *refs])
            _check_identity(device, instance, identity)
            return answers

    async def write(
        self,
        address: str,
        ref: Ref,
        value: float | None,
        priority: int | None,
        instance: int | None = None,
    ) -> Refusal | None:
        """Write a value, or NULL for None. After `SilenceError`, it may have landed or not."""

        async def check() -> None:
            if instance is not None:
                _check_identity(device, instance, await self._get(device, identity_of(instance)))

        body = codec.write_request(ref, value, priority)
        async with self._turn(address) as device:
            return await self._ask(device, _SERVICE.writeProperty, body, lambda _: None, check)

    async def who_is(self, addresses: Sequence[str]) -> dict[str, int]:
        """The device instances heard, by address, on asking `addresses` or, with none, everyone."""
        tries, stations = self.network.retries + 1, {a: Station.of(a) for a in addresses}
        await asyncio.gather(*map(self.routing.reaches, {s.network for s in stations.values()}))
        for _ in range(tries):
            if not addresses:
                self.routing.broadcast(codec.who_is_request())
            for address, station in stations.items():
                if address not in self.announced:
                    self.routing.send(codec.who_is_request(), station)
            await asyncio.sleep(self.network.timeout_s / tries)
            if addresses and self.announced.keys() >= stations.keys():
                break
        heard = 0
        for _ in range(0 if addresses else _MAX_LATE_ROUNDS):  # a slow trunk is still answering
            if heard == (heard := len(self.announced)):
                break
            await asyncio.sleep(self.network.timeout_s / tries)
        if self.routing.bbmd and not (addresses or self.routing.bbmd.accepted):
            raise SilenceError(f"the BBMD at {self.network.bbmd} has not accepted our registration")
        return dict(self.announced)

    def announce(self, address: str, instance: int) -> None:
        if len(self.announced) < _MAX_ANNOUNCED or address in self.announced:
            self.announced[address] = instance

    @asynccontextmanager
    async def _turn(self, address: str) -> AsyncIterator[_Device]:
        """Those who queue for a device share in its silence, rather than each waiting it out."""
        if address not in self._named:
            new = _Device(address)
            self._named[address] = self._devices.setdefault(new.station, new)
        device = self._named[address]
        before = device.silence
        async with device.turns:
            if device.silence and device.silence is not before:
                raise SilenceError(str(device.silence))
            try:
                yield device
            except SilenceError as error:
                if type(error) is SilenceError:
                    device.silence = error.with_traceback(None)
                raise

    async def _read(self, device: _Device, refs: Sequence[Ref]) -> list[Answer]:
        answers: list[Answer] = []
        if device.silence and len(refs) > 1:
            await self._probe(device, refs[0], None)
        while batch := tuple(refs[len(answers) : len(answers) + device.batch]):
            if len(batch) == 1:
                answers.append(await self._read_one(device, batch[0]))
            else:
                answers += await self._read_together(device, batch)
        pairs = zip(refs, answers, strict=True)
        return [await self._whole(device, r, a) if _is_array(r) else a for r, a in pairs]

    async def _read_together(self, device: _Device, refs: tuple[Ref, ...]) -> list[Answer]:
        """The answers to one ReadPropertyMultiple, or none after making the batch smaller."""
        body, decode = codec.read_multiple_request(refs), partial(codec.read_multiple_answer, refs)
        ask = partial(self._ask, device, _SERVICE.readPropertyMultiple, body, decode)
        try:
            answers: list[Answer] | Refusal = await ask()
        except _MalformedError:
            answers = Refusal("malformed")
        except SilenceError:
            if body in device.served:
                device.served.remove(body)
                raise
            # Some devices ignore the service, or a request whose answer would be too long.
            await self._probe(device, refs[0], 1)
            try:
                answers = await ask(tries=1)
            except SilenceError:
                device.shrink(len(refs) // 4)  # in long strides, since each costs timeouts
                return []
        if isinstance(answers, Refusal):
            device.shrink(1 if answers.reason == "unrecognized-service" else len(refs) // 2)
            return []
        if body not in device.served:
            device.served.append(body)
        return answers

    async def _read_one(self, device: _Device, ref: Ref) -> Answer:
        try:
            return await self._get(device, ref)
        except SilenceError:
            if not _is_array(ref):
                raise
            await self._probe(device, ref, 1)
            return Refusal("too-long")

    async def _whole(self, device: _Device, ref: Ref, answer: Answer) -> Answer:
        """An array, read by index if the device has dropped, refused or cut it."""
        count = math.nan if isinstance(answer, Refusal) else len(answer)
        if answer in _ABSENT or (ref.property == "priority-array" and count == SLOTS):
            return answer
        match await self._get(device, ref._replace(element=0)):
            case [float(length)] if length != count and 0 <= length <= MAX_ARRAY:
                elements = [ref._replace(element=k + 1) for k in range(int(length))]
            case [float(length)] if length > MAX_ARRAY:
                return Refusal(f"more than {MAX_ARRAY:,} elements")
            case _:
                return answer
        values = []
        for element in await self._read(device, elements):
            if isinstance(element, Refusal):
                return element
            values += element
        return values

    async def _probe(self, device: _Device, ref: Ref, tries: int | None) -> None:
        """Raise `SilenceError` unless the device answers a short question."""
        with suppress(_MalformedError):
            await self._get(device, ref._replace(element=0) if _is_array(ref) else ref, tries)

    async def _get(self, device: _Device, ref: Ref, tries: int | None = None) -> Answer:
        body, decode = codec.read_request(ref), partial(codec.read_answer, ref)
        return await self._ask(device, _SERVICE.readProperty, body, decode, tries=tries)

    async def _ask(
        self,
        device: _Device,
        service: int,
        body: bytes,
        decode: Callable[[bytes], T],
        before_each: Callable[[], Awaitable[None]] | None = None,
        tries: int | None = None,
    ) -> T | Refusal:
        if device.silence and device.station.network:
            tries = 1  # each one holds up the trunk
        tries = tries or 1 + self.network.retries
        message = await self._requests.ask(device.station, service, body, tries, before_each)
        device.silence = None
        if isinstance(message, apdu.RejectPDU | apdu.AbortPDU):
            return Refusal(str(message.apduAbortRejectReason))
        if isinstance(message, apdu.ComplexAckPDU) and message.apduSeg:
            return Refusal("segmentation-not-supported")
        try:
            body = bytes(message.pduData)
            return codec.error_answer(body) if isinstance(message, apdu.ErrorPDU) else decode(body)
        except Exception as error:  # the decoders raise all kinds on a malformed answer
            raise _MalformedError(f"{device.address} gives malformed answers") from error


def identity_of(instance: int) -> Ref:
    """The property that only this device has. The highest instance stands for whoever is asked."""
    return Ref(f"device,{instance}", "object-identifier")


def _check_identity(device: _Device, instance: int, answer: Answer) -> None:
    if answer not in ([f"device,{instance}"], Refusal("unknown-property")):
        raise WrongDeviceError(f"{device.address} is not device {instance}")


def _is_array(ref: Ref) -> bool:
    return ref.element is None and ref.property in _ARRAYS
