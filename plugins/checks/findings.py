"""The outcome of one check, and how an exception becomes one."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class Skip(Exception):
    """Raised by a check that does not apply, or cannot run here. The message says why."""


class Finding(NamedTuple):
    """One check of one plugin. For a failure, `detail` says what is wrong and `where` is a file and line."""

    kind: str
    name: str
    check: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    where: str = ""
    file: str = ""  # the submission, if the plugin came from one


class Check(NamedTuple):
    """A function that raises if something is wrong, and the plugin's method that is then to blame."""

    title: str
    run: Callable[[], Any]
    method: str = ""


def attempt(kind: str, name: str, plugin: type, check: Check) -> Finding:
    """Run a check. Whatever the plugin raises is a failure of this check alone."""
    try:
        check.run()
    except Skip as reason:
        return Finding(kind, name, check.title, "skipped", str(reason))
    except Exception as error:
        method = getattr(plugin, check.method, plugin)
        is_own = getattr(method, "__module__", None) == plugin.__module__  # not inherited from glassgrad
        defined = place_of(method if is_own else plugin)
        where = last_line_in(defined.rpartition(":")[0], error) or defined
        return Finding(kind, name, check.title, "failed", explain(error), where)
    return Finding(kind, name, check.title, "passed")


def explain(error: BaseException) -> str:
    """An exception as text. A failed assertion speaks for itself."""
    text = "\n".join(line for line in str(error).splitlines() if line.strip())
    return text if isinstance(error, AssertionError) and text else f"{type(error).__name__}: {text}"


def last_line_in(file: str, error: BaseException) -> str:
    """The deepest `file:line` of a traceback that lies in `file`, if there is one."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{file}:{lines[-1]}" if lines else ""


def place_of(definition: Any) -> str:
    """The `file:line` of a function or a class; empty if its source is gone."""
    if code := getattr(definition, "__code__", None):
        return f"{code.co_filename}:{code.co_firstlineno}"
    try:
        return f"{inspect.getfile(definition)}:{inspect.getsourcelines(definition)[1]}"
    except (OSError, TypeError):
        return ""
