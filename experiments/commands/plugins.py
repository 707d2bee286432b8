"""List the installed backends, models, kernels and ops, their packages, and what cannot be used here."""

import itertools
import json
import textwrap
from argparse import ArgumentParser, Namespace

from glassgrad.experiments.commands import flags
from glassgrad.plugins.checks import inventory


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    flags.add_json(parser)


def run(arguments: Namespace) -> None:
    """Print each kind of plugin, package by package."""
    found = list(inventory())
    if arguments.json:
        print(json.dumps([plugin._asdict() for plugin in found]))
        return
    for kind, of_kind in itertools.groupby(found, lambda plugin: plugin.kind):
        print(f"{kind}s")
        by_package = sorted(of_kind, key=lambda plugin: plugin.package)
        for package, group in itertools.groupby(
            by_package, lambda plugin: f"{plugin.package} {plugin.version}"
        ):
            plugins = list(group)
            ready = ", ".join(plugin.name for plugin in plugins if plugin.status == "ready")
            lines = textwrap.wrap(ready, 96) + [
                f"{x.name}: {x.status}: {x.reason}" for x in plugins if x.reason
            ]
            print(f"  {package}", *(f"    {line}" for line in lines), sep="\n")
