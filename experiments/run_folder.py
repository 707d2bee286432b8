"""The run folder: the one record of a run."""

import itertools
import json
import os
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from glassgrad import UserError, checkpoint
from glassgrad.experiments.provenance import provenance

RUNS = Path("runs")
Row = dict[str, Any]


class Journal:
    """A file of JSON rows in step order that only grows, until a resumed run rewinds it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: Row) -> None:
        """Add a row. It is in the file when this returns."""
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(row, ensure_ascii=False) + "\n")

    def read(self, offset: int = 0) -> tuple[list[Row], int]:
        """The whole rows from byte `offset` on, and the offset after them."""
        if not self.path.exists():
            return [], offset
        with self.path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.endswith(b"\n")]  # a crash can leave half a row
        return [json.loads(line) for line in lines], offset + sum(map(len, lines))

    def rows(self) -> list[Row]:
        """Every whole row."""
        return self.read()[0]

    def rewind(self, step: int) -> None:
        """Forget the rows after `step`, which the run is about to write again."""
        kept = [json.dumps(row, ensure_ascii=False) + "\n" for row in self.rows() if row["step"] <= step]
        replace_text(self.path, "".join(kept))


class Folder:
    """What the folder of a run and that of a sweep have in common."""

    def __init__(self, path: str | Path) -> None:
        self.name = str(path)  # as the user gave it, for messages
        self.path = Path(path).expanduser().absolute()

    @classmethod
    def fresh(cls, name: str) -> Self:
        """A new folder under runs/. Making it is the test, so two runs cannot get the same one."""
        RUNS.mkdir(exist_ok=True)
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
        return cls(path)

    def check_free(self) -> None:
        """Refuse a folder that holds a run or a sweep."""
        for kind in ("run", "sweep"):
            if (self.path / f"{kind}.json").is_file():
                raise UserError(
                    f"{self.name} already holds a {kind}: choose another run_dir, "
                    f"or continue it with `{self.command('resume')}`"
                )
        if self.path.is_file():
            raise UserError(f"run_dir {self.name} is a file, not a folder")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only process that writes here. The system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"another process is training in {self.name}") from None
        try:
            yield
        finally:
            lock.release()

    def command(self, word: str, *arguments: str) -> str:
        """A command on this folder, ready to paste."""
        return shlex.join(["glassgrad", word, self.name, *arguments])


class RunFolder(Folder):
    """The files of one run."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.config = self.path / "config.yaml"
        self.origin = self.path / "run.json"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"
        self.last = self.path / "last"
        self.best = self.path / "best"
        self.metrics = Journal(self.path / "metrics.jsonl")
        self.samples = Journal(self.path / "samples.jsonl")

    def is_run(self) -> bool:
        """Whether a run has claimed this folder."""
        return self.origin.is_file()

    def is_saved(self) -> bool:
        """Whether there is a `last/` to resume from."""
        return checkpoint.locate(self.last).exists()

    def check_free(self) -> None:
        """Refuse a folder that holds a run, or files that a run would overwrite."""
        super().check_free()
        journals = self.metrics.path, self.samples.path
        for path in (self.config, self.result, self.report, self.last, self.best, *journals):
            if path.exists():
                raise UserError(f"{self.name} already holds a {path.name}: choose another run_dir")

    def claim(self, config: dict[str, Any], data_digest: str, ranks: int = 1) -> None:
        """Record a new run here. The caller holds the lock."""
        self.check_free()
        self.write_config(config)
        facts = {"data_digest": data_digest, "ranks": ranks, "provenance": provenance()}
        write_json(self.origin, new_origin() | facts)

    def read_origin(self) -> Row:
        """What `new_origin` gave, with the run's `data_digest`, number of `ranks` and `provenance`."""
        return json.loads(self.origin.read_text("utf-8"))

    def write_config(self, config: dict[str, Any]) -> None:
        """Save the config as plain YAML, in which text is only text."""
        replace_text(self.config, yaml.safe_dump(config, allow_unicode=True, sort_keys=False))

    def read_config(self) -> dict[str, Any]:
        """The config that the run was given."""
        if not self.is_run():
            raise UserError(f"{self.name} is not a run folder: it has no {self.origin.name}")
        try:
            return yaml.safe_load(self.config.read_text("utf-8"))
        except yaml.YAMLError:
            raise UserError(f"{self.config} is not valid YAML") from None

    def rewind(self, step: int) -> None:
        """Forget what was recorded after `step`, and that the run had finished."""
        self.metrics.rewind(step)
        self.samples.rewind(step)
        self.result.unlink(missing_ok=True)

    def write_result(self, result: Row) -> None:
        """Save the figures of a finished run."""
        write_json(self.result, result)

    def read_result(self) -> Row:
        """The figures of a finished run."""
        return json.loads(self.result.read_text("utf-8"))


def new_origin() -> Row:
    """A new `id`, the time at which the work `began`, and the folder that it was `launched_in`."""
    return {"id": uuid.uuid4().hex, "began": round(time.time(), 3), "launched_in": os.getcwd()}


def flatten(config: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A nested config as dotted keys and their values."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def write_json(path: Path, content: Row) -> None:
    """Replace a JSON file."""
    replace_text(path, json.dumps(content, indent=2) + "\n")


def replace_text(path: Path, text: str) -> None:
    """Write a file so that a crash leaves the old text or the new, never a part."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8", newline="\n")
    draft.replace(path)
