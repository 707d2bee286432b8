"""The text of the hand-written kernels."""

import ast
import inspect
from functools import cache
from pathlib import Path

from glassgrad.plugins.ops import hashing

THREADS = 256  # in a block, at most


@cache
def _text(name: str) -> str:
    return (Path(__file__).parent / "kernels" / f"{name}.cuh").read_text(encoding="utf-8")


@cache
def _scramble() -> str:
    """The hash of `ops.hashing`. Its statements are C as they stand, so the two cannot drift apart."""
    source = inspect.getsource(hashing.scramble)
    (function,) = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)
    parameters = ", ".join(f"uint32 {parameter.arg}" for parameter in function.args.args)
    statements = "".join(f"  {ast.get_source_segment(source, line)};\n" for line in function.body[1:])
    return f"DEVICE uint32 scramble({parameters}) {{\n{statements}}}\n"


def prelude() -> str:
    """What comes before the source of every kernel."""
    return f"#define MOST_THREADS {THREADS}\n{_text('prelude')}{_text('tensor_cores')}{_scramble()}"


def written_kernel(file: str, function: str, preamble: str = "", **constants: int | str) -> str:
    """The source of a kernel that calls one function of a file in `kernels/`."""
    lines = [f"constexpr auto {name} = {str(value).lower()};" for name, value in constants.items()]
    entry = f"KERNEL kernel(const Arguments a) {{ {function}(a); }}\n"
    return "\n".join([preamble, *lines, _text(file), entry])
