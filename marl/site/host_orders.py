"""The orders that a host has heard, kept so that no restart can undo a pause.

Each order is a file in `orders/`, named by its serial. A file that cannot be read counts as a pause
with that serial. An empty file therefore holds a pause, and a full disk still has room for one.
"""

import asyncio
import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from marl.files import write_atomic
from marl.runtime.wire import Rejected
from marl.site.orders import MAX_SERIAL, Order, OrderBook, SignedOrder

_RETRY_S = 1.0
_CHECKSUM_BYTES = 32


class HostOrders:
    """Orders act as soon as they are heard, and count as confirmed only once they are stored."""

    def __init__(self, root: Path) -> None:
        self.book = OrderBook()
        self.asking = False  # the neighbours, for orders that were given while this host was down
        self.on_news: list[Callable[[], None]] = []
        self.error: str | None = None  # why orders cannot be stored just now
        self._folder = root / "orders"
        self._spare = self._folder / "spare"  # is renamed where not even an empty file can be made
        self._stored: set[SignedOrder] = set()
        self._on_disk: set[Path] = set()  # or about to be
        self._guessed: set[SignedOrder] = set()  # the pauses that stand in for damaged files
        self._direct: set[int] = set()  # serials that came from the operator to this process
        self._blind = False  # the folder was not writable at the start, and has not been since
        self._due = asyncio.Event()

    def load(self) -> None:
        self._on_disk = set(self._files())
        for path in self._on_disk:
            signed = _read(path)
            if signed is None:
                signed = SignedOrder.unsigned(Order(action="pause", serial=int(path.stem)))
                self._guessed.add(signed)
            self._stored.add(signed)
        self.book.add(self._stored)
        try:
            self._make_spare()
        except OSError as error:
            self._blind, self.error = True, self._cause(error)
            self._due.set()

    def take(self, orders: Iterable[SignedOrder], *, direct: bool = False) -> None:
        """Follow orders that are known to be the operator's."""
        orders = list(orders)
        if direct:
            self._direct.update(signed.order.serial for signed in orders)
        news = self.book.add(orders)
        for signed in news:
            self._on_disk.add(self._path(signed))
            if signed.order.action == "pause":
                self._leave_mark(self._path(signed))
        if news:
            self._due.set()
            for tell in self.on_news:
                tell()

    def latest(self, topic: str, zone: str) -> Order | None:
        signed = self.book.latest(topic, zone)
        return signed.order if signed else None

    def stored(self, topic: str, zone: str) -> Order | None:
        """The latest order, if it is on disk."""
        signed = self.book.latest(topic, zone)
        is_stored = signed in self._stored and signed not in self._guessed
        return signed.order if signed and is_stored else None

    def may_have_missed(self, zone: str) -> bool:
        """Whether a pause of this zone may have been given, or heard, without leaving a trace."""
        order = self.latest("mode", zone)
        return (self.asking or self._blind) and not (order and order.serial in self._direct)

    def is_guessing(self, zone: str) -> bool:
        """Whether the zone is paused only because a file is damaged."""
        return self.book.latest("mode", zone) in self._guessed

    def trouble(self, zone: str) -> list[str]:
        guess = f"an order in {self._folder} is damaged, and may be a pause; see `marl resume`"
        return [guess] * self.is_guessing(zone) + ([self.error] if self.error else [])

    async def keep(self) -> None:
        """Store each order as it comes, and go on trying, until cancelled."""
        while True:
            await self._due.wait()
            self._due.clear()
            standing = list(self.book.standing.values())
            retired = self._on_disk - set(map(self._path, standing))
            try:
                await asyncio.to_thread(self._write, standing, set(self._stored), retired)
            except OSError as error:
                self.error = self._cause(error)
                await asyncio.sleep(_RETRY_S)
                self._due.set()
            else:
                self._stored, self._blind, self.error = set(standing), False, None
                self._on_disk -= retired

    def _write(
        self, standing: list[SignedOrder], stored: set[SignedOrder], retired: set[Path]
    ) -> None:
        """Retired orders go last, so that a crash leaves too many and never too few."""
        self._make_spare()
        for signed in standing:
            if signed not in stored:
                write_atomic(self._path(signed), hashlib.sha256(signed.data).digest() + signed.data)
        for path in retired:
            path.unlink(missing_ok=True)

    def _leave_mark(self, path: Path) -> None:
        try:
            path.touch()
        except OSError:
            with suppress(OSError):
                if not path.exists():
                    self._spare.rename(path)

    def _make_spare(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._spare.touch()

    def _files(self) -> list[Path]:
        named = (path for path in self._folder.glob("*.order") if path.stem.isdecimal())
        return [path for path in named if int(path.stem) <= MAX_SERIAL]

    def _path(self, signed: SignedOrder) -> Path:
        return self._folder / f"{signed.order.serial}.order"

    def _cause(self, error: OSError) -> str:
        return f"{self._folder}: orders cannot be stored: {error.strerror}"


def _read(path: Path) -> SignedOrder | None:
    with suppress(OSError, Rejected):
        content = path.read_bytes()
        checksum, data = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(data).digest() == checksum:
            return SignedOrder.parse(data)
    return None
