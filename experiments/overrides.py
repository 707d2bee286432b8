"""From what people type to what Hydra's grammar needs, and back."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from glassgrad.experiments.records import flatten

PATH_KEYS = {"run_dir", "data.path", "data.source", "data.target", "model.pretrained"}
TEXT_KEYS = {"sample.prompt", "data.pattern", "data.separator"}
GROUPS = ("model", "data", "optim", "backend", "experiment")
SHORT_KEYS = {"precision": "backend.precision"}

# Giving one key of a set replaces whichever of that set the recipe chose.
ALTERNATIVES = (
    ("train.steps", "train.epochs", "train.minutes"),
    ("train.batch_size", "train.batch_tokens"),
)

MULTIRUN = {"-m", "--multirun"}
SWEEPING = MULTIRUN | {"sweep", "launcher", "hydra/sweeper", "hydra/launcher"}
ONE_RUN = {"-r", "--run"}
ONLY_SHOWING = {"-c", "--cfg", "-i", "--info", "--hydra-help"}


def quote(text: str) -> str:
    """The Hydra value that means exactly `text`."""
    # OmegaConf expands ${...} even inside quotes, and halves the backslashes before it.
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(escaped, Quote.single).with_quotes()


def is_override(argument: str) -> bool:
    """Whether an argument sets or deletes a key, rather than being a flag or a flag's value."""
    return argument.startswith("~") or ("=" in argument and not argument.startswith("-"))


def key_of(override: str) -> str:
    """The key that an override sets or deletes."""
    return override.partition("=")[0].lstrip("+~")


def names_in(arguments: Sequence[str]) -> set[str]:
    """The flags of a command line, and the keys that it sets."""
    return {key_of(argument) for argument in arguments if "=" in argument or argument.startswith("-")}


def is_sweep(arguments: Sequence[str]) -> bool:
    """Whether a command line asks for a sweep. Choosing a `sweep` or a launcher implies `-m`."""
    names = names_in(arguments)
    return bool(names & SWEEPING or "hydra.mode=MULTIRUN" in arguments) and not names & ONE_RUN


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Rewrite a command line so that paths and prompts arrive unchanged and lengths replace each other."""
    sweeping = is_sweep(arguments)
    overrides, given = [], {}
    # Hydra first tries the keys on the default of a swept group, which may lack them. Each trial checks them.
    mixed = sweeping and any(key_of(x) in GROUPS and "," in x for x in filter(is_override, arguments))
    for override in filter(is_override, arguments):
        name, equals, value = override.partition("=")
        name = SHORT_KEYS.get(name, name)
        key = key_of(name)
        if equals and key in PATH_KEYS | TEXT_KEYS:
            several = sweeping and key in PATH_KEYS and not os.path.exists(value)
            value = ",".join(map(quote, value.split(","))) if several else quote(value)
        if mixed and name.startswith(tuple(f"{group}." for group in GROUPS)):
            name = f"++{name}"
        if equals:
            given[key] = value
        overrides.append(name + equals + value)

    for keys in ALTERNATIVES:
        if any(given.get(key, "null") != "null" for key in keys):
            overrides += [f"{key}=null" for key in keys if key not in given]

    # Hydra takes its overrides as one unbroken list, so the flags go after them. A sweep adds its own -m.
    return overrides + [word for word in arguments if not is_override(word) and word not in MULTIRUN]


def as_typed(overrides: Sequence[str], config: dict[str, Any]) -> list[str]:
    """What to type for the `config` that Hydra made of these overrides: the inverse of `for_hydra`."""
    values, typed = dict(flatten(config)), {key_of(override): override for override in overrides}
    for key in typed.keys() & (PATH_KEYS | TEXT_KEYS) & values.keys():
        typed[key] = f"{typed[key].partition('=')[0]}={values[key]}"
    for keys in ALTERNATIVES:
        if typed.keys() & keys:
            typed = {key: override for key, override in typed.items() if key not in keys}
            typed |= {key: f"{key}={json.dumps(values[key])}" for key in keys if values[key] is not None}
    return list(typed.values())
