"""The run folder: the one record of a run."""

import itertools
import os
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from glassgrad import UserError, checkpoint
from glassgrad.checkpoint import read_json
from glassgrad.experiments.provenance import provenance
from glassgrad.experiments.records import Journal, Row, replace_text, write_json
from glassgrad.experiments.settings import Settings, checked

RUNS = Path("runs")


class Folder:
    """What the folder of a run and that of a sweep have in common."""

    origin: Path  # the file whose presence says that the folder is taken

    def __init__(self, path: str | Path) -> None:
        self.name = str(path)  # as the user gave it, for messages
        self.path = Path(path).expanduser().absolute()

    @classmethod
    @contextmanager
    def new(cls, given: str | None, name: str) -> Iterator[Self]:
        """The folder `given` if it is free, or else one under runs/. One made in vain is removed again."""
        folder = cls(given) if given else cls.fresh(name)
        folder.check_free()
        existed = folder.path.exists()
        try:
            yield folder
        finally:
            with suppress(OSError):  # only what is empty goes
                if not given:
                    os.removedirs(folder.name)
                elif not existed:
                    folder.path.rmdir()

    @classmethod
    def fresh(cls, name: str) -> Self:
        """A new folder under runs/. Making it is the test, so two runs cannot get the same one."""
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir(parents=True)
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

    def write_origin(self, **facts: Any) -> None:
        """Take the folder, noting an `id`, when the work `began` and the folder that it was `launched_in`."""
        own = {"id": uuid.uuid4().hex, "began": round(time.time(), 3), "launched_in": os.getcwd()}
        write_json(self.origin, own | facts)

    def read_origin(self) -> Row:
        """What `write_origin` noted."""
        return read_json(self.origin)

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

    def claim(self, config: dict[str, Any], data_digest: str, ranks: int) -> None:
        """Record a new run here. The caller holds the lock."""
        self.check_free()
        self.write_config(config)
        self.write_origin(data_digest=data_digest, ranks=ranks, provenance=provenance())

    def write_config(self, config: dict[str, Any]) -> None:
        """Save the config as plain YAML, in which text is only text."""
        replace_text(self.config, yaml.safe_dump(config, allow_unicode=True, sort_keys=False))

    def read_config(self) -> dict[str, Any]:
        """The config that the run was given, checked in case it has been edited."""
        if not self.is_run():
            raise UserError(f"{self.name} is not a run folder: it has no {self.origin.name}")
        try:
            config = yaml.safe_load(self.config.read_bytes())
            checked(Settings, config if isinstance(config, dict) else {})
        except yaml.YAMLError:
            raise UserError(f"{self.config} is not valid YAML") from None
        except UserError as error:
            raise UserError(f"{self.config}: {error}") from None
        return config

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
        return read_json(self.result)
