"""The child process that copies a run folder to MLflow.

It reads two lines from stdin: the folder, and later how the run ended. If it fails in the end, it
prints the kind of error (never the message, which may hold a password) and exits with status 1.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from filelock import FileLock

from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.tracking import store

SECONDS_BETWEEN_COPIES = 5
NOT_METRICS = {"step", "time"}


def flatten(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A nested config as dotted keys and text."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value)


class Mirror:
    """One run's copy in MLflow. A resumed run finds its copy by a tag, and adds only later steps."""

    def __init__(self, folder: RunFolder) -> None:
        from mlflow import MlflowClient

        self.folder, self.config = folder, folder.read_config()
        if uri := store.users_uri():
            self.client = MlflowClient(uri)
            experiment = self._experiment(artifacts=None)
        else:
            store.DATABASE.parent.mkdir(exist_ok=True)
            with FileLock(f"{store.DATABASE}.lock"):  # processes that create a store together break it
                self.client = MlflowClient(store.local_uri())
                experiment = self._experiment(store.ARTIFACTS.absolute().as_uri())

        run = self._run(experiment)
        self.run_id = run.info.run_id
        self.copied = {
            key: max(metric.step for metric in self.client.get_metric_history(self.run_id, key))
            for key in run.data.metrics
        }
        self.offset = self.samples_offset = 0

    def _experiment(self, artifacts: str | None) -> str:
        from mlflow.exceptions import MlflowException

        name = self.config["name"]
        if not self.client.get_experiment_by_name(name):
            with contextlib.suppress(MlflowException):  # another run may have just made it
                return self.client.create_experiment(name, artifacts)
        experiment = self.client.get_experiment_by_name(name)
        assert experiment
        return experiment.experiment_id

    def _run(self, experiment: str) -> Any:
        from mlflow.entities import Param

        origin = self.folder.read_origin()
        tags = {"glassgrad.id": origin["id"], "glassgrad.data_digest": origin["data_digest"]}
        found = self.client.search_runs([experiment], f"tags.`glassgrad.id` = '{origin['id']}'")
        run = found[0] if found else self.client.create_run(experiment, None, tags, self.folder.path.name)
        if not run.data.params:  # they cannot change; config.yaml shows a later change of length
            self.client.log_batch(run.info.run_id, params=[Param(*pair) for pair in flatten(self.config)])
        self.client.update_run(run.info.run_id, "RUNNING")
        return run

    def copy(self) -> None:
        """Send the metrics and samples that are new."""
        from mlflow.entities import Metric

        rows, offset = self.folder.metrics.read(self.offset)
        metrics = [
            Metric(key, value, int(1000 * row["time"]), row["step"])
            for row in rows
            for key, value in row.items()
            if key not in NOT_METRICS and row["step"] > self.copied.get(key, -1)
        ]
        self.client.log_batch(self.run_id, metrics)
        self.copied |= {metric.key: metric.step for metric in metrics}
        self.offset = offset

        samples, offset = self.folder.samples.read()
        if offset != self.samples_offset:
            text = "".join(f"step {row['step']}\n> {row['input']}\n{row['output']}\n\n" for row in samples)
            self.client.log_text(self.run_id, text, "samples.txt")
            self.samples_offset = offset

    def finish(self, status: str) -> None:
        """Send the rest: the result, the config and the pictures."""
        from mlflow.entities import Metric

        from glassgrad.experiments.pictures import loss_curves

        self.copy()
        files = [self.folder.config, *self.folder.path.glob("*.png"), *self.folder.path.glob("report.html")]
        if status == "FINISHED":
            result = json.loads(self.folder.result.read_text("utf-8"))
            metrics = [
                Metric(key, value, int(1000 * time.time()), result["steps"])
                for key, value in result.items()
                if not isinstance(value, str) and result["steps"] > self.copied.get(key, -1)
            ]
            self.client.log_batch(self.run_id, metrics)
            files.append(self.folder.result)
        for path in files:
            self.client.log_artifact(self.run_id, str(path))
        self.client.log_figure(self.run_id, loss_curves(self.folder.metrics.rows()), "loss.png")
        self.client.set_terminated(self.run_id, status)


def follow() -> None:
    """Copy the run until it ends. A store that fails is tried again each time, and last at the end."""
    import mlflow  # noqa: F401  (now, while the parent is still starting on one core)

    folder = RunFolder(json.loads(sys.stdin.readline()))
    ending = ThreadPoolExecutor(1).submit(sys.stdin.readline)
    mirror = None
    while not ending.done():
        with contextlib.suppress(Exception):
            mirror = mirror or Mirror(folder)
            mirror.copy()
        wait([ending], SECONDS_BETWEEN_COPIES)
    (mirror or Mirror(folder)).finish(ending.result().strip() or "KILLED")


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            follow()
    except Exception as error:
        print(type(error).__name__)
        sys.exit(1)
