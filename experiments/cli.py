"""The `glassgrad` command: choose the job, and turn expected failures into one line."""

import argparse
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from glassgrad import UserError
from glassgrad.experiments.console import did_you_mean, log, refusing_once, show_messages

COMMANDS = {
    "translate": "translate lines of text",
    "generate": "continue a prompt",
    "classify": "read pictures of digits",
    "evaluate": "score a model on data",
    "export": "write a model for use elsewhere",
    "register": "put a run's model in MLflow's registry, to be served",
    "resume": "continue a run or a sweep",
    "inspect": "see a model's actions, graph, memory, time and attention",
    "check": "verify ops, kernels, models and backends",
    "plugins": "list what is installed",
    "ui": "open the MLflow dashboard",
}

HELP = """\
usage: glassgrad [-m] [KEY=VALUE ...]    train, with Hydra's grammar
       glassgrad COMMAND [--help] ...    use what was trained

training:
  glassgrad model=transformer                     a built-in sample; also lm, mlp, gpt2
  glassgrad experiment=translation seed=1         a recipe on public data
  glassgrad model=lm data.path=notes/ train.minutes=10
  glassgrad -m experiment=mnist optim.lr=1e-3,3e-3 seed=0,1,2
  glassgrad experiment=mnist sweep=grid           also seeds, optuna; launcher=joblib, ray, slurm
  glassgrad experiment=mnist --cfg job            print every key and its value

recipes:
  translation, multi30k, tatoeba, time_machine, time_machine_char, shakespeare_char,
  shakespeare_fast, gpt2, mnist, mnist_wide

commands:
""" + "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Bad input exits with status 1 and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        with show_messages(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
            dispatch(list(sys.argv[1:] if arguments is None else arguments))
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, FloatingPointError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def dispatch(arguments: list[str]) -> None:
    """Run the command that the first argument names, or train if it names none."""
    word = arguments[0] if arguments else ""
    if word in COMMANDS:
        command = importlib.import_module(f"glassgrad.experiments.commands.{word}")
        parser = argparse.ArgumentParser(f"glassgrad {word}", description=command.__doc__)
        command.add_arguments(parser)
        command.run(parser.parse_intermixed_args(arguments[1:]))
    elif {"-h", "--help"} & set(arguments):
        print(HELP)
    elif word.isalpha():
        with refusing_once():
            raise UserError(f"there is no command {word!r}; {did_you_mean(word, COMMANDS)}")
    else:
        from glassgrad.experiments.launch import launch
        from glassgrad.experiments.overrides import is_sweep
        from glassgrad.experiments.sweeps.sweep import start_sweep

        (start_sweep if is_sweep(arguments) else launch)(arguments)
