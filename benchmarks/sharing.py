"""Time the ways to share a machine: MPI ranks, runs side by side, and a sweep. Linux only.

    python benchmarks/sharing.py

Needs the `mpi` extra, and at least two cores.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import figure, machine, table

PROGRAMS = Path(sys.executable).parent
MPIEXEC = f"{PROGRAMS / 'mpiexec'} -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -n 2".split()
RECIPE = "experiment=shakespeare_char train.steps=300 train.eval_every=0 train.eval_batches=1 tracking=none"
SWEEP = "-m experiment=mnist optim.lr=1e-3,2e-3,3e-3,5e-3 seed=0,1,2"


def step_ms(folder: str, keys: str = "", copies: int = 1, launcher: list[str] | None = None) -> float:
    """The mean time of a step, with all that the loop does, in the slowest of some runs at once."""
    runs = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(copies)]
    command = [*(launcher or []), str(PROGRAMS / "glassgrad"), *f"{RECIPE} {keys}".split()]
    quiet = subprocess.DEVNULL
    jobs = [subprocess.Popen([*command, f"run_dir={run}"], stdout=quiet, stderr=quiet) for run in runs]
    if any([job.wait() for job in jobs]):  # noqa: C419  (wait for all)
        raise SystemExit(f"this failed: {' '.join(command)}")
    journals = [
        [json.loads(row) for row in (run / "metrics.jsonl").read_bytes().splitlines()] for run in runs
    ]
    ends = [(rows[2], rows[-2]) for rows in journals]  # after the warm-up, and before the validation
    return max(1e3 * (last["time"] - first["time"]) / (last["step"] - first["step"]) for first, last in ends)


def main() -> None:
    """Print the table."""
    with tempfile.TemporaryDirectory() as folder:
        one, alone = step_ms(folder, "backend.threads=1"), step_ms(folder)
        ranks, shared = step_ms(folder, "backend.threads=1", launcher=MPIEXEC), step_ms(folder, copies=2)
        start = time.perf_counter()
        subprocess.run([PROGRAMS / "glassgrad", *SWEEP.split()], cwd=folder, check=True, capture_output=True)
        sweep = time.perf_counter() - start
    rows = [
        ["`shakespeare_char`", "ms a step", "tokens a second, against one thread"],
        ["one thread", figure(one), "1x"],
        ["all cores", figure(alone), f"{one / alone:.2f}x"],
        ["two ranks of one thread", figure(ranks), f"{2 * one / ranks:.2f}x"],
        ["two runs, each on all cores", figure(shared), f"{2 * one / shared:.2f}x"],
    ]
    print(machine(), table(rows), f"`glassgrad {SWEEP}` takes {figure(sweep)} s.", sep="\n\n")


if __name__ == "__main__":
    main()
