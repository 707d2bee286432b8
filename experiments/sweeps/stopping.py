"""Stopping a sweep, or a pre-empted trial, with every checkpoint saved.

A signal reaches one process, so the sweep's own passes it on as a file, which the trials watch.
"""

import _thread
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from glassgrad.experiments.console import log
from glassgrad.experiments.interrupts import Interrupted, StopRequest

SECONDS_BETWEEN_LOOKS = 0.2


class SweepStop(StopRequest):
    """In the sweep's own process: the first signal makes the file `flag`."""

    def __init__(self, flag: Path) -> None:
        super().__init__()
        self.flag = flag
        flag.unlink(missing_ok=True)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.flag.touch()
            log.info("Stopping when the trials have saved; Ctrl-C again stops at once.")
        super()._note(number, frame)


@contextmanager
def stopping_when(asked: Callable[[], bool]) -> Iterator[None]:
    """While `asked()`, keep giving this process the SIGTERM that training answers by saving."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(SECONDS_BETWEEN_LOOKS):
            if asked():
                _thread.interrupt_main(signal.SIGTERM)  # does nothing where the signal has no handler

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def in_worker(train: Callable[[], None], stopped: Callable[[], bool], submitit: bool) -> None:
    """Call `train`, which can resume, in a launcher's process, until it ends or the sweep has `stopped`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches local workers too, and would break them
    with suppress(Interrupted):  # the trial stays unfinished; an exit would end the other workers unsaved
        if submitit:
            in_submitit_job(train, stopped)
        else:
            with stopping_when(stopped):
                train()


def in_submitit_job(train: Callable[[], None], stopped: Callable[[], bool]) -> None:
    """Submitit would queue a pre-empted job again at once. Hold it back until `train` has saved."""
    from submitit import JobEnvironment

    warning, preempted = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"], threading.Event()
    requeue = signal.signal(warning, lambda *_: preempted.set())
    assert callable(requeue)
    while True:
        try:
            with stopping_when(lambda: preempted.is_set() or stopped()):
                return train()
        except Interrupted:
            if stopped():
                raise
            if preempted.is_set():
                requeue(warning, None)
            # Slurm's SIGTERM comes before both pre-emption and cancelling: go on until we know which.
