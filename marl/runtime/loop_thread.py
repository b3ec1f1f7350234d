"""An event loop on a thread of its own, so that an engine's caller may be in a loop itself."""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class LoopThread:
    """Runs an engine's coroutines. `release` lets go of the plant, and is awaited once."""

    def __init__(self, stop: Callable[[], None], release: Callable[[], Coroutine[Any, Any, None]]):
        self._stop, self._release = stop, release
        self._loop = asyncio.SelectorEventLoop()  # Windows' default loop has no add_reader
        self._thread = threading.Thread(target=self._loop.run_forever, name="actors", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C calls `stop`, and is raised once `work` has ended. A failure closes at once."""
        try:
            return self._finish(work)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        if self._loop.is_closed():
            return
        atexit.unregister(self.close)
        try:
            self._finish(self._release())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        # The task inherits this state. A run that diverges is told so once, by its caller.
        with np.errstate(all="ignore"):
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except KeyboardInterrupt:
            self._stop()
            future.result()
            raise
