"""A run from end to end: set it up or pick it up, train, and report."""

import contextlib
import inspect
import logging
import os
from dataclasses import asdict

import glassgrad as gg
from glassgrad import UserError
from glassgrad.experiments.console import log
from glassgrad.experiments.interrupts import Interrupted, stopping_at_once
from glassgrad.experiments.parallel import resume_command, together
from glassgrad.experiments.report import reporting
from glassgrad.experiments.results import score_and_show
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.settings import Settings
from glassgrad.experiments.tasks import task_for
from glassgrad.experiments.tasks.base import Model, Splits, Task, log_notes
from glassgrad.experiments.tracking.tracker import Tracker
from glassgrad.experiments.training import Training
from glassgrad.plugins.backends.cpu.host import usable_cores
from glassgrad.plugins.ranks import world


@together()
def start_run(settings: Settings) -> None:
    """Train a new model in a new run folder."""
    if world().rank:
        return assist(settings)
    with (
        RunFolder.new(settings.run_dir, settings.name) as folder,
        Tracker(settings.tracking == "mlflow") as tracker,
        backend_of(settings),
    ):
        training = Training(settings, *set_up(settings), folder)
        with folder.locked():
            folder.claim(asdict(settings), training.splits.digest, world().size)
            tracker.follow(folder)
            return complete(training)


@together()
def resume_run(folder: RunFolder, settings: Settings) -> None:
    """Go on from the run's `last/`, or from the start if it never saved one."""
    if world().rank:
        return assist(settings)
    with folder.locked(), Tracker(settings.tracking == "mlflow") as tracker, backend_of(settings):
        if (ranks := folder.read_origin()["ranks"]) != world().size:  # the batches would be others
            raise UserError(f"the number of ranks of {folder.name} is {ranks}: {resume_command(folder)}")
        training = pick_up(folder, settings)
        check_length(training)
        step = training.history.step
        log.info("Resuming at step %d.", step)
        folder.write_config(asdict(settings))
        if not (training.finished() and folder.result.exists()):
            folder.rewind(step or -1)  # from the start, even step 0 is recorded again
        tracker.follow(folder)
        return complete(training)


def assist(settings: Settings) -> None:
    """Be a rank other than 0: wait until that has checked everything and claimed a folder, then help."""
    log.setLevel(logging.ERROR)
    folder = RunFolder(world().broadcast())
    with backend_of(settings):
        pick_up(folder, settings).run()


def pick_up(folder: RunFolder, settings: Settings) -> Training:
    """The training that a folder holds."""
    saved = gg.load(folder.last, mapped=False) if folder.is_saved() else None
    training = Training(settings, *set_up_again(folder, settings, saved), folder)
    if saved is not None:
        training.checkpoints.restore()
    return training


def check_length(training: Training) -> None:
    """Refuse a new length that the run is already past."""
    folder, step, seconds = training.folder, training.history.step, training.history.seconds
    if training.max_steps < step:
        raise UserError(f"{folder.name} is at step {step} already, so it cannot end at {training.max_steps}")
    # A finished run is always a little past its own minutes.
    if training.max_seconds < seconds and folder.read_config()["train"]["minutes"] != training.train.minutes:
        minutes = seconds / 60
        raise UserError(f"{folder.name} has trained for {minutes:.3g} minutes already: give a larger total")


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
    log_notes(splits.notes)
    return task, model, splits


def set_up_again(folder: RunFolder, settings: Settings, model: Model | None) -> tuple[Task, Model, Splits]:
    """Read the data that a run had, from wherever we are now, and refuse it if it has changed."""
    origin = folder.read_origin()
    with contextlib.chdir(origin["launched_in"] if os.path.isdir(origin["launched_in"]) else "."):
        task, model, splits = set_up(settings, model)
    if splits.digest != origin["data_digest"]:
        raise UserError(f"the data has changed since {folder.name} began: restore it, or start a new run")
    return task, model, splits


def complete(training: Training) -> None:
    """Train to the end, score, and leave a report."""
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
    with reporting(folder, training.plan):
        world().broadcast(folder.path)
        training.run()
        try:
            with stopping_at_once():
                score_and_show(training)
        except Interrupted:
            log.info("Training is over, and saved. To finish scoring: %s", resume_command(folder))
            raise
