"""Where MLflow keeps its copy, and how it is started."""

import os

from glassgrad.experiments.run_folder import RUNS

DATABASE = RUNS / "mlflow.db"
ARTIFACTS = RUNS / "mlflow-artifacts"

DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # A saved model is to hold nothing of the environment or the project around it.
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
    # The mirror tries again by itself; MLflow's own retries would hold a finished run for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


def environment() -> dict[str, str]:
    """The environment for a process that imports MLflow. What the user has set stays."""
    return DEFAULTS | dict(os.environ)


def prepare_process() -> None:
    """Call this before importing MLflow in a command's own process. Its log could quote a password."""
    quiet = {"MLFLOW_LOGGING_LEVEL": "CRITICAL", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    os.environ.update(quiet | environment())


def users_uri() -> str | None:
    """The store that the user asked for. It may hold a password: never print it."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def local_uri() -> str:
    """The SQLite store beside the run folders."""
    return f"sqlite:///{DATABASE.absolute().as_posix()}"
