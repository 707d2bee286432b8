"""Write a model for use elsewhere, with no training state."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from glassgrad import UserError
from glassgrad.experiments.commands import flags
from glassgrad.experiments.tracking import store


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    flags.add_model(parser)
    flags.add_quantize(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--format",
        choices=("glassgrad", "hf", "mlflow"),
        default="glassgrad",
        help="hf: a GPT-2 folder that transformers loads, with any LoRA merged; mlflow: a model to serve",
    )


def run(arguments: Namespace) -> None:
    """Export, never over anything that exists."""
    out = arguments.out
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is taken: give a new or empty folder")
    if arguments.format == "hf":
        flags.load_model(arguments, "export_hf").export_hf(out)
    elif arguments.format == "mlflow":
        store.prepare_process()
        from glassgrad.experiments.tracking.packing import save_mlflow_model

        save_mlflow_model(flags.load_model(arguments, "save"), out, arguments.backend)
    else:
        flags.load_model(arguments, "save").save(out)
    print(out)
