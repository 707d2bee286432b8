"""From what people type to what Hydra's grammar needs."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

PATH_KEYS = {"run_dir", "data.path", "data.source", "data.target", "model.pretrained"}
TEXT_KEYS = {"sample.prompt", "data.pattern", "data.separator"}

# Giving one key of a set replaces whichever of that set the recipe chose.
ALTERNATIVES = (
    ("train.steps", "train.epochs", "train.minutes"),
    ("train.batch_size", "train.batch_tokens"),
)


def quote(text: str) -> str:
    """The Hydra value that means exactly `text`."""
    # OmegaConf expands ${...} even inside quotes, and halves the backslashes before it.
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(escaped, Quote.single).with_quotes()


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Rewrite a command line so that paths and prompts arrive unchanged and lengths replace each other."""
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    rewritten, given = [], {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        key = name.lstrip("+")
        if equals and key in PATH_KEYS | TEXT_KEYS:
            several = sweeping and key in PATH_KEYS - {"run_dir"} and not os.path.exists(value)
            value = ",".join(map(quote, value.split(","))) if several else quote(value)
        if equals:
            given[key] = value
        rewritten.append(name + equals + value)

    added = [f"hydra.sweep.dir={given['run_dir']}"] if sweeping and "run_dir" in given else []
    for keys in ALTERNATIVES:
        if any(given.get(key, "null") != "null" for key in keys):
            added += [f"{key}=null" for key in keys if key not in given]

    # Hydra takes its overrides as one unbroken list, so the flags go after them.
    overrides = [argument for argument in rewritten if "=" in argument and not argument.startswith("-")]
    flags = [argument for argument in rewritten if argument not in overrides]
    return [*overrides, *added, *flags]
