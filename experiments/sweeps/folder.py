"""The folder of a sweep: what was asked for, and a numbered run folder for each trial."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from glassgrad import UserError
from glassgrad.checkpoint import read_json
from glassgrad.experiments.records import Row, write_json
from glassgrad.experiments.run_folder import Folder, RunFolder

State = Literal["finished", "diverged", "failed", "unfinished"]


class Trial(RunFolder):
    """A run folder that also notes which trial it is, and why it failed if it did."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.note = self.path / "trial.json"

    def write_note(self, note: Row) -> None:
        """Save what `read_note` gives."""
        self.path.mkdir(exist_ok=True)
        write_json(self.note, note)

    def read_note(self) -> Row:
        """The trial's Hydra `overrides`, the `choices` among them that the sweeper made, the `name` and
        `tracking` of its config, when it `began`, the `launch` that last tried it, the steps that attempts
        still running or killed went on from (`unended_from`), and any `error`, with whether it `diverged`."""
        return read_json(self.note)

    def state(self) -> State:
        """How far the trial has come."""
        if self.result.exists():
            return "finished"
        note = self.read_note()
        return "diverged" if note.get("diverged") else "failed" if "error" in note else "unfinished"

    def label(self) -> str:
        """The sweeper's choices, for reading."""
        return " ".join(f"{key}={shortened(value)}" for key, value in self.read_note()["choices"].items())


class SweepFolder(Folder):
    """The files of one sweep."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.origin = self.path / "sweep.json"
        self.ranking = self.path / "ranking.csv"
        self.stop = self.path / ".stop"  # while it exists, trials on every machine save and stop

    def is_sweep(self) -> bool:
        """Whether a sweep has claimed this folder."""
        return self.origin.is_file()

    def check_free(self) -> None:
        """Refuse a folder that holds a sweep, or a run that a trial would take for its own."""
        super().check_free()
        if taken := next(self.path.glob("[0-9]*/run.json"), None):
            raise UserError(
                f"{self.name} already holds a run in {taken.parent.name}/: choose another run_dir"
            )

    def claim(self, arguments: Sequence[str]) -> None:
        """Record a new sweep here, with its arguments as Hydra takes them. The caller holds the lock."""
        self.check_free()
        self.write_origin(arguments=list(arguments))

    def trial(self, name: str) -> Trial:
        """The trial in the folder of this name."""
        return Trial(os.path.join(self.name, name))

    def trials(self) -> list[Trial]:
        """The trials that have begun, in order of number."""
        names = [note.parent.name for note in self.path.glob("[0-9]*/trial.json")]
        names.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
        return [self.trial(name) for name in names]

    def place(self, number: int, overrides: Sequence[str]) -> Trial:
        """The folder of this trial. A resumed search that takes another path must not reuse the old one."""
        for attempt in itertools.count(1):
            trial = self.trial(str(number) if attempt == 1 else f"{number}-{attempt}")
            if not trial.note.exists() or trial.read_note()["overrides"] == list(overrides):
                break
        return trial


def shortened(value: str) -> str:
    """A value for reading: the long fractions of a search get three digits."""
    return f"{float(value):.3g}" if re.fullmatch(r"-?\d+\.\d{9,}(e[-+]\d+)?", value) else value
