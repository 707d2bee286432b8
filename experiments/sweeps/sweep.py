"""A sweep from end to end. Resuming is the same sweep again, in which finished trials only report."""

import os
import shlex
import signal
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import chdir
from importlib.resources import files
from itertools import islice
from typing import cast

from hydra.core.override_parser.types import ChoiceSweep, RangeSweep

from glassgrad import UserError
from glassgrad.experiments.console import log, refusing_once
from glassgrad.experiments.interrupts import Interrupted
from glassgrad.experiments.launch import parsed, run_hydra
from glassgrad.experiments.overrides import (
    ONLY_SHOWING,
    as_typed,
    for_hydra,
    is_override,
    is_sweep,
    key_of,
    names_in,
    quote,
)
from glassgrad.experiments.records import replace_text
from glassgrad.experiments.sweeps import ranking
from glassgrad.experiments.sweeps.folder import SweepFolder, Trial
from glassgrad.experiments.sweeps.stopping import SweepStop
from glassgrad.experiments.sweeps.trials import Trials, first_line
from glassgrad.experiments.tracking.tracker import Tracker
from glassgrad.plugins.ranks import world

FOLDER_KEYS = ("run_dir", "hydra.sweep.dir")


def start_sweep(typed: Sequence[str]) -> None:
    """Run the sweep that a command line asks for, in a new folder."""
    refuse_ranks()
    given = [x for x in typed if is_override(x) and key_of(x) in FOLDER_KEYS]
    arguments = for_hydra([x for x in typed if x not in given])
    if names_in(arguments) & ONLY_SHOWING:
        show_one_trial(arguments)
        return
    parsed(arguments)  # what cannot be read is refused before there is a folder
    run_dir = given[-1].partition("=")[2] if given else None
    if run_dir == "":
        raise UserError("run_dir needs a value")
    with SweepFolder.new(run_dir, "sweep") as sweep, sweep.locked():
        sweep.claim(arguments)
        try:
            run_sweep(sweep)
        except Interrupted:
            raise
        except (UserError, SystemExit):  # Hydra exits on a flag that it does not know
            if not sweep.trials():  # a mistyped command must not take the folder
                for name in (sweep.origin.name, "multirun.yaml", ".lock"):
                    (sweep.path / name).unlink(missing_ok=True)
            raise


def resume_sweep(sweep: SweepFolder) -> None:
    """Run what is unfinished, from the folder that the sweep was launched in."""
    refuse_ranks()
    launched_in = sweep.read_origin()["launched_in"]
    if os.path.isdir(launched_in) and not os.path.samefile(launched_in, "."):
        log.info("Going on in %s, where the sweep was launched.", launched_in)
        with chdir(launched_in):
            return resume_sweep(SweepFolder(sweep.path))
    with sweep.locked():
        return run_sweep(sweep)


def refuse_ranks() -> None:
    """Each rank would launch every trial."""
    with refusing_once():
        if world().size > 1:
            raise UserError("a sweep cannot run on several ranks: leave out mpiexec, and choose a launcher")


def fixed_keys(arguments: Sequence[str]) -> set[str]:
    """The keys to which the command line gives just one value."""
    last = {key_of(override.get_key_element()): override for override in parsed(arguments)}
    return {key for key, override in last.items() if not override.is_sweep_override()}


def show_one_trial(arguments: Sequence[str]) -> None:
    """Answer `--cfg` or `--info`, which Hydra does only for one run: each swept key takes its first value."""
    single = []
    for override in parsed(arguments):
        key = override.get_key_element()
        if not override.is_sweep_override():
            single.append(cast(str, override.input_line))
        elif isinstance(override.value(), ChoiceSweep | RangeSweep):
            single += [f"{key}={value}" for value in islice(override.sweep_string_iterator(), 1)]
            log.info("%s is swept; this shows its first value.", key_of(key))
        else:
            log.info("%s is swept; this shows its default.", key_of(key))
    run_hydra(lambda _: None, [*single, *(word for word in arguments if not is_override(word))])


def run_sweep(sweep: SweepFolder) -> None:
    """Hand the trials to Hydra, and rank them however that ends. The caller holds the lock."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    arguments = sweep.read_origin()["arguments"]
    go_on = f"To go on: {sweep.command('resume')}"
    with Tracker("tracking=none" not in arguments) as tracker:
        tracker.follow(sweep)
        stop, problem = SweepStop(sweep.stop), None
        try:
            with stop:
                launch_trials(sweep, arguments)
        except Interrupted as interruption:  # a trial in this process took the signal
            stop.signal = stop.signal or interruption.signal
        except KeyboardInterrupt:
            stop.signal = stop.signal or signal.SIGINT
        except Exception as error:
            problem = first_line(error)

        if begun := sweep.trials():
            conclude(sweep, begun)
        else:
            tracker.follow(None)
        if stop.signal:
            log.info("The sweep has stopped. %s", go_on)
            raise Interrupted(stop.signal)
        if problem:
            raise UserError(f"the sweep ended early ({problem}). {go_on}" if begun else problem)
        if failed := [trial.path.name for trial in begun if trial.state() != "finished"]:
            raise UserError(f"these trials failed: {', '.join(failed)}")


def launch_trials(sweep: SweepFolder, arguments: Sequence[str]) -> None:
    """Have Hydra run the trials, and begin again if a worker's death takes Joblib's whole pool with it."""
    trials = Trials(sweep, fixed_keys(arguments))
    while True:
        notes = [trial.read_note() for trial in sweep.trials()]
        try:
            return run_hydra(trials.run, [f"hydra.sweep.dir={quote(str(sweep.path))}", *arguments, "-m"])
        except BrokenExecutor:
            if sweep.stop.exists() or notes == [trial.read_note() for trial in sweep.trials()]:
                raise  # workers that die before they begin anything would do so for ever
            log.warning("a worker was killed; the trials go on from their checkpoints")


def conclude(sweep: SweepFolder, trials: Sequence[Trial]) -> None:
    """Show and save the ranking, list the trials that did not finish, and say how to repeat the best."""
    groups = ranking.ranked(trials)
    replace_text(sweep.ranking, ranking.as_csv(groups))
    print("", ranking.as_table(groups), "", sep="\n")
    for trial in trials:
        if (state := trial.state()) != "finished":
            why = trial.read_note().get("error", "it can be resumed")
            print(f"Trial {trial.path.name} ({trial.label()}) {state}: {why}")
    print(f"Table: {os.path.join(sweep.name, sweep.ranking.name)}")
    if groups[0].results:
        best = groups[0].best()
        print(
            f"Best: {best.name}. To train it again:", f"  {reproduction(sweep, best)}", sep="\n", flush=True
        )


def reproduction(sweep: SweepFolder, trial: Trial) -> str:
    """The command that trains a trial again as a run of its own, bit for bit."""
    config, note = trial.read_config(), trial.read_note()
    overrides = sorted(note["overrides"], key=lambda override: key_of(override) in note["choices"])
    words = [x for x in as_typed(overrides, config) if not only_for_sweeping(x)]
    words += [x for x in sweep.read_origin()["arguments"] if not is_override(x)]
    return shlex.join(["glassgrad", *words, *["--run"] * is_sweep(words)])


def only_for_sweeping(override: str) -> bool:
    """Whether this chooses a built-in sweep or launcher. The user's own may set keys of the run too."""
    group, _, name = override.partition("=")
    return group in ("sweep", "launcher") and (files("glassgrad.conf") / group / f"{name}.yaml").is_file()
