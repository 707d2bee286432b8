"""Print a prompt and its continuation. The prompt comes from --prompt, --file or stdin."""

import json
from argparse import ArgumentParser, Namespace
from itertools import chain

from glassgrad.experiments.commands import flags
from glassgrad.experiments.console import holding_messages


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    flags.add_model(parser)
    flags.add_quantize(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--prompt", action="append", metavar="TEXT", help="may be repeated")
    source.add_argument("--file", help="read the prompt from this file")
    parser.add_argument("--lines", action="store_true", help="each line of the file or stdin is a prompt")
    parser.add_argument("--tokens", type=int, default=100, metavar="N", help="how many to add (default: 100)")
    parser.add_argument("--temperature", type=float, default=1.0, help="0 always takes the likeliest token")
    parser.add_argument("--top-k", type=int, help="draw from the K likeliest tokens")
    parser.add_argument("--top-p", type=float, help="draw from the likeliest tokens that add up to P")
    parser.add_argument("--repetition-penalty", type=float, default=1.0, help="above 1 discourages repeats")
    parser.add_argument("--stop", action="append", default=[], metavar="TEXT", help="may be repeated")
    parser.add_argument("--ignore-end", action="store_true", help="go on past the end token")
    parser.add_argument("--seed", type=int, help="for the same draws each time")
    flags.add_encoding(parser)
    flags.add_json(parser)


def run(arguments: Namespace) -> None:
    """Generate. One prompt streams; several go as a batch."""
    model = flags.load_model(arguments, "generate")
    prompts = arguments.prompt
    if prompts is None:
        lines = list(flags.input_lines(arguments.file, arguments.encoding))
        prompts = lines if arguments.lines else ["\n".join(lines)]
    names = ("tokens", "temperature", "top_k", "top_p", "repetition_penalty", "stop", "seed")
    options = {name: getattr(arguments, name) for name in names} | {"stop_at_end": not arguments.ignore_end}

    if len(prompts) == 1 and not arguments.json:
        pieces = model.stream(prompts[0], **options)
        opening = prompts[0] + next(pieces, "")  # nothing is printed if a flag is refused
        with holding_messages():
            for piece in chain([opening], pieces, ["\n"]):
                print(piece, end="", flush=True)
        return
    for prompt, continuation in zip(prompts, model.generate(prompts, include_prompt=False, **options)):
        row = {"prompt": prompt, "continuation": continuation}
        print(json.dumps(row, ensure_ascii=False) if arguments.json else prompt + continuation)
