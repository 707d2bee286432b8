"""Ctrl-C and SIGTERM as a request to stop, which training answers between steps."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(SystemExit):
    """The run stopped on a signal, and is saved. The exit status is the shell's usual one."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = number


@contextmanager
def stopping_at_once() -> Iterator[None]:
    """For work that has nothing to save: a signal raises `Interrupted`."""

    def stop(number: int, _: FrameType | None) -> None:
        raise Interrupted(number)

    with _handled_by(stop):
        yield


@contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()  # no other thread gets signals
    usual = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield
    finally:
        for number, before in usual.items():
            signal.signal(number, before)


class StopRequest:
    """Inside `with`, a signal only sets `signal`. Ctrl-C a second time stops at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._asked_at = 0.0
        self._handling = _handled_by(self._note)

    def __enter__(self) -> "StopRequest":
        self._handling.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._handling.__exit__(None, None, None)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._asked_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > 1:
            raise KeyboardInterrupt  # sooner than that, it is a wrapper such as `timeout` passing one on
