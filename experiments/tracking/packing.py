"""A trained model as an MLflow model, in a folder or in the registry."""

import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from glassgrad import UserError
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.tracking.copies import RunCopy

TEXT = Schema([ColSpec("string")])
SIGNATURES = {
    "translate": ModelSignature(
        TEXT, TEXT, ParamSchema([ParamSpec("beam", "long", 1), ParamSpec("length_penalty", "double", 1.0)])
    ),
    "generate": ModelSignature(
        TEXT,
        TEXT,
        ParamSchema(
            [
                ParamSpec("tokens", "long", 100),
                ParamSpec("temperature", "double", 1.0),
                ParamSpec("top_p", "double", 1.0),
                ParamSpec("repetition_penalty", "double", 1.0),
                ParamSpec("include_prompt", "boolean", True),
            ]
        ),
    ),
    "classify": ModelSignature(
        Schema([ColSpec("binary", "picture")]),
        Schema([ColSpec("long", "label"), ColSpec("double", "probability")]),
    ),
}


def save_mlflow_model(model: Any, out: Path, backend: str) -> None:
    """Write a folder that `mlflow models serve` takes, to compute on `backend`."""
    if not (job := next((job for job in SIGNATURES if hasattr(model, job)), None)):
        raise UserError(f"a {type(model).__name__} cannot be served: it has none of {', '.join(SIGNATURES)}")
    # The warnings ask for type hints and an example, whose job the signature does.
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(record=True):
        model.save(checkpoint := Path(scratch, "checkpoint"))
        mlflow.pyfunc.save_model(
            str(out),
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"checkpoint": str(checkpoint)},
            model_config={"job": job, "backend": backend},
            signature=SIGNATURES[job],
            pip_requirements=[f"glassgrad=={version('glassgrad')}"],
        )


def register(folder: RunFolder, model: Any, name: str, backend: str) -> str:
    """Log the model of a finished run to its MLflow run, and give the URI of its new version of `name`.

    The client's calls are used, because `log_model` would add the user's name and the git remote's address.
    """
    with tempfile.TemporaryDirectory() as scratch:
        save_mlflow_model(model, saved := Path(scratch, "model"), backend)
        run = RunCopy.of(folder)
        run.finish("FINISHED")
        client = run.client
        mlflow.set_tracking_uri(client.tracking_uri)  # the registry looks for the logged model there
        logged = client.create_logged_model(run.experiment.id, "model", source_run_id=run.id).model_id
        client.log_model_artifacts(logged, str(saved))
    client.finalize_logged_model(logged, "READY")
    client.log_outputs(run.id, [LoggedModelOutput(logged, folder.read_result()["best_step"])])
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    made = client.create_model_version(name, f"models:/{logged}", run.id, model_id=logged)
    return f"models:/{name}/{made.version}"
