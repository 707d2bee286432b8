"""Classification: pictures of digits, scored by accuracy."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np

from glassgrad import UserError
from glassgrad.experiments.batching import Batch, Examples, in_order
from glassgrad.experiments.data import Digits, DigitSettings, load_digits, read_digits
from glassgrad.experiments.settings import BatchSettings, SampleSettings, ScoreSettings, checked
from glassgrad.experiments.tasks.base import Model, Splits, Task

SAMPLES = 4


class DigitExamples(Examples):
    """The pictures of one split."""

    def __init__(self, model: Model, digits: Digits) -> None:
        if (label := digits.labels.max(initial=0)) >= model.config.classes:
            raise UserError(f"the data has the label {label}, but model.classes is {model.config.classes}")
        self.model, self.images, self.labels = model, digits.images, digits.labels
        self.sizes = np.broadcast_to(1, len(digits))

    def batch(self, indices: np.ndarray, shift: int = 0) -> Batch:
        """The chosen pictures and their labels."""
        return self.model.batch(self.images.take(indices, axis=0), self.labels.take(indices))


class Classification(Task):
    """Digits in IDX files."""

    job = "classify"
    unit = "images"

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = checked(DigitSettings, data, "data")

    def start(self, model_class: type[Model], options: dict[str, Any]) -> tuple[Model, Splits]:
        """Make a new model; nothing in it depends on the data."""
        model = model_class(checked(model_class.Config, options, "model"))
        return model, self.splits(model)

    def splits(self, model: Model) -> Splits:
        """Read the pictures."""
        digits = load_digits(self.data)
        train, validation = DigitExamples(model, digits.train), DigitExamples(model, digits.validation)
        test = DigitExamples(model, digits.test) if digits.test else None
        return Splits(train, validation, test, digits.digest, digits.notes)

    def read(self, model: Model) -> Examples:
        """A file of images, or a folder's test split."""
        assert self.data.path
        return DigitExamples(model, read_digits(self.data.path))

    def _predict(self, model: Model, examples: DigitExamples, batching: BatchSettings) -> np.ndarray:
        return model.probabilities(examples.images[: sum(map(len, in_order(examples.sizes, batching)))])

    def score(
        self, model: Model, examples: DigitExamples, batching: BatchSettings, how: ScoreSettings
    ) -> dict[str, Any]:
        """The share of pictures read correctly."""
        guesses = self._predict(model, examples, batching).argmax(1)
        return {"accuracy": float(np.mean(guesses == examples.labels[: len(guesses)]))}

    def samples(self, model: Model, splits: Splits, how: SampleSettings) -> list[dict[str, str]]:
        """What the model makes of the first validation pictures."""
        assert isinstance(splits.validation, DigitExamples)
        probabilities = model.probabilities(splits.validation.images[:SAMPLES])
        return [
            {"input": f"a picture of {label}", "output": f"{row.argmax()} ({row.max():.1%})"}
            for label, row in zip(splits.validation.labels, probabilities)
        ]

    def draw(self, model: Model, examples: DigitExamples, batching: BatchSettings, folder: Path) -> None:
        """The confusion matrix and the worst mistakes."""
        from glassgrad.experiments import pictures

        probabilities = self._predict(model, examples, batching)
        labels = examples.labels[: len(probabilities)]
        pictures.confusion_matrix(labels, probabilities).savefig(folder / "confusion.png")
        pictures.worst_mistakes(examples.images, labels, probabilities).savefig(folder / "mistakes.png")

    def invitation(self, run: str, sample: dict[str, str]) -> str:
        """Read a picture."""
        return f"glassgrad classify {shlex.quote(run)} YOUR_PICTURE.png"
