"""Ways to run the command: in this process, which is quick, or in a new one."""

import io
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from glassgrad.experiments.cli import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The one line of a refusal."""
        assert self.status == 1 and "Traceback" not in self.err, self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.err.rstrip().endswith(line)
        return line


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    if data := os.environ.get("GLASSGRAD_DATA"):
        monkeypatch.setenv("GLASSGRAD_DATA", os.path.abspath(data))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def glassgrad(capsys, monkeypatch):
    def run(*arguments, stdin=b"", check=True):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        finished = Finished(status, *capsys.readouterr())
        assert status == 0 or not check, finished.err
        return finished

    return run


@pytest.fixture
def spawn():
    children = []

    def start(*arguments, **environment):
        command = [sys.executable, "-c", "from glassgrad.experiments.cli import main; main()", *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        children.append(subprocess.Popen(command, encoding="utf-8", env=os.environ | environment, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def train(glassgrad):
    def run(*arguments, run_dir="run", **options):
        return glassgrad(*arguments, f"run_dir={run_dir}", "tracking=none", **options)

    return run


@pytest.fixture
def tiny_lm(tmp_path):
    """Arguments for a model with dropout, on a text of five steps an epoch."""
    text = " ".join(f"{number} times 3 is {number * 3}." for number in range(20))
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    sizes = ["model.blocks=1", "model.width=32", "model.heads=2", "model.context=16", "train.batch_size=4"]
    return ["model=lm", "data.path=text.txt", *sizes, "model.dropout=0.1", "sample.tokens=4"]


@pytest.fixture
def tiny_translator():
    sizes = ["model.encoder_blocks=1", "model.decoder_blocks=1", "model.width=32", "model.hidden=32"]
    return ["model=transformer", *sizes, "train.steps=3", "train.eval_batches=1", "train.eval_every=0"]
