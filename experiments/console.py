"""Messages for the person at the terminal. They go to stderr; results go to stdout."""

import difflib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

log = logging.getLogger("glassgrad")


class MessageHandler(logging.Handler):
    """Writes each message on its own line, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # Ctrl-C ends a `tee` too, and the run must live to save
            tqdm.write(label + record.getMessage(), file=sys.stderr)


@contextmanager
def show_messages() -> Iterator[None]:
    """Print what glassgrad logs, from INFO up."""
    handler, level, propagate = MessageHandler(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # some libraries give the root logger a handler of its own
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a mistyped word: the nearest choice, or else all of them."""
    choices = list(choices)
    near = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {near[0]}?" if near else f"choose from {', '.join(choices)}"


def describe(figures: dict[str, object]) -> list[str]:
    """One `name value` for each figure, with floats rounded for reading."""
    return [
        f"{name} {value:.5g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in figures.items()
    ]
