"""Messages for the person at the terminal. They go to stderr; results go to stdout."""

import difflib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from glassgrad.plugins.ranks import world

log = logging.getLogger("glassgrad")


class MessageHandler(logging.Handler):
    """Writes each message on its own line, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write one message, with its level if it is a warning or worse."""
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


@contextmanager
def holding_messages() -> Iterator[None]:
    """Keep messages until the block ends, so that none lands inside a line that it is printing."""
    held: list[logging.LogRecord] = []

    def hold(record: logging.LogRecord) -> bool:
        held.append(record)
        return False

    log.addFilter(hold)
    try:
        yield
    finally:
        log.removeFilter(hold)
        for record in held:
            log.handle(record)


@contextmanager
def refusing_once() -> Iterator[None]:
    """For checks that every rank makes: if any refuses, all stop, and only the first of those says why."""
    ranks, refusal = world(), None
    try:
        yield
    except Exception as error:
        refusal = error
    refused = ranks.gather(refusal is not None)
    if refusal and refused.index(True) == ranks.rank:
        raise refusal
    if any(refused):
        sys.exit(0)  # on any other status the launcher would end the rank that has yet to speak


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
