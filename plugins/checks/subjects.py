"""From what someone names (a plugin, a package or a file) to the plugins that it stands for, checked."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from glassgrad import UserError, use_backend
from glassgrad.plugins.checks.findings import Finding
from glassgrad.plugins.checks.inventory import REGISTRIES
from glassgrad.plugins.checks.kinds import KINDS, check
from glassgrad.plugins.checks.submissions import check_file


def check_all(
    names: Sequence[str] = (), backends: Sequence[str] = (), seconds: float = 300
) -> Iterator[list[Finding]]:
    """The findings for each plugin that `names` stand for; with no names, for all that are installed.

    A name is a plugin's, an installed package's, or the path of a Python file. A file is run, in a
    process of its own that gets `seconds`, and the plugins that it defines are checked.
    """
    for backend in backends:
        with use_backend(backend):  # one that was asked for, and cannot run, is an error and not a skip
            pass
    subjects = [subject for name in names for subject in _subjects(name)]  # refuse a typo before any work
    everything = [(kind, name) for kind in KINDS for name in REGISTRIES[kind]]
    wanted = [(kind, name) for kind, name in everything if kind != "backend" or name in (backends or [name])]
    for kind, name in dict.fromkeys(subjects or wanted):
        if kind == "file":
            yield from check_file(name, backends, seconds)
            continue
        try:
            plugin = REGISTRIES[kind][name]
        except UserError as error:
            yield [Finding(kind, name, "loads", "failed", str(error))]
        else:
            yield check(plugin, backends)


def _subjects(name: str) -> list[tuple[str, str]]:
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise UserError(f"{name} does not exist")
        return [("file", name)]
    found = [(kind, name) for kind in KINDS if name in REGISTRIES[kind]] or [
        (kind, entry.name)
        for kind in KINDS
        for entry in REGISTRIES[kind].entries()
        if entry.dist and entry.dist.name.replace("_", "-") == name.replace("_", "-")
    ]
    if not found:
        raise UserError(f"{name!r} is not a plugin, a package of them or a .py file; {_hint(name)}")
    return found


def _hint(name: str) -> str:
    if Path(name).is_dir():
        return f"for the files in that folder, name {Path(name, '*.py')}"
    near = get_close_matches(name.lower(), [known for kind in KINDS for known in REGISTRIES[kind]])
    return f"did you mean {' or '.join(near)}?" if near else "see `glassgrad plugins`"
