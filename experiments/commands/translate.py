"""Translate a file or stdin: one line out for each line in."""

import sys
from argparse import ArgumentParser, Namespace

from glassgrad.experiments.commands import flags


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    flags.add_model(parser)
    flags.add_quantize(parser)
    parser.add_argument("file", metavar="FILE", nargs="?", help="read this instead of stdin")
    parser.add_argument("--beam", type=int, default=1, metavar="K", help="the beam's width (default: 1)")
    parser.add_argument("--length-penalty", type=float, default=1.0, help="higher favours longer output")
    parser.add_argument("--max-tokens", type=int, help="the most tokens in a translation")
    parser.add_argument("--batch-size", type=int, default=32, help="sentences translated together")
    flags.add_encoding(parser)


def run(arguments: Namespace) -> None:
    """Translate. Someone typing gets each line back at once."""
    model = flags.load_model(arguments, "translate")
    lines = flags.input_lines(arguments.file, arguments.encoding)
    typed = arguments.file is None and sys.stdin.isatty()
    for sentences in ([line] for line in lines) if typed else [list(lines)]:
        translations = model.translate(
            sentences,
            beam=arguments.beam,
            length_penalty=arguments.length_penalty,
            max_tokens=arguments.max_tokens,
            batch_size=arguments.batch_size,
        )
        for translation in translations:
            print(translation)
