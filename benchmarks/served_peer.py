"""The peer as MLflow serves it, in the same way as `experiments/tracking/served.py`."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel
from transformers_peer import Generator, Translator


class Served(PythonModel):
    """Answers a table of one column with one answer for each row."""

    def load_context(self, context: Any) -> None:
        """Load the folder that was saved beside this file."""
        job = context.model_config["job"]
        kind = {"translate": Translator, "generate": Generator}[job]
        self.job = getattr(kind(context.artifacts["checkpoint"]), job)

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Do the model's job. There are no annotations, as MLflow would take them for the schema."""
        return self.job(model_input.iloc[:, 0].tolist(), **params)


set_model(Served())
