"""A model as MLflow serves it. MLflow copies this file into the saved model, which so holds no pickle."""

import io
import threading
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel
from PIL import Image

import glassgrad as gg


class Served(PythonModel):
    """Answers a table of one column with one answer for each row."""

    def load_context(self, context: Any) -> None:
        """Load the checkpoint that was saved beside this file."""
        self.model = gg.load(context.artifacts["checkpoint"], backend=context.model_config["backend"])
        self.job = context.model_config["job"]
        self.lock = threading.Lock()  # the server has several threads, and a model has one decoding cache

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Do the model's job. There are no annotations, as MLflow would take them for the schema."""
        rows = model_input.iloc[:, 0].tolist()
        with self.lock:
            if self.job == "classify":
                return [answer._asdict() for answer in self.model.classify(map(picture, rows))]
            return getattr(self.model, self.job)(rows, **params)


def picture(content: bytes) -> Image.Image:
    """A picture from the bytes of its file. Never from a path, which would open the server's own files."""
    return Image.open(io.BytesIO(content))


set_model(Served())
