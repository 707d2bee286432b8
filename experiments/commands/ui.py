"""Serve MLflow's dashboard of the runs made in this folder, to this machine only."""

import os
import sys
from argparse import ArgumentParser, Namespace

from glassgrad import UserError
from glassgrad.experiments.console import log
from glassgrad.experiments.tracking import store

LOOPBACK = "127.0.0.1"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument("--port", type=int, default=5000, help="default: 5000")


def run(arguments: Namespace) -> None:
    """Become MLflow's server, so that signals and the exit status are its own."""
    uri = store.users_uri()
    if uri and uri.startswith(("http:", "https:", "databricks")):
        raise UserError("MLFLOW_TRACKING_URI names a server, which has its own dashboard: open that")
    if not uri and not store.DATABASE.exists():
        raise UserError(f"there is no {store.DATABASE} here: train first, or go to the folder where you did")
    # The store goes by the environment, because anyone on the machine can read a command line.
    environment = store.environment() | {
        "MLFLOW_BACKEND_STORE_URI": uri or store.local_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a dashboard needs no job workers
    }
    log.info("The dashboard is starting at http://%s:%d (Ctrl-C stops it).", LOOPBACK, arguments.port)
    log.info("Choose `Model training` at its top left to see the runs.")
    options = ["--host", LOOPBACK, "--port", str(arguments.port), "--workers", "1"]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *options], environment)
