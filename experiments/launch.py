"""Training from the command line: Hydra composes the config, for one run or for several."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from glassgrad import UserError
from glassgrad.experiments.console import did_you_mean, log
from glassgrad.experiments.overrides import for_hydra
from glassgrad.experiments.runs import start_run
from glassgrad.experiments.settings import Settings, checked


def launch(arguments: Sequence[str]) -> None:
    """Train as the arguments say. In a multirun, a failed trial is listed and the others go on."""
    failed = []

    def trial(config: DictConfig) -> None:
        job = HydraConfig.get()
        values = OmegaConf.to_container(config, resolve=True)
        assert isinstance(values, dict)
        if job.mode == RunMode.RUN:
            start_run(checked(Settings, values))
            return
        log.info("Trial %s: %s", job.job.num, " ".join(job.overrides.task))
        try:
            start_run(checked(Settings, values | {"run_dir": str(Path(job.sweep.dir, job.sweep.subdir))}))
        except Exception as error:
            log.error("trial %s failed: %s", job.job.num, str(error) or type(error).__name__)
            failed.append(str(job.job.num))

    try:
        with hydra_arguments(for_hydra(arguments)):
            with_hydra(trial)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(one_line(error)) from None
    if failed:
        raise UserError(f"these trials failed: {', '.join(failed)}")


def with_hydra(function: Callable[[DictConfig], None]) -> Callable[[], None]:
    """Wrap `function` so that Hydra calls it with the config composed from conf/."""
    return hydra.main("pkg://glassgrad.conf", "config", version_base="1.3")(function)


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
    return first
