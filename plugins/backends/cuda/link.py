"""The traffic between host and device, arranged so that the host seldom waits.

Uploads go through a ring of pinned buffers. What the device finds wrong (an index out of range, a
gradient that is not finite) it leaves in pinned memory, to be raised when the host next waits anyway.
"""

import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from glassgrad import UserError
from glassgrad.plugins.backends.cuda.arrays import DeviceArray
from glassgrad.plugins.backends.cuda.device import Device, Memory
from glassgrad.plugins.ops.indexing import out_of_range
from glassgrad.trace import Failure

SLOTS, SLOT_BYTES = 16, 1 << 20  # the host runs at most this many uploads ahead
MOST_CHECKS = 256  # that may be unread


class DeviceFull(UserError):
    """The GPU is out of memory."""


def out_of_memory(wanted: str) -> UserError:
    """The error that says what did not fit, and what to reduce."""
    return DeviceFull(
        f"the GPU has no room for {wanted}: reduce the batch (train.accumulate keeps its effect), "
        "the context or the model"
    )


class Link:
    """A device, with what all of its users share. They take turns, under `lock`."""

    def __init__(self, device: Device) -> None:
        self.device, self.lock = device, threading.RLock()
        self.error = device.pinned(3 * 8).view(np.int64)  # a flag, a bad index, and the size that it missed
        self.error[:] = 0
        self._slots: deque[tuple[np.ndarray, Callable[[], None]]]
        self._slots = deque(
            (slot, lambda: None) for slot in device.pinned(SLOTS * SLOT_BYTES).reshape(SLOTS, -1)
        )
        self._landing = device.pinned(SLOT_BYTES)
        self._verdicts = device.pinned(MOST_CHECKS)
        self._failures: list[Failure] = []
        self._arena: Memory | None = None
        self._arena_bytes = 0

    def allocate(self, size: int, planned: str = "") -> Memory:
        """Device memory, or an error that says what to reduce."""
        try:
            return self.device.allocate(max(size, 1))
        except MemoryError:
            raise out_of_memory(planned or f"{size / 1e6:,.1f} MB more") from None

    def arena(self, size: int, planned: str) -> int:
        """The address of the one allocation for transients, which all plans share. It moves if it grows."""
        if self._arena is None or size > self._arena_bytes:
            self._arena = None  # so that its room can go to the new one
            self.device.trim()
            self._arena, self._arena_bytes = self.allocate(size, planned), size
        return self._arena.ptr

    def send(self, address: int, values: np.ndarray) -> None:
        """Queue an upload. `values` may change as soon as this returns."""
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        with self.lock:
            for start in range(0, len(data), SLOT_BYTES):
                (slot, wait), piece = self._slots[0], data[start : start + SLOT_BYTES]
                wait()
                slot[: len(piece)] = piece
                self.device.copy(address + start, slot.ctypes.data, len(piece))
                self._slots[0] = slot, self.device.event()
                self._slots.rotate(-1)

    def fetch(self, array: DeviceArray) -> np.ndarray:
        """Wait for the values of a dense array."""
        values = np.empty(array.shape, array.dtype)
        data = values.reshape(-1).view(np.uint8)
        with self.lock:
            for start in range(0, len(data), SLOT_BYTES):
                piece = data[start : start + SLOT_BYTES]
                self.device.copy(self._landing.ctypes.data, array.address + start, len(piece))
                self.settle()
                piece[:] = self._landing[: len(piece)]
        return values

    def expect(self, condition: DeviceArray, failure: Failure) -> None:
        """Have a later `settle` raise `failure()`, unless a boolean is true."""
        with self.lock:
            self.device.copy(self._verdicts.ctypes.data + len(self._failures), condition.address, 1)
            self._failures.append(failure)
            if len(self._failures) == MOST_CHECKS:
                self.settle()

    def settle(self) -> None:
        """Wait for the device, and raise the first thing that has gone wrong since the last time."""
        with self.lock:
            self.device.event()()
            failures, self._failures = self._failures, []
            if self.error[0]:
                self.error[0] = 0
                raise out_of_range(*self.error[1:].tolist())
            for holds, failure in zip(self._verdicts, failures):
                if not holds:
                    raise failure()
