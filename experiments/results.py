"""The end of a run: score its best model, and show what that can do."""

import os
import statistics
import time

import glassgrad as gg
from glassgrad.experiments.console import describe
from glassgrad.experiments.records import Row
from glassgrad.experiments.saving import best_on_disk
from glassgrad.experiments.training import Training


def score_and_show(training: Training) -> None:
    """Score `best/`, and write its pictures, its samples and result.json."""
    settings, task, splits, folder = training.settings, training.task, training.splits, training.folder
    history, began = training.history, time.monotonic()
    best, scored = training.model.eval(), splits.test or splits.validation
    best_step, best_loss = best_on_disk(folder)
    if (best_step, best_loss) != (history.step, history.val_loss):
        best.load_weights(gg.checkpoint.locate(folder.best))
    scores = task.score(best, scored, training.train, settings.score)
    task.draw(best, scored, training.train, folder.path)
    samples = task.samples(best, splits, settings.sample)
    folder.samples.rewind(history.step - 1)
    for sample in samples:
        folder.samples.append({"step": history.step, **sample})
    result = {
        "steps": history.step,
        "seconds": history.seconds + time.monotonic() - began,
        "step_ms": statistics.median(history.step_ms),
        "train_loss": history.mean_loss(training.batches.steps_per_epoch),
        "val_loss": history.val_loss,
        "best_step": best_step,
        "best_val_loss": best_loss,
        **scores,
        **({"scored_on": "test" if splits.test else "validation"} if scores else {}),
    }
    folder.write_result(result)
    show(training, samples, result)


def show(training: Training, samples: list[dict[str, str]], result: Row) -> None:
    """Print the samples, the figures, and commands to try next."""
    task, folder = training.task, training.folder
    commands = [task.invitation(folder.name, samples[0]), folder.command("evaluate")]
    if training.settings.tracking == "mlflow":
        commands.append("glassgrad ui")
    print("", *map(task.show, samples), "", *describe(result), sep="\n")
    print("", f"Report: {os.path.join(folder.name, folder.report.name)}", "", "Try next:", sep="\n")
    print(*(f"  {command}" for command in commands), sep="\n", flush=True)
