"""The contract between the training loop and a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from glassgrad import UserError
from glassgrad.experiments.batching import Examples
from glassgrad.experiments.console import log
from glassgrad.experiments.settings import BatchSettings, SampleSettings, ScoreSettings

Model = Any  # a gg.Model with `batch`, `loss` and its task's job


@dataclass(frozen=True)
class Splits:
    """A task's data, the digest of what was read, and what the user should know of it."""

    train: Examples
    validation: Examples
    test: Examples | None
    digest: str
    notes: Sequence[str]

    def __post_init__(self) -> None:
        if not len(self.validation.sizes):
            raise UserError("there is nothing to validate on: raise data.validation")


def log_notes(notes: Sequence[str]) -> None:
    """Tell the user what was assumed about the data, and what was left out."""
    for note in notes:
        log.info("Data: %s.", note)


class Task(ABC):
    """A kind of job: how its data is read, its model made, and its output scored and shown."""

    job: ClassVar[str]  # the model's method, and the command word, that does this job
    unit: ClassVar[str] = "tokens"  # what one target is

    @abstractmethod
    def __init__(self, data: dict[str, Any]) -> None:
        """Check the `data` keys, reading nothing yet."""

    @abstractmethod
    def start(self, model_class: type[Model], options: dict[str, Any]) -> tuple[Model, Splits]:
        """Read the data and make a model for it from the `model` keys."""

    @abstractmethod
    def splits(self, model: Model) -> Splits:
        """Read the data for a model that exists, with that model's own vocabulary."""

    @abstractmethod
    def read(self, model: Model) -> Examples:
        """Read the data as one split, to evaluate on."""

    @abstractmethod
    def score(
        self, model: Model, examples: Any, batching: BatchSettings, how: ScoreSettings
    ) -> dict[str, Any]:
        """The task's own figures, beyond the loss."""

    @abstractmethod
    def samples(self, model: Model, splits: Splits, how: SampleSettings) -> list[dict[str, str]]:
        """Some of the model's work: rows with an `input` and an `output`."""

    @abstractmethod
    def invitation(self, run: str, sample: dict[str, str]) -> str:
        """A command that does this job with the run's model."""

    def show(self, sample: dict[str, str]) -> str:
        """A sample as text."""
        return f"{sample['input']}  ->  {sample['output']}"

    def draw(self, model: Model, examples: Any, batching: BatchSettings, folder: Path) -> None:  # noqa: B027
        """Leave pictures of the model's work in `folder`, if the task has any."""
