"""A multi-layer perceptron that classifies pictures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError, nn
from glassgrad.nn import functional as F
from glassgrad.plugins.models.inference import infer
from glassgrad.plugins.models.options import (
    MOST_IDS,
    MOST_LAYERS,
    MOST_WIDTH,
    check_activation,
    check_share,
    check_size,
)
from glassgrad.plugins.models.packing import bucket, fill

PICTURES_AT_ONCE = 512


@dataclass(frozen=True, kw_only=True)
class MLPConfig:
    """The options of `MLP`. docs/models.md says what each means."""

    inputs: int = 784
    hidden: tuple[int, ...] = (30,)
    classes: int = 10
    activation: str = "relu"
    dropout: float = 0.0
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(np.atleast_1d(self.hidden).tolist()))  # JSON gives a list
        check_size(MOST_LAYERS, least=0, layers=len(self.hidden))
        for width in self.hidden:
            check_size(MOST_WIDTH, hidden=width)
        check_size(MOST_IDS, inputs=self.inputs, classes=self.classes)
        check_activation(self.activation)
        check_share(dropout=self.dropout, label_smoothing=self.label_smoothing)


class ImageBatch(NamedTuple):
    """Pictures with their labels."""

    pixels: np.ndarray  # [batch, inputs], from 0 to 1
    labels: np.ndarray
    weight: np.ndarray  # 0 for filler


class Prediction(NamedTuple):
    """The likeliest class."""

    label: int
    probability: float


class MLP(gg.Model):
    """Linear layers with an activation and dropout between them."""

    name = "mlp"
    Config = MLPConfig
    config: MLPConfig

    def __init__(self, config: MLPConfig) -> None:
        super().__init__(config)
        widths = [config.inputs, *config.hidden]
        self.layers = nn.ModuleList([nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)])
        self.dropout = nn.Dropout(config.dropout)
        self.head = nn.Linear(widths[-1], config.classes)
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.weight)

    def output_layers(self) -> dict[Any, np.ndarray | None]:
        """The head."""
        return {self.head: None}

    def forward(self, x: Tensor) -> Tensor:
        """Logits: [batch, inputs] -> [batch, classes]."""
        activation = getattr(gg.ops, self.config.activation)
        for layer in self.layers:
            x = self.dropout(activation(layer(x)))
        return self.head(x)

    def loss(self, batch: ImageBatch, reduction: str = "mean") -> Tensor:
        """Cross-entropy in nats, over the real pictures. Labels are smoothed only in training."""
        smoothing = self.config.label_smoothing if self.training else 0.0
        logits = self(batch.pixels)
        return F.cross_entropy(
            logits, batch.labels, mask=batch.weight, label_smoothing=smoothing, reduction=reduction
        )

    def batch(self, images: np.ndarray, labels: np.ndarray, rows: int | None = None) -> ImageBatch:
        """Images [N, ...] and their labels [N], padded to `rows`."""
        fields = (self._pixels(images), np.asarray(labels, np.int32), np.ones(len(images), np.float32))
        return ImageBatch(*(fields if rows is None else (fill(field, rows) for field in fields)))

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """Images [N, ...], as whole numbers to 255 or floats to 1 -> [N, classes]."""
        found = np.empty((len(images), self.config.classes), np.float32)
        for start in range(0, len(images), PICTURES_AT_ONCE):
            pixels = self._pixels(images[start : start + PICTURES_AT_ONCE])
            padded = fill(pixels, bucket(len(pixels), per_doubling=1))
            found[start : start + len(pixels)] = infer(MLP._softmax, self, padded).numpy()[: len(pixels)]
        return found

    def classify(self, pictures: str | PathLike[str] | np.ndarray | Iterable[Any]) -> Any:
        """The `Prediction` for a picture of a digit, or a list with one for each picture.

        Files, PIL images and single 2-d arrays may be of any size and colour. An array [N, ...] or
        [N, inputs] is taken to be laid out as the training images were.
        """
        from glassgrad.plugins.models.digit_picture import read_digit_picture

        if isinstance(pictures, np.ndarray):
            if pictures.ndim == 2 and pictures.shape[1] != self.config.inputs:
                return self.classify([pictures])[0]
            images = pictures
        elif isinstance(pictures, str) or not isinstance(pictures, Iterable):
            return self.classify([pictures])[0]
        else:
            images = np.array([read_digit_picture(picture) for picture in pictures])
        return [Prediction(int(row.argmax()), float(row.max())) for row in self.probabilities(images)]

    def _pixels(self, images: np.ndarray) -> np.ndarray:
        images = np.asarray(images)
        if math.prod(images.shape[1:]) != self.config.inputs:
            raise UserError(
                f"the model takes images of {self.config.inputs} values, not {list(images.shape[1:])}"
            )
        scale = 1 if images.dtype.kind == "f" else 1 / 255
        return np.multiply(images.reshape(len(images), -1), scale, dtype=np.float32)

    def _softmax(self, pixels: Tensor) -> Tensor:
        return self(pixels).softmax(-1)
