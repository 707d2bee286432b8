"""Continue a run from its last checkpoint, exactly as if it had never stopped."""

from argparse import ArgumentParser, Namespace

from glassgrad.experiments.run_folder import RunFolder

LENGTHS = {"steps": int, "epochs": float, "minutes": float}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument("run", metavar="RUN", help="a run folder")
    for name, kind in LENGTHS.items():
        parser.add_argument(f"--{name}", type=kind, metavar="N", help=f"end after N {name} in all")
    parser.add_argument("--backend", help="instead of the run's own")


def run(arguments: Namespace) -> None:
    """Resume, to the run's own end or to a new one."""
    from glassgrad.experiments.runs import resume_run
    from glassgrad.experiments.settings import Settings, checked

    folder = RunFolder(arguments.run)
    config = folder.read_config()
    length = {name: getattr(arguments, name) for name in LENGTHS}
    if any(value is not None for value in length.values()):
        config["train"] |= length | {"patience": None}  # or a run that stopped early would stop again
    if arguments.backend:
        config["backend"] = {"name": arguments.backend}
    resume_run(folder, checked(Settings, config))
