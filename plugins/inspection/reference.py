"""The reference page of the built-in ops, from their docstrings and gradient rules. Run it to print it."""

import dataclasses
import inspect
import itertools
import re
import sys
import textwrap

from glassgrad import Op, registry
from glassgrad.op import Primitive

INTRODUCTION = """\
# Ops

<!-- fmt:off -->

Each op is a function, as in `gg.ops.softmax(x, dim=-1)`, with its settings given by keyword. Under its
formula is its gradient rule, exactly as it runs: `grad` is the gradient of the output, and `out` is the
output with any values saved for backward. A rule gives a gradient, or `None`, for each input; the engine
then undoes broadcasting. A primitive is run by each backend. Any other op is written in other ops.
[plugins.md](plugins.md) shows how to add one.

`python -m glassgrad.plugins.inspection.reference > docs/ops.md` writes this page."""


def describe_op(op: type[Op]) -> str:
    """An op's section, in Markdown: its docstring, its settings, and its rule with the methods that uses."""
    settings = [
        f"`{field.name}`" if field.default is dataclasses.MISSING else f"`{field.name}={field.default}`"
        for field in dataclasses.fields(op)  # type: ignore[arg-type]
    ]
    notes = ["A primitive."] * issubclass(op, Primitive)
    notes += [f"Settings: {', '.join(settings)}."] * bool(settings)
    notes += ["The gradient is a surrogate, not the derivative."] * op.surrogate
    notes += ["It has no gradient."] * (not hasattr(op, "backward"))
    parts = [f"### {op.name}", inspect.getdoc(op), " ".join(notes)]
    if hasattr(op, "backward"):
        rule = inspect.getsource(op.backward)
        helpers = [getattr(op, name) for name in dict.fromkeys(re.findall(r"self\.(\w+)\(", rule))]
        code = "\n".join(map(textwrap.dedent, [*map(inspect.getsource, helpers), rule]))
        parts.append(f"```python\n{code}```")
    return "\n\n".join(filter(None, parts))


def reference_page() -> str:
    """Every built-in op, a family at a time."""
    entries = [entry for entry in registry.ops.entries() if entry.module.startswith("glassgrad.")]
    ops = sorted((registry.ops[entry.name] for entry in entries), key=lambda op: (op.__module__, op.name))
    index, sections = ["| Family | Ops |", "|---|---|"], []
    for module, group in itertools.groupby(ops, lambda op: op.__module__):
        family, members = module.rpartition(".")[2].capitalize(), list(group)
        index.append(f"| {family} | {', '.join(f'[{op.name}](#{op.name})' for op in members)} |")
        sections += [f"## {family}", inspect.getdoc(sys.modules[module]) or "", *map(describe_op, members)]
    return "\n\n".join([INTRODUCTION, "\n".join(index), *sections]) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(reference_page().encode())
