"""Signals as a request to stop, so that a run can keep what it learned and release its plant."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

_SIGNALS = [getattr(signal, s) for s in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, s)]
# Launchers pass on a Ctrl-C that the terminal has delivered already, and that is no second one.
_ECHO_S = 2.0


class Interrupts:
    """Within this context, Ctrl-C, SIGTERM and SIGHUP are noted and call `on_signal`.

    A later Ctrl-C raises `KeyboardInterrupt`, unless `patient`. Off the main thread, where Python
    delivers no signals, this does nothing.
    """

    def __init__(self, *, patient: bool) -> None:
        self.received: int | None = None
        self.on_signal: Callable[[], None] = lambda: None
        self._patient = patient
        self._first_s = 0.0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                handler = signal.getsignal(number)
                # nohup asks for SIGHUP to be ignored.
                if handler is not None and (handler != signal.SIG_IGN or number == signal.SIGINT):
                    self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.received is None:
            self._first_s = time.monotonic()
        impatient = not self._patient and time.monotonic() > self._first_s + _ECHO_S
        if number == signal.SIGINT and impatient:
            raise KeyboardInterrupt
        self.received = number
        self.on_signal()
