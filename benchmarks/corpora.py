"""Time the reading of large corpora, as the first step of a run, and measure its memory. Linux only.

    python benchmarks/corpora.py

The corpora are Tiny Shakespeare's words in random order. The largest takes 2 GB of temporary disk.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import figure, machine, table

from glassgrad.experiments.data.public import fetch

LINES_AT_ONCE = 10_000
CASES = {  # lines, words in each, and the keys to read them with
    "100 MB of text": (200_000, 91, "model=lm data.tokenizer.kind=subwords"),
    "1 GB of text": (2_000_000, 91, "model=lm data.tokenizer.kind=subwords"),
    "200,000 pairs": (200_000, 16, "model=transformer"),
    "2 million pairs": (2_000_000, 16, "model=transformer"),
}


def write(path: Path, lines: int, length: int) -> None:
    """Each line has a tab in its middle, so it can be read as a pair too."""
    words = np.array(fetch("tinyshakespeare", "input.txt").read_text("utf-8").split(), object)
    random = np.random.default_rng(0)
    with path.open("w", encoding="utf-8") as file:
        for _ in range(lines // LINES_AT_ONCE):
            for row in random.choice(words, (LINES_AT_ONCE, length)).tolist():
                print(" ".join(row[: length // 2]), " ".join(row[length // 2 :]), sep="\t", file=file)


def run(keys: str, folder: str) -> list[str]:
    """The seconds and the peak megabytes of a run of one step."""
    command = [
        sys.executable,
        str(Path(__file__).parents[1] / "run.py"),
        *keys.split(),
        "data.path=corpus.txt",
    ]
    command += ["train.steps=1", "train.eval_batches=1", "tracking=none"]
    start, environment = time.perf_counter(), os.environ | {"GLASSGRAD_CACHE": folder}
    job = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"{keys} failed")
    return [figure(time.perf_counter() - start), figure(usage.ru_maxrss * 1024 / 1e6)]


def main() -> None:
    """Print the table."""
    rows = [["corpus", "seconds the first time", "MB", "seconds after", "MB"]]
    with tempfile.TemporaryDirectory() as folder:
        for name, (lines, length, keys) in CASES.items():
            write(Path(folder, "corpus.txt"), LINES_AT_ONCE, length)
            run(keys, folder)  # compiles the kernels
            write(Path(folder, "corpus.txt"), lines, length)
            rows.append([name, *run(keys, folder), *run(keys, folder)])
    print(machine(), table(rows), sep="\n\n")


if __name__ == "__main__":
    main()
