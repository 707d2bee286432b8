"""Score a model on data. With no data, score a run on its own validation split."""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from glassgrad.experiments.commands import flags
from glassgrad.experiments.console import describe

DATA_FLAGS = (
    "source",
    "target",
    "encoding",
    "pattern",
    "context",
    "columns",
    "separator",
    "header",
    "quotes",
)
SCORE_FLAGS = ("beam", "length_penalty", "tokenize", "lowercase")


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    flags.add_model(parser)
    flags.add_quantize(parser)
    parser.add_argument("--data", dest="path", metavar="PATH", help="text, a table of pairs, or IDX files")
    parser.add_argument("--source", metavar="FILE", help="with --target: two aligned files")
    parser.add_argument("--target", metavar="FILE")
    parser.add_argument("--encoding", help="of the data (default: utf-8)")
    parser.add_argument(
        "--columns", nargs=2, metavar=("FROM", "TO"), help="of a table; by default, the run's"
    )
    parser.add_argument("--separator", help="of a table: tab, comma, semicolon, bar or a character")
    parser.add_argument("--header", action=BooleanOptionalAction, help="whether a table has one")
    parser.add_argument("--quotes", action=BooleanOptionalAction, help="whether it is quoted as CSV is")
    parser.add_argument("--pattern", help="which files of a folder to read, such as '*.py'")
    parser.add_argument("--split", choices=("validation", "test"), help="of the run's own data")
    parser.add_argument("--batches", type=int, metavar="N", help="stop after N batches")
    parser.add_argument("--context", type=int, metavar="N", help="tokens in a window of text")
    parser.add_argument("--beam", type=int, metavar="K", help="this and the next three default to the run's")
    parser.add_argument("--length-penalty", type=float)
    parser.add_argument("--tokenize", help="sacreBLEU's tokenizer: 13a, none, intl, char or zh")
    parser.add_argument("--lowercase", action="store_true", default=None, help="ignore case when scoring")
    flags.add_json(parser)


def run(arguments: Namespace) -> None:
    """Print the loss and the task's own figures."""
    from glassgrad.experiments.scoring import evaluate

    def given(names: tuple[str, ...]) -> dict[str, object]:
        return {name: value for name in names if (value := getattr(arguments, name)) is not None}

    model = flags.load_model(arguments, "loss")
    data, score = given(("path", *DATA_FLAGS)), given(SCORE_FLAGS)
    with flags.standing_for_keys(*DATA_FLAGS):
        figures = evaluate(model, arguments.model, data, score, arguments.split, arguments.batches)
    print(json.dumps(figures) if arguments.json else "\n".join(describe(figures)))
