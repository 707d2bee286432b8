"""The job that a launcher calls for each trial, in the sweep's own process or in another."""

import math
import os
import platform
import sys
import time
import traceback
import uuid
from collections.abc import Iterator, Set
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from glassgrad import UserError
from glassgrad.experiments.console import show_messages
from glassgrad.experiments.launch import parsed, settings_of
from glassgrad.experiments.overrides import key_of
from glassgrad.experiments.records import Row
from glassgrad.experiments.runs import resume_run, start_run
from glassgrad.experiments.saving import last_on_disk
from glassgrad.experiments.settings import Settings, checked
from glassgrad.experiments.sweeps.folder import SweepFolder, Trial
from glassgrad.experiments.sweeps.ranking import OBJECTIVE
from glassgrad.experiments.sweeps.stopping import in_worker, stopping_when
from glassgrad.experiments.tracking.tracker import mirrored_elsewhere

MOST_KILLS = 2  # of a trial that has saved nothing in between


class Process(NamedTuple):
    """What tells a process from every other in a cluster."""

    host: str
    pid: int


class Trials:
    """Runs any trial of one sweep. Launchers pickle it. The `fixed` keys are the same in every trial."""

    def __init__(self, sweep: SweepFolder, fixed: Set[str]) -> None:
        self.sweep, self.fixed = sweep, fixed
        self.launched_in, self.home, self.launch = os.getcwd(), this_process(), uuid.uuid4().hex

    def run(self, config: DictConfig) -> float:
        """Do what is left of the trial that Hydra has composed, and give the figure to minimise.

        A failure gives infinity: an exception or a NaN would end a search, and this steers it away.
        """
        hydra = HydraConfig.get()
        with chdir(self.launched_in):
            trial = self.sweep.place(hydra.job.num, hydra.overrides.task)
            if self.sweep.stop.exists():
                if self.at_home():
                    raise KeyboardInterrupt
                if "n_trials" in hydra.sweeper:  # or the search would go on launching trials
                    raise UserError("the sweep was stopped")
                return math.inf
            if self.is_due(trial) and not self.is_orphan(hydra):
                self.attempt(trial, config, hydra)
            if self.is_orphan(hydra):
                os._exit(1)  # it has saved, and would otherwise wait minutes for more work
            return trial.read_result()[OBJECTIVE] if trial.state() == "finished" else math.inf

    def at_home(self) -> bool:
        """Whether this is the sweep's own process."""
        return this_process() == self.home

    def is_orphan(self, hydra: HydraConf) -> bool:
        """Whether this is a Joblib worker whose sweep was killed. It would keep `resume` out of its trial."""
        in_pool = "n_jobs" in hydra.launcher and not self.at_home()
        return in_pool and os.name == "posix" and os.getppid() != self.home.pid

    def is_due(self, trial: Trial) -> bool:
        """A trial that failed is tried again by a later command, but not by this one."""
        state = trial.state() if trial.note.exists() else "unfinished"
        return state == "unfinished" or (state == "failed" and trial.read_note().get("launch") != self.launch)

    def attempt(self, trial: Trial, config: DictConfig, hydra: HydraConf) -> None:
        """Train, and note a failure instead of raising it."""
        earlier = trial.read_note() if trial.note.exists() else {}
        note = self.note_for(config, hydra) | {"began": earlier.get("began", round(time.time(), 3))}
        try:
            # Only a kill leaves this list in the note.
            unended, step = earlier.get("unended_from", []), last_on_disk(trial)
            trial.write_note(note | {"unended_from": [*unended, step]})
            say(f"Trial {trial.path.name}: {trial.label()}")
            if unended.count(step) >= MOST_KILLS:  # or no later trial would ever get its turn
                raise UserError(f"killed {MOST_KILLS} times before it could save, perhaps for want of memory")
            self.train_until_stopped(trial, config, hydra)
        except Exception as error:
            note |= {"error": first_line(error), "diverged": isinstance(error, FloatingPointError)}
        finally:
            trial.write_note(note)
        if "error" in note:
            say(f"Trial {trial.path.name} {trial.state()}: {note['error']}")
        elif trial.state() == "finished":
            say(f"Trial {trial.path.name} finished: {OBJECTIVE} {trial.read_result()[OBJECTIVE]:.4f}")

    def note_for(self, config: DictConfig, hydra: HydraConf) -> Row:
        """What a trial's note says of its keys."""
        overrides = list(hydra.overrides.task)
        chosen = parsed([x for x in overrides if key_of(x) not in self.fixed])
        return {
            "overrides": overrides,
            "choices": {key_of(x.get_key_element()): x.get_value_element_as_str() for x in chosen},
            "name": str(config.name),
            "tracking": config.tracking,
            "launch": self.launch,
        }

    def train_until_stopped(self, trial: Trial, config: DictConfig, hydra: HydraConf) -> None:
        """Train in this process, whichever it is, and save and stop when the sweep does."""
        work = partial(train, trial, config, threads_for(hydra))

        def stopped() -> bool:
            return self.sweep.stop.exists() or self.is_orphan(hydra)

        with logged(trial, messages_too=not self.at_home()), mirrored_elsewhere():
            if self.at_home():
                with stopping_when(stopped):
                    work()
            else:
                in_worker(work, stopped, submitit="submitit_folder" in hydra.launcher)


def train(trial: Trial, config: DictConfig, threads: int | None) -> None:
    """Begin the trial's run, or go on with it."""
    if trial.is_run():
        resume_run(trial, checked(Settings, trial.read_config()))
        return
    settings = replace(settings_of(config), run_dir=trial.name)
    if threads and settings.backend["name"] == "cpu" and not settings.backend.get("threads"):
        settings = replace(settings, backend=settings.backend | {"threads": threads})
    start_run(settings)


def threads_for(hydra: HydraConf) -> int | None:
    """A trial's share of the cores, or None if it has them all."""
    launcher = hydra.launcher
    if "n_jobs" in launcher:
        from joblib import cpu_count, effective_n_jobs

        at_once = min(effective_n_jobs(launcher.n_jobs), hydra.sweeper.get("n_jobs", math.inf))
        return max(cpu_count() // at_once, 1)
    if "ray" in launcher:
        return max(int(OmegaConf.select(launcher, "ray.remote.num_cpus") or 1), 1)
    if "cpus_per_task" in launcher:
        return launcher.cpus_per_task or 1
    return None


@contextmanager
def logged(trial: Trial, messages_too: bool) -> Iterator[None]:
    """Send a trial's results to its log.txt, with the traceback of any error that was not foreseen."""
    with (trial.path / "log.txt").open("a", buffering=1, encoding="utf-8") as file, ExitStack() as stack:
        stack.enter_context(redirect_stdout(file))
        if messages_too:
            stack.enter_context(redirect_stderr(file))
            stack.enter_context(show_messages())
        try:
            yield
        except (UserError, FloatingPointError):
            raise
        except Exception:
            traceback.print_exc(file=file)
            raise


def say(message: str) -> None:
    """Tell the person at the terminal, also from a worker, where `log` goes to a file."""
    sys.stderr.write(message + "\n")  # in one piece, as other workers write here too
    sys.stderr.flush()


def first_line(error: Exception) -> str:
    """An error as one line."""
    line = str(error).strip().partition("\n")[0]
    return line if isinstance(error, UserError | FloatingPointError) else f"{type(error).__name__}: {line}"


def this_process() -> Process:
    """The process that calls this."""
    return Process(platform.node(), os.getpid())
