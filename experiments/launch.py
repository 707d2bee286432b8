"""Training from the command line: Hydra composes the config, and calls a job with it."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from glassgrad import UserError, registry
from glassgrad.experiments.console import did_you_mean, refusing_once
from glassgrad.experiments.overrides import for_hydra, is_override
from glassgrad.experiments.runs import start_run
from glassgrad.experiments.search_path import PluginConfigs
from glassgrad.experiments.settings import Settings, checked

EXTRAS = {
    "hydra/sweeper/optuna": "optuna",
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/ray": "ray",
    "hydra/launcher/submitit_local": "slurm",
    "hydra/launcher/submitit_slurm": "slurm",
}


def launch(arguments: Sequence[str]) -> None:
    """Train one run as the arguments say."""
    errors: list[Exception] = []  # kept from Hydra, which would add its own words

    def train(config: DictConfig) -> None:
        try:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise UserError("hydra.mode asks for a sweep: add -m")
            settings = settings_of(config)
            checking.close()
            start_run(settings)
        except Exception as error:
            errors.append(error)

    with ExitStack() as checking:
        checking.enter_context(refusing_once())
        run_hydra(train, for_hydra(arguments))
        if errors:
            raise errors[0]


def settings_of(config: DictConfig) -> Settings:
    """Resolve and check what Hydra has composed."""
    try:
        return checked(Settings, OmegaConf.to_container(config, resolve=True))
    except OmegaConfBaseException as error:
        raise UserError(one_line(error)) from None


def run_hydra(job: Callable[[DictConfig], object], arguments: Sequence[str]) -> None:
    """Have Hydra read these arguments and call `job`. Its complaints become one line."""
    Plugins.instance().register(PluginConfigs)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise errors instead of printing them
    argv, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        hydra.main("pkg://glassgrad.conf", "config", version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException, ValueError) as error:  # the last, for flags that clash
        raise UserError(one_line(error)) from None
    finally:
        sys.argv = argv


def parsed(arguments: Sequence[str]) -> list[Override]:
    """The overrides among these arguments, as Hydra reads them."""
    try:
        return OverridesParser.create().parse_overrides(list(filter(is_override, arguments)))
    except HydraException as error:
        raise UserError(one_line(error)) from None


def one_line(error: Exception) -> str:
    """Hydra's complaint, in one line that says what to do."""
    first = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        return f"cannot read {error.override!r} as KEY=VALUE: {first}"
    if isinstance(error, MissingConfigException):
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if extra := EXTRAS.get(f"{group}/{name}"):
            return f"{name} is not installed: pip install '.[{extra}]'"
        if group in ("model", "backend") and name in getattr(registry, f"{group}s"):
            return f"the {group} {name} has no config: add {group}/{name}.yaml to its package"
        if error.options:
            return f"there is no {group} {name!r}; {did_you_mean(name, error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'", first):
        return f"there is no key {unknown[1]!r}; add `--cfg job` in its place to list the keys"
    if listed := re.match(r"Ambiguous value for argument (.+)", first):
        return f"{listed[1]} has several values: add -m to run each, or write a list as [a,b]"
    if "does not support sweep type" in first:
        return "only a search can take an interval: add sweep=optuna, or list the values"
    return first
