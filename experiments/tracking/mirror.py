"""The child process that copies a run or a sweep to MLflow.

It reads two lines from stdin: the folder, and later how the work ended. If it fails in the end, it
prints the kind of error (never the message, which may hold a password) and exits with status 1.
"""

import contextlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait

from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.sweeps.folder import SweepFolder

SECONDS_BETWEEN_COPIES = 5


def follow() -> None:
    """Copy the folder until its work ends. A store that fails is tried again each time, and at the end."""
    # Now, while the parent is still starting on one core.
    from glassgrad.experiments.tracking.copies import RunCopy, SweepCopy

    path = json.loads(sys.stdin.readline())
    sweep = SweepFolder(path)

    def connect() -> RunCopy | SweepCopy | None:
        if not sweep.is_sweep():
            return RunCopy.of(RunFolder(path))
        wanted = any(trial.read_note()["tracking"] == "mlflow" for trial in sweep.trials())
        return SweepCopy(sweep) if wanted else None

    ending = ThreadPoolExecutor(1).submit(sys.stdin.readline)
    mirror = None
    while not ending.done():
        with contextlib.suppress(Exception):
            if mirror := mirror or connect():
                mirror.copy()
        wait([ending], SECONDS_BETWEEN_COPIES)
    if mirror := mirror or connect():
        mirror.finish(ending.result().strip() or "KILLED")


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            follow()
    except Exception as error:
        print(type(error).__name__)
        sys.exit(1)
