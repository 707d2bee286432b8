"""The pictures that a run leaves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

MISTAKE_ROWS, MISTAKE_COLUMNS = 3, 8


def loss_curves(metrics: Sequence[dict[str, Any]]) -> Figure:
    """Training and validation loss against the step."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for key, label, style in (("train_loss", "training", "-"), ("val_loss", "validation", "o-")):
        rows = [row for row in metrics if key in row]
        axes.plot([row["step"] for row in rows], [row[key] for row in rows], style, label=label, markersize=4)
    axes.set(xlabel="step", ylabel="loss (nats)")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def confusion_matrix(labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    """How often each class was taken for each other. Only mistakes are shaded."""
    classes = probabilities.shape[1]
    counts = np.zeros((classes, classes), int)
    np.add.at(counts, (labels, probabilities.argmax(1)), 1)
    mistakes = counts * (1 - np.eye(classes))

    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.imshow(mistakes, cmap="Oranges", vmin=0, vmax=1.5 * max(mistakes.max(), 1))
    for label, guess in np.argwhere(counts):
        axes.text(guess, label, str(counts[label, guess]), ha="center", va="center", fontsize=9)
    axes.set(xticks=range(classes), yticks=range(classes), xlabel="predicted", ylabel="true")
    axes.set_title(f"{int(mistakes.sum()):,} mistakes in {len(labels):,}")
    return figure


def worst_mistakes(images: np.ndarray, labels: np.ndarray, probabilities: np.ndarray) -> Figure:
    """The misread pictures whose true class got the least probability."""
    guesses = probabilities.argmax(1)
    wrong = np.flatnonzero(guesses != labels)
    worst = wrong[np.argsort(probabilities[wrong, labels[wrong]])][: MISTAKE_ROWS * MISTAKE_COLUMNS]

    figure = Figure(figsize=(1.3 * MISTAKE_COLUMNS, 1.6 * MISTAKE_ROWS), layout="constrained")
    figure.suptitle("The worst mistakes" if len(worst) else "No mistakes")
    for place, i in enumerate(worst, 1):
        axes = figure.add_subplot(MISTAKE_ROWS, MISTAKE_COLUMNS, place)
        axes.imshow(images[i], cmap="gray_r")
        axes.set_title(f"{labels[i]} as {guesses[i]} ({probabilities[i].max():.0%})", fontsize=9)
        axes.set_axis_off()
    return figure
