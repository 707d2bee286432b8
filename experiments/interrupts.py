"""Ctrl-C and SIGTERM as a request to stop, which training answers between steps."""

import signal
import threading
import time
from types import FrameType
from typing import Any


class Interrupted(SystemExit):
    """The run stopped on a signal, and is saved. The exit status is the shell's usual one."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


class StopRequest:
    """Inside `with`, a signal only sets `signal`. Ctrl-C a second time stops at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._asked_at = 0.0
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            for number in (signal.SIGINT, signal.SIGTERM):
                self._usual[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._asked_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > 1:
            raise KeyboardInterrupt  # sooner than that, it is a wrapper such as `timeout` passing one on
