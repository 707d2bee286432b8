"""Verify ops, kernels, models and backends. Exits with status 1 if any check fails."""

import contextlib
import json
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from typing import Final

from glassgrad import UserError
from glassgrad.experiments.commands import flags
from glassgrad.plugins.checks import Finding, check_all

STATUSES: Final = ("passed", "failed", "skipped")


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a plugin, a package, or a .py file to run; default: all")
    add("--backend", action="append", default=[], help="only this one (default: ops on all, models on numpy)")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each file (default: 300)")
    add("--verbose", action="store_true", help="also list each check that passed or was skipped")
    flags.add_json(parser)


def run(arguments: Namespace) -> None:
    """Print a line for each plugin as it is done, with what is wrong below it."""
    if not 0 < arguments.timeout < float("inf"):
        raise UserError(f"--timeout must be a number of seconds above 0, not {arguments.timeout:g}")
    everything: list[Finding] = []
    out = sys.stderr if arguments.json else sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # a plugin's own prints must not spoil the JSON
        for findings in check_all(arguments.names, arguments.backend, arguments.timeout):
            everything += findings
            print(describe(findings, arguments.verbose), file=out, flush=True)
    print(f"\n{tally(everything)}", file=out)
    if arguments.json:
        print(json.dumps([finding._asdict() for finding in everything]))
    if any(finding.status == "failed" for finding in everything):
        sys.exit(1)


def tally(findings: list[Finding]) -> str:
    """As in `5 passed, 1 skipped`."""
    counts = Counter(finding.status for finding in findings)
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if status in counts)


def describe(findings: list[Finding], verbose: bool) -> str:
    """One plugin's verdict, naming what was skipped. Checks that ended in the same way are told once."""
    first, statuses = findings[0], {finding.status for finding in findings}
    verdict = "FAILED" if "failed" in statuses else "ok" if "passed" in statuses else "skipped"
    source = f" in {first.file}" if first.file and first.kind != "file" else ""
    skipped = ", ".join(finding.check for finding in findings if finding.status == "skipped")
    counts = tally(findings) + f" ({skipped})" * bool(skipped)
    lines = [f"{verdict:<8}{first.kind} {first.name}{source}: {counts}"]
    alike = defaultdict(list)
    for finding in findings:
        if verbose or finding.status == "failed" or verdict == "skipped":
            alike[finding.status, finding.where, finding.detail].append(finding.check)
    for (status, where, detail), checks in alike.items():
        lines.append(f"  {', '.join(checks)}: {status}" + f" at {where}" * bool(where))
        lines += [textwrap.indent(detail, "    ")] * bool(detail)
    return "\n".join(lines)
