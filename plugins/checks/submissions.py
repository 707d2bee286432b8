"""Check the plugins of a Python file in a process of its own, where it cannot spoil another's marks."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from types import ModuleType

from glassgrad.plugins.checks.findings import Finding, explain, last_line_in
from glassgrad.plugins.checks.kinds import KINDS, check

MODULE = "submission"


def check_file(file: str, backends: Sequence[str], seconds: float) -> Iterator[list[Finding]]:
    """The findings for each plugin in the file. A crash or a hang is one more, after those so far."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "findings.jsonl")
        results.touch()
        command = [
            sys.executable,
            "-P",
            "-c",
            f"import {__name__} as x; x.main()",
            file,
            str(results),
            *backends,
        ]
        try:
            # What it prints is dropped: an endless loop of prints would fill this process's memory.
            ended = subprocess.run(command, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE, timeout=seconds)
            last_words = ended.stderr.decode(errors="replace").strip().splitlines()[-1:]
            problem = ": ".join([f"its process ended early, with status {ended.returncode}", *last_words])
        except subprocess.TimeoutExpired:
            problem = f"it was still running after {seconds:g} s"
        lines = [json.loads(line) for line in results.read_text("utf-8").splitlines()]
    for rows in filter(None, lines):
        yield [Finding(*row)._replace(file=file) for row in rows]
    if lines[-1:] != [None]:
        yield [Finding("file", file, "finishes", "failed", problem, file=file)]


def _findings(file: str, backends: Sequence[str]) -> Iterator[list[Finding]]:
    sys.path.insert(0, str(Path(file).parent))  # as when it is run as a script
    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__ = file  # where `inspect` looks for a class's line
    try:
        exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))  # an import would leave a .pyc
    except (Exception, SystemExit) as error:
        where = last_line_in(file, error)
        if isinstance(error, SyntaxError) and error.filename == file:
            where = f"{file}:{error.lineno}"
        yield [Finding("file", file, "loads", "failed", explain(error), where)]
        return
    classes = dict.fromkeys(
        x for x in vars(module).values() if isinstance(x, type) and x.__module__ == MODULE
    )
    defined = [x for x in classes if issubclass(x, tuple(KINDS.values()))]
    # A base that only serves the file's other classes has no examples to be checked on.
    plugins = [x for x in defined if vars(x).get("examples") or not x.__subclasses__()]
    if not plugins:
        yield [Finding("file", file, "loads", "failed", "it defines no op, kernel, model or backend")]
    for plugin in plugins:
        yield check(plugin, backends)


def main() -> None:
    """The other process. Its arguments are the file, where to write findings, and any backends."""
    file, results, *backends = sys.argv[1:]
    sys.argv = [file]  # in case the file reads its own
    with open(results, "a", encoding="utf-8") as out:
        for findings in _findings(file, backends):
            print(json.dumps(findings), file=out, flush=True)
        print(json.dumps(None), file=out)  # the sign of a whole run
