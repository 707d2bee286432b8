"""A run from end to end: set it up or pick it up, train, and report."""

import contextlib
import inspect
import logging
import os
import statistics
import time
from dataclasses import asdict
from typing import Any

import glassgrad as gg
from glassgrad import UserError
from glassgrad.experiments.console import describe, log
from glassgrad.experiments.interrupts import Interrupted, stopping_at_once
from glassgrad.experiments.parallel import resume_command, together
from glassgrad.experiments.report import reporting
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.settings import Settings
from glassgrad.experiments.tasks import task_for
from glassgrad.experiments.tasks.base import Model, Splits, Task
from glassgrad.experiments.tracking.tracker import Tracker
from glassgrad.experiments.training import Training, best_on_disk
from glassgrad.plugins.backends.cpu.host import usable_cores
from glassgrad.plugins.ranks import world


@together()
def start_run(settings: Settings) -> dict[str, Any]:
    """Train a new model in a new run folder, and return what its result.json holds."""
    if world().rank:
        return assist(settings)
    with (
        RunFolder.new(settings.run_dir, settings.name) as folder,
        Tracker(settings.tracking == "mlflow") as tracker,
        backend_of(settings),
    ):
        task, model, splits = set_up(settings)
        training = Training(settings, task, model, splits, folder)
        with folder.locked():
            folder.claim(asdict(settings), splits.digest, world().size)
            tracker.follow(folder)
            with reporting(folder, training.plan):
                return complete(training)


@together()
def resume_run(folder: RunFolder, settings: Settings) -> dict[str, Any]:
    """Go on from the run's `last/`, or from the start if it never saved one."""
    if world().rank:
        return assist(settings)
    with folder.locked(), Tracker(settings.tracking == "mlflow") as tracker, backend_of(settings):
        if (ranks := folder.read_origin()["ranks"]) != world().size:  # the batches would be others
            raise UserError(f"the number of ranks of {folder.name} is {ranks}: {resume_command(folder)}")
        training = pick_up(folder, settings)
        step, minutes = training.history.step, training.history.seconds / 60
        if training.steps < step:
            raise UserError(f"{folder.name} is at step {step} already, so it cannot end at {training.steps}")
        if (
            folder.read_config()["train"]["minutes"] != settings.train.minutes
            and training.seconds < 60 * minutes
        ):
            raise UserError(
                f"{folder.name} has trained for {minutes:.3g} minutes already: give a larger total"
            )
        log.info("Resuming at step %d.", step)
        folder.write_config(asdict(settings))
        if not (training.finished() and folder.result.exists()):
            folder.rewind(step or -1)  # from the start, even step 0 is recorded again
        tracker.follow(folder)
        with reporting(folder, training.plan):
            return complete(training)


def assist(settings: Settings) -> dict[str, Any]:
    """Be a rank other than 0: wait until that has checked everything and claimed a folder, then help."""
    log.setLevel(logging.ERROR)
    folder = RunFolder(world().broadcast())
    with backend_of(settings):
        pick_up(folder, settings).run()
    return {}


def pick_up(folder: RunFolder, settings: Settings) -> Training:
    """The training that a folder holds."""
    saved = folder.is_saved()
    task, model, splits = set_up_again(
        folder, settings, gg.load(folder.last, mapped=False) if saved else None
    )
    training = Training(settings, task, model, splits, folder)
    if saved:
        training.restore(gg.checkpoint.read_state(folder.last))
    return training


def backend_of(settings: Settings) -> contextlib.AbstractContextManager[gg.Backend]:
    """Use the backend that the `backend` keys describe."""
    options = dict(settings.backend)
    name = options.pop("name")
    if unknown := options.keys() - inspect.signature(gg.registry.backends[name]).parameters.keys():
        raise UserError(f"there is no key 'backend.{unknown.pop()}' for the backend {name}")
    if name == "cpu" and not options.get("threads") and (sharing := world().on_same_cores) > 1:
        options["threads"] = max(usable_cores() // sharing, 1)
    return gg.use_backend(name, **options)


def set_up(settings: Settings, model: Model | None = None) -> tuple[Task, Model, Splits]:
    """Read the data, for `model` or for a new one."""
    options = dict(settings.model)
    model_class = gg.registry.models[options.pop("name")]
    model_class.require_name()
    task = task_for(model_class)(settings.data)
    gg.manual_seed(settings.seed)
    model, splits = task.start(model_class, options) if model is None else (model, task.splits(model))
    for note in splits.notes:
        log.info("Data: %s.", note)
    return task, model, splits


def set_up_again(folder: RunFolder, settings: Settings, model: Model | None) -> tuple[Task, Model, Splits]:
    """Read the data that a run had, from wherever we are now, and refuse it if it has changed."""
    origin = folder.read_origin()
    with contextlib.chdir(origin["launched_in"] if os.path.isdir(origin["launched_in"]) else "."):
        task, model, splits = set_up(settings, model)
    if splits.digest != origin["data_digest"]:
        raise UserError(f"the data has changed since {folder.name} began: restore it, or start a new run")
    return task, model, splits


def complete(training: Training) -> dict[str, Any]:
    """Train to the end, and then `conclude`."""
    settings, task, splits, folder = training.settings, training.task, training.splits, training.folder
    parameters = list(training.model.parameters())
    log.info(
        "Training %s parameters of %s on %s %s, %s steps an epoch, in %s",
        f"{sum(p.numel() for p in parameters if p.requires_grad):,}",
        settings.model["name"],
        f"{splits.train.sizes.sum():,}",
        task.unit,
        f"{training.batches.steps_per_epoch:,}",
        folder.name,
    )
    world().broadcast(folder.path)
    training.run()
    try:
        with stopping_at_once():
            return conclude(training)
    except Interrupted:
        log.info("Training is over, and saved. To finish scoring: %s", resume_command(folder))
        raise


def conclude(training: Training) -> dict[str, Any]:
    """Score `best/`, write result.json, and show what the model can do."""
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

    commands = [task.invitation(folder.name, samples[0]), folder.command("evaluate")]
    commands += ["glassgrad ui"] * (settings.tracking == "mlflow")
    print("", *map(task.show, samples), "", *describe(result), sep="\n")
    print("", f"Report: {os.path.join(folder.name, folder.report.name)}", "", "Try next:", sep="\n")
    print(*(f"  {command}" for command in commands), sep="\n", flush=True)
    return result
