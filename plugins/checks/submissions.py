"""Check the plugins of a Python file in a process of its own, where it cannot spoil another's marks."""

import json
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from glassgrad.plugins.checks.findings import Finding, explain, last_line_in
from glassgrad.plugins.checks.subjects import KINDS, check

MODULE = "submission"


def check_file(file: str, backends: Sequence[str], seconds: float) -> Iterator[list[Finding]]:
    """The findings for each plugin in the file. A crash or a hang is one more, after those so far."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "findings.jsonl")
        results.touch()
        command = [sys.executable, "-P", "-m", __name__, file, str(results), *backends]
        try:
            ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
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
    try:
        names = runpy.run_path(file, run_name=MODULE)
    except Exception as error:
        where = f"{file}:{error.lineno}" if isinstance(error, SyntaxError) else last_line_in(file, error)
        yield [Finding("file", file, "loads", "failed", explain(error), where)]
        return
    sys.modules[MODULE] = ModuleType(MODULE)
    sys.modules[MODULE].__file__ = file  # where `inspect` looks for a class's line
    classes = dict.fromkeys(x for x in names.values() if isinstance(x, type) and x.__module__ == MODULE)
    defined = [x for x in classes if issubclass(x, tuple(KINDS.values()))]
    # A base that only serves the file's other classes has no examples to be checked on.
    plugins = [x for x in defined if vars(x).get("examples") or not x.__subclasses__()]
    if not plugins:
        yield [Finding("file", file, "loads", "failed", "it defines no op, kernel, model or backend")]
    for plugin in plugins:
        yield check(plugin, backends)


def _main(file: str, results: str, *backends: str) -> None:
    with open(results, "a", encoding="utf-8") as out:
        for findings in _findings(file, backends):
            print(json.dumps(findings), file=out, flush=True)
        print(json.dumps(None), file=out)  # the sign of a whole run


if __name__ == "__main__":
    _main(*sys.argv[1:])
