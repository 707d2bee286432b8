"""The threads that replay plans. They are Python's own, and spend their time in `kernels.driver`."""

import atexit
import ctypes
import itertools
import os
import sys
import threading
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from glassgrad.plugins.backends.cpu import store
from glassgrad.plugins.backends.cpu.kernels.arguments import Control
from glassgrad.plugins.backends.cpu.launch import written_kernel
from glassgrad.plugins.backends.reference import aligned_empty
from glassgrad.plugins.ops.indexing import out_of_range

_HEADER = object.__basicsize__
_Native = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)  # releases the GIL


def _yield_core() -> Any:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value


class Team:
    """The calling thread and `threads - 1` workers. Callers take turns, under the backend's lock."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.control = aligned_empty((Control.claims + max(threads, 8) * Control.LINE,), np.int64)
        self.control[:] = 0
        self.control[[Control.threads, Control.yield_core]] = threads, _yield_core()
        self.address = self.control.ctypes.data
        self._bases = array("q")
        self._error = self.control[Control.error :][:3].data
        self._scratch = np.empty((threads, 0), np.uint8)
        self._lead = _Native(store.address_of(written_kernel("driver.lead")))
        self._jobs = itertools.count(1)
        self._forget_workers()
        atexit.register(self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._workers: list[threading.Thread] = []
        self._sleepers: list[threading.Lock] = []
        self.control[[Control.job, Control.helping]] = 0

    def reserve(self, scratch: int, bases: int) -> None:
        """Make room for a plan's scratch bytes in each thread, and for its base addresses."""
        if scratch > self._scratch.shape[1]:
            self._scratch = aligned_empty((self.threads, -(-scratch // 4096) * 4096), np.uint8)
            self.control[[Control.scratch, Control.scratch_size]] = (
                self._scratch.ctypes.data,
                self._scratch.shape[1],
            )
        if bases > len(self._bases):
            self._bases = array("q", [0] * bases)
            self.control[Control.bases] = self._bases.buffer_info()[0]

    def run(self, program: int, bases: Sequence[np.ndarray], parallel: bool) -> None:
        """Replay the program at an address."""
        # Asking NumPy for an address takes longer than a small op. In its C API, the address is the first
        # field after an array's object header, so the driver reads it from there.
        words = self._bases
        for number, base in enumerate(bases):
            words[number] = id(base) + _HEADER
        if parallel:
            if not self._workers:
                self._hire()
            while self._sleepers:
                self._sleepers.pop().release()
        self._lead(self.address, program, next(self._jobs) if parallel else 0)
        if self._error[0]:
            raise out_of_range(*self._error[1:])

    def _hire(self) -> None:
        follow = _Native(store.address_of(written_kernel("driver.follow")))

        def serve(thread: int) -> None:
            alarm = threading.Lock()
            alarm.acquire()
            while True:
                follow(self.address, thread, 0)
                self._sleepers.append(alarm)
                alarm.acquire()

        for thread in range(1, self.threads):
            self._workers.append(threading.Thread(target=serve, args=[thread], name="glassgrad", daemon=True))
            self._workers[-1].start()

    def _close(self) -> None:
        """Workers must be out of the machine code before the interpreter frees it."""
        self.control[Control.closing] = 1
        for _ in range(1000):
            if len(self._sleepers) >= len(self._workers):
                break
            threading.Event().wait(0.001)
