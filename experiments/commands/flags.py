"""Flags that several commands share."""

import io
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import glassgrad as gg
from glassgrad import UserError


def add_model(parser: ArgumentParser) -> None:
    """MODEL and --backend."""
    parser.add_argument("model", metavar="MODEL", help="a run, a checkpoint, a Hugging Face folder or name")
    parser.add_argument("--backend", default="cpu", help="cpu (the default), numpy, cuda or metal")


def add_quantize(parser: ArgumentParser) -> None:
    """--quantize."""
    parser.add_argument(
        "--quantize", choices=("int8", "int4"), help="smaller, faster, slightly worse weights"
    )


def add_json(parser: ArgumentParser) -> None:
    """--json."""
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_encoding(parser: ArgumentParser) -> None:
    """--encoding."""
    parser.add_argument("--encoding", default="utf-8", help="of the input (default: utf-8)")


def load_model(arguments: Namespace, job: str) -> Any:
    """The model that the flags name, if it has the method `job`."""
    model = gg.load(arguments.model, backend=arguments.backend)
    if not hasattr(model, job):
        raise UserError(
            f"{arguments.model} is a {type(model).__name__}, which cannot {job.replace('_', ' to ')}"
        )
    return model.quantize(kind) if (kind := getattr(arguments, "quantize", None)) else model


@contextmanager
def standing_for_keys(*names: str) -> Iterator[None]:
    """The readers' errors name `data` keys. Add the flag, if the command has one of these `names`."""
    try:
        yield
    except UserError as error:
        if flags := [f"--{name}" for name in names if re.search(rf"\sdata\.{name}\b", str(error))]:
            raise UserError(f"{error}; this command takes {' and '.join(flags)} instead") from None
        raise


def input_lines(file: str | None, encoding: str) -> Iterator[str]:
    """The lines of a file, or of stdin, without their ends."""
    if file is not None:
        from glassgrad.experiments.data.files import read_lines

        with standing_for_keys("encoding"):
            yield from read_lines(file, encoding, counted=True)
        return
    try:
        lines = io.TextIOWrapper(
            sys.stdin.buffer, "utf-8-sig" if encoding == "utf-8" else encoding, newline="\n"
        )
        yield from (line.removesuffix("\n").removesuffix("\r") for line in lines)
    except (UnicodeError, LookupError):
        raise UserError(f"the input is not {encoding} text: name its encoding with --encoding") from None
