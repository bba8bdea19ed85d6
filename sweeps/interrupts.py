"""Stopping cleanly on SIGINT and SIGTERM."""

import signal
import threading
from typing import Any, Self


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Ray and Typer would each handle in their own way."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.exit_status = 128 + signal_number


class Interrupts:
    """Within this context, either signal raises `Interrupted` in the main thread."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                self._previous[number] = signal.getsignal(number)
        self.reclaim()
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def reclaim(self) -> None:
        """Take the signals back from a library that has installed handlers of its own."""
        for number in self._previous:
            signal.signal(number, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        self._received = number
        self.check()

    def check(self) -> None:
        """Raise again if a signal has come, in case a library swallowed the first exception."""
        if self._received:
            raise Interrupted(self._received)
