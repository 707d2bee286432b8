"""An MLflow experiment, and the runs in it, each made only if it is not there yet."""

import contextlib
import itertools

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Run
from mlflow.exceptions import MlflowException
from mlflow.utils import mlflow_tags as tags

from glassgrad.experiments.tracking import store


class Experiment:
    """The MLflow experiment of a name, in the user's store or in the local one."""

    def __init__(self, name: str) -> None:
        if uri := store.users_uri():
            self._open(uri, name, artifacts=None)
        else:
            store.DATABASE.parent.mkdir(exist_ok=True)
            with FileLock(f"{store.DATABASE}.lock"):  # processes that create a store together break it
                self._open(store.local_uri(), name, store.ARTIFACTS.absolute().as_uri())

    def _open(self, uri: str, name: str, artifacts: str | None) -> None:
        self.client = MlflowClient(uri)
        # A deleted experiment keeps its name and takes no runs, and restoring it would bring back its own.
        for title in itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2))):
            if not self.client.get_experiment_by_name(title):
                with contextlib.suppress(MlflowException):  # another run may have just made it
                    self.client.create_experiment(title, artifacts)
            experiment = self.client.get_experiment_by_name(title)
            assert experiment
            if experiment.lifecycle_stage == LifecycleStage.ACTIVE:
                self.id = experiment.experiment_id
                return

    def run(self, key: str, name: str, began: float | None, parent: str | None = None) -> Run:
        """The run with this key, which is made if there is none."""
        if found := self.client.search_runs([self.id], f"tags.`glassgrad.id` = '{key}'"):
            return found[0]
        own = {"glassgrad.id": key, tags.MLFLOW_SOURCE_NAME: "glassgrad", tags.MLFLOW_SOURCE_TYPE: "LOCAL"}
        own |= {tags.MLFLOW_PARENT_RUN_ID: parent} if parent else {}
        return self.client.create_run(self.id, milliseconds(began) if began else None, own, name)


def milliseconds(seconds: float) -> int:
    """A time as MLflow counts it."""
    return round(1000 * seconds)
