"""The training loop, the same for every task."""

import contextlib
import math
import textwrap
import time

from glassgrad.experiments.batching import Batches, for_ranks
from glassgrad.experiments.console import log
from glassgrad.experiments.divergence import culprit
from glassgrad.experiments.evaluation import mean_loss
from glassgrad.experiments.history import History, Snapshots
from glassgrad.experiments.interrupts import Interrupted, StopRequest
from glassgrad.experiments.learner import Learner, Outcome, make_schedule
from glassgrad.experiments.memory import check_memory, describe_memory
from glassgrad.experiments.parallel import agreed, resume_command
from glassgrad.experiments.progress import Progress
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.saving import Checkpoints
from glassgrad.experiments.settings import Settings
from glassgrad.experiments.tasks.base import Model, Splits, Task
from glassgrad.plugins.ranks import world

SECONDS_BETWEEN_READS = 0.5


class Training:
    """One run's way from its first step, or from its `last/`, to its end.

    Every rank takes the same decisions, from the same figures. Rank 0 alone writes.
    """

    def __init__(
        self, settings: Settings, task: Task, model: Model, splits: Splits, folder: RunFolder
    ) -> None:
        self.settings, self.task, self.model, self.splits, self.folder = settings, task, model, splits, folder
        self.ranks = world()
        self.train = train = for_ranks(settings.train, self.ranks.size)
        self.writes = self.ranks.rank == 0
        self.batches = Batches(splits.train, train, settings.seed)
        self.learner = Learner(model.train(), settings.optim, train.clip, settings.watch)
        self.plan = self.learner.plan(self.batches[0][0])
        check_memory(self.plan)
        self.schedule = make_schedule(settings.optim)
        self.history, self.snapshots = History(), Snapshots(train.average)
        self.checkpoints = Checkpoints(folder, self.learner, self.history, self.snapshots)

        epoch = self.batches.steps_per_epoch
        by_epochs = math.ceil(train.epochs * epoch) if train.epochs else math.inf
        self.max_steps = min(train.steps or math.inf, by_epochs)
        self.max_seconds = 60 * (train.minutes or math.inf)
        self.eval_every = epoch if train.eval_every is None else train.eval_every
        self.unread: list[Outcome] = []
        self.begun = 0  # the latest step to begin, which is ahead of the history if it failed
        self.lr = self.grad_norm = self.speed = self.read_at = 0.0
        self.progress = Progress(task.unit, hidden=not self.writes)

    def run(self) -> None:
        """Train to the end. However that comes, short of a crash, `last/` holds the run."""
        history, train = self.history, self.train
        first, saved_at, signal = history.step + 1, history.seconds, None
        self.ranks.gather(None)  # every rank has read last/ before rank 0 may replace it
        log.info("Planned memory: %s.", describe_memory(self.plan))
        with StopRequest() as stop, contextlib.closing(self.progress):
            if not history.step and self.settings.model.get("pretrained"):
                self.measure_start()
            while not (self.finished() or signal):
                if history.seconds - saved_at > 60 * train.save_minutes:
                    self.save()
                    saved_at = history.seconds

                self.step()

                if history.step == first:
                    started = time.monotonic() - history.seconds  # compiling stays off the clock
                history.seconds, signal = agreed(time.monotonic() - started, stop.signal)
                if history.step % train.log_every == 0 or self.finished():
                    self.write_training_row()
                elif history.seconds - self.read_at > SECONDS_BETWEEN_READS:
                    self.read_losses()
                if self.eval_every and history.step % self.eval_every == 0 and not self.finished():
                    self.validate()
                    self.sample()
            if self.finished():
                self.conclude()
            self.save()
        if signal := agreed(0, stop.signal)[1]:
            log.info("Saved at step %d. To go on: %s", history.step, resume_command(self.folder))
            raise Interrupted(signal)

    def share_done(self, step: float) -> float:
        """The share of the run that is over at `step`, by whichever limit is nearest."""
        return min(1.0, max(step / self.max_steps, self.history.seconds / self.max_seconds))

    def finished(self) -> bool:
        """Whether the run has reached its length, or validation has stopped improving."""
        out_of_patience = self.history.stale >= (self.train.patience or math.inf)
        return self.share_done(self.history.step) == 1 or out_of_patience

    def step(self) -> None:
        """Learn from the next batch."""
        history = self.history
        parts = self.batches[history.step]
        self.lr = self.schedule(self.share_done(history.step + 0.5))
        self.begun, began = history.step + 1, time.perf_counter()
        try:
            self.unread.append(self.learner.step(parts, self.lr))
        except FloatingPointError:
            self.read_losses()
            raise self.failed(self.begun) from None
        history.step_ms.append(1000 * (time.perf_counter() - began))
        history.step += 1

    def read_losses(self) -> None:
        """Fetch the losses of the steps since the last call. Between calls a device need not wait for us."""
        history, outcomes, self.unread = self.history, self.unread, []
        if not outcomes:
            return
        began = time.perf_counter()
        for step, outcome in enumerate(outcomes, history.step - len(outcomes) + 1):
            loss, self.grad_norm = outcome.read()
            if not math.isfinite(loss + self.grad_norm):
                raise self.failed(step)
            history.losses.append(loss)
            history.targets.append(outcome.targets)
        waited = 1000 * (time.perf_counter() - began) / len(outcomes)  # a device's steps were only queued
        history.step_ms[-len(outcomes) :] = [ms + waited for ms in history.step_ms[-len(outcomes) :]]
        self.read_at = history.seconds
        self.speed = 1000 * sum(history.targets[-len(outcomes) :]) / sum(history.step_ms[-len(outcomes) :])
        history.trim(max(self.batches.steps_per_epoch, self.train.log_every))
        loss = history.mean_loss(self.train.log_every)
        self.progress.show(history.step, self.share_done(history.step), history.seconds, loss, self.speed)

    def write_training_row(self) -> None:
        """Write a row of training metrics."""
        self.read_losses()
        self.write(
            epoch=self.history.step / self.batches.steps_per_epoch,
            train_loss=self.history.mean_loss(self.train.log_every),
            lr=self.lr,
            grad_norm=self.grad_norm,
            **{f"{self.task.unit}_per_second": round(self.speed)},
            **self.learner.watch.read(),
        )

    def write(self, **figures: float) -> None:
        """Add figures of this step to metrics.jsonl."""
        if self.writes:
            self.folder.metrics.append({"step": self.history.step, "time": round(time.time(), 3), **figures})

    def validation_loss(self) -> float:
        """The loss on the validation split. The ranks share the work."""
        return mean_loss(self.model, self.splits.validation, self.train, self.ranks)

    def measure_start(self) -> None:
        """Record the validation loss that fine-tuning starts from."""
        loss = self.validation_loss()
        self.write(val_loss=loss)
        log.info("step 0  validation loss %.4f", loss)

    def validate(self) -> None:
        """Measure the validation loss, and save `best/` if it is the lowest yet."""
        history = self.history
        self.read_losses()
        loss = self.validation_loss()
        if not math.isfinite(loss):
            raise self.diverged("the validation loss", history.step)
        history.validated_at, history.val_loss = history.step, loss
        self.write(val_loss=loss)
        history.stale = 0 if self.checkpoints.save_if_best(loss) else history.stale + 1
        log.info("step %d  validation loss %.4f%s", history.step, loss, "" if history.stale else "  (best)")
        self.snapshots.take(self.model)

    def sample(self) -> None:
        """Record some of the model's work, and show the first of it."""
        if not self.writes:
            return
        samples = self.task.samples(self.model, self.splits, self.settings.sample)
        for sample in samples:
            self.folder.samples.append({"step": self.history.step, **sample})
        log.info("%s", textwrap.indent(self.task.show(samples[0]), "  | "))

    def conclude(self) -> None:
        """Validate the final weights, and try their average with earlier ones."""
        history = self.history
        if history.validated_at != history.step:
            self.validate()
        if self.share_done(history.step) < 1:
            log.info("Stopped early: no gain in %d validations.", history.stale)
        if (count := len(self.snapshots.kept)) > 1:
            with self.snapshots.averaged(self.model):
                loss = self.validation_loss()
                verdict = "  (best)" if self.checkpoints.save_if_best(loss) else ""
            log.info("mean of the last %d  validation loss %.4f%s", count, loss, verdict)

    def save(self) -> None:
        """Replace `last/`."""
        self.read_losses()
        if not self.checkpoints.save_last():
            raise self.diverged("a weight", self.history.step)

    def save_unless_saved(self) -> None:
        """Keep the weights if they are finite. An earlier `last/` stays: it is further from the trouble."""
        if not self.folder.is_saved():
            self.checkpoints.save_last()

    def failed(self, step: int) -> FloatingPointError:
        """The error for a step whose loss or gradient was not finite."""
        if watched := self.learner.watch.read():
            self.write(step=self.begun, **watched)
        self.learner.watch.close()
        self.save_unless_saved()  # before the search, which moves the random numbers
        op = culprit(self.model, self.batches[step - 1], steps_ago=self.begun - step + 1)
        return self.diverged(op or "the loss or its gradient", step)

    def diverged(self, what: str, step: int) -> FloatingPointError:
        """Make sure that finite weights are on disk if there are any, and give the error to raise."""
        self.save_unless_saved()
        kept = f"; {self.folder.name} keeps finite weights in last/" if self.folder.is_saved() else ""
        return FloatingPointError(f"{what} is not finite at step {step}: try a lower optim.lr{kept}")
