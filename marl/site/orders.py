"""The operator's signed orders, and which of them stand. No I/O and no clock.

For each zone and topic, the order with the highest serial stands. So two hosts that have heard the
same orders agree, whatever the sequence and however often they heard each.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, Self

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from marl.runtime.wire import MAX_TICK, Rejected

MAX_ORDER_BYTES = 8 * 2**20  # room for the policies of thousands of zones
MAX_SERIAL = MAX_TICK // 4 - 1
_SIGNATURE_BYTES = 64
_NO_SIGNATURE = bytes(_SIGNATURE_BYTES)

# An order replaces earlier ones on its own topic only.
TOPICS = {"resume": "mode", "pause": "mode", "freeze": "mode", "revert": "policy"}
TOPICS |= {"start-trial": "trial", "stop-trial": "trial"}


class Mode(IntEnum):
    """Whether the agents learn, and who has the zones."""

    LEARNING = 0
    PAUSED = 1  # no learning, and the plant's own controls have the zones
    FROZEN = 2  # no learning, and the learned policies have the zones

    @classmethod
    def of(cls, number: int) -> "Mode":
        """A mode's number is a serial times four plus the mode, so the greater is the newer."""
        return cls(min(number % 4, cls.FROZEN))

    def number(self, serial: int) -> int:
        return 4 * serial + self


MODES = {"resume": Mode.LEARNING, "pause": Mode.PAUSED, "freeze": Mode.FROZEN}


class Order(BaseModel):
    """What the operator signs."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: Literal[1] = 1
    action: str
    zones: frozenset[str] = frozenset()  # none stands for the whole site
    serial: int = Field(default=0, ge=0, le=MAX_SERIAL)
    time_s: float = 0.0  # when it was given, on the operator's clock
    # A revert goes to these agents of a result.json, or else to the policies of this Unix time, or
    # else to the plant as found.
    policies: dict[str, dict[str, Any]] = {}
    policies_of_s: float | None = None

    @field_validator("action")
    @classmethod
    def _known(cls, action: str) -> str:
        if action not in TOPICS:
            raise ValueError("is unknown")
        return action

    @property
    def topic(self) -> str:
        return TOPICS[self.action]

    @property
    def number(self) -> int:
        """Of an order on the mode. See `Mode.of`."""
        return MODES[self.action].number(self.serial)


@dataclass(frozen=True)
class SignedOrder:
    """An order with its bytes: an Ed25519 signature, and then the JSON that was signed."""

    order: Order = field(compare=False)
    data: bytes

    @classmethod
    def sign(cls, order: Order, secret: str) -> Self:
        return cls(order, bytes(_signing_key(secret).sign(order.model_dump_json().encode())))

    @classmethod
    def unsigned(cls, order: Order) -> Self:
        """An order that only this host follows, and that retires no other."""
        return cls(order, _NO_SIGNATURE + order.model_dump_json().encode())

    @classmethod
    def parse(cls, data: object) -> Self:
        """Raises `Rejected`. The signature is not checked."""
        if not isinstance(data, bytes) or len(data) > MAX_ORDER_BYTES:
            raise Rejected("malformed")
        try:
            return cls(Order.model_validate_json(data[_SIGNATURE_BYTES:]), data)
        except ValidationError as error:
            raise Rejected("malformed") from error

    @cached_property
    def is_signed(self) -> bool:
        return not self.data.startswith(_NO_SIGNATURE)

    def is_signed_by(self, order_key: str) -> bool:
        try:
            VerifyKey(bytes.fromhex(order_key)).verify(self.data)
        except CryptoError:
            return False
        return True

    @property
    def rank(self) -> tuple[bool, bool, bytes]:
        """Decides between two orders with one serial, in the same way on every host."""
        return self.is_signed, self.order.action == "pause", self.data


def order_key_of(secret: str) -> str:
    """The public key that checks the orders of the holder of this secret."""
    return bytes(_signing_key(secret).verify_key).hex()


def _signing_key(secret: str) -> SigningKey:
    return SigningKey(hashlib.sha256(b"marl-lqr orders\n" + secret.encode()).digest())


class OrderBook:
    """The orders that still stand for some zone."""

    def __init__(self) -> None:
        self.standing: dict[int, SignedOrder] = {}  # by serial, the newest first
        self.digest = b""  # equal on hosts that have the same signed orders
        self._latest: dict[tuple[str, str | None], SignedOrder] = {}  # by topic and zone

    def latest(self, topic: str, zone: str) -> SignedOrder | None:
        found = filter(None, (self._latest.get((topic, scope)) for scope in (zone, None)))
        return max(found, key=lambda signed: signed.order.serial, default=None)

    def signed(self) -> list[bytes]:
        """What may be passed on."""
        return [signed.data for signed in self.standing.values() if signed.is_signed]

    def add(self, orders: Iterable[SignedOrder]) -> list[SignedOrder]:
        """Take in orders that are known to be the operator's, and return those that are news."""
        before, known = self.standing, dict(self.standing)
        for signed in orders:
            rival = known.get(signed.order.serial, signed)
            known[signed.order.serial] = max(rival, signed, key=lambda one: one.rank)
        self.standing, self._latest = {}, {}
        decided: set[tuple[str, str | None]] = set()
        for serial in sorted(known, reverse=True):
            signed = known[serial]
            topic = signed.order.topic
            scopes = {(topic, zone) for zone in signed.order.zones or [None]}
            if (topic, None) not in decided and not scopes <= decided:
                self.standing[serial] = signed
                for scope in scopes:
                    self._latest.setdefault(scope, signed)
                decided |= scopes if signed.is_signed else set()
        signatures = b"".join(data[:_SIGNATURE_BYTES] for data in self.signed())
        self.digest = signatures and hashlib.sha256(signatures).digest()
        return [signed for serial, signed in self.standing.items() if before.get(serial) != signed]
