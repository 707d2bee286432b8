"""The job that a launcher calls for each trial, in the sweep's own process or in another."""

import math
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterator, Set
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from glassgrad import UserError
from glassgrad.experiments.console import show_messages
from glassgrad.experiments.launch import settings_of
from glassgrad.experiments.overrides import key_of
from glassgrad.experiments.runs import resume_run, start_run
from glassgrad.experiments.settings import Settings, checked
from glassgrad.experiments.sweeps.folder import SweepFolder, Trial
from glassgrad.experiments.sweeps.ranking import OBJECTIVE
from glassgrad.experiments.sweeps.stopping import in_worker, stopping_when
from glassgrad.experiments.tracking.tracker import mirrored_elsewhere


class Trials:
    """Runs any trial of one sweep. Launchers pickle it. The `fixed` keys are the same in every trial."""

    def __init__(self, sweep: SweepFolder, fixed: Set[str]) -> None:
        self.sweep, self.fixed = sweep, fixed
        self.launched_in, self.home = os.getcwd(), this_process()

    def run(self, config: DictConfig) -> float:
        """Do what is left of the trial that Hydra has composed, and give the figure to minimise.

        A failure gives infinity: an exception or a NaN would end a search, and this steers it away.
        """
        hydra = HydraConfig.get()
        with chdir(self.launched_in):
            trial = self.sweep.place(hydra.job.num, hydra.overrides.task)
            if self.sweep.stop.exists():
                if this_process() == self.home:
                    raise KeyboardInterrupt
                if "n_trials" in hydra.sweeper:  # or the search would go on launching trials
                    raise UserError("the sweep was stopped")
                return math.inf
            if not trial.note.exists() or trial.state() not in ("finished", "diverged"):
                self.attempt(trial, config, hydra)
            return trial.read_result()[OBJECTIVE] if trial.state() == "finished" else math.inf

    def attempt(self, trial: Trial, config: DictConfig, hydra: HydraConf) -> None:
        """Train, and note a failure instead of raising it."""
        overrides = list(hydra.overrides.task)
        chosen = OverridesParser.create().parse_overrides(
            [x for x in overrides if key_of(x) not in self.fixed]
        )
        note = {
            "overrides": overrides,
            "choices": {key_of(x.get_key_element()): x.get_value_element_as_str() for x in chosen},
            "name": str(config.name),
            "tracking": config.tracking,
            "began": trial.read_note()["began"] if trial.note.exists() else round(time.time(), 3),
        }
        trial.write_note(note)
        work, at_home = partial(train, trial, config, threads_for(hydra)), this_process() == self.home
        say(f"Trial {trial.path.name}: {trial.label()}")
        try:
            with logged(trial, messages_too=not at_home), mirrored_elsewhere():
                if at_home:
                    with stopping_when(self.sweep.stop.exists):
                        work()
                else:
                    in_worker(work, self.sweep.stop, submitit="submitit_folder" in hydra.launcher)
        except Exception as error:
            why = first_line(error)
            trial.write_note(note | {"error": why, "diverged": isinstance(error, FloatingPointError)})
            say(f"Trial {trial.path.name} {trial.state()}: {why}")
        if trial.state() == "finished":
            say(f"Trial {trial.path.name} finished: {OBJECTIVE} {trial.read_result()[OBJECTIVE]:.4f}")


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


def this_process() -> tuple[str, int]:
    """What tells a process from every other in a cluster."""
    return platform.node(), os.getpid()
