"""Continue a run from its last checkpoint, exactly as if it had never stopped; or finish a sweep."""

from argparse import ArgumentParser, Namespace

from glassgrad import UserError
from glassgrad.experiments.console import refusing_once
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.settings import Settings, checked
from glassgrad.experiments.sweeps.folder import SweepFolder

LENGTHS = {"steps": int, "epochs": float, "minutes": float}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument("run", metavar="RUN", help="the folder of a run or of a sweep")
    for name, kind in LENGTHS.items():
        parser.add_argument(f"--{name}", type=kind, metavar="N", help=f"end after N {name} in all")
    parser.add_argument("--backend", help="instead of the run's own")


def run(arguments: Namespace) -> None:
    """Resume, to the run's own end or to a new one."""
    if (sweep := SweepFolder(arguments.run)).is_sweep():
        from glassgrad.experiments.sweeps.sweep import resume_sweep

        if given := [name for name in (*LENGTHS, "backend") if getattr(arguments, name) is not None]:
            raise UserError(f"--{given[0]} is for one run, such as {sweep.trial('0').name}, not for a sweep")
        resume_sweep(sweep)
        return

    from glassgrad.experiments.runs import resume_run

    folder = RunFolder(arguments.run)
    with refusing_once():
        config = folder.read_config()
        length = {name: getattr(arguments, name) for name in LENGTHS}
        if any(value is not None for value in length.values()):
            config["train"] |= length | {"patience": None}  # or a run that stopped early would stop again
        if arguments.backend:
            config["backend"] = {"name": arguments.backend}
        settings = checked(Settings, config)
    resume_run(folder, settings)
