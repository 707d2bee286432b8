"""The training side of tracking: start the mirror, name the run folder, and say how the run ended."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import TracebackType

from glassgrad.experiments.console import log
from glassgrad.experiments.run_folder import Folder
from glassgrad.experiments.tracking import store

PATIENCE_SECONDS = 45  # for the mirror to catch up, once the run is over

_mirrored_elsewhere = ContextVar("mirrored_elsewhere", default=False)


@contextlib.contextmanager
def mirrored_elsewhere() -> Iterator[None]:
    """Inside `with`, a Tracker does nothing: a sweep has one mirror for all its trials."""
    token = _mirrored_elsewhere.set(True)
    try:
        yield
    finally:
        _mirrored_elsewhere.reset(token)


class Tracker:
    """Inside `with`, a low-priority child copies the followed run or sweep to MLflow.

    The child starts at once, so that it imports MLflow while this process reads the data. Training
    never waits for it, and nothing that it does can cost more than one warning.
    """

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled and not _mirrored_elsewhere.get()
        self.child: subprocess.Popen[str] | None = None
        self.folder: Folder | None = None

    def __enter__(self) -> "Tracker":
        if self.enabled:
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", "glassgrad.experiments.tracking.mirror"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # MLflow's messages can quote a URI with its password
                env=store.environment(),
                text=True,
                process_group=0,  # out of reach of Ctrl-C, so that it can record the interruption
            )
        return self

    def follow(self, folder: Folder | None) -> None:
        """Mirror this folder from now on. After None, there is nothing to wait for at the end."""
        self.folder = folder
        if folder and self.child and self.child.stdin:
            with contextlib.suppress(OSError):  # a child that died is reported at the end
                print(json.dumps(str(folder.path)), file=self.child.stdin, flush=True)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self.child:
            return
        status = "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        try:
            if self.folder and (problem := self._finish(self.child, status)):
                log.warning("MLflow's copy is incomplete (%s); %s has everything", problem, self.folder.name)
        finally:
            self.child.kill()
            self.child.wait()

    def _finish(self, child: subprocess.Popen[str], status: str) -> str | None:
        try:
            said, _ = child.communicate(status + "\n", timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            return f"it was not done after {PATIENCE_SECONDS} s"
        return (said.strip() or "its process failed") if child.returncode else None
