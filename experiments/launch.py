"""Training from the command line: Hydra composes the config, for one run or for several."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from glassgrad import UserError
from glassgrad.experiments.console import did_you_mean, log
from glassgrad.experiments.overrides import for_hydra
from glassgrad.experiments.runs import start_run
from glassgrad.experiments.search_path import PluginConfigs
from glassgrad.experiments.settings import Settings, checked


def launch(arguments: Sequence[str]) -> None:
    """Train as the arguments say. In a multirun, a failed trial is listed and the others go on."""
    errors: list[Exception] = []  # kept from Hydra, which would add its own words and show only the first
    failed_trials = []
    Plugins.instance().register(PluginConfigs)

    @hydra.main("pkg://glassgrad.conf", "config", version_base="1.3")
    def job(config: DictConfig) -> None:
        own = HydraConfig.get()
        if trial := own.mode == RunMode.MULTIRUN:
            log.info("Trial %s: %s", own.job.num, " ".join(own.overrides.task))
        try:
            settings = checked(Settings, OmegaConf.to_container(config, resolve=True))
            start_run(
                replace(settings, run_dir=os.path.join(own.sweep.dir, str(own.sweep.subdir)))
                if trial
                else settings
            )
        except Exception as error:
            if trial:
                log.error("trial %s failed: %s", own.job.num, str(error) or type(error).__name__)
                failed_trials.append(str(own.job.num))
            else:
                errors.append(error)

    try:
        with hydra_arguments(for_hydra(arguments)):
            job()
        if errors:
            raise errors[0]
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(one_line(error)) from None
    if failed_trials:
        raise UserError(f"these trials failed: {', '.join(failed_trials)}")


@contextmanager
def hydra_arguments(arguments: list[str]) -> Iterator[None]:
    """Have Hydra read these arguments, and raise its errors instead of printing them."""
    argv = sys.argv
    sys.argv = [argv[0], *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = argv


def one_line(error: Exception) -> str:
    """Hydra's complaint, in one line that says what to do."""
    first = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        return f"cannot read {error.override!r} as KEY=VALUE: {first}"
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        return f"there is no {group} {name!r}; {did_you_mean(name, error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'", first):
        return f"there is no key {unknown[1]!r}; add `--cfg job` in its place to list the keys"
    if listed := re.match(r"Ambiguous value for argument (.+)", first):
        return f"{listed[1]} has several values: add -m to run each, or write a list as [a,b]"
    return first
