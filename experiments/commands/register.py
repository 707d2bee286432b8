"""Log a finished run's best model to MLflow, and add it to the model registry as a new version."""

import re
import shlex
from argparse import ArgumentParser, Namespace

from glassgrad import UserError
from glassgrad.experiments.commands import flags
from glassgrad.experiments.console import log
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.tracking import store


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument("model", metavar="RUN", help="a run folder, or a trial of a sweep")
    parser.add_argument("--name", help="in the registry (default: the run's `name`)")
    parser.add_argument(
        "--backend", default="cpu", help="to serve on: cpu (the default), numpy, cuda or metal"
    )
    flags.add_quantize(parser)


def run(arguments: Namespace) -> None:
    """Print the new version's URI, and say how to serve it."""
    folder = RunFolder(arguments.model)
    config = folder.read_config()
    if not folder.result.exists():
        raise UserError(f"{folder.name} is not finished: `{folder.command('resume')}` finishes it")
    if not re.fullmatch(r"\w[\w.-]*", name := arguments.name or config["name"]):
        raise UserError(f"{name!r} cannot name a model: give --name letters, digits, dots and dashes")
    model = flags.load_model(arguments, "save")
    where = "" if store.users_uri() else f"MLFLOW_TRACKING_URI={shlex.quote(store.local_uri())} "

    store.prepare_process()
    from glassgrad.experiments.tracking.packing import register

    try:
        uri = register(folder, model, name, arguments.backend)
    except UserError:
        raise
    except Exception as error:  # the message may hold the store's password
        kind = getattr(error, "error_code", type(error).__name__)
        raise UserError(f"MLflow did not take the model ({kind}): is its store up and writable?") from None
    print(uri)
    serve = f"mlflow models serve -m {uri} --env-manager local --port 5001"
    log.info("To serve it:\n  MLFLOW_DISABLE_TELEMETRY=true %s%s", where, serve)
