"""Run recipes as whole processes, and report their time, start-up, memory and result. Linux only.

    python benchmarks/jobs.py "shakespeare_fast seed=3" "multi30k data.language=de"

Each argument is a recipe, with any overrides after it. A run of two steps first fills the cache
of kernels and of the tokenised corpus; `--cold` starts each with an empty cache instead. The first report of
progress comes a little after the first step. "MB at most" is of the larger process: the run's or MLflow's.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import figure, machine, table

RECIPES = ["translation", "time_machine", "shakespeare_char", "shakespeare_fast", "mnist", "mnist_wide"]
SCORES = ("train_loss", "val_loss", "accuracy", "bleu", "chrf")


def peak_so_far(pid: int) -> int:
    """The most bytes that a process has held."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def measure(recipe: str, folder: Path, cold: bool) -> list[str]:
    """One row of the table. MLflow is on, as it is by default."""
    command = [sys.executable, str(Path(__file__).parents[1] / "run.py"), *f"experiment={recipe}".split()]
    run = Path(tempfile.mkdtemp(dir=folder), "run")
    environment = os.environ | ({"GLASSGRAD_CACHE": str(run.with_name("cache"))} if cold else {})
    if not cold:
        short = [
            "train.steps=2",
            "train.eval_batches=1",
            "tracking=none",
            f"run_dir={run.with_name('short')}",
        ]
        subprocess.run([*command, *short], check=True, capture_output=True)
    start, first_step, step_peak, log = time.perf_counter(), 0.0, 0, []
    with subprocess.Popen(
        [*command, f"run_dir={run}"],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        for line in process.stderr or ():
            log.append(line)
            if not first_step and re.match(r"step \d+  loss", line):
                first_step, step_peak = time.perf_counter() - start, peak_so_far(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit("".join(log[-20:]))
    result = json.loads((run / "result.json").read_bytes())
    figures = [seconds, first_step, result["step_ms"], step_peak / 1e6, usage.ru_maxrss * 1024 / 1e6]
    scores = ", ".join(f"{name} {result[name]:.4g}" for name in SCORES if name in result)
    return [recipe, *map(figure, figures), scores]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--keep", metavar="FOLDER", help="leave the runs in this folder")
    options = parser.parse_args()
    if data := os.environ.get("GLASSGRAD_DATA"):
        os.environ["GLASSGRAD_DATA"] = os.path.abspath(data)
    with tempfile.TemporaryDirectory() as folder:
        (home := Path(options.keep or folder).absolute()).mkdir(exist_ok=True)
        rows = [measure(recipe, home, options.cold) for recipe in options.recipes]
    head = ["recipe", "seconds", "to first report", "ms a step", "MB by then", "MB at most", "result"]
    print(f"{machine()}\n\n{table([head, *rows])}")


if __name__ == "__main__":
    main()
