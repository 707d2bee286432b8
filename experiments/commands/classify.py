"""Read the digit in each picture."""

import json
from argparse import ArgumentParser, Namespace

from glassgrad.experiments.commands import flags


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    flags.add_model(parser)
    flags.add_quantize(parser)
    parser.add_argument("images", metavar="IMAGE", nargs="+", help="a picture of one digit")
    flags.add_json(parser)


def run(arguments: Namespace) -> None:
    """Print the label, its probability and the file, a line for each picture."""
    predictions = flags.load_model(arguments, "classify").classify(arguments.images)
    for image, (label, probability) in zip(arguments.images, predictions):
        row = {"image": image, "label": label, "probability": probability}
        print(
            json.dumps(row, ensure_ascii=False) if arguments.json else f"{label}\t{probability:.3f}\t{image}"
        )
