"""The pictures that a run leaves."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from glassgrad.experiments.records import Row

NOT_CURVES = {"step", "time", "epoch", "train_loss", "val_loss"}
MOST_WATCHED_LABELS = 30
MISTAKE_ROWS, MISTAKE_COLUMNS = 3, 8


def loss_curves(metrics: Sequence[Row]) -> Figure:
    """Training and validation loss against the step."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for key, label, style in (("train_loss", "training", "-"), ("val_loss", "validation", "o-")):
        axes.plot(*_series(metrics, key), style, label=label, markersize=4)
    axes.set_ylabel("loss (nats)")
    _by_step(axes)
    axes.legend()
    return figure


def other_curves(metrics: Sequence[Row]) -> Figure | None:
    """The learning rate, the gradient's norm and the speed, side by side."""
    keys = dict.fromkeys(key for row in metrics for key in row if key not in NOT_CURVES and "/" not in key)
    if not keys:
        return None
    figure = Figure(figsize=(10, 2.6))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.18, wspace=0.3)
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False).flat, keys):
        axes.plot(*_series(metrics, key), marker="." if len(metrics) < 30 else "")
        axes.set(title=key)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        _by_step(axes)
    return figure


def watched_curves(metrics: Sequence[Row]) -> Figure | None:
    """The deviation of each watched value and gradient, on a scale that shows it vanish or explode."""
    paths = dict.fromkeys(key.partition("/")[0] for row in metrics for key in row if "/" in key)
    if not paths:
        return None
    legend_rows = math.ceil(len(paths) / 3) if len(paths) <= MOST_WATCHED_LABELS else 0
    figure = Figure(figsize=(10, 3.2 + 0.2 * legend_rows), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2), ("value", "gradient")):
        axes.set_prop_cycle(cycler(linestyle=["-", "--", ":"]) * rcParams["axes.prop_cycle"])
        drawn = {path: _series(metrics, f"{path}/{kind}/std") for path in paths}
        lines = [axes.plot(*points, marker="." if len(metrics) < 30 else "")[0] for points in drawn.values()]
        positive = [value for _, values in drawn.values() for value in values if value > 0]
        wide = positive and max(positive) > 10 * min(positive)
        axes.set(title=f"deviation of the {kind}", yscale="log" if wide else "linear")
        _by_step(axes)
    if legend_rows:
        figure.legend(lines, paths, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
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


def _series(metrics: Sequence[Row], key: str) -> tuple[list[int], list[float]]:
    """The steps that have a figure, and its values."""
    rows = [row for row in metrics if key in row]
    return [row["step"] for row in rows], [row[key] for row in rows]


def _by_step(axes: Axes) -> None:
    axes.set_xlabel("step")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)
